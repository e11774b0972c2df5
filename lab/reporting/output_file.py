"""Writes the file of `--out` atomically, and never over evidence or over a file that the command did not write."""

import os
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from lab.core.errors import InputError
from lab.receipts.reader import EXPORT_FILENAME, is_evidence_directory
from lab.receipts.writer import open_atomic

_SNIFFED_BYTES = 1 << 20
# Matches the reports of every release. Markdown must also end as a report does, so that appended notes are not lost.
_REPORT_SIGNATURE = re.compile(
    r"<!doctype html>\s.*? · Lab report</title>"
    r'|<\?xml [^>]*>\s*<testsuites name="lab"'
    r"|## .* Digest: `[0-9a-f]{64}`\s*\Z",
    re.DOTALL,
)


def is_report_file(path: Path) -> bool:
    """Return whether `path` is a report of `lab report`, in any format."""
    with path.open("rb") as stream:
        return bool(_REPORT_SIGNATURE.match(stream.read(_SNIFFED_BYTES).decode("utf-8-sig", "replace")))


def is_export_file(path: Path) -> bool:
    """Return whether `path` is a zip file of `lab export`."""
    try:
        with zipfile.ZipFile(path) as archive:
            # A zip of the user's own may contain an export.json too, but not as its first entry with this content.
            return archive.namelist()[:1] == [EXPORT_FILENAME] and b'"lab-export-' in archive.open(
                EXPORT_FILENAME
            ).read(64)
    except (zipfile.BadZipFile, NotImplementedError, RuntimeError):
        return False


def check_destination(output_path: Path, evidence_path: Path, is_replaceable: Callable[[Path], bool]) -> None:
    """Raise InputError if `output_path` is part of any evidence, or is a file that `is_replaceable` rejects."""
    target = Path(os.path.realpath(output_path))
    if target.is_dir():
        raise InputError(f"--out {output_path}: expected the name of a file, but this is a directory.")
    if target.exists() and evidence_path.exists() and target.samefile(evidence_path):
        raise InputError(f"--out {output_path}: is the evidence itself. Choose another name.")
    if target.is_file() and os.path.samestat(target.stat(), os.fstat(1)):
        raise InputError(
            f"--out {output_path}: stdout is redirected to the same file. Remove the redirection or --out."
        )
    # An added file fails verification, except at the top level of a pair or a campaign.
    is_allowed_at_top = target.suffix.lower() not in ("", ".json")
    for directory in target.parents:
        if is_evidence_directory(directory) and not (is_allowed_at_top and directory == target.parent):
            raise InputError(f"--out {output_path}: would change the evidence in {directory}. Write it somewhere else.")
    if target.is_file() and target.stat().st_size and not is_replaceable(target):
        raise InputError(
            f"--out {output_path}: exists, and this command did not write it. Remove it or choose another name."
        )


@contextmanager
def open_output_file(output_path: Path) -> Iterator[IO[bytes]]:
    """Open `output_path` for writing. Replace a regular file atomically, and write directly to a pipe or a device."""
    if output_path.exists() and not output_path.is_file():
        with output_path.open("wb") as stream:
            yield stream
        return
    target = Path(os.path.realpath(output_path))
    with ExitStack() as stack:
        try:
            target.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
            output_stream = stack.enter_context(open_atomic(target, 0o644))
        except OSError as error:
            raise InputError(f"--out {output_path}: cannot be written: {error.strerror}.") from None
        yield output_stream
