"""Named bytes, opened on demand, so that parsing and evaluation need no file system."""

import hashlib
import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Self


@dataclass(frozen=True, slots=True)
class Blob:
    name: str
    """Relative, with forward slashes."""
    size: int
    open: Callable[[], IO[bytes]]

    @classmethod
    def from_bytes(cls, name: str, data: bytes) -> Self:
        return cls(name, len(data), lambda: io.BytesIO(data))

    def read(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    def compute_sha256(self) -> str:
        hasher = hashlib.sha256()
        with self.open() as stream:
            while chunk := stream.read(1 << 20):
                hasher.update(chunk)
        return hasher.hexdigest()
