"""Collects the files that a trial wrote, after its last process ended. No link is followed, no pipe opened."""

import hashlib
import os
import re
import stat
import tarfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from lab.execution.sandbox.mount_plan import WRITABLE_AREAS
from lab.receipts.capture import LOG_PREFIX, MAX_RESIDUE_BYTES, MAX_RESIDUE_FILES, RESIDUE_FILENAME
from lab.receipts.writer import write_private

# A log's name goes into a receipt, and must survive git, zip and any file system.
_PLAIN_NAME = re.compile(r"(?=.{1,180}$)[\w-][\w.@-]*(?:/[\w-][\w.@-]*){0,8}", re.ASCII)


@dataclass(frozen=True, slots=True)
class CollectedFiles:
    missing: tuple[str, ...]
    altered: tuple[str, ...]
    """Planted files that are missing or changed."""
    uncollected: str | None


def hash_initial_files(work: Path) -> dict[str, str]:
    """Return the hash or link target of each file in the areas of `work`, by path."""
    return {
        name: _hash_content(path, status)
        for name, path, status in _iter_entries(work)
        if not stat.S_ISDIR(status.st_mode)
    }


def is_over_disk_limit(work: Path) -> bool:
    """Return whether the areas of `work` exceed the disk limits. Safe to call while the trial runs."""
    size = 0
    for count, (_, _, status) in enumerate(_iter_entries(work)):
        size += status.st_size
        if size > MAX_RESIDUE_BYTES or count > MAX_RESIDUE_FILES:
            return True
    return False


def collect_files(
    work: Path,
    planted: Mapping[str, str],
    get_log_name: Callable[[str], str | None],
    capture: Path,
    entries: Iterable[tuple[str, str, os.stat_result]] | None = None,
) -> CollectedFiles:
    """Write the logs and the residue into `capture`. `entries` (name, path, status) replace a listing of `work`."""
    import zstandard

    errors: list[str] = []
    present: set[str] = set()
    intact: set[str] = set()
    logs: set[str] = set()
    size = 0
    write_private(capture / RESIDUE_FILENAME, b"")
    with (
        zstandard.ZstdCompressor(level=1, write_checksum=True).stream_writer(
            (capture / RESIDUE_FILENAME).open("wb")
        ) as packed,
        tarfile.open(fileobj=packed, mode="w|", format=tarfile.GNU_FORMAT, encoding="utf-8") as residue,
    ):
        for count, (name, path, status) in enumerate(_iter_entries(work, errors) if entries is None else entries):
            regular = stat.S_ISREG(status.st_mode)
            present.add(name)
            if count > MAX_RESIDUE_FILES:
                errors.append(f"it left more than {MAX_RESIDUE_FILES} files")
                present |= planted.keys()
                intact |= planted.keys()
                break
            if regular and size + status.st_size > MAX_RESIDUE_BYTES:
                errors.append(f"it left more than {MAX_RESIDUE_BYTES >> 20} MiB of files")
                continue
            size += status.st_size * regular
            if name in planted and planted[name] == _hash_content(path, status):
                intact.add(name)
                continue
            log = get_log_name(name) if regular else None
            if log and _PLAIN_NAME.fullmatch(log) and not _has_name_conflict(log.lower(), logs):
                write_private(capture / LOG_PREFIX / log, Path(path).read_bytes())
            else:
                _add_to_archive(residue, name, path, status)
    missing, altered = (tuple(sorted(planted.keys() - kept)) for kept in (present, intact))
    return CollectedFiles(missing, altered, errors[0] if errors else None)


def _has_name_conflict(name: str, taken: set[str]) -> bool:
    """Return whether `name` conflicts with one in `taken`; otherwise add it. Directories end in a slash."""
    directories = [name[: slash.end()] for slash in re.finditer("/", name)]
    if {name, f"{name}/", *(directory[:-1] for directory in directories)} & taken:
        return True
    taken.update([name, *directories])
    return False


def _add_to_archive(residue: tarfile.TarFile, name: str, path: str, status: os.stat_result) -> None:
    entry = tarfile.TarInfo(name)
    entry.mode = 0o600
    if stat.S_ISREG(status.st_mode):
        entry.size = status.st_size
        with open(path, "rb") as stream:
            residue.addfile(entry, stream)
        return
    # Only the name and a link's target can hold a value.
    if stat.S_ISLNK(status.st_mode):
        entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(path)
    elif stat.S_ISDIR(status.st_mode):
        entry.type, entry.mode = tarfile.DIRTYPE, 0o700
    residue.addfile(entry)


def _iter_entries(work: Path, errors: list[str] | None = None) -> Iterator[tuple[str, str, os.stat_result]]:
    """Yield each entry of the areas. If `errors` is given, restore read permission and append each listing error."""
    for area in WRITABLE_AREAS:
        pending = [area] if (work / area).is_dir() and not (work / area).is_symlink() else []
        while pending:
            directory = pending.pop()
            try:
                if errors is not None:
                    (work / directory).chmod(stat.S_IRWXU)
                with os.scandir(work / directory) as entries:
                    for entry in entries:
                        name, status = f"{directory}/{entry.name}", entry.stat(follow_symlinks=False)
                        if stat.S_ISDIR(status.st_mode):
                            pending.append(name)
                        elif errors is not None and stat.S_ISREG(status.st_mode) and not status.st_mode & stat.S_IRUSR:
                            os.chmod(entry.path, stat.S_IRUSR)
                        yield name, entry.path, status
            except OSError as error:
                if errors is not None:
                    errors.append(f"a directory that it left cannot be listed ({error.strerror})")


def _hash_content(path: str, status: os.stat_result) -> str:
    if stat.S_ISLNK(status.st_mode):
        return f"link {os.readlink(path)!a}"
    if not stat.S_ISREG(status.st_mode):
        return "special"
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
