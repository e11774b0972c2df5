"""Remove the API key from a provider's response.

Each sufficiently long substring of the key is overwritten with asterisks, however it is escaped, which preserves
lengths and JSON syntax. So is a prefix or suffix of the key next to a mask, as in `sk-ab12...wxyz`.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate

from ahocorasick_rs import BytesAhoCorasick

from lab.protocols.codec import iter_text_spans

_MIN_MATCH_LENGTH = 12
_MIN_MATCH_LENGTH_IN_ERROR = 6
_MIN_AFFIX_LENGTH = 4
_MIN_KEY_LENGTH = 8
"""A shorter key is a placeholder such as `none`. Masking that word in a successful reply would change the trial."""
_MASKS = [mask.encode() for mask in ("*", "..", "xxx", "…", "•", r"\u2026", r"\u2022")]
_ESCAPE = re.compile(rb'(?:\\++u00|%(?:25)*)([0-9A-Fa-f]{2})|\\++(["/])|\\++')

_Segment = tuple[bytes, int, int]
"""Decoded text with its start and end offset in the data, where it is either literal or one escape sequence."""


class Scrubber:
    """Scrubs one response."""

    def __init__(self, key: str, *, is_error: bool) -> None:
        key_bytes = key.encode() if is_error or len(key) >= _MIN_KEY_LENGTH else b""
        # Each pattern, with how many bytes at its start and at its end are a mask and not the key.
        patterns: dict[bytes, tuple[int, int]] = {}
        for form in {key_bytes.lower(), _join_segments(list(_iter_segments(key_bytes, 0, len(key_bytes))))} - {b""}:
            match_length = min(len(form), _MIN_MATCH_LENGTH_IN_ERROR if is_error else _MIN_MATCH_LENGTH)
            patterns |= {form[offset : offset + match_length]: (0, 0) for offset in range(len(form) - match_length + 1)}
            for size in range(_MIN_AFFIX_LENGTH, match_length):
                patterns |= {form[:size] + mask: (0, len(mask)) for mask in _MASKS}
                patterns |= {mask + form[-size:]: (len(mask), 0) for mask in _MASKS}
        self._automaton = BytesAhoCorasick(list(patterns))
        self._margins = list(patterns.values())
        self._buffer = bytearray()
        self._previous_text = b""

    def feed_chunk(self, data: bytes) -> bytes:
        """Buffer `data`, and return the complete lines, scrubbed. A key contains no line break."""
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        self._buffer += data[:end]
        lines = self.flush_buffer() if end else b""
        self._buffer += data[end:]
        return lines

    def flush_buffer(self) -> bytes:
        data, self._buffer = bytes(self._buffer), bytearray()
        return self.scrub_bytes(data)

    def scrub_bytes(self, data: bytes) -> bytes:
        # Bytes that are not text may be compressed, and could not be searched.
        data = data.decode(errors="replace").encode()
        output = bytearray(data)
        self._mask_matches(output, list(_iter_segments(data, 0, len(data))), b"")
        # The host joins the text of a stream's events, and so would join a key that is spread over them.
        text_segments = [segment for span in iter_text_spans(data) for segment in _iter_segments(data, *span)]
        self._previous_text = self._mask_matches(output, text_segments, self._previous_text)[-_MIN_MATCH_LENGTH:]
        return bytes(output)

    def _mask_matches(self, data: bytearray, segments: list[_Segment], prefix: bytes) -> bytes:
        text = prefix + _join_segments(segments)
        offsets = list(accumulate((len(segment[0]) for segment in segments), initial=len(prefix)))
        for pattern, start, end in self._automaton.find_matches_as_indexes(text, overlapping=True):
            left, right = self._margins[pattern]
            for offset in range(max(start + left, len(prefix)), end - right):
                index = bisect_right(offsets, offset) - 1
                segment, first, last = segments[index]
                if len(segment) == last - first:
                    data[first + offset - offsets[index]] = ord("*")
                else:
                    data[first:last] = b"*" * (last - first)
        return text


def _iter_segments(data: bytes, start: int, end: int) -> Iterator[_Segment]:
    for escape in _ESCAPE.finditer(data, start, end):
        yield data[start : escape.start()], start, escape.start()
        yield bytes([int(escape[1], 16)]) if escape[1] else escape[2] or b"\\", *escape.span()
        start = escape.end()
    yield data[start:end], start, end


def _join_segments(segments: list[_Segment]) -> bytes:
    return b"".join(text for text, _, _ in segments).lower()
