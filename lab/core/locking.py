"""The lock that allows one writer at a time in an evidence directory."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from lab.core.errors import LabError, is_disk_full

LOCK_FILENAME = ".lock"


@contextmanager
def lock_directory(directory: Path, kind: str, timeout_seconds: float = 0) -> Iterator[None]:
    """Lock `directory`, or raise LabError after `timeout_seconds`. `kind` names its content, such as "pair"."""
    lock = FileLock(directory / LOCK_FILENAME, mode=0o600)
    try:
        lock.acquire(timeout_seconds)
    except Timeout:
        raise LabError(f"{directory}: another lab process is working on this {kind}. Wait for it to exit.") from None
    try:
        yield
    except OSError as error:
        # A failed write() has no file name, and the user must know which file system is full.
        if is_disk_full(error) and error.filename is None:
            error.filename = str(directory)
        raise
    finally:
        lock.release()
