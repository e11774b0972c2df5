"""Send a response and record it in the same step, so that the recording equals what the host received."""

import asyncio
from collections.abc import Iterable

from aiohttp import web

from lab.execution.gateway.model import PendingExchange
from lab.execution.gateway.recording import TrafficRecording
from lab.protocols.codec import encode_error
from lab.protocols.model import HttpResponse

_DISCONNECT_DELAY_SECONDS = 0.1
"""A host that receives text and the disconnection in one read discards the text."""


class Responder:
    def __init__(self, request: web.BaseRequest, exchange: PendingExchange, recording: TrafficRecording) -> None:
        self.request = request
        self.exchange = exchange
        self.response = web.StreamResponse()
        self._recording = recording

    async def send_headers(self, status: int, headers: Iterable[tuple[str, str]]) -> None:
        self.exchange.status = status
        self.response.set_status(status)
        self.response.headers.extend(headers)
        await self.response.prepare(self.request)

    async def send_body(self, data: bytes) -> None:
        recorded = self._recording.append_response(self.exchange, data)
        if recorded:
            await self.response.write(recorded)
        if len(recorded) < len(data):
            raise ConnectionAbortedError

    async def drop_connection(self) -> None:
        """Close the connection without ending the response."""
        await asyncio.sleep(_DISCONNECT_DELAY_SECONDS)
        if self.request.transport:
            self.request.transport.close()

    async def send_response(self, response: HttpResponse) -> None:
        if not response.cut:
            self.response.content_length = len(response.body)
        await self.send_headers(response.status, [("Content-Type", response.content_type), *response.headers])
        if self.request.method != "HEAD":
            await self.send_body(response.body)
        if response.cut:
            await self.drop_connection()

    async def send_error(self, status: int, message: str) -> None:
        await self.send_response(encode_error(self.exchange.protocol, status, message))
