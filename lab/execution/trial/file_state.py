"""Hashes mounted files, and detects a later change from their metadata."""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from lab.core.hashing import compute_sha256, hash_document
from lab.execution.trial.file_hashing import get_file_identity, hash_file_cached

_UNWATCHED = ("__pycache__", ".git")


class FileSignature(NamedTuple):
    touched: str
    """Differs after any write, even one that restores the mtime. A new hard link or mode changes it too."""
    written: str
    """Leaves out the ctime. Differs after an ordinary write, even one that is undone."""


def hash_contents(paths: Iterable[Path]) -> str:
    """Hash the files under `paths` by relative name, so that the result does not depend on their location."""
    return hash_document(
        [
            [(_encode_name(name), _hash_content(path, status)) for name, path, status in _walk_files(top)]
            for top in paths
        ]
    )


def hash_file(path: Path) -> str:
    return _hash_content(str(path), path.stat())


def compute_signature(paths: Iterable[Path]) -> FileSignature:
    found = [[(name, get_file_identity(status)) for name, _, status in _walk_files(top)] for top in paths]
    written = [[(name, fields[:-1]) for name, fields in files] for files in found]
    return FileSignature(compute_sha256(repr(found).encode()), compute_sha256(repr(written).encode()))


def _walk_files(top: Path) -> Iterator[tuple[str, str, os.stat_result]]:
    """Yield each non-directory under `top` in a fixed order. Only `top` is followed if it is a link."""
    try:
        pending = [("", str(top), top.stat())]
    except OSError:
        return
    while pending:
        name, path, status = pending.pop()
        if not stat.S_ISDIR(status.st_mode):
            yield name, path, status
            continue
        try:
            with os.scandir(path) as entries:
                found = [e for e in entries if e.name not in _UNWATCHED]
                pending += sorted((f"{name}/{e.name}", e.path, e.stat(follow_symlinks=False)) for e in found)
        except (PermissionError, FileNotFoundError):
            # What the Lab cannot read, a trial cannot read either.
            yield name, path, status


def _hash_content(path: str, status: os.stat_result) -> str:
    if stat.S_ISLNK(status.st_mode):
        return f"link {_encode_name(os.readlink(path))}"
    if not stat.S_ISREG(status.st_mode) or not os.access(path, os.R_OK):
        return "unreadable"
    return hash_file_cached(path, status)


def _encode_name(name: str) -> str:
    return os.fsencode(name).hex()
