"""Reads stored evidence from a directory or a zip as data only: no link is followed, and no name leads outside."""

import os
import stat
import zipfile
import zlib
from abc import ABC, abstractmethod
from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import takewhile
from pathlib import Path
from typing import IO, Any, Self

from lab.core.blob import Blob
from lab.core.errors import EvidenceError, InputError
from lab.receipts.serialization import MAX_DOCUMENT_BYTES

PLAN_FILENAME = "plan.json"
CAMPAIGN_FILENAME = "campaign.json"
CALIBRATION_FILENAME = "calibration.json"
EXPORT_FILENAME = "export.json"
"""Marks an export: receipts without captures."""
_MARKER_FILENAMES = (CAMPAIGN_FILENAME, CALIBRATION_FILENAME, PLAN_FILENAME)
_MAX_DEPTH = 32


@dataclass(frozen=True)
class EvidenceReader(ABC):
    path: Path
    top: str = ""
    """The directory in a zip that contains all the evidence."""
    prefix: str = ""
    """The directory below `top`. Blob names include it, so that an error identifies its pair."""
    shared: bool = False

    def open_child(self, directory: str) -> Self:
        return replace(self, prefix=f"{self._resolve_name(directory)}/")

    def get(self, name: str) -> Blob | None:
        return self._find_blob(self._resolve_name(name))

    def require_file(self, name: str) -> Blob:
        blob = self.get(name)
        if blob is None:
            raise EvidenceError(f"{self._resolve_name(name)}: is missing.")
        return blob

    def load_file(self, name: str) -> Blob:
        """Return a small file from memory, so that its hash and its content come from a single read."""
        blob = self.require_file(name)
        return Blob.from_bytes(blob.name, blob.read()) if blob.size <= MAX_DOCUMENT_BYTES else blob

    def list_children(self, directory: str = "") -> list[str]:
        return sorted(self._list_entries(f"{self._resolve_name(directory)}/" if directory else self.prefix))

    def list_files(self, directory: str) -> dict[str, Blob]:
        """Return every file below `directory`, by its relative name."""
        files, pending = {}, [""]
        while pending:
            inner = pending.pop()
            if inner.count("/") > _MAX_DEPTH:
                raise EvidenceError(
                    f"{self._resolve_name(directory)}: is nested deeper than anything that the Lab writes."
                )
            for name, is_directory in self._list_entries(f"{self._resolve_name(directory)}/{inner}").items():
                if is_directory:
                    pending.append(f"{inner}{name}/")
                else:
                    files[f"{inner}{name}"] = self.require_file(f"{directory}/{inner}{name}")
        return dict(sorted(files.items()))

    @property
    def kind(self) -> str | None:
        """The marker file that identifies the kind of evidence."""
        return next((name for name in _MARKER_FILENAMES if self.get(name)), None)

    def _resolve_name(self, name: str) -> str:
        if "\0" in name or {"", ".", ".."} & set(name.split("/")) or (os.sep != "/" and {os.sep, ":"} & set(name)):
            raise EvidenceError(f"{self.prefix}{name}: is not a name that the Lab writes.")
        return f"{self.prefix}{name}"

    @abstractmethod
    def _find_blob(self, name: str) -> Blob | None: ...

    @abstractmethod
    def _list_entries(self, directory: str) -> dict[str, bool]:
        """Return whether each entry of `directory` is a directory, by name."""


class DirectoryReader(EvidenceReader):
    def _find_blob(self, name: str) -> Blob | None:
        status = self._stat_entry(name)
        if status is None:
            return None
        if not stat.S_ISREG(status.st_mode):
            raise EvidenceError(f"{name}: is not a regular file.")
        return Blob(name, status.st_size, partial(_open_file, self.path / name))

    def _list_entries(self, directory: str) -> dict[str, bool]:
        if directory and not ((status := self._stat_entry(directory.rstrip("/"))) and stat.S_ISDIR(status.st_mode)):
            return {}
        with os.scandir(self.path / directory) as entries:
            return {entry.name: entry.is_dir(follow_symlinks=False) for entry in entries}

    def _stat_entry(self, name: str) -> os.stat_result | None:
        path, status = str(self.path), None
        for part in name.split("/"):
            path = f"{path}/{part}"
            try:
                status = os.lstat(path)
            except (FileNotFoundError, NotADirectoryError):
                return None
            if stat.S_ISLNK(status.st_mode):
                raise EvidenceError(f"{name}: is reached through a link, which evidence never contains.")
        return status


