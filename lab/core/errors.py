"""The errors that reach a user, grouped by who is at fault. A message is plain text that says what to do next."""

import difflib
import errno
from collections.abc import Iterable

from lab.core.enums import ExitCode


class LabError(Exception):
    """The Lab could not do its job."""

    exit = ExitCode.FAILED


class InputError(LabError):
    """The command line or an input file is wrong."""

    exit = ExitCode.USAGE


class EvidenceError(LabError):
    """Stored evidence is not what its receipts say."""

    exit = ExitCode.ADVERSE


class NewerEvidenceError(LabError):
    """Stored evidence was written by a later release."""

    def __init__(self, filename: str, actual: str, supported: str) -> None:
        super().__init__(filename, actual, supported)

    def __str__(self) -> str:
        filename, actual, supported = self.args
        return f"{filename}: has {actual}, and this release has {supported}. Upgrade the Lab to open it."


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def format_suggestion(name: str, valid: Iterable[str]) -> str:
    """Return the end of an error about the unknown `name`: the `valid` names, and a similar one if there is any."""
    names = sorted(valid)
    if not names:
        return "None is defined."
    typed = name[:200].lower()
    similar = difflib.get_close_matches(typed, names, n=1, cutoff=0.65)
    similar = similar or [candidate for candidate in names if len(typed) > 2 and typed in candidate]
    listing = f"Valid: {', '.join(names)}."
    return f"Did you mean '{similar[0]}'? {listing}" if similar else listing
