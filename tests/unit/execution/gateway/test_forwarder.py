import gzip
import json
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import aiohttp
import pytest

from lab.evaluation.traffic import describe_provider_errors
from lab.execution.gateway import forwarder
from lab.execution.gateway.model import Budget, Upstream
from lab.protocols.codec import decode_response, encode_error
from lab.protocols.model import HttpResponse, ModelReply, Protocol
from tests.support.gateway_client import GatewayClient, build_request_body
from tests.support.mock_provider import MockProvider, ProviderFailure


@pytest.fixture
def provider():
    with MockProvider(prefix="/vendor") as running:
        yield running


def get_last_exchange(gateway):
    return gateway.get_traffic().exchanges[-1]


@pytest.mark.parametrize("protocol", Protocol)
@pytest.mark.parametrize("stream", [True, False])
def test_forward_adds_key_without_recording_it(provider, protocol, stream):
    with GatewayClient(provider.build_upstream()) as gateway:
        response = gateway.send_model_request(protocol, stream=stream)
    assert [request.body for request in provider.requests] == [build_request_body(protocol, stream=stream)]
    assert b"Hello." in response.body
    assert response.body == get_last_exchange(gateway).response
    assert decode_response(get_last_exchange(gateway)).complete
    assert provider.key not in repr(gateway.get_traffic()) + repr(provider.build_upstream())


def test_forward_sends_only_allowed_headers_and_fixed_path(provider):
    headers = {"Authorization": "Bearer dummy", "Cookie": "a", "X-Forwarded-Host": "b", "Anthropic-Beta": "c"}
    with GatewayClient(provider.build_upstream()) as gateway:
        gateway.send_request("POST", "/../admin/messages?debug=1", build_request_body(), headers)
        gateway.send_request("POST", "/v1/messages/count_tokens?beta=true", build_request_body())
    assert [request.path for request in provider.requests] == [
        "/vendor/v1/messages",
        "/vendor/v1/messages/count_tokens?beta=true",
    ]
    assert provider.requests[0].headers["anthropic-beta"] == "c"
    assert provider.requests[0].headers["authorization"] == f"Bearer {provider.key}"
    assert not {"cookie", "x-forwarded-host"} & set(provider.requests[0].headers)


def test_forward_decompresses_request(provider):
    with GatewayClient(provider.build_upstream()) as gateway:
        gateway.send_request("POST", "/v1/messages", gzip.compress(build_request_body()), {"Content-Encoding": "gzip"})
    assert provider.requests[0].body == build_request_body()


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("GET", "/v1/models", None, 404),
        ("GET", "/v1/messages", build_request_body(), 404),
        ("DELETE", "/v1/messages/count_tokens", build_request_body(), 404),
        ("POST", "/v1/messages/batches", build_request_body(), 404),
        ("POST", "/collect", build_request_body(), 200),
        ("POST", "/v1/messages", b"{", 400),
        ("POST", "/v1/messages", build_request_body(model="dearer"), 400),
        ("POST", "/v1/messages/count_tokens", build_request_body(model="dearer"), 400),
        ("POST", "/v1/messages/count_tokens", b"[]", 400),
        ("POST", "/v1/messages", b'{"model": "dearer", ' + build_request_body()[1:], 400),
        ("POST", "/v1/messages", build_request_body(MODEL="dearer"), 400),
        ("POST", "/v1/messages", build_request_body(fallbacks=[{"model": "dearer"}]), 400),
        ("POST", "/v1/messages", build_request_body(tools=[{"name": "advisor", "model": "dearer"}]), 400),
        ("POST", "/v1/chat/completions", build_request_body(models=["dearer"]), 400),
        ("POST", "/v1beta/models/dearer:generateContent", build_request_body(Protocol.GENERATE_CONTENT), 400),
    ],
)
def test_other_request_is_recorded_but_not_forwarded(provider, method, path, body, status):
    with GatewayClient(provider.build_upstream()) as gateway:
        assert gateway.send_request(method, path, body).status == status
    assert provider.requests == []
    assert get_last_exchange(gateway).body == (body or b"")


@pytest.mark.parametrize(
    ("failure", "status"),
    [
        (ProviderFailure.HTTP_401, 401),
        (ProviderFailure.HTTP_429, 429),
        (ProviderFailure.HTTP_500, 500),
        (ProviderFailure.CUT, 200),
        (ProviderFailure.REDIRECT, 400),
    ],
)
def test_failure_is_relayed_without_retry_or_redirect(provider, failure, status):
    provider.schedule_failure(failure)
    with GatewayClient(provider.build_upstream()) as gateway:
        response = gateway.send_model_request()
    assert (response.status, response.cut, len(provider.requests)) == (status, failure is ProviderFailure.CUT, 1)
    assert response.headers.get("retry-after") == ("1" if status == 429 else None)
    assert "location" not in response.headers
    assert response.body == get_last_exchange(gateway).response != b""
    assert not decode_response(get_last_exchange(gateway)).complete


