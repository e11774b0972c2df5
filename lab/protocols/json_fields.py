"""JSON structures that the protocols share. An error names the field, and never quotes its value."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from lab.protocols.model import InjectedFault, ModelReply, ModelToolCall, ModelToolResult, ProtocolError

Json = dict[str, Any]
T = TypeVar("T")

INPUT_TOKENS = 100
OUTPUT_TOKENS = 20
"""The usage of every scripted reply, low enough that no host compacts its history."""

_FRAGMENT_LENGTH = 5
_MAX_TOKEN_COUNT = 10**12


def parse_json_object(data: bytes | str) -> Json:
    # Not orjson: it rejects the lone surrogate escapes that real hosts send.
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ProtocolError("The body is not JSON.") from error
    if not isinstance(document, dict):
        raise ProtocolError("The body is not a JSON object.")
    return document


def require_field(parent: Json, key: str, kind: type[T]) -> T:
    value = parent.get(key)
    if not isinstance(value, kind):
        raise ProtocolError(f"The field '{key}' must be of type {kind.__name__}, not {type(value).__name__}.")
    return value


def get_optional_field(parent: Json, key: str, kind: type[T]) -> T:
    """Return the field `key` of `parent`, or an empty `kind` if it is absent or null."""
    return kind() if parent.get(key) is None else require_field(parent, key, kind)


def get_object_list(parent: Json, key: str) -> list[Json]:
    items = get_optional_field(parent, key, list)
    if not all(isinstance(item, dict) for item in items):
        raise ProtocolError(f"The field '{key}' is not a list of objects.")
    return items


def get_content_blocks(parent: Json, key: str) -> list[Json]:
    """Return the content blocks under `key`. A plain string becomes one text block."""
    value = parent.get(key)
    return [{"type": "text", "text": value}] if isinstance(value, str) else get_object_list(parent, key)


def extract_texts(content: list[Json]) -> list[str]:
    return [require_field(block, "text", str) for block in content if block.get("text") is not None]


def get_token_count(usage: object, key: str) -> int:
    """Return the token count under `key` in `usage`, capped so that sums fit a receipt, or 0 if it is invalid."""
    value = usage.get(key) if isinstance(usage, dict) else None
    return min(int(value), _MAX_TOKEN_COUNT) if isinstance(value, int) and value > 0 else 0


@dataclass(slots=True)
class RequestAccumulator:
    """Collects the tools, prompts, calls and results of a request, in order."""

    tools: set[str] = field(default_factory=set)
    prompts: list[str] = field(default_factory=list)
    calls: list[ModelToolCall] = field(default_factory=list)
    results: list[ModelToolResult] = field(default_factory=list)

    def add_message(self, role: str, content: list[Json]) -> None:
        # Hosts also use the system role in mid-conversation, for a hook's notes and a child agent's answer.
        is_system_prompt = role in ("system", "developer") and not self.prompts
        if role != "assistant" and not is_system_prompt:
            self.prompts += extract_texts(content)

    def add_tool_result(self, call_id: str, content: list[Json], *, is_error: bool = False) -> None:
        self.results.append(ModelToolResult(call_id, "\n".join(extract_texts(content)), is_error))


@dataclass(slots=True)
class ResponseAccumulator:
    """Collects the state of a response from its events."""

    has_stop_reason: bool = False
    has_terminal_event: bool = False
    failed: bool = False
    model: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0

    def update_usage(self, document: Json, input_tokens: int, output_tokens: int) -> None:
        # Counts in a stream are running totals.
        self.input_tokens = max(self.input_tokens, input_tokens)
        self.output_tokens = max(self.output_tokens, output_tokens)
        if isinstance(model := document.get("model"), str) and model:
            self.model = model


def iter_text_fragments(reply: ModelReply) -> Iterator[str]:
    """Yield the text of `reply` in the fragments in which it is streamed."""
    size = _FRAGMENT_LENGTH if reply.fault is InjectedFault.CUT else len(reply.text) or 1
    return (reply.text[offset : offset + size] for offset in range(0, len(reply.text), size))


def format_sse_event(document: Json) -> str:
    """Format `document` as a server-sent event, named after its "type" if it has one."""
    name = f"event: {document['type']}\n" if "type" in document else ""
    return f"{name}data: {json.dumps(document)}\n\n"


def build_openai_error(status: int, message: str) -> Json:
    kind = {429: "rate_limit_error", 500: "server_error", 502: "server_error"}.get(status, "invalid_request_error")
    code = {401: "invalid_api_key", 429: "rate_limit_exceeded"}.get(status)
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}
