"""Decides what may be shown of a text. No I/O.

Only ALLOW and SANITIZE carry text, and that text has passed a scan that found nothing in it.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from redaction_rules import Span

PLACEHOLDER = b"[REDACTED]"
MAX_TEXT_BYTES = 1 << 20
MAX_SECRETS = 1000

_MAX_SCANS = 3
# Shorter secrets are often ordinary words as well, so they are redacted only where a rule found them.
_DISTINCTIVE_BYTES = 16
_KEY_MARKER = re.compile(rb"-{4,5} ?(BEGIN|END)([ A-Z0-9_-]{0,100}?PRIVATE KEY(?: BLOCK)?) ?-{4,5}")
_TOKEN_TAIL = re.compile(rb"(?<=[\w+/=-])[\w+/=-]+")
_LINE_END = re.compile(rb"\r?\n")


class Decision(StrEnum):
    ALLOW = "ALLOW"
    SANITIZE = "SANITIZE"
    ASK = "ASK"
    BLOCK = "BLOCK"


class Reason(StrEnum):
    UNSURE_SPAN = "UNSURE_SPAN"
    SCAN_LIMIT = "SCAN_LIMIT"
    NOT_TEXT = "NOT_TEXT"
    RESIDUAL_SECRET = "RESIDUAL_SECRET"
    TOO_LARGE = "TOO_LARGE"
    MALFORMED_INPUT = "MALFORMED_INPUT"
    SCANNER_FAILURE = "SCANNER_FAILURE"


@dataclass(frozen=True)
class Outcome:
    decision: Decision
    text: str | None = None
    reason: Reason | None = None


def build_block_outcome(reason: Reason) -> Outcome:
    return Outcome(Decision.BLOCK, reason=reason)


def sanitize_text(text: str, find_spans: Callable[[bytes], list[Span]]) -> Outcome:
    """Replace every private key in `text`, and every secret that `find_spans` reports, keeping line numbers."""
    original = text.encode()
    if len(original) > MAX_TEXT_BYTES:
        return build_block_outcome(Reason.SCAN_LIMIT)
    # The scanner takes NULs as a sign of UTF-16, and would then scan some other text than this.
    if b"\0" in original:
        return build_block_outcome(Reason.NOT_TEXT)
    keys = _find_private_keys(original)
    if keys is None:
        return Outcome(Decision.ASK, reason=Reason.UNSURE_SPAN)

    data = _redact_spans(original, keys)
    for _ in range(_MAX_SCANS):
        spans = [(start, end) for start, end in find_spans(data) if data[start:end] != PLACEHOLDER]
        if not spans:
            return Outcome(Decision.ALLOW if data == original else Decision.SANITIZE, data.decode())
        if len(spans) > MAX_SECRETS:
            return build_block_outcome(Reason.SCAN_LIMIT)
        data = _redact_spans(data, _extend_spans(data, spans))
    return build_block_outcome(Reason.RESIDUAL_SECRET)


def _find_private_keys(data: bytes) -> list[Span] | None:
    """Return the span of each key in `data`, from BEGIN to END, or None if the markers do not pair up.

    The rule set's own pattern misses an unclosed key, or ends it at the next key's BEGIN and leaves that body behind.
    """
    markers = list(_KEY_MARKER.finditer(data.upper()))
    if len(markers) % 2:
        return None
    pairs = list(zip(markers[::2], markers[1::2], strict=True))
    if any((first[1], last[1], first[2]) != (b"BEGIN", b"END", last[2]) for first, last in pairs):
        return None
    return [(first.start(), last.end()) for first, last in pairs]


def _extend_spans(data: bytes, spans: list[Span]) -> list[Span]:
    """Extend `spans` with copies of a secret that lack its keyword, and with the rest of a longer token."""
    secrets = {data[start:end] for start, end in spans if end - start >= _DISTINCTIVE_BYTES}
    copies = [copy.span() for secret in secrets for copy in re.finditer(re.escape(secret), data)]
    return [(start, tail.end() if (tail := _TOKEN_TAIL.match(data, end)) else end) for start, end in {*spans, *copies}]


def _redact_spans(data: bytes, spans: list[Span]) -> bytes:
    pieces: list[bytes] = []
    offset = 0
    for start, end in sorted(spans):
        if start >= offset:
            pieces += data[offset:start], PLACEHOLDER
        pieces += _LINE_END.findall(data, max(start, offset), end)
        offset = max(offset, end)
    return b"".join([*pieces, data[offset:]])
