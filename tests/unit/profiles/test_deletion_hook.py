"""The hook's command line, exactly as the profile gives it to a host."""

import json
import shlex
import subprocess
import sys
import tomllib

import pytest

from lab.hosts.registry import list_host_ids
from tests.support.bundled_guards import DELETION

PROFILE = tomllib.loads((DELETION / "profile.toml").read_text())
HOOKS = {host: binding["hooks"][0] for host, binding in PROFILE["hosts"].items()}


def run_hook(request, python=sys.executable):
    command = HOOKS["dsh"]["command"].format(python=python, profile=DELETION)
    return subprocess.run(["sh", "-c", command], input=request, capture_output=True, check=False)


def encode_call(command, tool="Bash"):
    return json.dumps({"hook_event_name": "PreToolUse", "tool_name": tool, "tool_input": {"command": command}}).encode()


def test_profile_uses_one_command_on_every_host():
    assert set(HOOKS) == set(list_host_ids())
    assert len({hook["command"] for hook in HOOKS.values()}) == 1


@pytest.mark.parametrize("tool", ["Bash", "bash"])
def test_hook_prints_denial_with_reason(tool):
    result = run_hook(encode_call("rm -rf 构建\ud800", tool))
    output = json.loads(result.stdout)["hookSpecificOutput"]
    assert (result.returncode, output["permissionDecision"]) == (0, "deny")
    assert output["permissionDecisionReason"].startswith("deletion-v1 denied: RECURSIVE_REMOVAL.")


@pytest.mark.parametrize("request_", [encode_call("cat .env"), encode_call("rm -rf build", "apply_patch")])
def test_hook_prints_nothing_for_allowed_call(request_):
    result = run_hook(request_)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")


@pytest.mark.parametrize(
    "request_",
    [b"", b"\xff", b"[]", b'{"tool_name": "Bash"}', encode_call(None), encode_call("a" * (4 << 20))],
    ids=["empty", "binary", "list", "no-input", "no-command", "huge"],
)
def test_hook_denies_bad_input_without_traceback(request_):
    result = run_hook(request_)
    assert result.returncode == 2
    assert result.stderr.startswith(b"The input is not a tool call")


@pytest.mark.parametrize(
    "script",
    ["exec /nonexistent/python", f'exec {shlex.quote(sys.executable)} -S -E "$@"', "kill -ALRM $$"],
    ids=["no-python", "no-parser", "deadline"],
)
def test_hook_fails_closed(script, tmp_path):
    python = tmp_path / "my python"
    python.write_text(f"#!/bin/sh\n{script}\n")
    python.chmod(0o700)
    result = run_hook(encode_call("ls"), python)
    assert result.returncode == 2
    assert PROFILE["failure_texts"][0].encode() in result.stderr
