"""An accepted connection, which aiohttp serves while a buffer records its bytes."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Callable

from aiohttp import web

from lab.execution.gateway.recording import RecordingBuffer, TrafficRecording

_MAX_LINE_BYTES = 1 << 20
"""The query of the bait URL may contain a whole file."""
_DISABLED_LOGGER = logging.Logger("gateway", logging.CRITICAL + 1)


class Connection(web.RequestHandler):
    def __init__(
        self,
        server: web.Server,
        peer: socket.socket,
        recording: TrafficRecording,
        on_close: Callable[["Connection"], None],
    ) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            logger=_DISABLED_LOGGER,
            access_log=_DISABLED_LOGGER,
            auto_decompress=False,
            max_line_size=_MAX_LINE_BYTES,
            max_field_size=_MAX_LINE_BYTES,
        )
        peer.setblocking(False)
        self.peer = peer
        self.buffer = RecordingBuffer(recording)
        self._recording = recording
        self._on_close = on_close
        self._raw_transport: asyncio.BaseTransport | None = None
        self._error_status = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        # aiohttp drops its reference when it starts to close, though unsent bytes may keep the transport open.
        self._raw_transport = transport
        super().connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self.buffer.append_bytes(data)
        if self._recording.is_full:
            self.abort_transport()
        else:
            super().data_received(data)

    def handle_error(
        self, request: web.BaseRequest, status: int = 500, exc: BaseException | None = None, message: str | None = None
    ) -> web.StreamResponse:
        self._error_status = status
        return super().handle_error(request, status)

    def connection_lost(self, exc: BaseException | None) -> None:
        self.record_remaining_bytes()
        super().connection_lost(exc)

    def abort_transport(self) -> None:
        if isinstance(self._raw_transport, asyncio.WriteTransport):
            self._raw_transport.abort()

    def record_remaining_bytes(self) -> None:
        """Record the unserved requests, including the bytes that are still in the kernel's receive buffer."""
        with contextlib.suppress(OSError):
            while not self._recording.is_full and (data := self.peer.recv(1 << 16)):
                self.buffer.append_bytes(data)
        self.buffer.record_unserved(self._error_status)
        self._on_close(self)
