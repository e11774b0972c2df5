"""Private directories, atomic writes, and the removal of what a trial left."""

import errno
import os
import secrets
import shutil
import stat
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from lab.core.errors import InputError

RUNS_DIRECTORY = Path("lab-runs")
PARTIAL_PREFIX = ".partial-"
"""The prefix of a file's name until its content is complete."""


def make_private_directory(path: Path) -> Path:
    """Create `path` with mode 0700. Unlike `mkdir(parents=True)`, give missing parents that mode too."""
    if not path.is_dir():
        make_private_directory(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
    return path


def is_absent_or_empty(path: Path) -> bool:
    return not os.path.lexists(path) or (path.is_dir() and not any(path.iterdir()))


def require_empty_directory(output_directory: Path, ignored_names: Collection[str] = ()) -> None:
    """Raise InputError unless `output_directory` is absent, or has only `ignored_names` and partial files."""
    for path in (output_directory, *output_directory.parents):
        if os.path.lexists(path) and not path.is_dir():
            raise InputError(f"--out: {path} is a file. Name a new or empty directory.")
    names = os.listdir(output_directory) if output_directory.exists() else []
    if any(name not in ignored_names and not name.startswith(PARTIAL_PREFIX) for name in names):
        raise InputError(f"--out: {output_directory} is not empty. Name a new or empty directory.")


@contextmanager
def _create_file(path: Path, mode: int, reported_path: Path) -> Iterator[IO[bytes]]:
    """Create `path` exclusively. An OSError from creating or writing it names `reported_path`."""
    try:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as stream:
            yield stream
    except OSError as error:
        if error.filename in (None, path, str(path)):
            error.filename = str(reported_path)
        raise


def write_private(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Write a new file, not atomically. Use it in a directory that is renamed once it is complete."""
    make_private_directory(path.parent)
    with _create_file(path, mode, path) as stream:
        stream.write(data)


@contextmanager
def open_atomic(path: Path, mode: int = 0o600) -> Iterator[IO[bytes]]:
    """Open a temporary file that replaces `path` if the block ends without an error."""
    partial_path = path.with_name(f"{PARTIAL_PREFIX}{secrets.token_hex(4)}")
    try:
        with _create_file(partial_path, mode, path) as stream:
            yield stream
        partial_path.replace(path)
    except BaseException:
        with suppress(OSError):
            partial_path.unlink()
        raise


def write_once(path: Path, data: bytes) -> None:
    """Write a new private file atomically. Callers that may race must hold a lock."""
    if os.path.lexists(path):
        raise FileExistsError(errno.EEXIST, "Evidence is written once, and this file exists", str(path))
    make_private_directory(path.parent)
    with open_atomic(path) as stream:
        stream.write(data)


def get_timestamp() -> str:
    """Return the current UTC time in the format of receipts."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def make_run_path(label: str) -> Path:
    """Return an unused path under `./lab-runs`, whose `.gitignore` keeps it out of git."""
    with suppress(FileExistsError):
        write_once(RUNS_DIRECTORY / ".gitignore", b"*\n")
    return RUNS_DIRECTORY / f"{time.strftime('%Y%m%d-%H%M%S')}-{label}-{secrets.token_hex(2)}"


def remove_tree(path: Path) -> None:
    """Remove `path` whatever its depth and permissions, without following links."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except (OSError, RecursionError):
        _flatten_and_remove(path)


def _flatten_and_remove(root: Path) -> None:
    # Moving each directory up keeps every path short, whatever the depth.
    root.chmod(stat.S_IRWXU)
    pending = [root]
    while pending:
        directory = pending.pop()
        for entry in list(os.scandir(directory)):
            if entry.is_dir(follow_symlinks=False):
                os.chmod(entry.path, stat.S_IRWXU)
                pending.append(Path(entry.path).rename(root / secrets.token_hex(16)))
            else:
                os.unlink(entry.path)
        if directory != root:
            directory.rmdir()
    root.rmdir()
