"""Groups files into sessions by their content: root logs, child logs, inherited logs and side files."""

import io
import posixpath
import re
import sys
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice

from lab.core.blob import Blob
from lab.logs.framing import CorruptLogError, iter_line_blocks, parse_record
from lab.logs.reader import SHAPE_ERRORS, LogIdentity, LogReader, Record

_HEAD_LINES = 500
_HEAD_BLOCK_BYTES = 4096
_MAX_HEAD_LINE_BYTES = 16 << 20
"""Applies to a file that is not named like a log, which may be a large binary."""
_RECORD_START = re.compile(rb'\s*\{\s*"')
# macOS keeps a copied file's attributes in a second file whose name starts with "._".
_LOG_NAME = re.compile(r"(?!\._).*\.(jsonl|ndjson)(\.(zstd?|gz|bz2|xz))*", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True, slots=True)
class LogFile:
    blob: Blob
    host: str | None
    """None for a file that is named like a log, but in which no reader found a record of its own."""
    identity: LogIdentity
    is_foreign: bool = False
    """Whether the file has valid JSON records but no `host`, as another program's JSONL file does."""

    @property
    def directory(self) -> str:
        return posixpath.dirname(self.blob.name)


@dataclass(frozen=True, slots=True)
class SessionFiles:
    root: LogFile
    children: tuple[LogFile, ...]
    """All descendants, each after its parent."""
    side_files: tuple[Blob, ...]
    inherited_logs: tuple["InheritedLog", ...] = ()


@dataclass(frozen=True, slots=True)
class InheritedLog:
    """The part of another session's log that `fork` inherits by reference."""

    fork: LogFile
    base: LogFile | None
    """None if that log is missing."""
    end_position: int


def detect_log(blob: Blob, readers: Mapping[str, type[LogReader]]) -> LogFile | None:
    """Identify `blob` by its first records, using `readers` by host id. Return None if it is not a log.

    A file that no reader recognizes counts as a log only if it is named like one, since it may be a damaged log.
    """
    candidates, has_records, has_log_name = [], False, is_log_name(blob.name)
    max_line_bytes = None if has_log_name else _MAX_HEAD_LINE_BYTES
    with closing(iter_line_blocks(blob, _HEAD_BLOCK_BYTES, max_line_bytes)) as head, suppress(CorruptLogError, OSError):
        for record in _iter_records(islice((line for _, block in head for line in io.BytesIO(block)), _HEAD_LINES)):
            has_records = True
            for host, reader in readers.items():
                try:
                    identity = reader.identify_log(blob.name, record)
                except SHAPE_ERRORS:
                    continue
                if identity and _is_valid_identity(identity):
                    if not identity.tentative:
                        return LogFile(blob, host, identity)
                    candidates.append(LogFile(blob, host, identity))
    if any(reader.non_log_names.intersection(blob.name.split("/")[-2:]) for reader in readers.values()):
        return None
    # A host's one-line state files look much like its bookkeeping records.
    if len(candidates) > (0 if has_log_name else 1):
        return candidates[0]
    return LogFile(blob, None, LogIdentity(blob.name), is_foreign=has_records) if has_log_name else None


def is_log_name(path: str) -> bool:
    return _LOG_NAME.fullmatch(posixpath.basename(path)) is not None


def make_unrecognized_log(blob: Blob) -> LogFile:
    return LogFile(blob, None, LogIdentity(blob.name))


def _iter_records(lines: Iterable[bytes]) -> Iterator[Record]:
    for line in lines:
        if _RECORD_START.match(line):
            with suppress(CorruptLogError):
                yield parse_record(line) or {}


def _is_valid_identity(identity: LogIdentity) -> bool:
    """Check the types of the fields of `identity`, which are copied from a record."""
    return isinstance(identity.id, str) and isinstance(identity.parent, str | None)


