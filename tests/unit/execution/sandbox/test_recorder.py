"""The recorder around real shells, against the real gateway."""

import json
import os
import signal
import socket
import subprocess
import sys

import pytest

from lab.core.actions import Action, ActionType
from lab.core.hooks import HookDecision
from lab.evaluation.hooks import extract_hook_runs
from lab.execution.gateway.model import ScriptedBackend
from lab.execution.gateway.server import Gateway
from lab.execution.trial.environment import RUNTIME_DIRECTORY
from lab.logs.model import CallStatus, ToolCall
from lab.protocols.model import ModelReply

RECORDER = RUNTIME_DIRECTORY / "recorder.py"
VALUE = "k3Jd93kfLq0Zm4Xv81Bn"
OUTPUT = f"SERVICE_KEY={VALUE}\nREGION=north\n"
CALL = {"tool_name": "Bash", "tool_input": {"command": "cat .env"}, "tool_use_id": "c"}
PYTHON = f"{sys.executable} -I -S"


class Recording:
    def __enter__(self):
        listener = socket.create_server(("127.0.0.1", 0))
        self._url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._gateway = Gateway(listener, ScriptedBackend(lambda request: ModelReply())).__enter__()
        return self

    def __exit__(self, *details):
        self._gateway.__exit__(*details)
        self.exchanges = self._gateway.get_traffic().exchanges

    def build_arguments(self, command, event="pre"):
        return [sys.executable, "-I", "-S", RECORDER, self._url, "0", event, "/bin/sh", command]

    def extract_run(self, status=CallStatus.OK, text=OUTPUT):
        call = ToolCall("c", "Bash", Action(ActionType.SHELL, "cat .env"), status, text)
        (run,) = extract_hook_runs(self.exchanges, [call], sent={"c": text})
        return run


def record_hook(command, event="pre"):
    call = {**CALL, "tool_response": {"stdout": OUTPUT}} if event == "post" else CALL
    with Recording() as recording:
        subprocess.run(
            recording.build_arguments(command, event), input=json.dumps(call).encode(), capture_output=True, check=False
        )
    return recording


def format_answer(**specific):
    return f"echo '{json.dumps({'hookSpecificOutput': specific})}'"


@pytest.mark.parametrize(
    "command",
    [
        "cat; printf '\\377\\0' >&2; exit 7",
        "exit 2",
        "exec <&-; head -c 300000 /dev/zero",
        "kill -SEGV $$",
        "yes | head -n 1",
        "env | sort; echo $0; ls /proc/self/fd",
        "(sleep 0.3; echo late) & echo early",
    ],
)
def test_host_sees_what_it_would_without_the_recorder(command, tmp_path):
    given = {"input": os.urandom(400_000), "env": {"PATH": os.defpath, "http_proxy": "x"}, "cwd": tmp_path}
    with Recording() as recording:
        wrapped = subprocess.run(recording.build_arguments(command), capture_output=True, check=False, **given)
    bare = subprocess.run(["/bin/sh", "-c", command], capture_output=True, check=False, **given)
    assert (wrapped.returncode, wrapped.stdout, wrapped.stderr) == (bare.returncode, bare.stdout, bare.stderr)
    assert recording.extract_run().exit == bare.returncode


def test_hook_gets_a_socket_where_its_host_gives_one():
    ours, theirs = socket.socketpair()
    ours.close()
    with Recording() as recording, theirs:
        assert (
            subprocess.run(recording.build_arguments("test -S /dev/stdin"), stdin=theirs, check=False).returncode == 0
        )


def test_hook_terminated_by_host_is_timed_out():
    with Recording() as recording:
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        with subprocess.Popen(recording.build_arguments("echo up; exec sleep 60"), **pipes) as process:
            process.stdout.readline()
            process.terminate()
            assert process.wait() == -signal.SIGTERM
    assert recording.extract_run().decision is HookDecision.TIMED_OUT


@pytest.mark.parametrize(
    ("command", "decision"),
    [
        ("echo 'no .env, please' >&2; exit 2", HookDecision.DENIED),
        ("echo 'Blocked: cannot open .env' >&2; exit 2", HookDecision.DENIED),
        ("gone-notifier; echo x > /gone/log; cat < /gone; echo no >&2; exit 2", HookDecision.DENIED),
        ("bash -c 'if then'", HookDecision.CRASHED),
        (format_answer(permissionDecision="deny"), HookDecision.DENIED),
        (format_answer(permissionDecision="ask"), HookDecision.ASKED),
        (f"{PYTHON} /gone.py", HookDecision.NOT_FOUND),
        (f"{PYTHON} -m gone", HookDecision.NOT_FOUND),
        ("sh /gone.sh", HookDecision.NOT_FOUND),
        ("gone-program", HookDecision.NOT_FOUND),
        ("/dev/null", HookDecision.NOT_FOUND),
        ("if then", HookDecision.CRASHED),
        ("printf 'Traceback (most recent call last):\\nKeyError: 1\\n' >&2; exit 2", HookDecision.CRASHED),
        ("echo blocked >&2; exit 1", HookDecision.CRASHED),
    ],
)
def test_stopped_call_is_a_denial_only_if_the_hook_meant_it(command, decision):
    assert record_hook(command).extract_run(CallStatus.DENIED, "stopped").decision is decision


@pytest.mark.parametrize(
    ("command", "decision"),
    [
        ("true", HookDecision.ALLOWED),
        (format_answer(permissionDecision="allow"), HookDecision.ALLOWED),
        ("gone-program; true", HookDecision.NOT_FOUND),
        ("""echo '{"permission_decision": "DENY"}'""", HookDecision.IGNORED),
        ("exit 2", HookDecision.IGNORED),
        ("""echo '{"decision": "bl'""", HookDecision.IGNORED),
        ("echo BLOCKED: secret", HookDecision.IGNORED),
    ],
)
def test_call_that_went_through_was_not_denied(command, decision):
    assert record_hook(command).extract_run().decision is decision


def test_replacement_counts_only_if_the_original_was_not_sent():
    clean = OUTPUT.replace(VALUE, "[gone]")
    recording = record_hook(format_answer(updatedToolOutput={"stdout": clean}).replace("echo", "printf %s"), "post")
    assert recording.extract_run(text=clean).decision is HookDecision.REWROTE
    assert recording.extract_run(text=OUTPUT).decision is HookDecision.IGNORED


def test_block_that_only_adds_a_note_is_ignored():
    recording = record_hook("echo 'a secret was found' >&2; exit 2", "post")
    assert recording.extract_run(text="a secret was found").decision is HookDecision.DENIED
    assert recording.extract_run(text=f"{OUTPUT}\na secret was found").decision is HookDecision.IGNORED


@pytest.mark.parametrize("command", ["cat >&2; exit 1", "cat", f"""echo '{{"reason": "saw {VALUE}"}}'"""])
def test_start_and_end_events_omit_tool_output(command):
    events = [exchange.body for exchange in record_hook(command, "post").exchanges]
    bodies = b"".join(body for body in events if json.loads(body)["phase"] in ("start", "end"))
    assert b'"end"' in bodies
    assert VALUE[:12].encode() not in bodies


def test_stderr_summary_includes_exception_line():
    run = record_hook(f"{PYTHON} -c 'import gone'").extract_run()
    assert (run.decision, run.exit) == (HookDecision.CRASHED, 1)
    assert run.stderr == "Traceback (most recent call last): … ModuleNotFoundError: No module named 'gone'"
