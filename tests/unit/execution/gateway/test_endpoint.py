import os

import pytest

from lab.core.errors import InputError
from lab.execution.gateway.endpoint import build_request_headers, build_upstream_url, find_proxy
from lab.execution.gateway.model import Budget, Upstream, check_upstream
from lab.protocols.http import RequestTarget
from lab.protocols.model import Protocol


@pytest.mark.parametrize("slash", ["", "/"])
@pytest.mark.parametrize(
    ("prefix", "protocol", "path"),
    [
        ("", Protocol.MESSAGES, "/v1/messages"),
        ("/v1", Protocol.MESSAGES, "/v1/messages"),
        ("/anthropic", Protocol.MESSAGES, "/anthropic/v1/messages"),
        ("/v1/account/anthropic", Protocol.MESSAGES, "/v1/account/anthropic/v1/messages"),
        ("/v1/messages", None, "/v1/messages/count_tokens"),
        ("", Protocol.CHAT, "/v1/chat/completions"),
        ("/v1/chat/completions", Protocol.CHAT, "/v1/chat/completions"),
        ("/api/paas/v4", Protocol.CHAT, "/api/paas/v4/chat/completions"),
        ("/v1beta/openai", Protocol.CHAT, "/v1beta/openai/chat/completions"),
        ("", Protocol.GENERATE_CONTENT, "/v1beta/models/a%2F..%2Fm:generateContent"),
        ("/v1/models", Protocol.GENERATE_CONTENT, "/v1/models/a%2F..%2Fm:generateContent"),
        ("/openai", Protocol.RESPONSES, "/openai/v1/responses"),
        ("/openai/v1", Protocol.RESPONSES, "/openai/v1/responses"),
    ],
)
def test_build_upstream_url_accepts_vendor_base_urls(prefix, slash, protocol, path):
    target = RequestTarget("POST", "/x/models/a/../m:generateContent", "?other")
    assert build_upstream_url(f"https://v1.invalid{prefix}{slash}", protocol, target) == f"https://v1.invalid{path}"


@pytest.mark.parametrize("url", ["https://a.invalid/v1", "http://localhost:1", "HTTP://127.0.0.2", "http://[::1]:1/"])
def test_upstream_accepts_https_and_loopback(url):
    assert Upstream(url, "key", "m", Budget(1, 1)).url == url


@pytest.mark.parametrize(
    "url",
    [
        "http://a.invalid",
        "http://localhost.invalid",
        "http://127.0.0.1.invalid",
        "http://0.0.0.0",
        "http://127.0.0.1\\@a.invalid",
        "https://user:hidden@a.invalid",
        "https://a.invalid/?key=hidden",
        "https://a.invalid/#hidden",
        "https://a.invalid:hidden",
        "https://a.invalid/\n",
        "https://[",
        "https://",
        "ftp://a.invalid",
        "a.invalid/v1",
        "",
    ],
)
def test_check_upstream_rejects_url_without_quoting_it(url):
    with pytest.raises(InputError) as refusal:
        check_upstream(url)
    assert "hidden" not in str(refusal.value)


def test_upstream_rejects_invalid_key_without_quoting_it():
    with pytest.raises(InputError) as refusal:
        Upstream("https://a.invalid", "hidden\r\nX: y", "m", Budget(1, 1))
    assert "hidden" not in str(refusal.value)


def test_find_proxy_honours_no_proxy(monkeypatch):
    monkeypatch.setattr(os, "environ", {"HTTPS_PROXY": "proxy.invalid:1", "NO_PROXY": "near.invalid"})
    assert find_proxy("https://far.invalid") == "http://proxy.invalid:1"
    assert find_proxy("https://api.near.invalid") is None


@pytest.mark.parametrize(
    ("url", "key", "expected_names"),
    [
        ("http://localhost:8000", "key", {"authorization", "x-api-key"}),
        ("https://api.anthropic.com", "key", {"x-api-key"}),
        ("http://localhost:8000", "", set()),
    ],
)
def test_messages_key_is_sent_in_headers_that_provider_reads(url, key, expected_names):
    headers = build_request_headers({}, Protocol.MESSAGES, Upstream(url, key, "m", Budget(1, 1)))
    assert headers.keys() & {"authorization", "x-api-key"} == expected_names