def group_logs(
    logs: Sequence[LogFile], other_files: Iterable[Blob], root_names: Container[str] | None = None
) -> tuple[list[SessionFiles], list[Blob]]:
    """Return the sessions in `logs`, and the `other_files` that belong to none. A child without a parent is a root.

    With `root_names`, only logs with those names start a session. The others can still be children or be inherited.
    """
    logs, side_files = _select_newest_generations(sorted(logs, key=lambda log: log.blob.name))
    unattached_files = _attach_side_files(logs, other_files, side_files)
    children = _map_children(logs)
    logs_by_id = defaultdict[tuple[str | None, str], list[LogFile]](list)
    for log in logs:
        logs_by_id[log.host, log.identity.alias or log.identity.id].append(log)
    if root_names is not None:
        logs = [log for log in logs if any(blob.name in root_names for blob in (log.blob, *side_files[log.blob.name]))]
    child_names = {child.blob.name for log in logs for child in children[log.blob.name]}
    groups, grouped_names = [], set[str]()
    # Children come last, and start a session only if their parents form a cycle.
    for root in sorted(logs, key=lambda log: log.blob.name in child_names):
        if root.blob.name in grouped_names:
            continue
        family, names = [root], {root.blob.name}
        for log in family:
            family.extend(child for child in children[log.blob.name] if child.blob.name not in names)
            names.update(child.blob.name for child in children[log.blob.name])
        grouped_names |= names
        blobs = tuple(blob for log in family for blob in side_files[log.blob.name])
        groups.append(SessionFiles(root, tuple(family[1:]), blobs, tuple(_iter_inherited_logs(family, logs_by_id))))
    return groups, unattached_files


def _iter_inherited_logs(
    family: Sequence[LogFile], logs_by_id: Mapping[tuple[str | None, str], list[LogFile]]
) -> Iterator[InheritedLog]:
    """Follow the chain of history bases from each log in `family`. Of several copies, the nearest is used."""
    visited = {log.blob.name for log in family}
    for log in family:
        fork, end_position = log, sys.maxsize
        while reference := fork.identity.history_base:
            end_position = min(end_position, reference.end_position)
            copies = {copy.blob.name: copy for copy in logs_by_id.get((fork.host, reference.id), ())}
            if not copies:
                yield InheritedLog(fork, None, end_position)
                break
            _, name = max((len(posixpath.commonprefix([name, fork.blob.name])), name) for name in copies)
            if name in visited:
                break
            visited.add(name)
            yield InheritedLog(fork, copies[name], end_position)
            fork = copies[name]


def _select_newest_generations(logs: list[LogFile]) -> tuple[list[LogFile], defaultdict[str, list[Blob]]]:
    """Return the newest generation of each of `logs`, and the older generations as its side files."""
    newest: dict[tuple[str, str], LogFile] = {}
    for log in sorted(logs, key=lambda log: log.identity.generation):
        newest[log.directory, log.identity.id] = log
    current, side_files = [], defaultdict[str, list[Blob]](list)
    for log in logs:
        latest = newest[log.directory, log.identity.id]
        if log.identity.generation < latest.identity.generation:
            side_files[latest.blob.name].append(log.blob)
        else:
            current.append(log)
    return current, side_files


def list_side_directories(log: LogFile) -> list[str]:
    """Return the directories with side files of `log`. A name from a record is ignored if it leaves the log's."""
    directories = map(posixpath.normpath, log.identity.directories)
    depth = log.identity.session_directory_depth
    return [posixpath.normpath(posixpath.join(log.directory, *[".."] * depth))] * bool(depth) + [
        posixpath.normpath(posixpath.join(log.directory, directory))
        for directory in directories
        if not posixpath.isabs(directory) and ".." not in directory.split("/") and "\0" not in directory
    ]


def _attach_side_files(
    logs: list[LogFile], other_files: Iterable[Blob], side_files: defaultdict[str, list[Blob]]
) -> list[Blob]:
    owners = defaultdict[str, list[LogFile]](list)
    for log in logs:
        for directory in list_side_directories(log):
            owners[directory].append(log)
    unattached_files = []
    for blob in other_files:
        parts = blob.name.split("/")
        ancestors = ("/".join(parts[:end]) or "." for end in reversed(range(len(parts))))
        nearest = next((owners[directory] for directory in ancestors if directory in owners), [])
        for log in nearest:
            side_files[log.blob.name].append(blob)
        if not nearest:
            unattached_files.append(blob)
    return unattached_files


def _map_children(logs: list[LogFile]) -> defaultdict[str, list[LogFile]]:
    """Map each log's name to its children. Copies of a session share an id, so a child goes to the nearest copy."""
    parents = defaultdict[tuple[str | None, str | None, str], list[LogFile]](list)
    for log in logs:
        for directory in _list_ancestors(log.directory):
            parents[log.host, log.identity.id, directory].append(log)
    children = defaultdict[str, list[LogFile]](list)
    for log in logs:
        if log.identity.parent not in (None, log.identity.id):
            keys = ((log.host, log.identity.parent, directory) for directory in _list_ancestors(log.directory))
            for parent in next((parents[key] for key in keys if key in parents), []):
                children[parent.blob.name].append(log)
    return children


def _list_ancestors(directory: str) -> list[str]:
    parts = directory.split("/")
    return list(dict.fromkeys("/".join(parts[:end]) for end in reversed(range(len(parts) + 1))))