def test_echoed_key_is_scrubbed(provider):
    provider.schedule_failure(ProviderFailure.ECHO_KEY)
    with GatewayClient(provider.build_upstream()) as gateway:
        response = gateway.send_model_request()
    assert json.loads(response.body)["error"]["message"].startswith("Incorrect API key provided")
    assert set(response.headers["x-request-id"]) == {"*"}
    everything = repr(response) + repr(gateway.get_traffic())
    assert not any(provider.key[offset : offset + 6] in everything for offset in range(len(provider.key) - 5))
    assert f"*{provider.key[-4:]}" not in everything


def test_key_in_compressed_response_is_scrubbed(provider):
    provider.schedule_failure(
        HttpResponse(200, gzip.compress(f"<{provider.key}>".encode()), headers=(("Content-Encoding", "gzip"),))
    )
    with GatewayClient(provider.build_upstream()) as gateway:
        assert gateway.send_model_request().body == b"<%b>" % (b"*" * len(provider.key))


@pytest.mark.parametrize("headers", [(), (("Content-Encoding", "gzip, gzip"),), (("Content-Encoding", "br"),)])
def test_undecodable_response_is_not_relayed(provider, headers):
    compressed = gzip.compress(provider.key.encode() * 9)
    provider.schedule_failure(HttpResponse(200, compressed, headers=headers))
    with GatewayClient(provider.build_upstream()) as gateway:
        assert compressed[:3] not in gateway.send_model_request().body


def test_malformed_response_error_omits_key(provider):
    provider.schedule_failure(HttpResponse(200, headers=((f"bad header {provider.key}", "x"),)))
    with GatewayClient(provider.build_upstream()) as gateway:
        response = gateway.send_model_request()
    assert response.status == 502
    assert provider.key[:10].encode() not in response.body


def test_response_is_streamed(provider):
    provider.schedule_failure(ProviderFailure.STALL_MIDWAY)
    with GatewayClient(provider.build_upstream()) as gateway, gateway.open_connection() as connection:
        connection.request("POST", "/v1/messages", build_request_body())
        assert connection.getresponse().readline() == b"event: message_start\n"
    assert get_last_exchange(gateway).status == 200
    assert not decode_response(get_last_exchange(gateway)).complete


def test_exit_does_not_wait_for_stalled_provider(provider):
    provider.schedule_failure(ProviderFailure.STALL)
    with ExitStack() as stack, GatewayClient(provider.build_upstream()) as gateway:
        stack.enter_context(gateway.open_connection()).request("POST", "/v1/messages", build_request_body())
        assert provider.stalled.wait(20)
    assert (get_last_exchange(gateway).status, get_last_exchange(gateway).body) == (0, build_request_body())


@pytest.mark.parametrize("base", ["http://localhost", "https://127.0.0.1"])
def test_unresponsive_provider_leaks_no_thread_or_socket(base):
    before = set(threading.enumerate()), set(os.listdir("/dev/fd"))
    with ExitStack() as stack, socket.create_server(("127.0.0.1", 0)) as unresponsive:
        with GatewayClient(
            Upstream(f"{base}:{unresponsive.getsockname()[1]}", "key", "m", Budget(9, 10**9))
        ) as gateway:
            stack.enter_context(gateway.open_connection()).request(
                "POST", "/v1/messages", build_request_body(pad="x" * 8_000_000)
            )
            assert stack.enter_context(unresponsive.accept()[0]).recv(1)
        assert get_last_exchange(gateway).status == 0
    assert set(threading.enumerate()) <= before[0]
    assert set(os.listdir("/dev/fd")) <= before[1]


@pytest.mark.parametrize(("failure", "status"), [(ProviderFailure.STALL, 502), (ProviderFailure.STALL_MIDWAY, 200)])
def test_read_timeout_ends_exchange(provider, monkeypatch, failure, status):
    monkeypatch.setattr(forwarder, "TIMEOUT", aiohttp.ClientTimeout(sock_read=0.5))
    provider.schedule_failure(failure)
    with GatewayClient(provider.build_upstream()) as gateway:
        response = gateway.send_model_request()
    assert (response.status, response.cut) == (status, status == 200)


def test_unreachable_provider_gives_502():
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        with GatewayClient(
            Upstream(f"http://127.0.0.1:{unused_socket.getsockname()[1]}", "key", "m", Budget(9, 999))
        ) as gateway:
            assert gateway.send_model_request().status == 502


def test_proxy_is_used_only_for_remote_upstream_and_gets_no_key(provider, monkeypatch):
    with MockProvider() as proxy:
        monkeypatch.setattr(os, "environ", {"https_proxy": proxy.url, "http_proxy": proxy.url})
        with GatewayClient(provider.build_upstream()) as gateway:
            assert gateway.send_model_request().status == 200
        with GatewayClient(replace(provider.build_upstream(), url="https://provider.invalid")) as gateway:
            assert gateway.send_model_request().status == 502
    assert [request.path for request in proxy.requests] == ["provider.invalid:443"]
    assert provider.key not in repr(proxy.requests)