def _open_file(path: Path) -> IO[bytes]:
    return path.open("rb")


class ZipReader(EvidenceReader):
    def _find_blob(self, name: str) -> Blob | None:
        archive, _ = self._get_archive()
        entry = archive.NameToInfo.get(f"{self.top}{name}")
        return Blob(name, entry.file_size, partial(_ZipEntryStream.open, archive, entry)) if entry else None

    def _list_entries(self, directory: str) -> dict[str, bool]:
        _, names = self._get_archive()
        start = f"{self.top}{directory}"
        following = (names[index] for index in range(bisect_left(names, start), len(names)))
        parts = (name[len(start) :].partition("/") for name in takewhile(lambda n: n.startswith(start), following))
        return {name: bool(slash) for name, slash, _ in parts}

    def _get_archive(self) -> tuple[zipfile.ZipFile, list[str]]:
        status = self.path.stat()
        return _open_zip(self.path, os.getpid(), status.st_ino, status.st_ctime_ns)


@lru_cache(maxsize=1)
def _open_zip(path: Path, *identity: int) -> tuple[zipfile.ZipFile, list[str]]:
    """Open the zip at `path`. `identity` keeps a forked worker, or a replaced file, from reusing the cached one."""
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise InputError(f"{path}: is neither a directory nor a complete zip file.") from None
    names = sorted(name for name in archive.namelist() if not name.endswith("/"))
    if len(set(names)) < len(names):
        raise EvidenceError(f"{path}: contains two files with the same name.")
    return archive, names


class _ZipEntryStream(zipfile.ZipExtFile):
    """Converts each error from a corrupt zip into an EvidenceError that names the file."""

    _CORRUPTION_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, NotImplementedError, ValueError)

    @classmethod
    def open(cls, archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> IO[bytes]:
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            # Only these two are unpacked in bounded memory.
            raise EvidenceError(f"{entry.filename}: is packed by a method other than deflate. Unpack the zip first.")
        try:
            stream = archive.open(entry)
        except cls._CORRUPTION_ERRORS:
            raise EvidenceError(f"{entry.filename}: is damaged or encrypted in the zip.") from None
        stream.__class__ = cls  # type: ignore[assignment]
        return stream

    def read(self, n: Any = -1) -> bytes:
        try:
            return super().read(n)
        except self._CORRUPTION_ERRORS:
            raise EvidenceError(f"{self.name}: is damaged in the zip.") from None


def open_evidence(path: Path) -> EvidenceReader:
    source: EvidenceReader
    if path.is_dir():
        source = DirectoryReader(path)
    elif path.is_file():
        markers = [
            name.rpartition("/")
            for name in ZipReader(path)._get_archive()[1]
            if name.rpartition("/")[2] in _MARKER_FILENAMES
        ]
        source = ZipReader(path, min((directory + slash for directory, slash, _ in markers), key=len, default=""))
    else:
        raise InputError(f"{path}: no such directory or zip file.")
    return replace(source, shared=source.get(EXPORT_FILENAME) is not None)


def is_evidence_directory(directory: Path, names: tuple[str, ...] = _MARKER_FILENAMES) -> bool:
    """Return whether a file of `directory` in `names` has a "format" that starts with "lab-"."""
    for marker in (directory / name for name in names):
        if os.path.isfile(marker) and os.access(marker, os.R_OK):
            with marker.open("rb") as stream:
                if b'"format":"lab-' in stream.read(1 << 24):
                    return True
    return False
