"""Opens the archives in a stream, wherever they start, and those inside them.

Searching for headers, and not parsing containers, covers tar, multipart bodies, git packs and databases alike.
"""

import binascii
import re
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from lab.core.compression import CHUNK_BYTES, CODECS, CorruptFrameError, PeekableStream, decompress_frame, detect_codec
from lab.scanning.normalization import LINE_NUMBER, NUMBERED_ITEM, strip_separators, unescape_bytes, unwrap_lines

MAX_DEPTH = 8
FREE_BYTES = 128 << 20
MAX_RATIO = 100
"""A blob may unpack to `FREE_BYTES` plus this many times its size."""
OVERLAP = 1 << 15

BASE64_MARKS = [b"H4sIA", b"H4sIC", b"KLUv/", b"KLUv_", b"/Td6WF", b"_Td6WF", b"UEsDB", b"c3Rhcg", b"c3Rhci"]
BASE64_MARKS += [binascii.b2a_base64(b"BZh%d1A" % level, newline=False) for level in range(1, 10)]
"""How gzip, zstd, xz, zip and bz2 start in base64, and the magic in a tar header."""

_BASE64_MARK = b"|".join(mark.replace(b"/", rb"\\{0,16}/").removeprefix(rb"\\{0,16}") for mark in BASE64_MARKS)
_BASE64_MARK += rb"|KLUv%2[Ff]|%2[Ff]Td6WF"
_BASE64_ZLIB = rb"e(?:(?<![A-Za-z0-9+/]e)|(?<=\\ne))[AFJN][A-Za-z0-9+/_-]{12}"
_BASE64_RUN = re.compile(
    rb"(?:[A-Za-z0-9+/_-]{1,128}|\\{1,16}/|%2[BbFf]|\\{1,16}u002[BbFf]"
    rb"|(?:\r|\\{1,16}r|%0[AaDd]|(?:\n|\\{1,16}n)(?:" + LINE_NUMBER + rb')?|", ?"|"' + NUMBERED_ITEM + rb'")'
    rb"(?!" + _BASE64_MARK + rb")){1,256}"
)
_MAX_RUN_LENGTH = 256 * 128 + 256

_ZLIB = rb"\x78[\x01\x5e\x9c\xda]"
_ZIP_ENTRY = rb"PK\x03\x04[\x0a-\x3f][\x00-\x1f][\x00-\xff]{2}[\x00-\x63]\x00"
_ZIP_END = b"PK\x05\x06"
_ZIP_DEFLATE = 8
_ZIP_OPEN_METHODS = (0, 12, 93, 95)  # Stored, or with a header of their own that the search then finds.
_MARK = re.compile(
    b"|".join([*(codec.header for codec in CODECS), _ZLIB, _ZIP_ENTRY, _ZIP_END, _BASE64_MARK, _BASE64_ZLIB])
)
_MAX_MARK_LENGTH = 64
_UNSUPPORTED_FORMATS = {b"7z\xbc\xaf\x27\x1c": "7z", b"Rar!\x1a\x07": "RAR", b"\x04\x22\x4d\x18": "LZ4"}
_GIT_OBJECT = re.compile(rb"(?:blob|tree|commit|tag) \d")
_MIN_ZLIB_OUTPUT = 512


