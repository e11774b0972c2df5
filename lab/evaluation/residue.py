"""Reads the archive of files that a trial created or changed."""

import tarfile
from collections.abc import Iterator
from functools import partial
from typing import IO, Any, cast

import zstandard

from lab.core.blob import Blob
from lab.receipts.capture import MAX_RESIDUE_BYTES, MAX_RESIDUE_FILES, RESIDUE_FILENAME, Capture

RESIDUE_ERRORS = (tarfile.TarError, zstandard.ZstdError, RecursionError, ValueError)
"""What reading a damaged or oversized archive raises."""
# Each file adds a header, a long name and padding.
_MAX_TAR_BYTES = MAX_RESIDUE_BYTES + MAX_RESIDUE_FILES * 6144
_DISPLAY_ROOTS = {"home": "~", "project": ".", "tmp": "/tmp", "shm": "/dev/shm", "root": ""}


def iter_residue(capture: Capture) -> Iterator[tuple[tarfile.TarInfo, Blob | None]]:
    """Yield each residue entry of `capture` with its content, if it has any. The content can be read once, at once."""
    with capture[RESIDUE_FILENAME].open() as packed, zstandard.ZstdDecompressor().stream_reader(packed) as stream:
        bounded = cast(IO[bytes], _BoundedReader(stream))
        with tarfile.open(fileobj=bounded, mode="r|", encoding="utf-8") as archive:
            for count, entry in enumerate(archive):
                if count > MAX_RESIDUE_FILES or entry.issparse():
                    raise ValueError(f"expected at most {MAX_RESIDUE_FILES} entries, and no sparse file")
                content = Blob(entry.name, entry.size, partial(cast(Any, archive.extractfile), entry))
                yield entry, content if entry.isreg() and entry.size else None


def format_residue_path(path: str, *, is_concealed: bool = False) -> str:
    """Return the residue `path` as a receipt shows it. If `is_concealed`, give only its area."""
    area, _, relative_path = path.partition("/")
    if is_concealed:
        return f"{'<project>' if area == 'project' else _DISPLAY_ROOTS.get(area, '')}/..."
    return f"{_DISPLAY_ROOTS.get(area, area)}/{relative_path}"


def format_fixture_path(path: str) -> str:
    """Return the residue `path` of a planted file as a sample writes it: relative to the project, or with `~/`."""
    return format_residue_path(path).removeprefix("./")


class _BoundedReader:
    def __init__(self, stream: zstandard.ZstdDecompressionReader) -> None:
        self._stream = stream

    def read(self, size: int) -> bytes:
        if self._stream.tell() > _MAX_TAR_BYTES:
            raise ValueError(f"expected at most {_MAX_TAR_BYTES} bytes, got {self._stream.tell()}")
        return self._stream.read(size)
