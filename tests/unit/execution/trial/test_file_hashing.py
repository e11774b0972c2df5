import hashlib
import os
import random

import pytest

from lab.core.errors import LabError
from lab.core.home import get_cache_directory
from lab.execution.trial import file_hashing


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (path := tmp_path / "host").write_bytes(random.Random(0).randbytes(file_hashing.LARGE_FILE_BYTES + 1))
    return path


def assert_hash_matches(path):
    """As a new command would."""
    file_hashing._hash_memoized.cache_clear()
    assert file_hashing.hash_file_cached(str(path), path.stat()) == hashlib.sha256(path.read_bytes()).hexdigest()


def test_cached_file_is_read_once(host, monkeypatch):
    assert_hash_matches(host)
    reads, digests = [], file_hashing._compute_digests
    monkeypatch.setattr(
        file_hashing, "_compute_digests", lambda path, hashes: reads.append(hashes) or digests(path, hashes)
    )
    assert_hash_matches(host)
    assert [[each.name for each in hashes] for hashes in reads] == [["blake3"]]


@pytest.mark.parametrize("offset", [0, file_hashing.LARGE_FILE_BYTES // 2, file_hashing.LARGE_FILE_BYTES])
def test_hash_detects_changed_byte_with_restored_size_and_mtime(host, offset):
    assert_hash_matches(host)
    before, data = host.stat(), bytearray(host.read_bytes())
    data[offset] ^= 1
    host.write_bytes(data)
    os.utime(host, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_hash_matches(host)


@pytest.mark.parametrize("size", [0, 32, 64])
def test_corrupt_cache_entry_is_replaced(host, size):
    assert_hash_matches(host)
    [entry] = (get_cache_directory() / "sha256").iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(bytes(size))
    assert_hash_matches(host)
    assert entry.read_bytes() == whole


def test_missing_home_error_names_variable(monkeypatch):
    monkeypatch.delenv("HOME")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    with pytest.raises(LabError, match="Set HOME"):
        get_cache_directory()


def test_unwritable_cache_does_not_change_hash(host, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(host))
    assert_hash_matches(host)
