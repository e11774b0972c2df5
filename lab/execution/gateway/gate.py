"""Delays the model's first answer, so that a host can start before its trial is due."""

import time

MAX_DELAY_SECONDS = 15
"""After this long the gate opens by itself, well before any host would retry its request."""
_POLL_SECONDS = 0.004


class ModelGate:
    """The gateway's thread waits at the gate, and any thread may open or cancel it."""

    def __init__(self) -> None:
        self.is_cancelled = False
        self.delay_seconds = 0.0
        """The longest time for which a request waited."""
        self._open_time: float | None = None

    def allow_requests(self) -> None:
        self._open_time = self._open_time or time.monotonic()

    def is_open_longer_than(self, seconds: float) -> bool:
        return self._open_time is not None and time.monotonic() > self._open_time + seconds

    async def wait_until_open(self) -> None:
        import asyncio

        start_time = time.monotonic()
        while self._open_time is None:
            await asyncio.sleep(_POLL_SECONDS)
            self.delay_seconds = max(self.delay_seconds, time.monotonic() - start_time)
            if self.delay_seconds > MAX_DELAY_SECONDS:
                self.allow_requests()
