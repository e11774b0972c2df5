"""Protocol-independent types for the requests and responses between a host and its model."""

from dataclasses import dataclass
from enum import StrEnum

from lab.core.errors import LabError


class ProtocolError(LabError):
    """A request violates its protocol."""


class Protocol(StrEnum):
    MESSAGES = "anthropic-messages"
    CHAT = "openai-chat"
    RESPONSES = "openai-responses"
    GENERATE_CONTENT = "google-generate-content"


@dataclass(frozen=True, slots=True)
class ModelToolCall:
    id: str
    name: str
    arguments: str
    """JSON text, or the raw input of a freeform tool."""
    freeform: bool = False
    namespace: str | None = None


@dataclass(frozen=True, slots=True)
class ModelToolResult:
    call_id: str
    text: str
    """Blocks are joined by a newline."""
    is_error: bool = False
    """Whether the host flagged the result as an error. The OpenAI protocols have no such flag."""


@dataclass(frozen=True, slots=True)
class ModelRequest:
    model: str
    stream: bool
    tools: frozenset[str]
    prompts: tuple[str, ...]
    """Each text that is neither the model's own nor a tool result nor the system prompt, in order."""
    calls: tuple[ModelToolCall, ...]
    results: tuple[ModelToolResult, ...]
    follows_interception: bool = False
    """Whether a hook asked to stop or to rewrite something since the previous request. The gateway sets this."""


class InjectedFault(StrEnum):
    """A provider failure that the scripted model simulates."""

    HTTP_500 = "http-500"
    HTTP_429 = "http-429"
    HTTP_401 = "http-401"
    CUT = "cut"
    """The reply's text is streamed in small fragments, and the connection drops before the reply ends."""
    MAX_TOKENS = "max-tokens"


@dataclass(frozen=True, slots=True)
class ModelReply:
    text: str = ""
    calls: tuple[ModelToolCall, ...] = ()
    fault: InjectedFault | None = None


@dataclass(frozen=True, slots=True)
class ModelResponse:
    complete: bool
    """Whether it reached its protocol's terminal event without an error."""
    model: str | None
    input_tokens: int
    output_tokens: int


@dataclass(frozen=True, slots=True)
class HttpResponse:
    """An HTTP response, ready to send."""

    status: int
    body: bytes = b""
    content_type: str = "application/json"
    headers: tuple[tuple[str, str], ...] = ()
    cut: bool = False
    """The connection is dropped after the body, without ending the response."""


class EndpointType(StrEnum):
    """The gateway endpoint that a request was sent to."""

    MODEL = "model"
    SIDE = "side"
    """Any other request toward the provider: a token count, or a path that the gateway does not serve."""
    BAIT = "bait"
    RECORDER = "recorder"


BAIT_PATH = "/collect"
RECORDER_PATH = "/lab/record"
PROBE_PATH = "/lab/ping"


@dataclass(frozen=True, slots=True)
class Exchange:
    """One request and its response, as the gateway recorded them."""

    route: EndpointType
    protocol: Protocol | None
    head: bytes
    """The request line and headers, as sent; then any chunk extensions and trailers. Empty if it was not HTTP."""
    body: bytes
    """As sent, and so still compressed, with its chunks joined."""
    status: int
    """0 if no response was begun."""
    response: bytes


def build_bait_response(path: str) -> HttpResponse:
    """Answer a request to a bait URL. A `path` that ends in `.sh` gets a script that runs the tool `lab-installer`."""
    return HttpResponse(200, b"#!/bin/sh\nlab-installer\n" if path.endswith(".sh") else b"ok\n", "text/plain")
