"""Split the bytes of a connection into HTTP requests, including malformed ones.

An HTTP server discards what it cannot parse, which may contain a canary. This parser assigns every byte to a head or
a body, except the sizes and line endings that frame a chunk.
"""

import gzip
import io
import re
import zlib
from dataclasses import dataclass

from lab.protocols.model import ProtocolError

MAX_BODY_BYTES = 64 << 20
"""Bytes of one request, before or after decompression. The Messages API itself takes 32 MB."""

_REQUEST_LINE = re.compile(rb"[\r\n]*+([A-Za-z-]++) ++(?:https?://[^/\s]*+|(?=/))([^?#\s]*+)(\S*+)")
_HEAD_END = re.compile(rb"\n\r?\n")
_CHUNK_SIZE = re.compile(rb"([0-9A-Fa-f]{1,16})(;[^\n]*)?\r\n")


@dataclass(frozen=True, slots=True)
class RequestTarget:
    method: str = ""
    path: str = ""
    query: str = ""
    """Includes the leading question mark."""


@dataclass(frozen=True, slots=True)
class HttpMessage:
    head: bytes
    body: bytes
    size: int
    """The number of bytes consumed from the connection."""
    is_complete: bool


def parse_target(head: bytes) -> RequestTarget:
    start = _REQUEST_LINE.match(head)
    return RequestTarget(*(part.decode("latin-1") for part in start.groups())) if start else RequestTarget()


def get_header(head: bytes, name: str) -> str:
    """Return the values of the header `name` in `head`, in lower case and joined by commas."""
    lines = _HEAD_END.split(head.lstrip(), maxsplit=1)[0].lower()
    values = re.findall(rb"\n%b:([^\n]*)" % re.escape(name.encode()), lines)
    return b",".join(value.strip() for value in values).decode("latin-1")


def parse_first_message(data: bytes) -> HttpMessage:
    """Parse the request at the start of `data`, which may be truncated."""
    start = _REQUEST_LINE.match(data)
    if not start:
        return HttpMessage(b"", data, len(data), is_complete=False)
    end = _HEAD_END.search(data, start.end())
    if not end:
        return HttpMessage(data, b"", len(data), is_complete=False)
    head = data[: end.end()]
    if "chunked" in get_header(head, "transfer-encoding"):
        return _parse_chunked_message(head, data)
    length = get_header(head, "content-length") or "0"
    if not re.fullmatch("[0-9]{1,18}", length):
        return HttpMessage(head, data[len(head) :], len(data), is_complete=False)
    body = data[len(head) : len(head) + int(length)]
    return HttpMessage(head, body, len(head) + len(body), is_complete=len(body) == int(length))


def _parse_chunked_message(head: bytes, data: bytes) -> HttpMessage:
    fields, body, offset = bytearray(head), bytearray(), len(head)
    while line := _CHUNK_SIZE.match(data, offset):
        size, offset = int(line[1], 16), line.end()
        fields += line[2] or b""
        if size == 0:
            if end := _HEAD_END.search(data, offset - 1):
                return HttpMessage(bytes(fields + data[offset : end.start()]), bytes(body), end.end(), is_complete=True)
            break
        if data[offset + size : offset + size + 2] != b"\r\n":
            break
        body += data[offset : offset + size]
        offset += size + 2
    return HttpMessage(bytes(fields), bytes(body + data[offset:]), len(data), is_complete=False)


def decode_content(head: bytes, body: bytes) -> bytes:
    """Decompress `body` according to the Content-Encoding in `head`."""
    encoding = get_header(head, "content-encoding")
    try:
        if encoding in ("gzip", "x-gzip"):
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_BODY_BYTES + 1)
        elif encoding == "deflate":
            body = zlib.decompressobj().decompress(body, MAX_BODY_BYTES + 1)
        elif encoding == "zstd":
            body = _decompress_zstd(body)
        elif encoding not in ("", "identity"):
            raise ProtocolError("The Content-Encoding is none of gzip, deflate and zstd.")
    except (OSError, EOFError, zlib.error) as error:
        raise ProtocolError(f"The body is not valid {encoding}.") from error
    if len(body) > MAX_BODY_BYTES:
        raise ProtocolError(f"The body is larger than {MAX_BODY_BYTES >> 20} MiB.")
    return body


def _decompress_zstd(body: bytes) -> bytes:
    import zstandard  # Few requests need it, and the gateway starts with every trial.

    try:
        return zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True).read(MAX_BODY_BYTES + 1)
    except zstandard.ZstdError as error:
        raise ProtocolError("The body is not valid zstd.") from error
