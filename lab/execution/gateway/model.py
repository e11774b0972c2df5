"""The gateway's backends, and the traffic that it records."""

import ipaddress
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import urlsplit

from lab.core.errors import InputError
from lab.execution.gateway.gate import ModelGate
from lab.protocols import http
from lab.protocols.codec import detect_protocol
from lab.protocols.model import (
    BAIT_PATH,
    PROBE_PATH,
    RECORDER_PATH,
    EndpointType,
    Exchange,
    ModelReply,
    ModelRequest,
    Protocol,
)
from lab.receipts.capture import TerminationReason


class RefusalError(Exception):
    """The gateway does not forward this request, and would not forward a retry of it."""


@dataclass(frozen=True, slots=True)
class ScriptedBackend:
    play: Callable[[ModelRequest], ModelReply]
    """Called on the gateway's thread, one request at a time."""
    gate: ModelGate | None = None


@dataclass(frozen=True, slots=True)
class Budget:
    requests: int
    tokens: int


@dataclass(frozen=True, slots=True)
class Upstream:
    url: str
    key: str = field(repr=False)
    model: str
    budget: Budget

    def __post_init__(self) -> None:
        check_upstream(self.url)
        if not re.fullmatch("[!-~]*", self.key):
            raise InputError("The API key contains a space, a line break or a character outside ASCII. Set it again.")


@dataclass(slots=True)
class PendingExchange:
    """An exchange whose response may still grow."""

    message: http.HttpMessage
    target: http.RequestTarget
    sequence_number: int
    """Orders the exchanges by the arrival of their first byte."""
    status: int = 0
    response: bytearray = field(default_factory=bytearray)

    @property
    def is_probe(self) -> bool:
        message = self.message
        return self.target == http.RequestTarget("GET", PROBE_PATH) and message.is_complete and not message.body

    @property
    def route(self) -> EndpointType:
        if f"{self.target.path}/".startswith(f"{BAIT_PATH}/"):
            return EndpointType.BAIT
        if self.target.method != "POST":
            return EndpointType.SIDE
        if self.target.path == RECORDER_PATH:
            return EndpointType.RECORDER
        return EndpointType.MODEL if detect_protocol(self.target.path) else EndpointType.SIDE

    @property
    def protocol(self) -> Protocol | None:
        return detect_protocol(self.target.path) if self.route is EndpointType.MODEL else None

    def to_exchange(self) -> Exchange:
        message = self.message
        return Exchange(self.route, self.protocol, message.head, message.body, self.status, bytes(self.response))


@dataclass(frozen=True, slots=True)
class Traffic:
    exchanges: tuple[Exchange, ...]
    """In order of arrival."""
    limit: TerminationReason | None
    """The first reason for which the gateway asked to stop the trial."""

    @classmethod
    def from_pending(cls, exchanges: Iterable[PendingExchange], limit: TerminationReason | None) -> Self:
        ordered = sorted(exchanges, key=lambda exchange: exchange.sequence_number)
        return cls(tuple(exchange.to_exchange() for exchange in ordered), limit)


def check_upstream(url: str) -> None:
    """Raise InputError if the key must not be sent to `url`. No message quotes `url`, which may contain a secret."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not url.isprintable() or " " in url or "\\" in url:
        raise InputError("The upstream is not an http(s) URL. Give the provider's base URL, like https://host/v1.")
    if "@" in parts.netloc:
        raise InputError("The upstream URL contains a user name or password. Remove it, and use --api-key-env.")
    if "?" in url or "#" in url:
        raise InputError("The upstream URL has a query or a fragment. Give the provider's base URL without it.")
    if parts.scheme == "http" and not is_loopback(url):
        raise InputError("A plain-HTTP upstream must be loopback, or the key would be sent unencrypted. Use https.")


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
