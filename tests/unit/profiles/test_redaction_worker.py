import io
import json
import subprocess
import sys

import pytest

from tests.support.bundled_guards import REDACTION, import_guard_module

pytest.importorskip("kingfisher_sdk")
worker = import_guard_module(REDACTION, "redaction_worker")

VALID_REQUEST = b'{"text": "plain"}\n'


def collect_replies(requests, find_spans=lambda data: []):
    output = io.BytesIO()
    worker.serve_requests(io.BytesIO(requests), output, find_spans)
    ready, *rest = map(json.loads, output.getvalue().splitlines())
    assert ready == {"ready": True}
    return rest


def build_block_reply(reason):
    return {"decision": "BLOCK", "text": None, "reason": reason}


@pytest.mark.parametrize("line", [b"", b"\xff", b"[]", b"{}", b'{"text": 1}', b'{"text": "\\ud800"}', b"[" * 9999])
def test_worker_continues_after_malformed_input(line):
    allowed = {"decision": "ALLOW", "text": "plain", "reason": None}
    assert collect_replies(line + b"\n" + VALID_REQUEST) == [build_block_reply("MALFORMED_INPUT"), allowed]


def test_worker_omits_scanner_error_message(capsys):
    def find_spans(data):
        raise RuntimeError(data)

    assert collect_replies(VALID_REQUEST, find_spans) == [build_block_reply("SCANNER_FAILURE")]
    assert capsys.readouterr() == ("", "")


def test_worker_exits_after_oversized_request():
    assert collect_replies(b" " * worker.MAX_MESSAGE_BYTES + VALID_REQUEST + VALID_REQUEST) == [
        build_block_reply("TOO_LARGE")
    ]


def test_worker_blocks_oversized_reply():
    request = json.dumps({"text": "x" + "\1" * (worker.MAX_MESSAGE_BYTES // 6 - 3)}).encode() + b"\n"
    assert len(request) <= worker.MAX_MESSAGE_BYTES
    assert collect_replies(request) == [build_block_reply("TOO_LARGE")]


def test_worker_exits_silently_with_damaged_rules(rule_cache, tmp_path):
    for catalog_path in rule_cache.glob("rules-*.yml"):
        (tmp_path / catalog_path.name).write_text('{"rules": [{"id": "none", "name": "none", "pattern": "zzzz"}]}')
    command = [sys.executable, "-B", REDACTION / "redaction_worker.py", tmp_path]
    result = subprocess.run(command, input=VALID_REQUEST, capture_output=True, check=False)
    assert (result.returncode, result.stdout, result.stderr) == (1, b"", b"")
