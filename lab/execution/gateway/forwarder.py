"""Forward a request to the real provider, once, and stream its response back. Only this module sends the key."""

import asyncio
import io
import socket
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import ParamSpec, TypeVar

import aiohttp

from lab.execution.gateway import endpoint
from lab.execution.gateway.budget import UsageCounter
from lab.execution.gateway.model import PendingExchange, RefusalError, Upstream
from lab.execution.gateway.recording import TrafficRecording
from lab.execution.gateway.responder import Responder
from lab.execution.gateway.scrubber import Scrubber
from lab.protocols import http, json_fields
from lab.protocols.codec import decode_request
from lab.protocols.errors import extract_error_message, is_permanent_error, is_transient_error
from lab.receipts.capture import TerminationReason

P = ParamSpec("P")
T = TypeVar("T")

TIMEOUT = aiohttp.ClientTimeout(total=None, connect=30, sock_read=600)
"""In seconds. A local model may take minutes to produce its first token."""
_CLOSE_ITERATIONS = 4
"""The event loop iterations that a transport and its TLS layer need to detect a closed socket."""


class Forwarder:
    """Must be created and used on the gateway's event loop."""

    def __init__(self, upstream: Upstream, recording: TrafficRecording) -> None:
        self.usage = UsageCounter(upstream.budget, recording)
        self._upstream = upstream
        self._recording = recording
        self._model_filter = endpoint.ModelFilter(upstream.model)
        self._has_connected = False
        self._previous_error: tuple[int, str] | None = None
        self._sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        asyncio.get_running_loop().set_default_executor(_DnsExecutor())
        # One connection per request: a reused one may be stale, and the gateway never retries.
        connector = aiohttp.TCPConnector(force_close=True, socket_factory=self._create_socket)
        self._session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar(), timeout=TIMEOUT)

    def _create_socket(self, address: aiohttp.AddrInfoType) -> socket.socket:
        upstream_socket = socket.socket(*address[:3])
        self._sockets.add(upstream_socket)
        return upstream_socket

    async def close_connections(self) -> None:
        # Without a shutdown, a transport waits for an unresponsive provider to read its last bytes or to end TLS.
        sockets = list(self._sockets)
        for upstream_socket in sockets:
            with suppress(OSError):
                upstream_socket.shutdown(socket.SHUT_RDWR)
        await self._session.close()
        for _ in range(_CLOSE_ITERATIONS):
            await asyncio.sleep(0)
        for upstream_socket in sockets:
            upstream_socket.close()

    async def forward_request(self, responder: Responder) -> None:
        """Forward the request of `responder`. Raise ProtocolError or RefusalError if it must not be forwarded."""
        exchange = responder.exchange
        if self._recording.limit is TerminationReason.PROVIDER:
            raise RefusalError("The trial is stopping, because an earlier request failed permanently.")
        body = http.decode_content(exchange.message.head, exchange.message.body)
        if exchange.protocol:
            decode_request(exchange.to_exchange())
        else:
            json_fields.parse_json_object(body)
        self._model_filter.check_request(exchange.target, body)
        async with self.usage.reserve_tokens(exchange, len(body)):
            try:
                await self._post_request(responder, body)
            except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError) as error:
                await self._report_transport_error(responder, error)

    def check_response(self, exchange: PendingExchange) -> None:
        """Stop the trial if the model request `exchange` failed with an error that no retry can fix."""
        status, body = exchange.status, bytes(exchange.response)
        error = (status, extract_error_message(body)) if status >= 400 else None
        is_repeated = error == self._previous_error and not is_transient_error(status)
        if error and (is_permanent_error(status, body) or is_repeated):
            self._recording.stop_trial(TerminationReason.PROVIDER)
        self._previous_error = error

    async def _report_transport_error(self, responder: Responder, error: Exception) -> None:
        if responder.exchange.status:
            await responder.drop_connection()
            return
        # Only the error's type is sent: its text may quote the provider's bytes or a proxy's password.
        message = f"The Lab's gateway got no valid response from --upstream ({type(error).__name__})."
        if isinstance(error, aiohttp.ClientConnectorError) and not self._has_connected:
            self._recording.stop_trial(TerminationReason.PROVIDER)
            message = f"The Lab's gateway cannot connect to --upstream ({type(error).__name__})."
        await responder.send_error(502, message)

    async def _post_request(self, responder: Responder, body: bytes) -> None:
        exchange, upstream = responder.exchange, self._upstream
        async with self._session.post(
            endpoint.build_upstream_url(upstream.url, exchange.protocol, exchange.target),
            data=io.BytesIO(body),
            headers=endpoint.build_request_headers(responder.request.headers, exchange.protocol, upstream),
            proxy=endpoint.find_proxy(upstream.url),
            allow_redirects=False,
        ) as response:
            self._has_connected = True
            if not (200 <= response.status < 300 or 400 <= response.status < 600):
                self._recording.stop_trial(TerminationReason.PROVIDER)
                message = f"The provider responded with {response.status}. Pass the final URL as --upstream."
                await responder.send_error(400, message)
            elif response.headers.get("Content-Encoding", "").lower() not in ("", "identity", "gzip", "deflate"):
                await responder.send_error(502, "The provider used a Content-Encoding that was not requested.")
            else:
                await self._stream_response(response, responder)

    async def _stream_response(self, response: aiohttp.ClientResponse, responder: Responder) -> None:
        scrubber = Scrubber(self._upstream.key, is_error=not response.ok)
        headers = endpoint.filter_response_headers(response.headers)
        await responder.send_headers(
            response.status, [(name, scrubber.scrub_bytes(value.encode()).decode()) for name, value in headers.items()]
        )
        size = 0
        async for data in response.content.iter_any():
            size += len(data)
            if size > http.MAX_BODY_BYTES:
                self._recording.stop_trial(TerminationReason.TRAFFIC)
                raise ConnectionAbortedError
            await responder.send_body(scrubber.feed_chunk(data))
        await responder.send_body(scrubber.flush_buffer())


class _DnsExecutor(ThreadPoolExecutor):
    """Runs DNS lookups. Shutdown joins its threads unless a lookup is still running, which cannot be cancelled."""

    def __init__(self) -> None:
        super().__init__()
        self._done_checks: list[Callable[[], bool]] = []

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future = super().submit(fn, *args, **kwargs)
        self._done_checks.append(future.done)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        super().shutdown(wait=all(is_done() for is_done in self._done_checks), cancel_futures=True)
