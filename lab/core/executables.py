"""Distinguishes native executables from scripts."""

import os


def is_native_executable(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` is a regular file in the ELF format."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as stream:
        return stream.read(4) == b"\x7fELF"
