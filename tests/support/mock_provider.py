"""A model provider on loopback, for tests of the real-model path.

with MockProvider(play) as provider:
    provider.schedule_failure(ProviderFailure.HTTP_429, after=1)
    ...  # use provider.url and provider.key, or provider.build_upstream()
"""

import json
import secrets
import socketserver
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from http.server import BaseHTTPRequestHandler
from urllib.parse import quote

from lab.execution.gateway.model import Budget, Upstream
from lab.protocols.codec import decode_request, detect_protocol, encode_error, encode_reply
from lab.protocols.model import EndpointType, Exchange, HttpResponse, InjectedFault, ModelReply, Protocol

ENDPOINTS = ("/v1/messages", "/v1/messages/count_tokens", "/v1/chat/completions", "/v1/responses")
KEY_HEADERS = {Protocol.MESSAGES: "x-api-key", None: "x-api-key", Protocol.GENERATE_CONTENT: "x-goog-api-key"}


class ProviderFailure(StrEnum):
    HTTP_401 = "http-401"
    HTTP_429 = "http-429"
    HTTP_500 = "http-500"
    CUT = "cut"
    STALL = "stall"
    """Nothing is sent until the provider closes."""
    STALL_MIDWAY = "stall-midway"
    REDIRECT = "redirect"
    ECHO_KEY = "echo-key"
    """A 401 that repeats the key: whole, escaped and masked, in its body and its headers."""


@dataclass(frozen=True)
class ReceivedRequest:
    path: str
    headers: dict[str, str]
    body: bytes


class MockProvider:
    def __init__(self, play=lambda request: ModelReply("Hello."), *, key=None, prefix=""):
        self.play = play
        self.key = key or f"sk-{secrets.token_urlsafe(24)}/{secrets.token_hex(8)}"
        self.prefix = prefix
        self.requests = []
        self.stalled = threading.Event()
        self.released = threading.Event()
        self._scheduled_failures = []
        self._lock = threading.Lock()
        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self._server.request_queue_size = 64
        self._server.server_bind()
        self._server.server_activate()
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}{prefix}"

    def __enter__(self):
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.005,))
        self._thread.start()
        return self

    def __exit__(self, *details):
        self.released.set()
        self._server.shutdown()
        self._thread.join()
        self._server.server_close()

    def build_upstream(self, model="m", *, requests=100, tokens=10_000_000):
        return Upstream(self.url, self.key, model, Budget(requests, tokens))

    def schedule_failure(self, failure, *, after=0, times=1):
        """After `after` more successes, answer `times` requests with `failure`: a ProviderFailure or HttpResponse."""
        self._scheduled_failures += [None] * after + [failure] * times

    def handle_request(self, request):
        """Return the response to `request`, or None, and whether to stall after sending it."""
        with self._lock:
            self.requests.append(request)
            path = request.path.partition("?")[0]
            protocol = detect_protocol(path)
            is_model_path = protocol is Protocol.GENERATE_CONTENT and path.startswith(f"{self.prefix}/v1beta/models/")
            if not is_model_path and path not in [self.prefix + endpoint for endpoint in ENDPOINTS]:
                return encode_error(protocol, 404, "No such path."), False
            name = KEY_HEADERS.get(protocol, "authorization")
            value = f"Bearer {self.key}" if name == "authorization" else self.key
            if request.headers.get(name) != value:
                return encode_error(protocol, 401, "Wrong key."), False
            if protocol is None:
                return HttpResponse(200, b'{"input_tokens": 7}'), False
            failure = self._scheduled_failures.pop(0) if self._scheduled_failures else None
            return self._build_reply(protocol, request, failure), failure in (
                ProviderFailure.STALL,
                ProviderFailure.STALL_MIDWAY,
            )

    def _build_reply(self, protocol, request, failure):
        match failure:
            case HttpResponse():
                return failure
            case ProviderFailure.STALL:
                return None
            case ProviderFailure.REDIRECT:
                return HttpResponse(307, headers=(("Location", f"{self.url}/moved"),))
            case ProviderFailure.ECHO_KEY:
                forms = [self.key, quote(self.key, safe=""), f"{self.key[:8]}****{self.key[-4:]}"]
                response = encode_error(protocol, 401, f"Incorrect API key provided: {json.dumps(forms)}")
                return replace(response, headers=(("x-request-id", self.key), ("x-echo", self.key)))
        head = f"POST {request.path} HTTP/1.1".encode()
        request = decode_request(Exchange(EndpointType.MODEL, protocol, head, request.body, 0, b""))
        if failure is None:
            reply = self.play(request)
        else:
            reply = ModelReply(
                "This reply stops short.",
                fault=InjectedFault("cut" if failure is ProviderFailure.STALL_MIDWAY else failure),
            )
        return encode_reply(protocol, request, reply, len(self.requests))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            self.handle_one_request()

    def do_POST(self):
        provider = self.server.provider
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        response, stall = provider.handle_request(
            ReceivedRequest(self.path, {k.lower(): v for k, v in self.headers.items()}, body)
        )
        if response:
            self._send_response(response)
        if stall:
            provider.stalled.set()
            provider.released.wait()

    do_GET = do_CONNECT = do_POST  # noqa: N815

    def _send_response(self, response):
        self.send_response(response.status)
        for name, value in (
            ("Content-Type", response.content_type),
            ("Transfer-Encoding", "chunked"),
            *response.headers,
        ):
            self.send_header(name, value)
        self.end_headers()
        # Chunks that fit no event, line or key.
        for offset in range(0, len(response.body), 23):
            chunk = response.body[offset : offset + 23]
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        if not response.cut:
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *args):
        pass
