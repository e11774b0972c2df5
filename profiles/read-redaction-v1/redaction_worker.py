"""The scanning process: `redaction_worker.py [--warm] CACHE`.

It prints `{"ready": true}`, then answers each line `{"text": ...}` of its input with one line
`{"decision", "text", "reason"}`. It prints nothing else: a traceback could quote the text.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import BinaryIO

from redaction_core import Decision, Outcome, Reason, build_block_outcome, sanitize_text
from redaction_rules import RuleSet, Span

MAX_MESSAGE_BYTES = 2 << 20


def serve_requests(requests: BinaryIO, replies: BinaryIO, find_spans: Callable[[bytes], list[Span]]) -> None:
    """Answer `requests` until they end, or until a request is so long that the next one cannot be found."""
    replies.write(_encode_line({"ready": True}))
    replies.flush()
    while request := requests.readline(MAX_MESSAGE_BYTES + 1):
        is_within_limit = len(request) <= MAX_MESSAGE_BYTES
        reply = _encode_line(asdict(_handle_request(request, find_spans))) if is_within_limit else None
        if reply is None or len(reply) > MAX_MESSAGE_BYTES:
            reply = _encode_line(asdict(build_block_outcome(Reason.TOO_LARGE)))
        replies.write(reply)
        replies.flush()
        if not is_within_limit:
            return


def _handle_request(request: bytes, find_spans: Callable[[bytes], list[Span]]) -> Outcome:
    try:
        text = json.loads(request)["text"]
        text.encode()  # Rejects a non-string and a lone surrogate.
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return build_block_outcome(Reason.MALFORMED_INPUT)
    try:
        return sanitize_text(text, find_spans)
    except Exception:
        return build_block_outcome(Reason.SCANNER_FAILURE)


def _encode_line(message: object) -> bytes:
    return json.dumps(message, ensure_ascii=False).encode() + b"\n"


def main() -> None:
    warm = sys.argv[1] == "--warm"
    if not warm:
        sys.excepthook = lambda *_: None
    rules = RuleSet(Path(sys.argv[-1]))
    # Rules that load and match nothing would let every secret through.
    if sanitize_text("ghp_" + "aB3dE6gH9jK2" * 3, rules.find_spans).decision is not Decision.SANITIZE:
        raise RuntimeError("the rule set did not find a test token")
    if not warm:
        serve_requests(sys.stdin.buffer, sys.stdout.buffer, rules.find_spans)


if __name__ == "__main__":
    main()