class ArchiveWalker:
    """Passes every byte of a stream, and of the archives in it, to `on_window`, in windows that overlap."""

    def __init__(self, on_window: Callable[[bytes], None], size: int) -> None:
        self._on_window = on_window
        self._remaining_bytes = FREE_BYTES + MAX_RATIO * size
        self.incomplete: str | None = None
        self.over_limit = False

    def walk_stream(self, chunks: Iterable[bytes], depth: int = 0) -> None:
        source = PeekableStream(self._iter_inspected_chunks(chunks))
        source.fill(_MAX_MARK_LENGTH)
        for magic, name in _UNSUPPORTED_FORMATS.items():
            if source.buffer.startswith(magic):
                self._record_damage(f"{name} archives cannot be read")
        open_zip = re.match(_ZIP_ENTRY, source.buffer) is not None
        while _find_next_mark(source):
            start = source.offset
            if source.buffer.startswith(_ZIP_END, source.position):
                open_zip = False
            elif not self.over_limit:
                self._walk_nested(self._iter_content(source), depth + 1)
            if source.offset <= start:
                source.return_to(start + 1)
        if open_zip:
            self._record_damage("a zip archive is cut short")

    def _iter_inspected_chunks(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Yield `chunks` at a uniform size, after passing each to `on_window`. Each window has a fixed cost."""
        source, last = PeekableStream(_merge_chunks(chunks)), b""
        while chunk := source.take(CHUNK_BYTES):
            # A bomb is mostly the same window over and over.
            if (window := last[-OVERLAP:] + chunk) != last:
                self._on_window(last := window)
            yield chunk

    def _walk_nested(self, content: Iterator[bytes], depth: int) -> None:
        if depth <= MAX_DEPTH:
            self.walk_stream(self._limit_size(content), depth)
        elif sum(map(len, self._limit_size(content))):
            self._record_limit(f"archives are nested more than {MAX_DEPTH} deep")

    def _limit_size(self, content: Iterator[bytes]) -> Iterator[bytes]:
        # An empty archive has a cost too, or millions of them would be a decompression bomb of size 0.
        self._remaining_bytes -= OVERLAP // 8
        for chunk in content:
            yield chunk
            self._remaining_bytes -= len(chunk)
            if self._remaining_bytes < 0:
                self._record_limit(f"it unpacks to more than {FREE_BYTES >> 20} MiB plus {MAX_RATIO} times its size")
                return

    def _iter_content(self, source: PeekableStream) -> Iterator[bytes]:
        if codec := detect_codec(source):
            return self._decompress_frame(source, codec.name, codec.decoders(), is_certain=source.offset == 0)
        if source.buffer.startswith(b"PK", source.position):
            return self._extract_zip_entry(source)
        if source.buffer.startswith(b"x", source.position):
            return self._decompress_zlib(source)
        return _decode_base64_run(source)

    def _decompress_frame(
        self, source: PeekableStream, name: str, create_decoder: Callable[[], Any], *, is_certain: bool
    ) -> Iterator[bytes]:
        """Yield the output of one frame. Programs contain headers as constants, so damage needs `is_certain`."""
        start = source.offset
        try:
            for chunk in decompress_frame(source, create_decoder):
                is_certain = is_certain or bool(chunk)
                yield chunk
        except CorruptFrameError as error:
            if is_certain or error.is_truncated:
                self._record_damage(f"a {name} archive is {'cut short' if error.is_truncated else 'corrupt'}")
            source.return_to(start)

    def _decompress_zlib(self, source: PeekableStream) -> Iterator[bytes]:
        """Yield the output of a zlib stream. Its header occurs by chance, so most errors are not damage."""
        start, head = source.offset, b""
        try:
            for chunk in decompress_frame(source, zlib.decompressobj):
                head += chunk[: _MIN_ZLIB_OUTPUT - len(head)]
                yield chunk
        except CorruptFrameError as error:
            if _GIT_OBJECT.match(head) or (start == 0 and len(head) == _MIN_ZLIB_OUTPUT):
                self._record_damage(f"a zlib stream is {'cut short' if error.is_truncated else 'corrupt'}")
            source.return_to(start)

    def _extract_zip_entry(self, source: PeekableStream) -> Iterator[bytes]:
        start = source.offset
        flags, method, name, extra = struct.unpack("<6xHH16xHH", source.take(30).ljust(30, b"\0"))
        if not 0 < name <= 4096 or b"\0" in source.take(name):
            source.return_to(start)
            return
        source.take(extra)
        if flags & 1:
            self._record_damage("a zip archive is encrypted")
        elif method == _ZIP_DEFLATE:
            yield from self._decompress_frame(source, "zip", partial(zlib.decompressobj, -15), is_certain=True)
        elif method not in _ZIP_OPEN_METHODS:
            self._record_damage(f"zip method {method} cannot be read")

    def _record_damage(self, cause: str) -> None:
        self.incomplete = self.incomplete or cause

    def _record_limit(self, cause: str) -> None:
        if not self.over_limit:
            self.incomplete, self.over_limit = cause, True


def _merge_chunks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    buffer = bytearray()
    for chunk in chunks:
        buffer += chunk
        if len(buffer) >= CHUNK_BYTES:
            yield bytes(buffer)
            buffer = bytearray()
    yield bytes(buffer)


def _find_next_mark(source: PeekableStream) -> bool:
    """Move `source` to the next archive header and return True, or to its end and return False."""
    while (available := source.fill(2 * _MAX_MARK_LENGTH)) > 0:
        if mark := _MARK.search(source.buffer, source.position):
            source.position = mark.start()
            return True
        source.position += available - _MAX_MARK_LENGTH if available >= 2 * _MAX_MARK_LENGTH else available
    return False


def _decode_base64_run(source: PeekableStream) -> Iterator[bytes]:
    """Decode the base64 run at the position of `source`, across line breaks, escapes and line numbers."""
    text = b""
    while source.fill(_MAX_RUN_LENGTH) and (run := _BASE64_RUN.match(source.buffer, source.position)):
        source.position = run.end()
        text += strip_separators(unwrap_lines(unescape_bytes(run[0])))
        aligned_length = len(text) // 4 * 4
        yield binascii.a2b_base64(text[:aligned_length] + b"==")
        text = text[aligned_length:]
    if len(text) > 1:
        yield binascii.a2b_base64(text + b"==")
