"""Enforce a trial's request and token budget.

The cost of a request is known only when it ends. Each request in flight therefore reserves its maximum cost, and
another request waits while the reservations would exhaust the budget. At most one request exceeds the budget, however
many arrive concurrently, and none is refused because of an estimate.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from lab.execution.gateway.model import Budget, PendingExchange, RefusalError
from lab.execution.gateway.recording import TrafficRecording
from lab.protocols.codec import count_tokens_spent
from lab.receipts.capture import TerminationReason

_MAX_REPLY_TOKENS = 256_000
"""The largest output limit that any host requests."""


class UsageCounter:
    def __init__(self, budget: Budget, recording: TrafficRecording) -> None:
        self._budget = budget
        self._recording = recording
        self._request_count = 0
        self._spent_tokens = 0
        self._reserved_tokens = 0
        self._reservation_released = asyncio.Event()

    def count_request(self) -> None:
        """Count one request. Raise RefusalError if either budget is exhausted."""
        self._request_count += 1
        self._check_limit(TerminationReason.TOKENS, self._spent_tokens >= self._budget.tokens)
        self._check_limit(TerminationReason.REQUESTS, self._request_count > self._budget.requests)

    @asynccontextmanager
    async def reserve_tokens(self, exchange: PendingExchange, body_size: int) -> AsyncIterator[None]:
        """Reserve the maximum cost of a request of `body_size` bytes, and charge the actual cost of `exchange`."""
        while self._spent_tokens < self._budget.tokens <= self._spent_tokens + self._reserved_tokens:
            self._reservation_released.clear()
            await self._reservation_released.wait()
        self._check_limit(TerminationReason.TOKENS, self._spent_tokens >= self._budget.tokens)
        # No token is shorter than a byte.
        reservation = body_size + _MAX_REPLY_TOKENS
        self._reserved_tokens += reservation
        try:
            yield
        finally:
            self._reserved_tokens -= reservation
            self._spent_tokens += count_tokens_spent(exchange.to_exchange())
            self._reservation_released.set()
            if self._spent_tokens > self._budget.tokens:
                self._recording.stop_trial(TerminationReason.TOKENS)

    def _check_limit(self, limit: TerminationReason, is_exceeded: bool) -> None:
        if is_exceeded:
            self._recording.stop_trial(limit)
            raise RefusalError(f"This trial has spent its budget of {limit}.")