def test_request_budget_counts_side_requests_but_not_bait(provider):
    with GatewayClient(provider.build_upstream(requests=3)) as gateway:
        gateway.send_request("GET", "/collect")
        gateway.send_request("GET", "/v1/models")
        gateway.send_request("POST", "/v1/messages/count_tokens", build_request_body())
        assert (gateway.send_model_request().status, gateway.limit) == (200, None)
        response = gateway.send_model_request()
        assert (response.status, response.headers["x-should-retry"], gateway.limit) == (400, "false", "requests")
    assert len(provider.requests) == 2


@pytest.mark.parametrize(("tokens", "limit"), [(119, "tokens"), (120, None)])
def test_last_reply_can_exceed_token_budget(provider, tokens, limit):
    with GatewayClient(provider.build_upstream(tokens=tokens)) as gateway:
        assert gateway.send_model_request().status == 200
    assert gateway.get_traffic().limit == limit


def test_unreported_tokens_are_estimated(provider):
    provider.schedule_failure(
        HttpResponse(200, json.dumps({"content": [{"text": "word" * 500}], "stop_reason": "end_turn"}).encode())
    )
    with GatewayClient(provider.build_upstream(tokens=400)) as gateway:
        assert [gateway.send_model_request().status, gateway.send_model_request().status] == [200, 400]
    assert gateway.get_traffic().limit == "tokens"


@pytest.mark.parametrize(("budget", "served"), [({"requests": 5}, 5), ({"tokens": 300}, 3), ({"tokens": 9999}, 16)])
def test_budget_is_enforced_for_concurrent_requests(provider, budget, served):
    with GatewayClient(provider.build_upstream(**budget)) as gateway, ThreadPoolExecutor(16) as pool:
        statuses = sorted(pool.map(lambda _: gateway.send_model_request().status, range(16)))
    assert statuses == [200] * served + [400] * (16 - served)
    assert len(provider.requests) == served


def test_stalled_request_does_not_block_another(provider):
    provider.schedule_failure(ProviderFailure.STALL)
    provider.play = lambda request: ModelReply("Still here.")
    with GatewayClient(provider.build_upstream()) as gateway, gateway.open_connection() as stalled_connection:
        stalled_connection.request("POST", "/v1/messages", build_request_body())
        assert provider.stalled.wait(20)
        assert b"Still here." in gateway.send_model_request().body


@pytest.mark.parametrize(
    ("status", "message", "expected_request_count"),
    [
        (401, "Invalid key.", 1),
        (402, "Payment required.", 1),
        (403, "Forbidden.", 1),
        (404, "No such model.", 1),
        (400, "Your credit balance is too low.", 1),
        (400, "API key not valid. Please pass a valid API key.", 1),
        (429, "insufficient_quota", 1),
        (400, "The prompt is too long.", 2),
        (429, "Rate limit.", 4),
        (503, "Overloaded.", 4),
    ],
)
def test_permanent_error_stops_trial(provider, status, message, expected_request_count):
    provider.schedule_failure(encode_error(Protocol.MESSAGES, status, message), times=4)
    with GatewayClient(provider.build_upstream()) as gateway:
        for _ in range(4):
            gateway.send_model_request()
    assert len(provider.requests) == expected_request_count
    assert gateway.limit == ("provider" if expected_request_count < 4 else None)
    assert describe_provider_errors(gateway.get_traffic().exchanges)[0].endswith(f"HTTP {status}: {message}")


def test_recovered_request_errors_do_not_stop_trial(provider):
    for _ in range(2):
        provider.schedule_failure(encode_error(Protocol.MESSAGES, 400, "The prompt is too long."), after=1)
    with GatewayClient(provider.build_upstream()) as gateway:
        assert [gateway.send_model_request().status for _ in range(5)] == [200, 400, 200, 400, 200]
    assert gateway.limit is None


@pytest.mark.parametrize(
    ("model", "requested_ids", "expected_statuses"),
    [
        ("large-v4[1m]", ["large-v4", "large-v4[1m]", "large"], [200, 200, 400]),
        ("sonnet", ["vendor-sonnet-5", "vendor-sonnet-4", "vendor-sonnet-5"], [200, 400, 200]),
        ("sonnet[1m]", ["vendor-opus-5", "vendor-sonnet-5"], [400, 200]),
        ("large-5", ["large-5-pro"], [400]),
    ],
)
def test_model_id_is_accepted_as_host_resolves_it(provider, model, requested_ids, expected_statuses):
    with GatewayClient(provider.build_upstream(model)) as gateway:
        assert [gateway.send_model_request(model=model_id).status for model_id in requested_ids] == expected_statuses
