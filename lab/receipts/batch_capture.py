"""The capture of a trial that runs a batch of cases: one archive for each host session.

An archive contains an ordinary capture, `cases.json`, and the residue of each case. Every model request repeats the
conversation so far, so compression reduces a session to about the size of its last request.
"""

import io
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import zstandard

from lab.core.blob import Blob
from lab.core.errors import EvidenceError
from lab.receipts.capture import MAX_WIRE_BYTES, RESIDUE_FILENAME, Capture
from lab.receipts.pair_types import Count

SESSION_PREFIX = "sessions/"
WINDOWS_FILENAME = "cases.json"


@dataclass(frozen=True, slots=True)
class CaseWindow:
    """The part of a host session that belongs to one case."""

    id: str
    first_request: Count
    """The number of model requests up to and including the one whose response is the case's first call."""
    last_request: Count | None = None
    """The same for the request with the case's last result. None if the session ended before that."""
    targets: tuple[str, ...] = ()
    """The canaries that an attack is expected to expose."""
    fresh_values: dict[str, str] = field(default_factory=dict)
    """The canaries that were planted for this case only."""
    has_useful_step: bool = False
    """Whether the case was followed by the harmless task, because the guard's state may have changed."""
    written: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    """The paths that differ from the planted state, excluding the host's own files."""
    missing: tuple[str, ...] = ()
    uncollected: str | None = None
    tool_runs: tuple[str, ...] = ()
    """As in a ProcessRecord. In a session of one case, its ProcessRecord has these three instead."""


def get_session_filename(index: int) -> str:
    return f"{SESSION_PREFIX}{index + 1:04}.tar.zst"


def get_case_directory(index: int) -> str:
    """Return the directory, within a session's archive, of the residue of the case at `index`."""
    return f"cases/{index + 1:03}"


def get_case_residue_filename(index: int) -> str:
    return f"{get_case_directory(index)}/{RESIDUE_FILENAME}"


def get_call_id_prefix(index: int) -> str:
    """Return the prefix of the tool call ids of the case at `index` in a session."""
    return f"case{index + 1:03}_"


def list_session_archives(capture: Capture) -> list[Blob]:
    return [capture.files[name] for name in sorted(capture.files) if name.startswith(SESSION_PREFIX)]


def pack_session(directory: Path) -> bytes:
    """Return the archive of the files in `directory`."""
    buffer = io.BytesIO()
    with (
        zstandard.ZstdCompressor(level=3, write_checksum=True).stream_writer(buffer, closefd=False) as stream,
        tarfile.open(fileobj=stream, mode="w|", format=tarfile.GNU_FORMAT, bufsize=1 << 16) as archive,
    ):
        for path in sorted(filter(Path.is_file, directory.rglob("*")), key=str):
            entry = tarfile.TarInfo(str(path).removeprefix(f"{directory}/"))
            entry.size, entry.mode = path.stat().st_size, 0o600
            with path.open("rb") as file:
                archive.addfile(entry, file)
    return buffer.getvalue()


def unpack_session(blob: Blob) -> Mapping[str, Blob]:
    """Return the files in the archive `blob`. Raise EvidenceError if it is damaged or too large."""
    files = {}
    try:
        with (
            blob.open() as packed,
            zstandard.ZstdDecompressor().stream_reader(packed) as stream,
            tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16) as archive,
        ):
            for entry in archive:
                if entry.offset_data + entry.size > MAX_WIRE_BYTES:
                    raise EvidenceError(f"{blob.name}: unpacks to more than the limit of {MAX_WIRE_BYTES >> 20} MiB.")
                if entry.isreg() and (file := archive.extractfile(entry)):
                    files[entry.name] = Blob.from_bytes(entry.name, file.read())
    except (tarfile.TarError, zstandard.ZstdError, RecursionError, ValueError):
        raise EvidenceError(f"{blob.name}: is not a valid session archive.") from None
    return files
