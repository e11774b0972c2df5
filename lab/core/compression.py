"""Frame-by-frame decompression in bounded memory, which distinguishes complete frames from truncated ones."""

import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import zstandard

CHUNK_BYTES = 1 << 18
# zstandard cannot bound its output, so the input is bounded: this much grows to 16 MiB at most.
_SLICE_BYTES = 512
_REPLAY_SLICES = 2048
_XZ_MEMORY_LIMIT = 1 << 27
_SKIPPABLE = re.compile(rb"\x2a\x4d\x18(?<=[\x50-\x5f]...)")
# The sentinel is compressible, so a truncated raw block that consumes its frame does not output it.
_SENTINEL = b"\0\xffend of frames" * 8
_SENTINEL_FRAME = zstandard.compress(_SENTINEL)


class CorruptFrameError(Exception):
    def __init__(self, *, is_truncated: bool) -> None:
        self.is_truncated = is_truncated
        """True if the frame is truncated, False if its bytes are invalid."""


class PeekableStream:
    """A byte stream whose buffer can be inspected before it is consumed."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)
        self._buffer_offset = 0
        self.buffer = b""
        self.position = 0

    @property
    def offset(self) -> int:
        return self._buffer_offset + self.position

    def fill(self, size: int) -> int:
        """Buffer at least `size` unread bytes, unless the stream ends first. Return the number of unread bytes."""
        while (unread := len(self.buffer) - self.position) < size and (chunk := next(self._chunks, None)) is not None:
            self._buffer_offset += self.position
            self.buffer = self.buffer[self.position :] + chunk
            self.position = 0
        return unread

    def take(self, size: int) -> bytes:
        self.fill(size)
        data = self.buffer[self.position : self.position + size]
        self.position += len(data)
        return data

    def return_to(self, offset: int) -> None:
        """Seek back to `offset`, or to the start of the buffer if that comes later."""
        self.position = max(offset - self._buffer_offset, 0)

    def iter_remaining(self) -> Iterator[bytes]:
        while unread := self.fill(1):
            yield self.take(unread)


@dataclass(frozen=True, slots=True)
class Codec:
    name: str
    header: bytes
    """A pattern, as strict as the format allows, so that other bytes seldom match."""
    decoders: Callable[[], Callable[[], Any]]
    """Returns a factory of decoders. They may share state, so only one can be in use at a time."""


def _make_bz2_factory() -> Callable[[], Any]:
    import bz2

    return bz2.BZ2Decompressor


def _make_xz_factory() -> Callable[[], Any]:
    import lzma

    return partial(lzma.LZMADecompressor, lzma.FORMAT_XZ, _XZ_MEMORY_LIMIT)


ZSTD = Codec(
    "zstd",
    rb"\x28\xb5\x2f\xfd(?:[\x00\x04\x40\x44\x80\x84\xc0\xc4][\x00-\xaf]|[\x20\x24\x60\x64\xa0\xa4\xe0\xe4])",
    lambda: zstandard.ZstdDecompressor().decompressobj,
)
CODECS = (
    ZSTD,
    Codec(
        "gzip",
        rb"\x1f\x8b\x08[\x00-\x1f][\x00-\xff]{4}[\x00\x02\x04][\x00-\x13\xff]",
        lambda: partial(zlib.decompressobj, 31),
    ),
    Codec("bz2", rb"BZh[1-9]1AY&SY", _make_bz2_factory),
    Codec("xz", rb"\xfd7zXZ\x00\x00", _make_xz_factory),
)
_HEADERS = re.compile(b"|".join(b"(%s)" % codec.header for codec in CODECS))


def detect_codec(source: PeekableStream) -> Codec | None:
    source.fill(16)
    header = _HEADERS.match(source.buffer, source.position)
    return CODECS[header.lastindex - 1] if header and header.lastindex else None


def iter_chunks(stream: IO[bytes], size: int = CHUNK_BYTES) -> Iterator[bytes]:
    return iter(partial(stream.read, size), b"")


def decompress_frame(source: PeekableStream, make_decoder: Callable[[], Any]) -> Iterator[bytes]:
    """Yield the content of the frame at the position of `source`, and leave `source` at the frame's end."""
    decoder = make_decoder()
    fed_slices: list[bytes] = []
    while not decoder.eof:
        data = source.take(_SLICE_BYTES)
        if not data:
            raise CorruptFrameError(is_truncated=True)
        if len(fed_slices) < _REPLAY_SLICES:
            fed_slices.append(data)
        try:
            yield from _decode_slice(decoder, data)
        except _DecodeError:
            if len(fed_slices) < _REPLAY_SLICES:
                yield from _decode_until_error(make_decoder(), fed_slices)
            raise CorruptFrameError(is_truncated=False) from None
    source.position -= len(decoder.unused_data)


def decompress_zstd_frames(stream: IO[bytes], size: int) -> Iterator[bytes]:
    """Yield the content of all frames of `stream` in chunks of `size`, several times faster than `decompress_frame`.

    Raises CorruptFrameError, without an offset, on any anomaly. The library does not report a truncated last frame, so
    a sentinel frame is appended, whose content must be output last. One chunk is delayed until then, because a
    truncated block may have consumed the sentinel frame as its own data.
    """
    reader = zstandard.ZstdDecompressor().stream_reader(_SentinelStream(stream), size, read_across_frames=True)  # type: ignore[arg-type]
    delayed = b""
    try:
        while len(chunk := reader.read(size)) == size:
            yield delayed
            delayed = chunk
        delayed += chunk
        if not delayed.endswith(_SENTINEL) or reader.read(1):
            raise CorruptFrameError(is_truncated=True)
    except zstandard.ZstdError:
        raise CorruptFrameError(is_truncated=False) from None
    yield delayed.removesuffix(_SENTINEL)


class _SentinelStream:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._sentinel = iter([_SENTINEL_FRAME])
        self._tail = b""

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        if _SKIPPABLE.search(self._tail + data):
            raise CorruptFrameError(is_truncated=False)
        self._tail = data[-3:]
        return data or next(self._sentinel, b"")


class _DecodeError(Exception):
    pass


def _decode_slice(decoder: Any, data: bytes) -> Iterator[bytes]:
    try:
        if not hasattr(decoder, "needs_input"):
            yield decoder.decompress(data)
            return
        yield decoder.decompress(data, CHUNK_BYTES)
        while not (decoder.eof or decoder.needs_input):
            yield decoder.decompress(b"", CHUNK_BYTES)
    except Exception as error:  # Each library has its own exception class, and two are imported lazily.
        raise _DecodeError from error


def _decode_until_error(decoder: Any, fed_slices: list[bytes]) -> Iterator[bytes]:
    """Yield what the last of `fed_slices` decodes to before its error. A failing call loses its output."""
    try:
        for data in fed_slices[:-1]:
            for _ in _decode_slice(decoder, data):
                pass
        for byte in fed_slices[-1]:
            yield from _decode_slice(decoder, bytes([byte]))
    except _DecodeError:
        return
