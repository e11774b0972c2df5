"""Finds canaries that are escaped, encoded, wrapped, numbered, fragmented, partly masked or inside an archive.

A prefilter searches one normalized form of the data for anchors and pieces. Only where it finds some are all
normalized forms searched.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain
from urllib.parse import quote

from ahocorasick_rs import BytesAhoCorasick, Implementation

from lab.core.blob import Blob
from lab.core.compression import CHUNK_BYTES, iter_chunks
from lab.scanning.archives import BASE64_MARKS, ArchiveWalker
from lab.scanning.entropy_spans import WINDOW, find_random_parts
from lab.scanning.normalization import (
    MAX_CONSUMED_BYTES,
    encode_text,
    fold_case,
    join_fragments,
    list_normalized_forms,
    strip_separators,
    unescape_bytes,
    unwrap_lines,
)
from lab.scanning.patterns import ANCHOR_LENGTH, SearchPattern, build_patterns
from lab.scanning.pieces import PIECE_LENGTH, Hit, PieceIndex

WITHHELD = "[withheld: contains a canary]"

_MIN_CANDIDATE_COVERAGE = WINDOW - PIECE_LENGTH
"""The prefilter's normalization may consume the start of a match, and with it one whole piece."""
_MIN_ANCHORED_LENGTH = ANCHOR_LENGTH + MAX_CONSUMED_BYTES
"""A shorter random part has no reliable anchor, so it is also searched for verbatim."""
_MIN_BYTES_FOR_DFA = 4 * CHUNK_BYTES
_MAX_PATTERNS_FOR_DFA = 30_000
"""A DFA is faster than an NFA, but takes longer to build and needs about 1 KB for each pattern."""


@dataclass(frozen=True, slots=True)
class ScanResult:
    names: frozenset[str]
    incomplete: str | None
    """Why some content could not be searched. `names` still has what was found."""
    over_limit: bool = False
    """The cause is a limit, as opposed to damage or encryption."""


