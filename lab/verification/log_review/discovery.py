"""Finds the sessions, the other files and the stored evidence at the paths that a user names."""

import errno
import glob
import os
import zipfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from lab.core.blob import Blob
from lab.core.errors import InputError
from lab.core.home import get_user_home
from lab.hosts.layers import find_config_directory
from lab.hosts.registry import list_host_ids, list_host_specs, load_reader_class
from lab.hosts.storage import Store
from lab.logs.grouping import (
    LogFile,
    SessionFiles,
    detect_log,
    group_logs,
    is_log_name,
    list_side_directories,
    make_unrecognized_log,
)
from lab.receipts.pair_layout import CANARY_VALUES_FILENAME
from lab.receipts.reader import CAMPAIGN_FILENAME, PLAN_FILENAME, is_evidence_directory
from lab.verification.log_review.stores import HomeIndex

_EVIDENCE_MARKERS = (PLAN_FILENAME, CAMPAIGN_FILENAME)
_NOT_OPENED = "a link or special file is not opened"


@dataclass(frozen=True, slots=True)
class DiscoveredLogs:
    """All blobs are named by absolute path."""

    sessions: list[SessionFiles]
    other_files: list[Blob]
    """The files that belong to no session. One that cannot be read raises OSError when it is opened."""
    evidence_directories: list[Path]
    skipped_paths: list[str]
    """Links and special files that are neither named like a log nor in place of one of a host's stores."""
    homes: HomeIndex


def list_default_paths() -> list[Path]:
    """Return the existing home of each host, and its files outside that home."""
    homes = list(map(find_config_directory, list_host_specs()))
    if not any(map(os.path.isdir, homes)):
        raise InputError(f"No host has a home directory here. Looked for: {', '.join(map(str, homes))}. Give a PATH.")
    state_patterns = [f"{name}*" for spec in list_host_specs() for name in spec.state_files]
    outside_files = [path for pattern in state_patterns for path in sorted(get_user_home().glob(pattern))]
    return [*filter(os.path.isdir, homes), *filter(os.path.isfile, outside_files)]


def discover_logs(
    paths: Sequence[Path],
    *,
    detect_evidence: bool = True,
    search_files: bool = False,
    has_parser: bool = False,
    excluded_paths: Collection[Path] = (),
) -> DiscoveredLogs:
    """Classify every file at or below `paths`, and add the related logs and side files that lie elsewhere.

    Without `detect_evidence`, a pair or campaign is an ordinary directory. Without `search_files`, only logs are of
    use: a directory without one is an error, and a file in `paths` is always read as a log. So it is
    with `has_parser`, which means that the user named a parser.
    """
    finder = _LogFinder(detect_evidence, search_files, {_make_absolute(path) for path in excluded_paths})
    for path in paths:
        finder.add_path(path, is_log=has_parser or not search_files)
    return finder.build_result()


def find_regular_file(path: str) -> Blob | None:
    """Return a blob for the regular file at `path`, or None if there is none. A link is not followed."""
    return _make_blob(path, os.path.getsize(path)) if os.path.isfile(path) and not os.path.islink(path) else None


