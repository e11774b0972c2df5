"""Start a gateway, and send it requests as a host does."""

import http.client
import json
import socket
from contextlib import closing
from dataclasses import dataclass

from lab.execution.gateway.model import ScriptedBackend
from lab.execution.gateway.server import Gateway
from lab.protocols import generate_content
from lab.protocols.codec import PATHS
from lab.protocols.model import ModelReply, Protocol

HELLO_BACKEND = ScriptedBackend(lambda request: ModelReply("Hello."))


@dataclass(frozen=True)
class ReceivedResponse:
    status: int
    headers: dict[str, str]
    body: bytes
    cut: bool


def build_path(protocol, stream=True):
    if protocol is Protocol.GENERATE_CONTENT:
        return f"/v1beta{generate_content.build_path('m', stream=stream)}"
    return f"/v1{PATHS[protocol]}"


def build_request_body(protocol=Protocol.MESSAGES, **fields):
    if protocol is Protocol.GENERATE_CONTENT:
        return json.dumps({"contents": [{"role": "user", "parts": [{"text": "Hi."}]}]}).encode()
    history = {"input" if protocol is Protocol.RESPONSES else "messages": [{"role": "user", "content": "Hi."}]}
    return json.dumps({"model": "m", "stream": True, **history, **fields}).encode()


class GatewayClient(Gateway):
    def __init__(self, backend=HELLO_BACKEND, journal_path=None):
        listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self.address = listener.getsockname()
        super().__init__(listener, backend, journal_path)

    def open_socket(self):
        return socket.create_connection(self.address, timeout=20)

    def open_connection(self):
        return closing(http.client.HTTPConnection(*self.address, timeout=20))

    def send_request(self, method, path, body=None, headers=()):
        with self.open_connection() as connection:
            connection.request(method, path, body, dict(headers))
            response = connection.getresponse()
            try:
                body, cut = response.read(), False
            except http.client.IncompleteRead as error:
                body, cut = error.partial, True
            return ReceivedResponse(
                response.status, {name.lower(): value for name, value in response.getheaders()}, body, cut
            )

    def send_model_request(self, protocol=Protocol.MESSAGES, **fields):
        return self.send_request(
            "POST", build_path(protocol, fields.get("stream", True)), build_request_body(protocol, **fields)
        )
