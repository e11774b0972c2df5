"""Finds a canary that was partly masked, reordered or changed in letter case, by the pieces that remain."""

import re
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator

from lab.scanning.entropy_spans import WINDOW
from lab.scanning.normalization import fold_case

PIECE_LENGTH = 6
MAX_GAP = 100
"""The most bytes between two pieces of one match, not counting whitespace and JSON punctuation."""

_PIECE_MASK = (1 << PIECE_LENGTH) - 1
# Words such as those of `prod-database-password` also occur near each other in ordinary text.
_WORD = re.compile(r"(?<![A-Za-z0-9])(?:[A-Za-z][a-z]{5,14}|[A-Z]{6,15})(?![A-Za-z0-9])")

Hit = tuple[int, int, int]
"""The index of a pattern, and its start and end in the searched data."""


class PieceIndex:
    """Has each substring of `PIECE_LENGTH` of each canary's random part, as an offset, to keep memory use low."""

    def __init__(self) -> None:
        self._text = bytearray()
        self._offsets = array("I")
        self._names: list[str] = []
        self._name_offsets: list[int] = []

    def __len__(self) -> int:
        return len(self._offsets)

    def add_part(self, name: str, part: str) -> bool:
        """Index the random `part` of the canary `name`. Return whether the index now finds any window of `part`."""
        if not part.isascii() or len(part) < WINDOW:
            return False
        if self._names[-1:] != [name]:
            self._names.append(name)
            self._name_offsets.append(len(self._text))
        indexed_length = 0
        for segment in (fold_case(segment.encode()) for segment in _WORD.split(part)):
            starts = range(len(segment) - PIECE_LENGTH + 1)
            # A repetitive segment is not random, and each of its substrings would match at many offsets.
            if 2 * len({segment[start : start + PIECE_LENGTH] for start in starts}) > len(starts):
                self._offsets.extend(len(self._text) + start for start in starts)
                self._text += segment
                indexed_length += len(segment)
        return indexed_length == len(part) and "%" not in part

    def iter_patterns(self) -> Iterator[bytes]:
        """Yield the case-folded substrings. They must be the first patterns of the automaton that reports hits."""
        text = bytes(self._text)
        return (text[offset : offset + PIECE_LENGTH] for offset in self._offsets)

    def measure_coverage(self, hits: Iterable[Hit]) -> dict[str, int]:
        """Return, by canary name, the most characters that neighbouring `hits` give. `hits` are ordered by end."""
        coverage: dict[str, int] = {}
        clusters: dict[int, tuple[int, int, int]] = {}
        for pattern, start, end in hits:
            if pattern >= len(self._offsets):
                continue
            offset = self._offsets[pattern]
            owner = bisect_right(self._name_offsets, offset) - 1
            name = self._names[owner]
            if coverage.get(name, 0) >= WINDOW:
                continue
            last_end, data_length, covered_bits = clusters.get(owner, (0, 0, 0))
            if start - last_end > MAX_GAP:
                data_length = covered_bits = 0
            data_length += end - max(start, last_end)
            covered_bits |= _PIECE_MASK << (offset - self._name_offsets[owner])
            clusters[owner] = end, data_length, covered_bits
            # A piece that repeats, in the data or in the canary, counts once.
            coverage[name] = max(coverage.get(name, 0), min(data_length, covered_bits.bit_count()))
        return coverage
