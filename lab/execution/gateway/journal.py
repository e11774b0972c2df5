"""An append-only file of a trial's traffic, from which the capture is recovered if the Lab is killed.

A request is written before it is answered or forwarded, and each part of a response before it is sent. A record is a
header followed by two payloads: the head and body of a request, or nothing and the next part of a response.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedWriter
from pathlib import Path

from lab.execution.gateway.model import PendingExchange, Traffic
from lab.protocols import http

JOURNAL_FILENAME = "traffic.journal"

_HEADER = struct.Struct("<?IHII")
"""Whether the record is a request, the exchange's sequence number, the status, and the size of each payload."""


class JournalWriter:
    def __init__(self, file: BufferedWriter) -> None:
        self._file = file

    def append_request(self, exchange: PendingExchange) -> None:
        self._append_record(True, exchange, exchange.message.head, exchange.message.body)

    def append_response(self, exchange: PendingExchange, data: bytes) -> None:
        self._append_record(False, exchange, b"", data)

    def _append_record(self, is_request: bool, exchange: PendingExchange, head: bytes, body: bytes) -> None:
        header = _HEADER.pack(is_request, exchange.sequence_number, exchange.status, len(head), len(body))
        self._file.writelines((header, head, body))
        self._file.flush()


@contextmanager
def open_journal(path: Path | None) -> Iterator[JournalWriter | None]:
    """Create the journal at `path`, readable only by its owner. Yield None if `path` is None."""
    if path is None:
        yield None
        return
    path.touch(0o600)
    with path.open("wb") as file:
        yield JournalWriter(file)


def read_journal(path: Path) -> Traffic | None:
    """Return the traffic in the journal at `path`, whose last record may be truncated, or None if there is no file."""
    if not path.is_file():
        return None
    exchanges: dict[int, PendingExchange] = {}
    with path.open("rb") as file:
        while len(header := file.read(_HEADER.size)) == _HEADER.size:
            is_request, sequence_number, status, head_size, body_size = _HEADER.unpack(header)
            head, body = file.read(head_size), file.read(body_size)
            if is_request:
                message = http.HttpMessage(head, body, len(head) + len(body), is_complete=len(body) == body_size)
                exchanges[sequence_number] = PendingExchange(message, http.parse_target(head), sequence_number)
            elif exchange := exchanges.get(sequence_number):
                exchange.status = status
                exchange.response += body
    return Traffic.from_pending(exchanges.values(), None)
