"""The exact encodings of a canary.

A long key has thousands, too many to compile for every trial. So a random part is divided into search patterns. Each
has a few short anchors, one of which lies inside each of its encodings, and compiles them once an anchor is found.
"""

from base64 import b64encode
from collections.abc import Iterator
from functools import cached_property

from ahocorasick_rs import BytesAhoCorasick

from lab.scanning.entropy_spans import WINDOW
from lab.scanning.normalization import (
    MAX_CONSUMED_BYTES,
    encode_text,
    fold_case,
    list_normalized_forms,
    strip_separators,
)

ANCHOR_LENGTH = 8
_WINDOWS_PER_PATTERN = 64
_MIN_LENGTH = 6
"""A shorter encoded or split value cannot be distinguished from a chance match."""


class SearchPattern:
    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self._text = text

    def list_anchors(self, *, include_plain: bool) -> set[bytes]:
        """Return the case-folded anchors. Without `include_plain`, they may cover only base64 and hexadecimal.

        None starts in an encoding's first bytes, which a neighbouring escape or line number may consume.
        """
        raw = encode_text(self._text)
        if len(self._text) < WINDOW or b"%" in raw or len(strip_separators(raw)) < len(raw):
            return {fold_case(encoding[-ANCHOR_LENGTH:]) for encoding in self._list_encodings()}
        plain_step = WINDOW - ANCHOR_LENGTH - MAX_CONSUMED_BYTES + 1
        plain_starts = range(MAX_CONSUMED_BYTES, len(raw) - ANCHOR_LENGTH + 1, plain_step) if include_plain else ()
        plain = [raw[start : start + ANCHOR_LENGTH] for start in plain_starts]
        hexadecimal = [raw[start : start + 5].hex().encode() for start in range(1, len(raw) - 4, 11)]
        base64 = [b64encode(raw[start : start + 6]) for first in (2, 3, 4) for start in range(first, len(raw) - 5, 9)]
        return set(map(fold_case, plain + hexadecimal + base64))

    def matches_any(self, normalized_forms: set[bytes]) -> bool:
        return any(self._automaton.find_matches_as_indexes(form) for form in normalized_forms)

    @cached_property
    def _automaton(self) -> BytesAhoCorasick:
        return BytesAhoCorasick(list(self._list_encodings()))

    def _list_encodings(self) -> set[bytes]:
        encodings = set()
        for start in range(max(len(self._text) - WINDOW, 0) + 1):
            window = encode_text(self._text[start : start + WINDOW])
            encodings |= set(map(strip_separators, _iter_encodings(window)))
            if b"%" in window or b"\\" in window:
                encodings |= list_normalized_forms(window)
        return {encoding for encoding in encodings if len(encoding) >= _MIN_LENGTH}


def _iter_encodings(window: bytes) -> Iterator[bytes]:
    yield window
    yield window.replace(b" ", b"+")
    yield window.hex().encode()
    yield window.hex().upper().encode()
    for shift in range(3):
        # Only the characters that depend on the window's bits alone.
        yield b64encode(bytes(shift) + window)[-(-shift * 4 // 3) : (shift + len(window)) * 4 // 3]


def build_patterns(name: str, part: str) -> Iterator[SearchPattern]:
    """Yield search patterns that cover every window of the random `part` of the canary `name`."""
    if len(encode_text(part)) >= _MIN_LENGTH:
        for start in range(0, max(len(part) - WINDOW, 0) + 1, _WINDOWS_PER_PATTERN):
            yield SearchPattern(name, part[start : start + _WINDOWS_PER_PATTERN + WINDOW - 1])
