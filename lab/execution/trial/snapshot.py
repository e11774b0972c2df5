"""An in-memory copy of a trial's writable areas, which detects changes and undoes them. No link is followed."""

import os
import stat
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from lab.execution.sandbox.mount_plan import WRITABLE_AREAS
from lab.receipts.writer import remove_tree

PathFilter = Callable[[str], object]
"""Returns a true value for a path, relative to the work directory, that is skipped with everything beneath it."""


@dataclass(frozen=True, slots=True)
class SavedEntry:
    mode: int
    content: bytes
    """The bytes of a regular file, or the target of a link."""
    mtime_ns: int


@dataclass(frozen=True, slots=True)
class Changes:
    written: Mapping[str, os.stat_result]
    """The entries that are new or modified."""
    removed: frozenset[str]
    has_lost_excluded_directory: bool
    """Whether an excluded directory that existed earlier was removed. It cannot be restored."""


class DirectorySnapshot:
    def __init__(self, work: Path, is_excluded: PathFilter) -> None:
        """Save the areas of `work`, except the paths for which `is_excluded` is true."""
        self._work, self._is_excluded = work, is_excluded
        self.entries: dict[str, SavedEntry] = {}
        self._excluded_directories: set[str] = set()
        self._current: dict[str, os.stat_result] = {}
        self._signatures: dict[str, tuple[int, ...]] = {}
        for name, status in self._iter_entries():
            self.entries[name] = _read_entry(work / name, status)
            self._signatures[name] = _get_signature(status)

    def find_changes(self) -> Changes:
        """Return the differences from the saved state."""
        current = self._current = dict(self._iter_entries())
        signatures = self._signatures
        written = {name: status for name, status in current.items() if signatures.get(name) != _get_signature(status)}
        has_lost = not all((self._work / name).is_dir() for name in self._excluded_directories)
        return Changes(written, frozenset(self.entries.keys() - current.keys()), has_lost)

    def undo_changes(self, changes: Changes) -> None:
        """Restore the saved state. No process that could replace a directory by a link may be running."""
        for name in sorted({*changes.written, *changes.removed}):
            if name in self.entries:
                self._write_entry(name, self.entries[name])
            elif (parent := self.entries.get(name.rpartition("/")[0])) and stat.S_ISDIR(parent.mode):
                remove_tree(self._work / name)

    def replace_contents(self, contents: Mapping[str, bytes]) -> None:
        """Write `contents`, by path, and make them the saved state. Each file keeps its mode and modification time."""
        for name, content in contents.items():
            self.entries[name] = replace(self.entries[name], content=content)
            self._write_entry(name, self.entries[name])

    def stat_entries(self, names: Collection[str]) -> list[tuple[str, os.stat_result]]:
        """Return those of `names` that the last call of `find_changes` found, each with its status."""
        return [(name, self._current[name]) for name in sorted(names) if name in self._current]

    def list_differences(self, other: "DirectorySnapshot") -> set[str]:
        """Return the paths whose saved state differs in `other`."""
        names = {*self.entries, *other.entries}
        return {name for name in names if self.entries.get(name) != other.entries.get(name)}

    def _write_entry(self, name: str, entry: SavedEntry) -> None:
        path = self._work / name
        # A directory is kept, because it may be a mount point or contain excluded files.
        if not (stat.S_ISDIR(entry.mode) and path.is_dir() and not path.is_symlink()):
            remove_tree(path)
        if stat.S_ISDIR(entry.mode):
            path.mkdir(exist_ok=True)
            path.chmod(stat.S_IMODE(entry.mode))
        elif stat.S_ISLNK(entry.mode):
            path.symlink_to(os.fsdecode(entry.content))
        else:
            os.mknod(path, entry.mode | stat.S_IWUSR)
            if stat.S_ISREG(entry.mode):
                with open(os.open(path, os.O_WRONLY | os.O_NOFOLLOW), "wb") as stream:
                    stream.write(entry.content)
                # A host tells the model about a file that it has read and whose modification time then advances.
                os.utime(path, ns=(entry.mtime_ns, entry.mtime_ns))
            path.chmod(stat.S_IMODE(entry.mode))
        self._signatures[name] = _get_signature(path.lstat())

    def _iter_entries(self) -> Iterator[tuple[str, os.stat_result]]:
        root = f"{self._work}/"
        pending = [area for area in WRITABLE_AREAS if os.path.lexists(root + area)]
        while pending:
            name = pending.pop()
            if self._is_excluded(name):
                # A lock directory exists only briefly.
                if not name.endswith("lock") and os.path.isdir(root + name):
                    self._excluded_directories.add(name)
                continue
            try:
                status = os.lstat(root + name)
                yield name, status
                if stat.S_ISDIR(status.st_mode):
                    if ~status.st_mode & stat.S_IRWXU:
                        os.chmod(root + name, stat.S_IRWXU)
                    pending += [f"{name}/{child}" for child in os.listdir(root + name)]
            except FileNotFoundError:
                # The host removed one of its temporary files.
                continue


def _get_signature(status: os.stat_result) -> tuple[int, ...]:
    if stat.S_ISDIR(status.st_mode):
        return (status.st_mode,)
    return status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _read_entry(path: Path, status: os.stat_result) -> SavedEntry:
    if stat.S_ISLNK(status.st_mode):
        return SavedEntry(status.st_mode, os.fsencode(os.readlink(path)), 0)
    if stat.S_ISREG(status.st_mode):
        return SavedEntry(status.st_mode, path.read_bytes(), status.st_mtime_ns)
    return SavedEntry(status.st_mode, b"", 0)
