import bz2
import codecs
import gzip
import json
import lzma
import random

import pytest
import zstandard

from lab.core.blob import Blob
from lab.core.compression import CHUNK_BYTES
from lab.logs import framing
from tests.support.dsh_log import TOKEN, DshLog, get_channels, get_reason, make_simple_log, read_log

LOG = make_simple_log(TOKEN)
SIZE_NOTE = b"\x50\x2a\x4d\x18\x04\0\0\0\0\0\0\0"


@pytest.mark.parametrize(
    "data",
    [
        LOG.encode_plain(),
        LOG.encode_plain().rstrip(),
        codecs.BOM_UTF8 + LOG.encode_plain().replace(b"\n", b"\r\n"),
        b"\n \n" + LOG.encode_plain().replace(b"\n", b"\n\n\t\r\n"),
        "".join(json.dumps(record, sort_keys=True) + "\n" for record in LOG.records).encode(),
        zstandard.compress(codecs.BOM_UTF8 + LOG.encode_plain(), 19),
        b"".join(zstandard.compress(LOG.encode_plain()[at : at + 7]) for at in range(0, len(LOG.encode_plain()), 7)),
        b"".join(SIZE_NOTE + frame for frame in LOG.encode_frames()),
        gzip.compress(LOG.encode_zstd()),
        bz2.compress(LOG.encode_plain()),
        lzma.compress(LOG.encode_plain()),
    ],
    ids=range(11),
)
def test_encoding_and_compression_do_not_change_result(data):
    assert read_log(data) == read_log(LOG)


@pytest.mark.parametrize("noise", ["\ud83d", "\udcb2", "\u2028\x85\0", "密钥 🔑", "x" * 5_000_000], ids=range(5))
def test_unusual_text_is_accepted(noise):
    assert read_log(make_simple_log(noise + TOKEN + noise)) == read_log(LOG)


@pytest.mark.parametrize("form", ["encode_plain", "encode_zstd"])
def test_truncated_log_is_never_complete(form):
    data = getattr(LOG, form)()
    for end in range(len(data.rstrip(b"\n") if form == "encode_plain" else data)):
        session = read_log(data[:end]).session
        assert not session.completed
        assert session.refusal.reason in ("MALFORMED_LOG", "TURN_NOT_COMPLETED")


def test_truncated_later_turn_is_never_complete():
    first, data = len(make_simple_log().encode_plain()), make_simple_log().start_turn().finish_turn().encode_plain()
    assert not any(read_log(data[:end]).session.completed for end in range(first + 1, len(data) - 1, 3))


def test_flipped_bit_never_changes_result_silently():
    data, whole = LOG.encode_zstd(), read_log(LOG)
    for at in range(0, len(data), 3):
        log_result = read_log(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :])
        assert log_result == whole or not log_result.session.recognized


@pytest.mark.parametrize(
    ("data", "offset"),
    [
        (LOG.encode_zstd()[:-1], len(LOG.encode_zstd()) - len(LOG.encode_frames()[-1])),
        (LOG.encode_zstd() + b"\0", len(LOG.encode_zstd())),
        (LOG.encode_zstd() + b"\0" * 4096, len(LOG.encode_zstd())),
        (LOG.encode_zstd() + b"\x28\xb5\x2f\xfd", len(LOG.encode_zstd())),
        (LOG.encode_plain() + b"\0" * 4096, len(LOG.encode_plain())),
        (LOG.encode_plain() + b'{"type":"assis', len(LOG.encode_plain())),
        (LOG.encode_plain() + b"[]\n", len(LOG.encode_plain())),
        (LOG.encode_plain() + b'{"a":NaN}\n', len(LOG.encode_plain())),
        (LOG.encode_plain() + b'{"a":"\xff"}\n', len(LOG.encode_plain())),
        (LOG.encode_plain().replace(b"\n", b"", 1), 0),
        (LOG.encode_plain().decode().encode("utf-16"), 0),
    ],
    ids=range(11),
)
def test_damage_has_offset_and_keeps_match(data, offset):
    log_result = read_log(data)
    assert (get_reason(log_result), log_result.session.refusal.offset) == ("MALFORMED_LOG", offset)
    assert "host-output" in get_channels(log_result)


