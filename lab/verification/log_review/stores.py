"""Searches the files that belong to no session, and determines the host, store and sessions of each match."""

import os
import re
from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from lab.core.blob import Blob
from lab.evaluation.log_scanner import MAX_MATCHES, search_file
from lab.hosts.layers import find_config_directory
from lab.hosts.registry import get_host_spec, list_host_specs
from lab.hosts.spec import HostSpec
from lab.hosts.storage import Store
from lab.logs.framing import CorruptLogError, iter_line_blocks, parse_record
from lab.logs.grouping import LogFile
from lab.logs.timestamps import normalize_timestamp
from lab.scanning.scanner import Scanner
from lab.verification.log_review.databases import is_database, iter_database_blocks

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_ASSIGNMENT = re.compile(rb"""\s*"?(\w{1,64})"?\s*[:=]\s*["'][^"']*["'],?\s*""")
_SESSION_KEYS = ("sessionId", "session_id", "thread_id")
_TIME_KEYS = ("timestamp", "ts", "time", "created_at_ms", "created_at")


@dataclass(frozen=True, slots=True)
class FileMatch:
    name: str
    line: int | None = None
    """None in a database, an archive or a value that spans lines."""
    date: str | None = None
    session_id: str | None = None
    key: str | None = field(default=None, repr=False)
    """The key, if the line is one assignment of a string in JSON or TOML."""


@dataclass(frozen=True, slots=True)
class FileScanResult:
    path: str
    matches: tuple[FileMatch, ...]
    error: str | None
    """Why the file could not be searched completely."""


class HomeIndex:
    """Knows which directories are a host's home: by their name, by the environment, or by the logs below them."""

    def __init__(self, logs: Iterable[LogFile], directories: Iterable[str]) -> None:
        """A home is inferred from `logs` only at or below the reviewed `directories`."""
        prefixes = tuple(os.path.join(directory, "") for directory in directories)
        self._inferred_homes: set[str] = set()
        self._specs = list_host_specs()
        self._homes = {
            str(find_config_directory(spec)): spec for spec in self._specs if os.environ.get(spec.config_variable or "")
        }
        for log in logs:
            for name in get_host_spec(log.host).storage.log_directories if log.host else ():
                home, separator, _ = log.blob.name.rpartition(f"/{name}/")
                if separator and log.host and home not in self._homes and f"{home}/".startswith(prefixes):
                    self._homes[home] = get_host_spec(log.host)
                    self._inferred_homes.add(home)

    def classify_file(self, path: str) -> tuple[str | None, Store]:
        """Return the host whose home contains the absolute `path`, if any, and the file's store."""
        spec, relative_path = self._find_home(path)
        if not spec:
            return None, Store.OTHER
        # An inferred home may be a project that contains copied logs, and then its .env is not the host's.
        home = os.path.dirname(path)
        if relative_path == ".env" and home in self._inferred_homes and not home.endswith(spec.config_directory):
            return spec.id, Store.OTHER
        return spec.id, spec.storage.classify_file(relative_path)

    def is_in_log_directory(self, path: str) -> bool:
        spec, relative_path = self._find_home(path)
        return spec is not None and f"{relative_path}/".startswith(tuple(f"{n}/" for n in spec.storage.log_directories))

    def _find_home(self, path: str) -> tuple[HostSpec | None, str]:
        """Return the host of the nearest home above `path`, and `path` relative to that home."""
        directory = path
        while directory := directory.rpartition("/")[0]:
            for spec in self._specs:
                if directory.endswith(f"/{spec.config_directory}") or self._homes.get(directory) is spec:
                    return spec, path[len(directory) + 1 :]
        filename = os.path.basename(path)
        return next((spec for spec in self._specs if filename.startswith(spec.state_files)), None), filename


def list_uuids(text: str) -> list[str]:
    return _UUID.findall(text)


def search_store_file(blob: Blob, scanner: Scanner, session_ids: Container[str]) -> FileScanResult:
    """Search all bytes of `blob`, and the rows if it is a database. `session_ids` are those of the reviewed logs."""
    names, failure = search_file(blob, scanner)
    error = failure.detail if failure else None
    matches: list[FileMatch] = []
    try:
        if is_database(blob):
            _locate_matches(iter_database_blocks(blob), scanner, matches, has_lines=False)
        elif names:
            with suppress(CorruptLogError):
                _locate_matches((block for _, block in iter_line_blocks(blob)), scanner, matches, has_lines=True)
    except CorruptLogError as damage:
        error = error or damage.detail
    except OSError as read_error:
        error = error or f"the file cannot be read ({read_error.strerror})"
    matches += map(FileMatch, sorted(names - {match.name for match in matches}))
    path_id = next((uuid for uuid in reversed(list_uuids(blob.name)) if uuid in session_ids), None)
    located = (replace(match, session_id=match.session_id or path_id) for match in matches)
    return FileScanResult(blob.name, tuple(dict.fromkeys(located)), error)


def _locate_matches(blocks: Iterable[bytes], scanner: Scanner, matches: list[FileMatch], *, has_lines: bool) -> None:
    """Append to `matches` those in the lines of `blocks`, with the time and session that a JSON line states."""
    counts: dict[str, int] = {}
    line_count = 0
    for block in blocks:
        lines = block.split(b"\n") if scanner.may_contain_canary(block) else []
        for number, line in enumerate(lines, line_count + 1):
            for name in sorted(scanner.scan_bytes(line).names) if scanner.may_contain_canary(line) else ():
                counts[name] = counts.get(name, 0) + 1
                if counts[name] <= MAX_MATCHES:
                    matches.append(FileMatch(name, number if has_lines else None, *_read_line_context(line)))
        line_count += block.count(b"\n")


def _read_line_context(line: bytes) -> tuple[str | None, str | None, str | None]:
    """Return the date, the session id and the assigned key that `line` states."""
    record = {}
    with suppress(CorruptLogError):
        record = parse_record(line) or {}
    date = next(filter(None, (normalize_timestamp(record.get(key)) for key in _TIME_KEYS)), None)
    session_id = next((record[key] for key in _SESSION_KEYS if isinstance(record.get(key), str)), None)
    assignment = _ASSIGNMENT.fullmatch(line)
    return date, session_id, assignment[1].decode() if assignment else None