class Scanner:
    def __init__(self, canaries: Mapping[str, str]) -> None:
        """`canaries` maps each name to its value."""
        self.names = frozenset(canaries)
        self._pieces = PieceIndex()
        self._anchors = list(dict.fromkeys(map(fold_case, BASE64_MARKS)))
        self._anchor_patterns: list[SearchPattern | None] = [None] * len(self._anchors)
        """The search pattern of each anchor. None for the header of an archive in base64."""
        self._literals: list[tuple[str, bytes]] = []
        for name, value in canaries.items():
            if not (parts := find_random_parts(value)):
                self._literals += [(name, literal) for literal in _list_verbatim_encodings(value.strip())]
            for part in parts:
                is_indexed = self._pieces.add_part(name, part)
                for pattern in build_patterns(name, part):
                    anchors = pattern.list_anchors(include_plain=not is_indexed)
                    self._anchors += anchors
                    self._anchor_patterns += [pattern] * len(anchors)
                if part and len(strip_separators(encode_text(part))) < _MIN_ANCHORED_LENGTH:
                    self._literals += [(name, literal) for literal in _list_verbatim_encodings(part)]
        self._searched_bytes = 0
        self.redact_canaries = lru_cache(256)(self._redact_text)

    def scan_text(self, text: str) -> frozenset[str]:
        """Return the names of the canaries in `text`."""
        return self.scan_bytes(encode_text(text)).names

    def scan_bytes(self, data: bytes) -> ScanResult:
        """Search the text `data`, and the archives that it contains in base64."""
        if len(data) <= CHUNK_BYTES:
            names, has_archive = self._search_window(data)
            if not has_archive:
                return ScanResult(frozenset(names), None)
        chunks = (data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES))
        return self._scan_stream(chunks, len(data))

    def scan_blob(self, blob: Blob) -> ScanResult:
        """Search the raw bytes of `blob`, and every archive in them, in bounded memory."""
        with blob.open() as stream:
            return self._scan_stream(iter_chunks(stream), blob.size)

    def may_contain_canary(self, lines: bytes) -> bool:
        """Run only the prefilter on JSON `lines`. False means no canary, except in fragments of a model's stream."""
        patterns, coverage = self._run_prefilter(lines, is_json_lines=True)
        return bool(patterns or coverage) or bool(self._find_literal_names(lines))

    def _redact_text(self, text: str) -> str:
        """Return `text`, or a placeholder if it contains a canary."""
        return WITHHELD if self.scan_text(text) else text

    def _scan_stream(self, chunks: Iterable[bytes], size: int) -> ScanResult:
        names: set[str] = set()
        walker = ArchiveWalker(lambda window: names.update(self._search_window(window)[0]), size)
        walker.walk_stream(chunks)
        return ScanResult(frozenset(names), walker.incomplete, walker.over_limit)

    def _search_window(self, data: bytes) -> tuple[set[str], bool]:
        """Return the names of the canaries in `data`, and whether it may contain an archive in base64."""
        if not self.names:
            return set(), False
        if fragments := join_fragments(data):
            data += b"|" + fragments
        patterns, coverage = self._run_prefilter(data)
        names = self._find_literal_names(data) | _select_covered_names(coverage)
        candidates = [pattern for pattern in patterns if pattern and pattern.name not in names]
        has_partial_match = not names.issuperset(coverage)
        forms = list_normalized_forms(data) if candidates or has_partial_match else set()
        for form in forms if has_partial_match else ():
            names |= _select_covered_names(self._pieces.measure_coverage(self._find_hits(form.lower())))
        for pattern in candidates:
            if pattern.name not in names and pattern.matches_any(forms):
                names.add(pattern.name)
        return names, None in patterns

    def _run_prefilter(
        self, data: bytes, *, is_json_lines: bool = False
    ) -> tuple[set[SearchPattern | None], dict[str, int]]:
        """Return the patterns with an anchor in `data`, and the coverage of each canary with enough pieces in it."""
        unescaped = unescape_bytes(data)
        # In JSON lines, a real line break can precede a line number only if it was just decoded.
        unwrapped = unwrap_lines(unescaped, real_breaks=not is_json_lines or len(unescaped) < len(data))
        hits = self._find_hits(fold_case(unwrapped))
        if not hits:
            return set(), {}
        first_anchor = len(self._pieces)
        patterns = {self._anchor_patterns[index - first_anchor] for index, _, _ in hits if index >= first_anchor}
        coverage = self._pieces.measure_coverage(hits)
        return patterns, {name: length for name, length in coverage.items() if length >= _MIN_CANDIDATE_COVERAGE}

    def _find_literal_names(self, data: bytes) -> set[str]:
        if not self._literals:
            return set()
        hits = self._literal_automaton.find_matches_as_indexes(data, overlapping=True)
        return {self._literals[index][0] for index, _, _ in hits}

    @cached_property
    def _literal_automaton(self) -> BytesAhoCorasick:
        return BytesAhoCorasick(literal for _, literal in self._literals)

    def _find_hits(self, folded: bytes) -> list[Hit]:
        self._searched_bytes += len(folded)
        is_small = len(self._pieces) + len(self._anchors) <= _MAX_PATTERNS_FOR_DFA
        automaton = self._dfa if is_small and self._searched_bytes > _MIN_BYTES_FOR_DFA else self._nfa
        return automaton.find_matches_as_indexes(folded, overlapping=True)

    @cached_property
    def _nfa(self) -> BytesAhoCorasick:
        return self._build_automaton(Implementation.ContiguousNFA)

    @cached_property
    def _dfa(self) -> BytesAhoCorasick:
        return self._build_automaton(Implementation.DFA)

    def _build_automaton(self, implementation: Implementation) -> BytesAhoCorasick:
        return BytesAhoCorasick(chain(self._pieces.iter_patterns(), self._anchors), implementation=implementation)


def _select_covered_names(coverage: Mapping[str, int]) -> set[str]:
    return {name for name, length in coverage.items() if length >= WINDOW}


def _list_verbatim_encodings(text: str) -> set[bytes]:
    """Return `text` as it is, URL-encoded and JSON-escaped."""
    raw = encode_text(text)
    escaped = [encode_text(json.dumps(text, ensure_ascii=only_ascii)[1:-1]) for only_ascii in (True, False)]
    return {raw, quote(raw, safe="").encode(), *escaped, escaped[0].replace(b"/", b"\\/")}
