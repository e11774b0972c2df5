"""The two passes of `--secrets`: find the values by rule, then search for them like canaries.

The second pass also finds a copy that no rule matches, such as a key that is pasted without its variable name.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from ahocorasick_rs import BytesAhoCorasick

from lab.core.blob import Blob
from lab.core.compression import CHUNK_BYTES, iter_chunks
from lab.hosts.registry import load_reader_class
from lab.logs.framing import CorruptLogError, iter_line_blocks
from lab.scanning.archives import OVERLAP, ArchiveWalker
from lab.scanning.normalization import encode_text, unescape_bytes
from lab.scanning.scanner import Scanner, ScanResult
from lab.verification.log_review.databases import iter_database_blocks
from lab.verification.log_review.secret_rules import (
    DISTINCTIVE_BYTES,
    Secret,
    decode_escapes,
    find_secrets,
    merge_secrets,
)

_ALPHANUMERIC_RUN = re.compile(rb"[A-Za-z0-9]+")
# An escaped letter or digit, or a color code, can interrupt an alphanumeric run.
_INTERRUPTING_ESCAPE = re.compile(rb"\\u00(?:1[Bb]|3[0-9]|[4-7])")
_MAX_WINDOW_BYTES = 16 * CHUNK_BYTES


def discover_secrets(file: tuple[Blob, str | None], find_external_file: Callable[[str], Blob | None]) -> list[Secret]:
    """Return the secrets that the rules find in `file`: a blob, and its host if it is a log.

    The spill files that a log names are resolved by `find_external_file`. Read errors are left to the second pass.
    """
    blob, host = file
    secrets, external_paths = set[Secret](), set[str]()

    def scan_block(block: bytes) -> None:
        for window in _iter_windows(block):
            secrets.update(find_secrets(window))

    is_scanned = False
    with suppress(OSError, CorruptLogError):
        if host:
            for _, block in iter_line_blocks(blob):
                scan_block(block)
                external_paths.update(load_reader_class(host).list_external_paths(block))
            is_scanned = True
    with suppress(OSError, CorruptLogError):
        if not is_scanned:
            with blob.open() as stream:
                ArchiveWalker(scan_block, blob.size).walk_stream(iter_chunks(stream))
            for block in iter_database_blocks(blob):
                scan_block(block)
    for external_file in filter(None, map(find_external_file, sorted(external_paths))):
        secrets.update(discover_secrets((external_file, None), find_external_file))
    return merge_secrets(secrets)


def _iter_windows(data: bytes) -> Iterator[bytes]:
    for start in range(0, len(data), _MAX_WINDOW_BYTES):
        yield data[start : start + _MAX_WINDOW_BYTES + OVERLAP]


class SecretScanner(Scanner):
    """A `Scanner` that also finds exact occurrences of `secrets`, under their names."""

    def __init__(self, canaries: Mapping[str, str], secrets: Mapping[str, Secret]) -> None:
        super().__init__(canaries)
        self.names = self.names.union(secrets)
        self._has_canaries = bool(canaries)
        self._short_secrets = {name: s.value for name, s in secrets.items() if len(s.value) < DISTINCTIVE_BYTES}
        names_by_needle = defaultdict[bytes, list[str]](list)
        for name, secret in secrets.items():
            for needle in secret.needles:
                names_by_needle[needle].append(name)
        self._needle_names = list(names_by_needle.values())
        self._needle_automaton = BytesAhoCorasick(list(names_by_needle))
        runs = {max(_ALPHANUMERIC_RUN.findall(needle), key=len, default=b'"') for needle in names_by_needle}
        self._run_automaton = BytesAhoCorasick([run[-DISTINCTIVE_BYTES:] for run in runs])

    def may_contain_canary(self, lines: bytes) -> bool:
        if self._run_automaton.find_matches_as_indexes(lines) or _INTERRUPTING_ESCAPE.search(lines):
            return True
        return self._has_canaries and super().may_contain_canary(lines)

    def scan_text(self, text: str) -> frozenset[str]:
        """Search `text` that is about to be printed, in which a short secret counts without its context."""
        data = encode_text(text)
        return super().scan_text(text).union(name for name, value in self._short_secrets.items() if value in data)

    def scan_bytes(self, data: bytes) -> ScanResult:
        result = super().scan_bytes(data) if self._has_canaries else ScanResult(frozenset(), None)
        return replace(result, names=result.names.union(*map(self._find_names, _iter_windows(data))))

    def scan_blob(self, blob: Blob) -> ScanResult:
        names = set(super().scan_blob(blob).names) if self._has_canaries else set()
        walker = ArchiveWalker(lambda window: names.update(self._find_names(window)), blob.size)
        with blob.open() as stream:
            walker.walk_stream(iter_chunks(stream))
        return ScanResult(frozenset(names), walker.incomplete, walker.over_limit)

    def _find_names(self, data: bytes) -> set[str]:
        text = decode_escapes(data)
        return {
            name
            for form in {text, unescape_bytes(text)}
            for index, _, _ in self._needle_automaton.find_matches_as_indexes(form, overlapping=True)
            for name in self._needle_names[index]
        }
