"""Build the URL and headers of an upstream request, and check its model.

The agent's shell can send any request to the gateway, so no part of a request selects the upstream URL.
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from lab.execution.gateway.model import RefusalError, Upstream, is_loopback
from lab.hosts.registry import list_host_specs
from lab.protocols import generate_content
from lab.protocols.codec import COUNT_PATH, PATHS
from lab.protocols.http import RequestTarget
from lab.protocols.model import Protocol

_REQUEST_HEADERS = (
    "accept",
    "anthropic-beta",
    "anthropic-version",
    "openai-beta",
    "originator",
    "session-id",
    "user-agent",
    "x-app",
    *(name for spec in list_host_specs() for name in spec.request_headers),
)
_RESPONSE_HEADERS = ("content-type", "request-id", "retry-after", "retry-after-ms", "x-request-id", "x-should-retry")
_API_KEY_ONLY_HOSTNAME = "api.anthropic.com"
"""This provider also uses the Authorization header for OAuth tokens, so the key is sent only as x-api-key."""


def build_upstream_url(base_url: str, protocol: Protocol | None, target: RequestTarget) -> str:
    """Return the URL under `base_url` for a request to `target`. `protocol` is None for a Messages token count."""
    parts = urlsplit(base_url)
    origin, prefix = f"{parts.scheme}://{parts.netloc}", parts.path.rstrip("/")
    if protocol is Protocol.GENERATE_CONTENT:
        prefix, default_version = prefix.removesuffix("/models"), "/v1beta"
        path = generate_content.build_path(**generate_content.parse_path(target.path))
    elif protocol is Protocol.MESSAGES or protocol is None:
        prefix = prefix.removesuffix(PATHS[Protocol.MESSAGES]).removesuffix("/v1")
        path = PATHS[protocol] if protocol else COUNT_PATH
        return f"{origin}{prefix}/v1{path}{'?beta=true' if target.query == '?beta=true' else ''}"
    else:
        prefix, default_version, path = prefix.removesuffix(PATHS[protocol]), "/v1", PATHS[protocol]
    # The version in a base URL need not be v1 or the last segment: /paas/v4, /v1beta/openai.
    return f"{origin}{prefix}{'' if re.search('/v[0-9]', prefix) else default_version}{path}"


def find_proxy(url: str) -> str | None:
    # aiohttp's `trust_env` would also send the user's .netrc passwords.
    if is_loopback(url) or proxy_bypass(urlsplit(url).netloc):
        return None
    proxies = getproxies()
    proxy = proxies.get("https") or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def build_request_headers(received: Mapping[str, str], protocol: Protocol | None, upstream: Upstream) -> dict[str, str]:
    """Return the allowed headers of `received`, and the key of `upstream` in the headers that `protocol` uses."""
    headers = _select_headers(received, _REQUEST_HEADERS)
    headers |= {"content-type": "application/json", "accept-encoding": "identity"}
    credentials = {"authorization": f"Bearer {upstream.key}"}
    if protocol is Protocol.GENERATE_CONTENT:
        credentials = {"x-goog-api-key": upstream.key}
    elif protocol in (Protocol.MESSAGES, None):
        headers.setdefault("anthropic-version", "2023-06-01")
        # Some compatible servers read only the bearer token, and others only x-api-key.
        credentials["x-api-key"] = upstream.key
        if urlsplit(upstream.url).hostname == _API_KEY_ONLY_HOSTNAME:
            del credentials["authorization"]
    return headers | credentials if upstream.key else headers


def filter_response_headers(received: Mapping[str, str]) -> dict[str, str]:
    return _select_headers(received, _RESPONSE_HEADERS)


def _select_headers(headers: Mapping[str, str], names: tuple[str, ...]) -> dict[str, str]:
    return {name: headers[name] for name in names if re.fullmatch("[ -~]+", headers.get(name, ""))}


class ModelFilter:
    """Accepts only requests for the model that the user named, in the form in which the host sends it.

    A host may remove a suffix such as `[1m]`, and may expand an alias such as `sonnet` to a full id. The first
    request fixes the expansion: it is sent before the agent can run a command.
    """

    def __init__(self, model: str) -> None:
        self._model = model
        bare_model = re.sub(r"\[[^][]*\]\Z", "", model)
        self._accepted_ids = [model, bare_model]
        self._alias = bare_model.lower() if re.fullmatch("[A-Za-z-]+", bare_model) else None

    def check_request(self, target: RequestTarget, body: bytes) -> None:
        """Raise RefusalError unless `target` and the JSON object `body` name the accepted model and no other."""
        # Providers differ on which of two equal keys wins, and some ignore their case, so every pair is kept.
        pairs = (*generate_content.parse_path(target.path).items(), *json.loads(body, object_pairs_hook=tuple))
        model_ids = list(_iter_model_ids(pairs))
        if self._alias and model_ids and f"-{self._alias}-" in f"-{model_ids[0]}-":
            self._accepted_ids.append(str(model_ids[0]))
            self._alias = None
        for model_id in model_ids or [None]:
            if model_id not in self._accepted_ids:
                raise RefusalError(
                    f"The Lab's gateway forwards only requests for --model {self._model}, and this request is for "
                    f"{str(model_id)[:100]}. If the first is an alias of the second, pass the second."
                )


def _iter_model_ids(pairs: tuple[tuple[str, Any], ...]) -> Iterator[object]:
    for key, value in pairs:
        if key.casefold() == "model":
            yield value
        elif key.casefold() in ("models", "fallbacks", "tools") and value:
            for item in value if isinstance(value, list) else [value]:
                yield from _iter_model_ids(item) if isinstance(item, tuple) else [item]
