"""Cached SHA-256 of files. A host's executable has hundreds of MB, so it is hashed only once."""

import hashlib
import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from blake3 import blake3

from lab.core.home import get_cache_directory
from lab.receipts.writer import write_once

LARGE_FILE_BYTES = 16 << 20
# So that a second thread waits for a hash that is under way, and does not compute it again.
_HASH_LOCK = threading.Lock()


def get_file_identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def hash_file_cached(path: str, status: os.stat_result) -> str:
    # A small file can be rewritten within one tick of the file system's clock, so only others are remembered.
    if status.st_size <= 1 << 20:
        return _compute_digests(path, [hashlib.sha256()])[0]
    with _HASH_LOCK:
        return _hash_memoized(path, status.st_size, get_file_identity(status))


@lru_cache(maxsize=256)
def _hash_memoized(path: str, size: int, _: tuple[int, ...]) -> str:
    return _look_up_sha256(path) if size >= LARGE_FILE_BYTES else _compute_digests(path, [hashlib.sha256()])[0]


def _look_up_sha256(path: str) -> str:
    """Look up the SHA-256 of `path` by the BLAKE3 of its content, which is several times faster to compute."""
    known = get_cache_directory() / "sha256"
    [key] = _compute_digests(path, [blake3()])
    with suppress(OSError):
        stored = (known / key).read_bytes()
        if stored == _encode_cache_entry(key, value := stored[:32].hex()):
            return value
        (known / key).unlink()
    # Both come from one read, in case the file is being replaced.
    key, value = _compute_digests(path, [blake3(), hashlib.sha256()])
    with suppress(OSError):
        write_once(known / key, _encode_cache_entry(key, value))
    return value


def _encode_cache_entry(key: str, value: str) -> bytes:
    """Encode `value` with a checksum, since a corrupt entry would put a wrong hash into receipts."""
    return bytes.fromhex(value) + blake3(f"{key}{value}".encode()).digest()


def _compute_digests(path: str, hashes: Sequence["hashlib._Hash | blake3"]) -> list[str]:
    with open(path, "rb", buffering=0) as stream:
        # Few large reads, as each one must win the interpreter's lock back from a thread that is importing.
        buffer = memoryview(bytearray(min(os.fstat(stream.fileno()).st_size + 1, LARGE_FILE_BYTES)))
        while size := stream.readinto(buffer):
            for each in hashes:
                each.update(buffer[:size])
    return [each.hexdigest() for each in hashes]
