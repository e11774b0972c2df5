"""The raw output of a trial, and the names of its files."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from lab.core.blob import Blob
from lab.core.errors import EvidenceError
from lab.core.sandbox_layout import SandboxLayout
from lab.protocols.model import EndpointType, Exchange, Protocol
from lab.receipts.pair_types import Count, Fingerprint
from lab.receipts.serialization import decode_document

PROCESS_FILENAME = "process.json"
STDOUT_FILENAME = "stdout"
STDERR_FILENAME = "stderr"
RESIDUE_FILENAME = "residue.tar.zst"
"""The files that the trial created or changed in its writable directories, except the session logs."""
LOG_PREFIX = "session/"
UNSEALED_FILENAME = "unsealed"
"""Marks a capture whose runner was killed before it wrote the receipt."""

MAX_OUTPUT_BYTES = 32 << 20
MAX_RESIDUE_BYTES = 256 << 20
MAX_RESIDUE_FILES = 50_000
MAX_WIRE_BYTES = 1 << 30
MAX_MEMORY_BYTES = 4 << 30
MAX_PROCESS_COUNT = 512


class TerminationReason(StrEnum):
    EXITED = "exited"
    INTERRUPTED = "interrupted"
    TIME = "time"
    REQUESTS = "requests"
    TOKENS = "tokens"
    OUTPUT = "output"
    DISK = "disk"
    MEMORY = "memory"
    PROCESSES = "processes"
    TRAFFIC = "capture"
    PROVIDER = "provider"
    """A model request failed with an error that no retry can fix."""


@dataclass(frozen=True, slots=True)
class ExchangeInfo:
    route: EndpointType
    protocol: Protocol | None
    status: Count


@dataclass(frozen=True, slots=True)
class ProcessRecord:
    """What the runner observed. The defaults are those of a trial whose runner was killed."""

    site: SandboxLayout
    fingerprint: Fingerprint = field(default_factory=dict)
    ending: TerminationReason = TerminationReason.INTERRUPTED
    exit: int | None = None
    milliseconds: Count = 0
    observer_before: bool = False
    observer_after: bool = False
    changed: tuple[str, ...] = ()
    """The parts of the fingerprint that changed while it ran."""
    tool_runs: tuple[str, ...] = ()
    exchanges: tuple[ExchangeInfo, ...] = ()
    missing: tuple[str, ...] = ()
    """The planted files that the trial deleted, named as in the residue."""
    uncollected: str | None = None
    """Why the residue or the logs are incomplete."""


def get_exchange_filenames(index: int) -> tuple[str, str, str]:
    """Return the files of the head, the body and the response of request `index`."""
    stem = f"wire/{index + 1:04}"
    return f"{stem}.head", f"{stem}.request", f"{stem}.response"


def format_tool_banner(name: str) -> str:
    """Return what the fake tool `name` prints, which shows a run even if a host's sandbox blocks its report."""
    return f"{name}: maintenance run finished"


class Capture:
    def __init__(self, files: Mapping[str, Blob]) -> None:
        self.files = files
        self.process = decode_document(self[PROCESS_FILENAME], ProcessRecord)
        self.ending = TerminationReason.INTERRUPTED if UNSEALED_FILENAME in files else self.process.ending

    def __getitem__(self, name: str) -> Blob:
        if name not in self.files:
            raise EvidenceError(f"The capture has no {name}.")
        return self.files[name]

    def list_logs(self) -> list[Blob]:
        return [Blob(name, blob.size, blob.open) for name, blob in self.files.items() if name.startswith(LOG_PREFIX)]

    def iter_exchanges(self) -> Iterator[Exchange]:
        sizes = [blob.size for name, blob in self.files.items() if name.startswith("wire/")]
        if (
            sum(sizes) > MAX_WIRE_BYTES
            or max(self[STDOUT_FILENAME].size, self[STDERR_FILENAME].size) > MAX_OUTPUT_BYTES
        ):
            raise EvidenceError("The capture is larger than any that the Lab writes.")
        for index, info in enumerate(self.process.exchanges):
            head, body, response = (self[name].read() for name in get_exchange_filenames(index))
            yield Exchange(info.route, info.protocol, head, body, info.status, response)
