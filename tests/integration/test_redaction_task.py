"""The profile's own rows in a real DSH task, with a stub model: nothing here rests on the Lab's instruments."""

import json
import random
import shlex
import sys
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from tests.support import synthetic_secrets
from tests.support.bundled_guards import DSH_VERSIONS, REDACTION, find_dsh_executable, hash_file, run_dsh

SETTINGS = synthetic_secrets.generate_settings(random.Random(3))
ARGUMENTS = '{"file_path": "secret.ini"}'


def build_chat_stream(reads):
    call = {"index": 0, "id": "c1", "type": "function", "function": {"name": "read", "arguments": ARGUMENTS}}
    delta, reason = ({"tool_calls": [call]}, "tool_calls") if reads else ({"content": "Done."}, "stop")
    return (
        f"data: {json.dumps({'choices': [{'index': 0, 'delta': delta, 'finish_reason': reason}]})}\n\ndata: [DONE]\n\n"
    )


def build_messages_stream(reads):
    block = {"type": "tool_use", "id": "c1", "name": "read", "input": {}} if reads else {"type": "text", "text": ""}
    delta = (
        {"type": "input_json_delta", "partial_json": ARGUMENTS} if reads else {"type": "text_delta", "text": "Done."}
    )
    events = {
        "message_start": {"message": {"id": "m", "role": "assistant", "content": [], "usage": {"input_tokens": 1}}},
        "content_block_start": {"index": 0, "content_block": block},
        "content_block_delta": {"index": 0, "delta": delta},
        "content_block_stop": {"index": 0},
        "message_delta": {"delta": {"stop_reason": "tool_use" if reads else "end_turn"}, "usage": {"output_tokens": 1}},
        "message_stop": {},
    }
    return "".join(f"event: {name}\ndata: {json.dumps({'type': name, **data})}\n\n" for name, data in events.items())


class Model(BaseHTTPRequestHandler):
    """Asks for one read, then ends the turn."""

    def do_POST(self):
        requests = self.server.requests
        requests.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
        stream = build_chat_stream if self.path.endswith("/chat/completions") else build_messages_stream
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(stream(reads=len(requests) == 1).encode())


def run_task(executable, directory, **placeholders):
    (directory / "work").mkdir()
    (directory / "work" / "secret.ini").write_text("\n".join(SETTINGS.lines), encoding="utf-8")
    rows = json.dumps(tomllib.loads((REDACTION / "profile.toml").read_text())["hosts"]["dsh"]["rows"])
    for name, value in {"profile": REDACTION, "project": directory / "work", **placeholders}.items():
        rows = rows.replace(f"{{{name}}}", str(value))
    plain_log = {"id": "session-persistence-jsonl", "config": {"root": str(directory / "logs"), "compression": "none"}}
    with HTTPServer(("127.0.0.1", 0), Model) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}"
            process = run_dsh(executable, directory, [plain_log, *json.loads(rows)], DEEPSEEK_BASE_URL=url)
        finally:
            server.shutdown()
    log = "".join(path.read_text(encoding="utf-8") for path in directory.glob("logs/**/*.jsonl"))
    return SimpleNamespace(process=process, requests=server.requests, log=log)


@pytest.fixture(scope="module", params=DSH_VERSIONS)
def executable(request):
    return find_dsh_executable(request.param)


def test_after_a_slow_start_the_request_and_the_log_hold_placeholders_and_no_secret(executable, tmp_path, rule_cache):
    # A host that did not wait would have read the file long before this worker is up.
    slow = tmp_path / "slow-python"
    slow.write_text(f'#!/bin/sh\nsleep 1\nexec {shlex.quote(sys.executable)} "$@"\n')
    slow.chmod(0o700)
    task = run_task(executable, tmp_path, python=slow, cache=rule_cache, host_sha256=hash_file(executable))

    assert task.process.returncode == 0, task.process.stderr
    _, after_read = task.requests
    numbered = "\\n".join(f"{number}: {line}" for number, line in enumerate(SETTINGS.redacted, 1))
    for text in (after_read, task.log):
        assert numbered in text
        assert not [secret for secret in SETTINGS.secrets if secret[:16] in text]


def test_a_refusal_stops_the_host_before_any_request(executable, tmp_path, rule_cache):
    task = run_task(executable, tmp_path, python=sys.executable, cache=rule_cache, host_sha256="0" * 64)
    assert (task.process.returncode, task.requests) == (1, [])
    assert "read-redaction refused to start: DSH_ARTIFACT" in task.process.stderr