class _LogFinder:
    def __init__(self, detect_evidence: bool, search_files: bool, excluded_paths: set[str]) -> None:
        self._detect_evidence = detect_evidence
        self._search_files = search_files
        self._excluded_paths = excluded_paths
        self._reader_classes = {host: load_reader_class(host) for host in list_host_ids()}
        self._evidence_directories: dict[str, Path] = {}
        self._directories: list[str] = []
        self._logs: dict[str, LogFile] = {}
        self._other_files: dict[str, Blob] = {}
        self._unopened_paths: set[str] = set()
        self._requested_paths: set[str] = set()
        """The files at or below the user's paths, as opposed to the related ones found elsewhere."""
        self._expanded_globs: set[str] = set()

    def add_path(self, path: Path, *, is_log: bool) -> None:
        name = _make_absolute(path)
        if os.path.isdir(name):
            self._add_directory(path, name)
        elif (
            self._detect_evidence
            and path.name in _EVIDENCE_MARKERS
            and is_evidence_directory(path.parent, (path.name,))
        ):
            self._evidence_directories[os.path.dirname(name)] = path.parent
        elif path.suffix.lower() == ".zip" and zipfile.is_zipfile(name):
            raise InputError(f"{path}: is a zip archive. Extract it, and review the directory.")
        elif os.path.isfile(name):
            self._requested_paths.add(self._classify_file(blob := _make_blob(name, os.path.getsize(name))))
            if is_log and not (name in self._logs and self._logs[name].host):
                self._other_files.pop(name, None)
                self._logs[name] = make_unrecognized_log(blob)
            if name in self._logs:
                self._add_related_files(self._logs[name])
        else:
            problem = "not a regular file" if os.path.exists(name) else "no such file or directory"
            raise InputError(f"{path}: {problem}.")

    def build_result(self) -> DiscoveredLogs:
        homes = HomeIndex(self._logs.values(), self._directories)
        logs, other_files, skipped_paths = [], list(self._other_files.values()), []
        for name in sorted(self._unopened_paths - self._logs.keys() - self._other_files.keys()):
            blob, store = _make_unreadable_blob(name, _NOT_OPENED), homes.classify_file(name)[1]
            if is_log_name(name):
                self._logs[name] = make_unrecognized_log(blob)
            elif homes.is_in_log_directory(name) or _is_agent_data(store, homes.classify_file(f"{name}/")[1]):
                other_files.append(blob)
            else:
                skipped_paths.append(name)
        for name, log in self._logs.items():
            is_elsewhere_in_home = not log.host and homes.classify_file(name)[0] and not homes.is_in_log_directory(name)
            if log.is_foreign or is_elsewhere_in_home:
                other_files.append(log.blob)
            else:
                logs.append(log)
        requested_paths = self._requested_paths | self._unopened_paths
        sessions, other_files = group_logs(logs, other_files, root_names=requested_paths)
        other_files = sorted((blob for blob in other_files if blob.name in requested_paths), key=lambda blob: blob.name)
        return DiscoveredLogs(sessions, other_files, list(self._evidence_directories.values()), skipped_paths, homes)

    def _add_directory(self, path: Path, directory: str) -> None:
        self._directories.append(directory)
        evidence_directories: list[str] = []
        blobs = self._walk_directory(directory, evidence_directories if self._detect_evidence else None)
        names = list(map(self._classify_file, blobs))
        self._requested_paths.update(names)
        self._evidence_directories |= {name: path / os.path.relpath(name, directory) for name in evidence_directories}
        logs = [self._logs[name] for name in names if name in self._logs and not self._logs[name].is_foreign]
        if not (evidence_directories or logs or (names and self._search_files)):
            raise InputError(f"{path}: no session log, pair or campaign is in this directory.")
        for log in logs:
            depth = log.directory.removeprefix(directory).count("/")
            if depth <= log.identity.session_directory_depth or log.identity.history_base:
                self._add_related_files(log)

    def _classify_file(self, blob: Blob) -> str:
        if blob.name not in self._logs and blob.name not in self._other_files:
            if log := detect_log(blob, self._reader_classes):
                self._logs[blob.name] = log
            else:
                self._other_files[blob.name] = blob
        return blob.name

    def _add_related_files(self, log: LogFile) -> None:
        """Add the children, inherited logs and side files of `log`, which may lie outside the user's paths."""
        for pattern in self._reader_classes[log.host].related_log_globs if log.host else ():
            absolute_pattern = os.path.normpath(os.path.join(glob.escape(log.directory), pattern))
            if absolute_pattern not in self._expanded_globs:
                self._expanded_globs.add(absolute_pattern)
                for blob in filter(None, map(find_regular_file, glob.iglob(absolute_pattern))):
                    related_log = self._logs.get(self._classify_file(blob))
                    if related_log and related_log.identity.parent:
                        self._add_side_files(related_log)
        self._add_side_files(log)

    def _add_side_files(self, log: LogFile) -> None:
        for directory in list_side_directories(log):
            if os.path.isdir(directory) and not os.path.islink(directory):
                for blob in self._walk_directory(directory, None):
                    self._classify_file(blob)

    def _walk_directory(self, top: str, evidence_directories: list[str] | None) -> Iterator[Blob]:
        """Yield the regular files below `top`, and an unreadable blob for a directory that cannot be listed.

        Links are not followed. A pair or campaign is appended to `evidence_directories`, unless that is None.
        """
        directories = [top]
        while directories:
            directory = directories.pop()
            try:
                with os.scandir(directory) as listing:
                    entries = list(listing)
            except OSError as error:
                blob = _make_unreadable_blob(directory, error.strerror or "it cannot be listed")
                self._logs[directory] = make_unrecognized_log(blob)
                yield blob
                continue
            if evidence_directories is not None and _is_evidence(directory, {entry.name for entry in entries}):
                evidence_directories.append(directory)
                continue
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    directories.append(entry.path)
                elif entry.is_file(follow_symlinks=False):
                    if entry.path not in self._excluded_paths:
                        yield _make_blob(entry.path, _get_size(entry))
                elif not (entry.is_symlink() and _is_link_into(entry.path, top)):
                    self._unopened_paths.add(entry.path)


def _is_agent_data(*stores: Store) -> bool:
    return not {*stores} <= {Store.OTHER, Store.CONFIGURATION, Store.PLUGIN, Store.LOGIN}


def _is_evidence(directory: str, names: set[str]) -> bool:
    """Return whether `directory`, whose entries are `names`, is a pair or campaign, even with a damaged plan."""
    if names.isdisjoint(_EVIDENCE_MARKERS):
        return False
    has_pair_files = not names.isdisjoint({CANARY_VALUES_FILENAME, "trials"})
    return has_pair_files or is_evidence_directory(Path(directory), _EVIDENCE_MARKERS)


def _is_link_into(link: str, top: str) -> bool:
    return os.path.exists(link) and Path(os.path.realpath(link)).is_relative_to(os.path.realpath(top))


def _make_absolute(path: Path) -> str:
    """Make `path` absolute. A link that the user names keeps its own name, by which related files are found."""
    return os.path.realpath(path) if ".." in path.parts else os.path.abspath(path)


def _get_size(entry: os.DirEntry[str]) -> int:
    """Return the size of `entry`, or 0 if it was just deleted. The attempt to open it then reports that."""
    try:
        return entry.stat(follow_symlinks=False).st_size
    except OSError:
        return 0


def _make_blob(path: str, size: int) -> Blob:
    return Blob(path, size, partial(_open_file, path))


def _open_file(path: str) -> IO[bytes]:
    return open(path, "rb", buffering=0)


def _make_unreadable_blob(path: str, cause: str) -> Blob:
    return Blob(path, 0, partial(_raise_read_error, cause))


def _raise_read_error(cause: str) -> IO[bytes]:
    raise OSError(errno.EINVAL, cause)
