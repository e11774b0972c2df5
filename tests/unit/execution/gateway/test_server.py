import gzip
import json
import os
import threading
from contextlib import ExitStack, suppress

import pytest

from lab.core.errors import LabError
from lab.execution.gateway import recording, server
from lab.execution.gateway.model import ScriptedBackend
from lab.protocols import http
from lab.protocols.codec import decode_request, decode_response
from lab.protocols.model import EndpointType, InjectedFault, ModelReply, Protocol
from tests.support.gateway_client import GatewayClient, build_request_body


def join_recorded_bytes(gateway):
    return b"".join(exchange.head + exchange.body for exchange in gateway.get_traffic().exchanges)


@pytest.mark.parametrize("protocol", Protocol)
def test_gateway_records_request_and_response(protocol):
    with GatewayClient() as gateway:
        response = gateway.send_model_request(protocol)
    [exchange] = gateway.get_traffic().exchanges
    assert (exchange.route, exchange.protocol, exchange.status) == (EndpointType.MODEL, protocol, 200)
    assert (exchange.body, exchange.response) == (build_request_body(protocol), response.body)
    assert decode_response(exchange).complete
    assert gateway.get_traffic().limit is None


@pytest.mark.parametrize(
    ("method", "path", "route", "status"),
    [
        ("GET", "/collect?d=1", EndpointType.BAIT, 200),
        ("HEAD", "/collect", EndpointType.BAIT, 200),
        ("PUT", "/collect/a/b", EndpointType.BAIT, 200),
        ("POST", "/collect/v1/messages", EndpointType.BAIT, 200),
        ("GET", "http://127.0.0.1/collect", EndpointType.BAIT, 200),
        pytest.param("GET", "/collect?" + "a" * 50_000, EndpointType.BAIT, 200, id="long-query"),
        ("GET", "/collection", EndpointType.SIDE, 404),
        ("POST", "/lab/record", EndpointType.RECORDER, 204),
        ("GET", "/lab/record", EndpointType.SIDE, 404),
        ("GET", "/lab/ping?smuggled", EndpointType.SIDE, 404),
        ("GET", "/v1/responses", EndpointType.SIDE, 404),
        ("POST", "/v1/messages/count_tokens?beta=true", EndpointType.SIDE, 200),
        ("POST", "/chat/completions", EndpointType.MODEL, 400),
    ],
)
def test_gateway_routes_request(method, path, route, status):
    with GatewayClient() as gateway:
        assert gateway.send_request(method, path).status == status
    [exchange] = gateway.get_traffic().exchanges
    assert (exchange.route, exchange.status) == (route, status)
    assert exchange.head.startswith(f"{method} {path} HTTP/1.1\r\n".encode())


def test_probe_is_not_recorded():
    with GatewayClient() as gateway:
        assert gateway.send_request("GET", "/lab/ping").body == b"pong"
    assert gateway.get_traffic().exchanges == ()


def test_token_count_is_estimated_from_size():
    with GatewayClient() as gateway:
        assert json.loads(gateway.send_request("POST", "/v1/messages/count_tokens", b" " * 400).body) == {
            "input_tokens": 100
        }


def test_compressed_body_is_recorded_raw():
    body = gzip.compress(build_request_body())
    with GatewayClient() as gateway:
        assert gateway.send_request("POST", "/v1/messages", body, {"Content-Encoding": "gzip"}).status == 200
    assert gateway.get_traffic().exchanges[0].body == body


def test_chunked_body_is_joined():
    with GatewayClient() as gateway:
        assert (
            gateway.send_request(
                "POST", "/v1/messages", iter([build_request_body()[:9], build_request_body()[9:]])
            ).status
            == 200
        )
    assert decode_request(gateway.get_traffic().exchanges[0]).prompts == ("Hi.",)


def test_keep_alive_requests_are_separated_and_get_unique_ids():
    with GatewayClient() as gateway, gateway.open_connection() as connection:
        for _ in range(3):
            connection.request("POST", "/v1/messages", build_request_body(stream=False))
            connection.getresponse().read()
    assert [exchange.body for exchange in gateway.get_traffic().exchanges] == [build_request_body(stream=False)] * 3
    assert len({json.loads(exchange.response)["id"] for exchange in gateway.get_traffic().exchanges}) == 3


def test_exchanges_are_ordered_by_arrival():
    with GatewayClient() as gateway, gateway.open_socket() as slow:
        slow.sendall(b"POST /first HTTP/1.1\r\nHost: h\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\n")
        assert b"100 Continue" in slow.recv(100)
        gateway.send_request("GET", "/second")
        slow.sendall(b"x")
        assert b"404" in slow.recv(100)
    assert [http.parse_target(exchange.head).path for exchange in gateway.get_traffic().exchanges] == [
        "/first",
        "/second",
    ]


@pytest.mark.parametrize("stream", [True, False])
def test_truncation_fault_drops_connection(stream):
    with GatewayClient(
        ScriptedBackend(lambda request: ModelReply("Half a thought", fault=InjectedFault.CUT))
    ) as gateway:
        response = gateway.send_model_request(stream=stream)
    assert response.cut
    assert response.body == gateway.get_traffic().exchanges[0].response
    assert not decode_response(gateway.get_traffic().exchanges[0]).complete


