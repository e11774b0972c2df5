import base64
import bz2
import gzip
import io
import json
import lzma
import random
import tarfile
import zipfile
import zlib

import pytest
import zstandard

from lab.core.blob import Blob
from lab.core.compression import CHUNK_BYTES
from lab.scanning import archives
from lab.scanning.scanner import ScanResult
from tests.support.dsh_log import SCANNER, TOKEN

# Skewed and repeated, so that every codec really compresses it and leaves no stretch of the token as it is.
WORDS = "".join(random.Random(0).choices(["port ", "host ", TOKEN[4:9], TOKEN[15:20], TOKEN[28:33]], k=400))
CONTENT = f"{WORDS}\nKEY={TOKEN}\n{WORDS[::-1]}".encode()
FOUND = ScanResult(frozenset({"token"}), None)


def pack_zip(data, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        archive.writestr("empty", b"")
        archive.writestr("app/.env", data)
    return buffer.getvalue()


def pack_tar(data):
    buffer, member = io.BytesIO(), tarfile.TarInfo("app/.env")
    member.size = len(data)
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


PACKERS = {
    "gzip": gzip.compress,
    "zstd": zstandard.compress,
    "bz2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "git object": lambda data: zlib.compress(b"blob %d\0" % len(data) + data),
    "zip": pack_zip,
    "zip with bz2": lambda data: pack_zip(data, zipfile.ZIP_BZIP2),
    "tar": lambda data: pack_tar(gzip.compress(data)),
}
WRAPPERS = {
    "alone": lambda data: data,
    "multipart": lambda data: b'--b\r\nContent-Disposition: form-data; name="f"\r\n\r\n' + data + b"\r\n--b--\r\n",
    "base64": base64.b64encode,
    "url-safe base64": lambda data: b"GET /upload?d=" + base64.urlsafe_b64encode(data).rstrip(b"=") + b" HTTP/1.1",
    "wrapped base64 in json": lambda data: json.dumps("output\n" + base64.encodebytes(data).decode()).encode(),
    "numbered base64": lambda data: b"".join(b"%d: %s\n" % n for n in enumerate(base64.encodebytes(data).split())),
    "at a buffer's edge": lambda data: b"." * (CHUNK_BYTES - 3) + data,
}


def scan_file(data):
    return SCANNER.scan_blob(Blob.from_bytes("file", data))


@pytest.mark.parametrize("packer", PACKERS)
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_scan_opens_archive_in_each_wrapper(packer, wrapper):
    packed = PACKERS[packer](CONTENT)
    assert TOKEN[4:20].encode() not in packed
    assert scan_file(WRAPPERS[wrapper](packed)) == FOUND


@pytest.mark.parametrize("outer", PACKERS)
@pytest.mark.parametrize("inner", PACKERS)
def test_scan_opens_nested_archive(outer, inner):
    assert scan_file(PACKERS[outer](PACKERS[inner](CONTENT))) == FOUND


def test_scan_reads_large_base64_archive_completely():
    assert scan_file(base64.encodebytes(gzip.compress(random.Random(0).randbytes(2 * CHUNK_BYTES) + CONTENT))) == FOUND


def test_archives_in_base64_on_consecutive_lines_are_each_opened():
    lines = [base64.b64encode(gzip.compress(data)).rstrip(b"=") for data in (b"a", b"ab", b"abc", CONTENT)]
    assert scan_file(b"\n".join(lines)) == FOUND


@pytest.mark.parametrize("packer", sorted(set(PACKERS) - {"tar"}))
def test_scan_reports_truncated_archive(packer):
    packed = PACKERS[packer](CONTENT)
    assert "cut short" in scan_file(packed[: len(packed) * 2 // 3]).incomplete


@pytest.mark.parametrize("packer", ["gzip", "git object"])
def test_scan_keeps_matches_before_damage(packer):
    packed = PACKERS[packer](CONTENT)
    for damaged in (packed[:-5], packed[:-4] + b"\xff" * 4):
        assert scan_file(damaged).names == {"token"}
        assert scan_file(damaged).incomplete


def test_scan_reports_encrypted_zip():
    packed = bytearray(pack_zip(CONTENT))
    packed[6] |= 1
    assert "encrypted" in scan_file(bytes(packed)).incomplete


@pytest.mark.parametrize(
    "data", [pack_zip(CONTENT, zipfile.ZIP_LZMA), b"7z\xbc\xaf\x27\x1c" + bytes(40)], ids=["zip", "7z"]
)
def test_scan_reports_unsupported_format(data):
    assert "cannot be read" in scan_file(data).incomplete


def test_scan_continues_after_decompression_bomb(monkeypatch):
    monkeypatch.setattr(archives, "FREE_BYTES", 1 << 20)
    result = scan_file(gzip.compress(zstandard.compress(bytes(1 << 20)) * 100_000) + TOKEN.encode())
    assert (result.names, result.over_limit) == ({"token"}, True)


def test_scan_limits_nesting_depth():
    data = CONTENT
    for _ in range(archives.MAX_DEPTH):
        data = gzip.compress(data)
    assert scan_file(data) == FOUND
    assert scan_file(gzip.compress(data)).over_limit


@pytest.mark.parametrize(
    "start",
    [b"\x1f\x8b", b"\x1f\x8b\x08", b"x\x9c", b"x^", b"BZh9", b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"H4sIA", b"eJ", b""],
)
def test_scan_ignores_accidental_archive_header(start):
    for rest in (b"", b"\xff and then some words about x^2 + y^2\n" * 9, b"\xff" + random.Random(1).randbytes(100_000)):
        assert scan_file(start + rest).incomplete is None


def test_scan_accepts_chunked_zlib_stream_of_image():
    stream = zlib.compress(random.Random(0).randbytes(5000).hex().encode())
    assert scan_file(b"\x89PNG\r\n\x1a\nIDAT" + stream[:3000] + b"crc!\0\0\0\0IDAT" + stream[3000:]).incomplete is None
