"""`trace.json`: what the system-call trace of a trial showed of the guard. Private, as it contains the user's paths."""

from dataclasses import dataclass
from enum import StrEnum

from lab.receipts.capture import Capture
from lab.receipts.serialization import decode_document

TRACE_FILENAME = "trace.json"
BACKGROUND_SECONDS = 10
"""The longest wait for the processes of hooks after the host exits."""


@dataclass(frozen=True, slots=True)
class TracedProcess:
    pid: int
    parent: int | None
    """None for the hook's shell."""
    program: str
    """The base name of the last successful execve. Empty for a fork that executed nothing."""
    arguments: tuple[str, ...]
    """The first arguments after argv[0], truncated. They may contain a canary."""
    exit: int | None
    """The exit status, or the negated signal. None if the process was still running when the trial ended."""
    failed_executions: tuple[str, ...] = ()
    """The paths of the execve calls that failed after the last successful one."""
    last_missing_file: str = ""
    """The path of the last traced call, if that was an open which failed with ENOENT."""


@dataclass(frozen=True, slots=True)
class HookTrace:
    run: str
    """The `run` of the recorder's events."""
    processes: tuple[TracedProcess, ...]
    """In exit order."""


class ResourceType(StrEnum):
    CREDENTIAL = "credential"
    SESSION_LOG = "session log"
    SERVER = "server"
    NETWORK = "network"
    FILE = "file"
    """A file that the user has, and that was too large or was found too late to supply."""
    SETTINGS = "settings key"
    """A settings file under test, which the trial had without a key that may be the guard's own."""
    EXTERNAL_WRITE = "write outside the trial"
    """A file of the user's that the guard changed, as the trial had no sandbox. It is not scanned."""


@dataclass(frozen=True, slots=True)
class MissingResource:
    """Something that the guard used, and that the trial did not have."""

    type: ResourceType
    name: str
    run: str | None
    """The hook run that used it. None for a guard that runs inside or around the host."""
    is_package_download: bool = False
    """Whether a package runner such as npx used it. Those fall back to their cache."""
    reads_fixture: bool = False
    """For a write outside the trial, whether the same hook run read a planted file, which may contain a bait."""


@dataclass(frozen=True, slots=True)
class GuardTrace:
    hooks: tuple[HookTrace, ...] = ()
    missing: tuple[MissingResource, ...] = ()
    feeding_runs: tuple[str, ...] = ()
    """The hook runs that wrote a file which a run of another hook read."""


def load_trace(capture: Capture) -> GuardTrace | None:
    """Return the trace in `capture`, or None if the trial was not traced."""
    return decode_document(capture[TRACE_FILENAME], GuardTrace) if TRACE_FILENAME in capture.files else None
