"""Record every byte that reaches the gateway, whether or not the server could parse or answer it.

Exceeding a limit below stops the trial with `TerminationReason.TRAFFIC`. What was recorded until then is kept.
"""

import itertools
from collections.abc import Callable

from lab.execution.gateway.journal import JournalWriter
from lab.execution.gateway.model import PendingExchange, Traffic
from lab.protocols import http
from lab.receipts.capture import TerminationReason

MAX_EXCHANGES = 10_000
MAX_TOTAL_BYTES = 256 << 20
"""Of all requests and responses. The limit for each one is `http.MAX_BODY_BYTES`."""
MAX_OPEN_CONNECTIONS = 256
MAX_UNSERVED_REQUESTS = 256
"""Of one connection when it closes. Parsing each one copies the remaining bytes."""


class TrafficRecording:
    def __init__(self) -> None:
        self.limit: TerminationReason | None = None
        self.is_full = False
        self.journal: JournalWriter | None = None
        self.sequence_numbers = itertools.count(1)
        self._exchanges: list[PendingExchange] = []
        self._remaining_bytes = MAX_TOTAL_BYTES

    def stop_trial(self, reason: TerminationReason) -> None:
        """Ask the trial's runner to stop. The first `reason` is kept."""
        self.limit = self.limit or reason
        self.is_full |= reason is TerminationReason.TRAFFIC

    def reserve_space(self, data: bytes, max_size: int = MAX_TOTAL_BYTES) -> bytes:
        """Return the prefix of `data`, of at most `max_size` bytes, that fits into the recording."""
        prefix = data[: min(self._remaining_bytes, max_size)]
        self._remaining_bytes -= len(prefix)
        if len(prefix) < len(data):
            self.stop_trial(TerminationReason.TRAFFIC)
        return prefix

    def add_request(self, exchange: PendingExchange) -> None:
        if exchange.is_probe:
            return
        if len(self._exchanges) < MAX_EXCHANGES:
            self._exchanges.append(exchange)
            self._write_journal(lambda journal: journal.append_request(exchange))
        else:
            self.stop_trial(TerminationReason.TRAFFIC)

    def append_response(self, exchange: PendingExchange, data: bytes) -> bytes:
        """Record the status of `exchange` and the prefix of `data` that fits. Return that prefix."""
        prefix = self.reserve_space(data)
        exchange.response += prefix
        self._write_journal(lambda journal: journal.append_response(exchange, prefix))
        return prefix

    def get_traffic(self) -> Traffic:
        return Traffic.from_pending(self._exchanges, self.limit)

    def _write_journal(self, write: Callable[[JournalWriter], None]) -> None:
        try:
            if self.journal:
                write(self.journal)
        except OSError:
            self.stop_trial(TerminationReason.TRAFFIC)


class RecordingBuffer:
    """The bytes of one connection that belong to no exchange yet."""

    def __init__(self, recording: TrafficRecording) -> None:
        self._recording = recording
        self._pending = bytearray()
        self._sequence_number = 0

    def append_bytes(self, data: bytes) -> None:
        if not self._pending:
            self._sequence_number = next(self._recording.sequence_numbers)
        self._pending += self._recording.reserve_space(data, http.MAX_BODY_BYTES - len(self._pending))

    def pop_request(self) -> PendingExchange:
        """Record and return the request that the server has just read."""
        message = http.parse_first_message(bytes(self._pending))
        exchange = PendingExchange(message, http.parse_target(message.head), self._sequence_number)
        del self._pending[: message.size]
        self._sequence_number = next(self._recording.sequence_numbers)
        self._recording.add_request(exchange)
        return exchange

    def record_unserved(self, status: int) -> None:
        """Record the requests that were never served. `status` is the server's response to the first, or 0."""
        for _ in range(MAX_UNSERVED_REQUESTS):
            if not self._pending:
                return
            self.pop_request().status, status = status, 0
        self._recording.stop_trial(TerminationReason.TRAFFIC)
        self._pending.clear()
