"""Decompresses a log and splits it into JSON records. Bytes that belong to no record are an error."""

import codecs
import json
from collections.abc import Generator, Iterator
from typing import IO, NoReturn

import orjson

from lab.core.blob import Blob
from lab.core.compression import (
    CHUNK_BYTES,
    ZSTD,
    Codec,
    CorruptFrameError,
    PeekableStream,
    decompress_frame,
    decompress_zstd_frames,
    detect_codec,
    iter_chunks,
)
from lab.core.enums import Reason
from lab.logs.reader import Record

MAX_LOG_BYTES = 4 << 30
MAX_LINE_BYTES = 256 << 20
MAX_BLANK_BYTES = 64 << 20
MAX_LAYERS = 3
# pzstd puts the size of the next frame into a skippable frame. Its four bytes cannot contain a canary.
_SIZE_FRAME_HEADER = b"\x50\x2a\x4d\x18\x04\x00\x00\x00"


class CorruptLogError(Exception):
    def __init__(self, reason: Reason, detail: str, offset: int | None = None) -> None:
        self.reason = reason
        self.detail = detail
        self.offset = offset


def iter_line_blocks(
    blob: Blob, size: int = CHUNK_BYTES, max_line_bytes: int | None = None
) -> Generator[tuple[int, bytes]]:
    """Yield blocks of complete lines of `blob`, of about `size` bytes, each after its offset in the decompressed log.

    At a damaged frame, yields the complete lines before it and then raises CorruptLogError.
    """
    pending_chunks: list[bytes] = []
    length = offset = blank_bytes = 0
    with blob.open() as stream:
        try:
            for chunk in _iter_decompressed(PeekableStream(_iter_outer_layer(stream, size)), 0):
                pending_chunks.append(chunk)
                length += len(chunk)
                if length >= size and (end := chunk.rfind(b"\n") + 1):
                    pending_chunks[-1] = chunk[:end]
                    block = b"".join(pending_chunks)
                    pending_chunks, length = [chunk[end:]], len(chunk) - end
                    if block.isspace():
                        blank_bytes += len(block)
                    else:
                        yield offset, block
                    offset += len(block)
                _check_limits(offset, length, blank_bytes, max_line_bytes or MAX_LINE_BYTES)
        except CorruptLogError as error:
            if error.reason is not Reason.LIMIT_EXCEEDED:
                block = b"".join(pending_chunks)
                yield offset, block[: block.rfind(b"\n") + 1]
            raise
    yield offset, b"".join(pending_chunks)


def _check_limits(offset: int, line_bytes: int, blank_bytes: int, max_line_bytes: int) -> None:
    if line_bytes > max_line_bytes:
        raise CorruptLogError(Reason.LIMIT_EXCEEDED, f"a line is longer than {max_line_bytes >> 20} MiB", offset)
    if blank_bytes > MAX_BLANK_BYTES:
        raise CorruptLogError(Reason.LIMIT_EXCEEDED, f"more than {MAX_BLANK_BYTES >> 20} MiB are blank", offset)
    if offset > MAX_LOG_BYTES:
        raise CorruptLogError(Reason.LIMIT_EXCEEDED, f"the log is larger than {MAX_LOG_BYTES >> 30} GiB", offset)


def _iter_outer_layer(stream: IO[bytes], size: int) -> Iterator[bytes]:
    """Yield the chunks of `stream`, decompressed if it is zstd. Only a damaged stream is read frame by frame."""
    is_zstd = detect_codec(PeekableStream([stream.read(16)])) is ZSTD
    stream.seek(0)
    if not is_zstd:
        yield from iter_chunks(stream, size)
        return
    yielded_bytes = 0
    try:
        for chunk in decompress_zstd_frames(stream, size):
            yielded_bytes += len(chunk)
            yield chunk
    except CorruptFrameError:
        stream.seek(0)
        for chunk in _iter_frames(PeekableStream(iter_chunks(stream, size)), ZSTD):
            yield chunk[yielded_bytes:]
            yielded_bytes = max(yielded_bytes - len(chunk), 0)


def _iter_decompressed(source: PeekableStream, layer: int) -> Iterator[bytes]:
    _skip_size_frame(source)
    if codec := detect_codec(source):
        if layer == MAX_LAYERS:
            raise CorruptLogError(Reason.LIMIT_EXCEEDED, f"the log has more than {MAX_LAYERS} compression layers", 0)
        return _iter_decompressed(PeekableStream(_iter_frames(source, codec)), layer + 1)
    if source.buffer.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise CorruptLogError(Reason.MALFORMED_LOG, "the file is UTF-16, and logs are UTF-8", 0)
    if source.buffer.startswith(codecs.BOM_UTF8):
        source.take(len(codecs.BOM_UTF8))
    return source.iter_remaining()


def _skip_size_frame(source: PeekableStream) -> None:
    if source.fill(16) >= 16 and source.buffer.startswith(_SIZE_FRAME_HEADER, source.position):
        source.take(12)


def _iter_frames(source: PeekableStream, codec: Codec) -> Iterator[bytes]:
    make_decoder = codec.decoders()
    while source.fill(1):
        _skip_size_frame(source)
        start = source.offset
        try:
            # The decoder would ignore a skippable frame, so its bytes would never be searched.
            if source.buffer.startswith(_SIZE_FRAME_HEADER[1:4], source.position + 1):
                raise CorruptFrameError(is_truncated=False)
            yield from decompress_frame(source, make_decoder)
        except CorruptFrameError as error:
            problem = "is truncated" if error.is_truncated else "is corrupt"
            raise CorruptLogError(Reason.MALFORMED_LOG, f"a {codec.name} frame {problem}", start) from None


def parse_record(line: bytes) -> Record | None:
    """Parse `line` as a JSON object, or return None if it is blank. Raises CorruptLogError."""
    if not line.strip():
        return None
    try:
        record = orjson.loads(line)
    except orjson.JSONDecodeError:
        try:
            # Hosts write lone surrogate escapes, which only `json` accepts.
            record = json.loads(line.decode(), parse_constant=_reject_constant)
        except RecursionError:
            raise CorruptLogError(Reason.LIMIT_EXCEEDED, "a record is nested too deeply") from None
        except ValueError:
            raise CorruptLogError(Reason.MALFORMED_LOG, "a line is not one whole JSON value in UTF-8") from None
    if not isinstance(record, dict):
        raise CorruptLogError(Reason.MALFORMED_LOG, "a line is not a JSON object")
    return record


def _reject_constant(constant: str) -> NoReturn:
    raise ValueError(constant)
