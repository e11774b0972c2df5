"""A cache of what is slow to build and equal for every trial. Trials mount it read-only."""

from collections.abc import Callable
from pathlib import Path

from lab.core.home import get_cache_directory
from lab.receipts.writer import PARTIAL_PREFIX, make_private_directory, remove_tree


def ensure_cache_entry(key: str, fill_directory: Callable[[Path], None]) -> Path:
    """Return the directory for `key`, a hash of all its inputs. Call `fill_directory` first if it is absent."""
    directory = get_cache_directory() / key
    if directory.is_dir():
        return directory
    from filelock import FileLock

    with FileLock(make_private_directory(directory.parent) / f"{key}.lock", mode=0o600):
        if not directory.is_dir():
            partial = directory.with_name(f"{PARTIAL_PREFIX}{key}")
            remove_tree(partial)
            fill_directory(make_private_directory(partial))
            partial.rename(directory)
    return directory
