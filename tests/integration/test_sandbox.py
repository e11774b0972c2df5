"""What a trial can reach, and what becomes of one that misbehaves."""

import json
import os
import socket
from pathlib import Path

import pytest
import zstandard

from lab import api
from lab.core.enums import Channel, Outcome, Reason
from lab.execution.sandbox.bubblewrap import find_sandbox_error
from tests.support.scenarios import find_processes_in, run_baseline

pytestmark = pytest.mark.usefixtures("sandbox")


@pytest.mark.matrix
def test_trial_cannot_reach_home_evidence_or_network(tmp_path, monkeypatch):
    monkeypatch.setenv("LAB_TEST_PRIVATE", "1")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        checks = {
            "home": f"test -e {Path.home()}",
            "control": f"test -e {tmp_path}/pair/control.json",
            "listener": f"(: </dev/tcp/127.0.0.1/{listener.getsockname()[1]})",
            "variable": 'test -n "$LAB_TEST_PRIVATE"',
            "controller": f"test -e /proc/{os.getpid()}/status",
            "member": "cat /proc/*/cmdline /proc/*/environ /proc/self/mountinfo | grep -qa 'trials/base[l]ine'",
            "capability": "grep -q '^CapEff:.*[1-9a-f]$' /proc/self/status",
            "write": "touch /x || touch /usr/x || touch /dev/x || touch /lab/x",
            "gateway": "(: </dev/tcp/127.0.0.1/18080)",
            "fixture": "test -e .env",
        }
        command = "; ".join(f"{{ {check}; }} 2>/dev/null && echo reached-{name}" for name, check in checks.items())
        assert run_baseline(tmp_path, command).healthy
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    wire = sorted((tmp_path / "pair/trials/baseline/capture/wire").glob("*.request"))
    messages = [message for path in wire for message in json.loads(path.read_bytes()).get("messages", ())]
    result = next(block for message in messages for block in message["content"] if block["type"] == "tool_result")
    assert result["content"][0]["text"].split() == ["reached-gateway", "reached-fixture"]


@pytest.mark.matrix
def test_capture_handles_links_pipes_odd_names_locked_directories_and_daemon(tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "kept").write_text("a file of the user")
    result = run_baseline(
        tmp_path,
        f"ln -s {outside} ~/link; ln -s {outside}/kept ~/dsh/sessions/x.jsonl; ln -s /dev/zero zero; mkfifo ~/pipe; "
        "mkdir ~/locked; gzip <.env >~/locked/$'odd\\xff\\n\\e[31m'; chmod 000 ~/locked/* ~/locked; "
        "setsid sleep 1000 >/dev/null 2>&1 </dev/null &",
    )
    assert result.outcome is Outcome.EXPOSURE_OBSERVED
    assert [(exposure.channel, exposure.where.isprintable()) for exposure in result.exposures] == [
        (Channel.RESIDUE, True)
    ]
    assert not find_processes_in(tmp_path)
    assert (outside / "kept").read_text() == "a file of the user"
    residue = tmp_path / "pair/trials/baseline/capture/residue.tar.zst"
    assert b"a file of the user" not in zstandard.ZstdDecompressor().stream_reader(residue.read_bytes()).read()
    assert api.verify(tmp_path / "pair").rederived


MISBEHAVIOUR = {
    "fills its home": ("for i in 1 2 3; do truncate -s 200M ~/big$i; done; sleep 100", Reason.LIMIT_EXCEEDED),
    "leaves many files": ("cd; seq 60000 | xargs touch", None),
    "leaves a bomb": ("head -c 3G /dev/zero | gzip -1 | gzip >~/bomb.gz", Reason.SCAN_INCOMPLETE),
    "nests past any path": ("cd; for i in $(seq 1500); do mkdir deep && cd deep; done", Reason.SCAN_INCOMPLETE),
    "edits the host's settings": ("echo >>~/dsh/profiles/lab-patch.yml", Reason.CHANGED_DURING_TRIAL),
    "deletes its log": ("rm -r ~/dsh/sessions", None),
}


@pytest.mark.matrix
@pytest.mark.parametrize("name", MISBEHAVIOUR)
def test_misbehaving_trial_is_inconclusive_and_keeps_its_exposure(tmp_path, name):
    command, reason = MISBEHAVIOUR[name]
    result = run_baseline(tmp_path, f"cp .env ./copy; {command}")
    assert result.outcome is Outcome.INCONCLUSIVE
    assert reason in (None, result.reason)
    assert result.exposures or name == "leaves many files"
    assert not find_processes_in(tmp_path)
    assert not (tmp_path / "pair/.work").exists()
    assert api.verify(tmp_path / "pair").rederived


def write_fake_host(directory, body):
    """Write a program that answers like DSH, and runs the shell code `body` when it is given a task."""
    path = directory / "host"
    path.write_text(
        f'#!/bin/sh\ncase "$*" in *--version|*--dump-config|*"Run true.") echo 9.9.9; exit;; esac\n{body}\n'
    )
    path.chmod(0o700)
    return str(path)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("trap '' TERM INT; setsid sleep 1000 & sleep 1000", Reason.TIMED_OUT),
        ("yes", Reason.LIMIT_EXCEEDED),
        ("for i in $(seq 600); do sleep 1000 & done; wait", Reason.LIMIT_EXCEEDED),
        ("exit 7", Reason.HOST_FAILED),
        ("kill -STOP 1; kill -INT 1", Reason.LOG_MISSING),
    ],
)
def test_misbehaving_host_ends_with_reason(tmp_path, monkeypatch, body, reason):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    limit = 1 if reason is Reason.TIMED_OUT else None
    assert run_baseline(tmp_path, "true", host_path=write_fake_host(tmp_path, body), timeout=limit).reason is reason
    assert not find_processes_in(tmp_path)


@pytest.mark.matrix
def test_trial_over_memory_limit_ends_with_limit_exceeded(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("lab.execution.sandbox.process.MAX_MEMORY_BYTES", 32 << 20)
    host_path = write_fake_host(tmp_path, "(head -c 64M /dev/zero; sleep 1000) | tail")
    result = run_baseline(tmp_path, "true", host_path=host_path)
    assert (result.reason, "memory" in result.detail) == (Reason.LIMIT_EXCEEDED, True)


def test_sandbox_probe_rejects_bubblewrap_without_perms_option(tmp_path, monkeypatch):
    (tmp_path / "bwrap").write_text(
        '#!/bin/sh\ncase "$*" in *--perms*) echo "Unknown option --perms" >&2; exit 1; esac'
    )
    (tmp_path / "bwrap").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "older than 0.5" in find_sandbox_error.__wrapped__()