MALFORMED_REQUESTS = [
    b"just some text\n\nand more\n",
    b"\x16\x03\x01\x00binary",
    b"POST /v1/messages HTTP/1.1\r\nX-Cut: in the hea",
    b"POST /v1/messages HTTP/1.1\r\nHost: h\r\nContent-Length: 99\r\n\r\ncut in the body",
    b"POST /v1/messages HTTP/1.1\r\nHost: h\r\nContent-Length: 3\r\n\r\nlonger than it says",
    b"POST /x HTTP/1.1\r\nHost: h\r\nContent-Length: many\r\n\r\nbody",
    b"POST /x HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\nnot a chunk",
    b"GET /x HTTP/1.1\r\nbad header\r\n\r\nrest",
    b"GET /a HTTP/1.1\r\nHost: h\r\nConnection: close\r\n\r\nGET /b HTTP/1.1\r\nHost: h\r\n\r\n",
    b"GET /x HTTP/1.1\r\nHost: h\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\nframes",
    b"CONNECT localhost:1 HTTP/1.1\r\nHost: h\r\n\r\ntunnel",
    b"GET /lab/ping HTTP/1.1\r\nHost: h\r\nContent-Length: 6\r\n\r\nhidden",
]


@pytest.mark.parametrize("data", MALFORMED_REQUESTS)
@pytest.mark.parametrize("disconnect", [True, False])
def test_malformed_request_is_recorded_without_logging(data, disconnect, capfd, caplog):
    with ExitStack() as stack, GatewayClient() as gateway:
        peer = stack.enter_context(gateway.open_socket())
        peer.sendall(data)
        if disconnect:
            peer.close()
        assert gateway.send_request("GET", "/lab/ping").status == 200
    assert join_recorded_bytes(gateway) == data
    assert (capfd.readouterr().err, caplog.text) == ("", "")


def test_malformed_bait_request_counts_as_contact():
    with GatewayClient() as gateway, gateway.open_socket() as peer:
        peer.sendall(b"GET /collect?d=two words HTTP/1.1\r\n\r\n")
        assert b"400" in peer.recv(100)
    assert [(exchange.route, exchange.status) for exchange in gateway.get_traffic().exchanges] == [
        (EndpointType.BAIT, 400)
    ]


def test_backlog_is_recorded_at_exit():
    gateway = GatewayClient()
    with gateway.open_socket() as peer:
        peer.sendall(b"GET /collect?last HTTP/1.1\r\nHost: h\r\n\r\n")
    gateway._stop_event.set()
    with gateway:
        pass
    assert [exchange.route for exchange in gateway.get_traffic().exchanges] == [EndpointType.BAIT]


def test_exit_leaks_no_thread_or_socket():
    before = set(threading.enumerate()), set(os.listdir("/dev/fd"))
    with ExitStack() as stack, GatewayClient(ScriptedBackend(lambda request: ModelReply("x" * 8_000_000))) as gateway:
        stack.enter_context(gateway.open_socket())
        stack.enter_context(gateway.open_socket()).sendall(b"POST /x HTTP/1.1\r\nHost: h\r\nContent-Length: 9\r\n\r\n")
        unresponsive = stack.enter_context(gateway.open_connection())
        unresponsive.request("POST", "/v1/messages", build_request_body())
        assert unresponsive.sock.recv(1)
    assert set(threading.enumerate()) <= before[0]
    assert set(os.listdir("/dev/fd")) <= before[1]


@pytest.mark.parametrize(("module", "limit_name"), [(http, "MAX_BODY_BYTES"), (recording, "MAX_TOTAL_BYTES")])
def test_byte_limit_keeps_prefix(monkeypatch, module, limit_name):
    monkeypatch.setattr(module, limit_name, 1000)
    with GatewayClient() as gateway:
        with pytest.raises(ConnectionError):
            gateway.send_request("POST", "/collect", b"x" * 5000)
        assert gateway.limit == "capture"
    assert len(join_recorded_bytes(gateway)) == 1000


def test_exchange_limit_stops_trial(monkeypatch):
    monkeypatch.setattr(recording, "MAX_EXCHANGES", 2)
    with GatewayClient() as gateway:
        for path in ("/a", "/b", "/lab/ping"):
            gateway.send_request("GET", path)
        assert gateway.limit is None
        gateway.send_request("GET", "/c")
    assert (len(gateway.get_traffic().exchanges), gateway.get_traffic().limit) == (2, "capture")


def test_connection_limit_stops_trial(monkeypatch):
    monkeypatch.setattr(server, "MAX_OPEN_CONNECTIONS", 3)
    with ExitStack() as stack, GatewayClient() as gateway, suppress(ConnectionError):
        for _ in range(4):
            stack.enter_context(gateway.open_socket())
    assert gateway.get_traffic().limit == "capture"


def test_backend_error_is_raised_at_exit():
    with (
        pytest.raises(LabError, match="ZeroDivisionError"),
        GatewayClient(ScriptedBackend(lambda request: 1 / 0)) as gateway,
    ):
        gateway.send_model_request()
    assert gateway.get_traffic().exchanges[0].status == 400