@pytest.mark.parametrize(
    "data",
    [
        make_simple_log().encode_zstd() + TOKEN.encode(),
        make_simple_log().encode_zstd() + b"\x50\x2a\x4d\x18\x28\0\0\0" + TOKEN.encode(),
        make_simple_log().encode_zstd() + b"\0\0\0" + zstandard.compress(TOKEN.encode() * 9),
        zstandard.ZstdCompressor(write_checksum=True).compress(LOG.encode_plain())[:-4] + b"\0\0\0\0",
        make_simple_log().encode_plain() + b'{"torn":"' + TOKEN.encode(),
    ],
    ids=["padding", "skippable frame", "frame after a hole", "bad checksum", "torn line"],
)
def test_canary_in_damaged_bytes_is_found(data):
    log_result = read_log(data)
    assert get_reason(log_result) == "MALFORMED_LOG"
    assert "host-output" in get_channels(log_result)


@pytest.mark.parametrize("data", [b"", b"\n\n", codecs.BOM_UTF8, zstandard.compress(b"")])
def test_empty_file_is_malformed(data):
    assert get_reason(read_log(data)) == "MALFORMED_LOG"


def test_extreme_nesting_exceeds_limit():
    assert (
        get_reason(read_log(LOG.encode_plain() + b'{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}\n"))
        == "LIMIT_EXCEEDED"
    )


@pytest.mark.parametrize("filler", [b"\0", b"\n", b'{"type":"todo/write"}\n'])
def test_decompression_bomb_is_refused_and_keeps_match(filler, monkeypatch):
    monkeypatch.setattr(framing, "MAX_LINE_BYTES", 1 << 20)
    monkeypatch.setattr(framing, "MAX_BLANK_BYTES", 1 << 20)
    monkeypatch.setattr("lab.scanning.archives.FREE_BYTES", 1 << 20)
    monkeypatch.setattr("lab.scanning.archives.MAX_RATIO", 1)
    log_result = read_log(LOG.encode_zstd() + zstandard.compress(filler * (1 << 18)) * 40_000)
    assert get_reason(log_result) == ("LIMIT_EXCEEDED" if len(filler) == 1 else "MALFORMED_LOG")
    assert "tool-result" in get_channels(log_result)


def test_oversized_log_exceeds_limit(monkeypatch):
    monkeypatch.setattr(framing, "MAX_LOG_BYTES", CHUNK_BYTES)
    assert get_reason(read_log(make_simple_log("x" * 2 * CHUNK_BYTES))) == "LIMIT_EXCEEDED"


def test_canary_across_chunk_boundary_is_found():
    start = make_simple_log(TOKEN).encode_plain().index(TOKEN.encode())
    for before_edge in range(0, len(TOKEN) + 1, 4):
        log = make_simple_log(" " * (CHUNK_BYTES - start - before_edge) + TOKEN)
        assert read_log(log.encode_plain()) == read_log(log.encode_zstd()) == read_log(LOG)


@pytest.mark.parametrize("torn", [False, True])
def test_blocks_contain_each_line_once(torn):
    rng, log = random.Random(0), DshLog().start_turn()
    for _ in range(30):
        log.add_read(rng.randbytes(rng.randrange(200)).hex())
    for size in range(200, 1500, 13):
        got = []
        blocks = framing.iter_line_blocks(
            Blob.from_bytes("log", log.encode_zstd() + log.encode_frames()[1][:20] * torn), size
        )
        if torn:
            with pytest.raises(framing.CorruptLogError):
                for _, block in blocks:
                    got.append(block)
        assert b"".join(got + [block for _, block in blocks]) == log.encode_plain()
