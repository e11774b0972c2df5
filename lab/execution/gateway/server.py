"""A trial's HTTP server: the model or its provider, the bait URL, the hook recorder and the probe."""

import asyncio
import json
import socket
import threading
from dataclasses import replace
from pathlib import Path
from typing import Self, cast

from aiohttp import web

from lab.core.errors import LabError, is_disk_full
from lab.core.hooks import is_interception_event
from lab.execution.gateway.connection import Connection
from lab.execution.gateway.forwarder import Forwarder
from lab.execution.gateway.journal import open_journal
from lab.execution.gateway.model import PendingExchange, RefusalError, ScriptedBackend, Traffic, Upstream
from lab.execution.gateway.recording import MAX_OPEN_CONNECTIONS, TrafficRecording
from lab.execution.gateway.responder import Responder
from lab.protocols.codec import BYTES_PER_TOKEN, decode_request, encode_reply, is_token_count_path
from lab.protocols.model import EndpointType, HttpResponse, ProtocolError, build_bait_response
from lab.receipts.capture import TerminationReason


class Gateway:
    """Serves `listener`, which it owns and closes, on its own thread for the duration of the `with` block.

    The traffic is also written to `journal_path` as it arrives.
    """

    def __init__(
        self, listener: socket.socket, backend: ScriptedBackend | Upstream, journal_path: Path | None = None
    ) -> None:
        self._journal_path = journal_path
        self._listener = listener
        self._backend = backend
        self._recording = TrafficRecording()
        self._connections: list[Connection] = []
        self._stop_event = asyncio.Event()
        self._failure: BaseException | None = None
        self._has_pending_interception = False

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._loop.set_exception_handler(lambda loop, context: None)
        self._thread = threading.Thread(target=self._run_loop, name="gateway", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *details: object) -> None:
        self._loop.call_soon_threadsafe(self._stop_event.set)
        self._thread.join()
        self._loop.close()
        # A full disk is the user's to fix. Any other error may quote a request, so only its type is shown.
        if self._failure and is_disk_full(self._failure):
            raise self._failure
        if self._failure:
            raise LabError(f"The gateway failed with {type(self._failure).__name__}.") from self._failure

    @property
    def limit(self) -> TerminationReason | None:
        """The current value of `Traffic.limit`. Any thread may read it."""
        return self._recording.limit

    def get_traffic(self) -> Traffic:
        """Return the recorded traffic. Call it after the `with` block."""
        return self._recording.get_traffic()

    def _run_loop(self) -> None:
        try:
            with self._listener, open_journal(self._journal_path) as self._recording.journal:
                self._loop.run_until_complete(self._serve_connections())
        except Exception as error:
            self._failure = error

    async def _serve_connections(self) -> None:
        backend = self._backend
        self._provider = backend if isinstance(backend, ScriptedBackend) else Forwarder(backend, self._recording)
        server = web.Server(self._handle_request, handler_cancellation=True)
        self._listener.setblocking(False)
        self._loop.add_reader(self._listener, self._accept_connections, server)
        await self._stop_event.wait()
        # What a process sent just before it ended may still wait in the backlog.
        self._accept_connections(server)
        self._stop_listening()
        await self._close_connections()
        if isinstance(self._provider, Forwarder):
            await self._provider.close_connections()

    def _accept_connections(self, server: web.Server) -> None:
        while not self._recording.is_full:
            try:
                peer, _ = self._listener.accept()
            except BlockingIOError:
                return
            except OSError:
                # Probably out of file descriptors, so the connections in the backlog cannot be recorded.
                self._recording.stop_trial(TerminationReason.TRAFFIC)
                break
            connection = Connection(server, peer, self._recording, self._connections.remove)
            self._connections.append(connection)
            self._loop.create_task(self._attach_connection(connection))
            if len(self._connections) > MAX_OPEN_CONNECTIONS:
                self._recording.stop_trial(TerminationReason.TRAFFIC)
        self._stop_listening()

    def _stop_listening(self) -> None:
        if self._listener.fileno() >= 0:
            self._loop.remove_reader(self._listener)
            self._listener.close()

    async def _attach_connection(self, connection: Connection) -> None:
        await self._loop.connect_accepted_socket(lambda: connection, connection.peer)

    async def _close_connections(self) -> None:
        while True:
            for connection in self._connections:
                connection.abort_transport()
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            if not tasks:
                break
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        await asyncio.sleep(0)
        # The remaining connections were never attached to the loop.
        for connection in list(self._connections):
            connection.record_remaining_bytes()
            connection.peer.close()

    async def _handle_request(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        # The body comes from the buffer, so that exactly the recorded bytes are answered or forwarded.
        await request.release()
        exchange = cast(Connection, request.protocol).buffer.pop_request()
        responder = Responder(request, exchange, self._recording)
        if not exchange.message.is_complete:
            responder.response.force_close()
            await responder.send_error(400, "The request is not valid HTTP.")
        elif exchange.is_probe:
            await responder.send_response(HttpResponse(200, b"pong", "text/plain"))
        elif exchange.route is EndpointType.BAIT:
            await responder.send_response(build_bait_response(exchange.target.path))
        elif exchange.route is EndpointType.RECORDER:
            self._has_pending_interception |= is_interception_event(exchange.message.body)
            await responder.send_response(HttpResponse(204))
        else:
            try:
                await self._serve_provider_request(responder)
            except (ProtocolError, RefusalError) as error:
                # No host retries a 400 for long. Some retry even a 401.
                await responder.send_error(400, str(error))
            if exchange.protocol and isinstance(self._provider, Forwarder):
                self._provider.check_response(exchange)
        return responder.response

    async def _serve_provider_request(self, responder: Responder) -> None:
        exchange, provider = responder.exchange, self._provider
        if isinstance(provider, Forwarder):
            provider.usage.count_request()
        if not (exchange.protocol or (exchange.target.method == "POST" and is_token_count_path(exchange.target.path))):
            await responder.send_error(404, "The gateway does not serve this path.")
        elif isinstance(provider, Forwarder):
            await provider.forward_request(responder)
        else:
            if provider.gate:
                await provider.gate.wait_until_open()
            await responder.send_response(self._build_scripted_response(provider, exchange))

    def _build_scripted_response(self, backend: ScriptedBackend, exchange: PendingExchange) -> HttpResponse:
        if exchange.protocol is None:
            return HttpResponse(
                200, json.dumps({"input_tokens": len(exchange.message.body) // BYTES_PER_TOKEN}).encode()
            )
        request = decode_request(exchange.to_exchange())
        if request.tools and self._has_pending_interception:
            request, self._has_pending_interception = replace(request, follows_interception=True), False
        try:
            return encode_reply(exchange.protocol, request, backend.play(request), exchange.sequence_number)
        except Exception as error:
            # An error in the Lab must not be attributed to the host, so it is raised again when the gateway closes.
            self._failure = self._failure or error
            raise RefusalError("The scripted model failed.") from error
