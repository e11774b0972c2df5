"""Anthropic Messages."""

import json
from collections.abc import Iterator

from lab.protocols import json_fields
from lab.protocols.json_fields import (
    Json,
    RequestAccumulator,
    ResponseAccumulator,
    format_sse_event,
    get_content_blocks,
    get_object_list,
    get_optional_field,
    get_token_count,
    require_field,
)
from lab.protocols.model import InjectedFault, ModelReply, ModelToolCall

_ERROR_TYPES = {401: "authentication_error", 404: "not_found_error", 429: "rate_limit_error"}
_INPUT_TOKEN_KEYS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


def read_request(body: Json, history: RequestAccumulator) -> None:
    require_field(body, "messages", list)
    history.tools.update(get_optional_field(tool, "name", str) for tool in get_object_list(body, "tools"))
    for message in get_object_list(body, "messages"):
        role = require_field(message, "role", str)
        for block in get_content_blocks(message, "content"):
            if block.get("type") == "tool_use":
                arguments = json.dumps(get_optional_field(block, "input", dict), ensure_ascii=False)
                history.calls.append(
                    ModelToolCall(require_field(block, "id", str), require_field(block, "name", str), arguments)
                )
            elif block.get("type") == "tool_result":
                history.add_tool_result(
                    require_field(block, "tool_use_id", str),
                    get_content_blocks(block, "content"),
                    is_error=block.get("is_error") is True,
                )
            else:
                history.add_message(role, [block])


def read_event(data: Json, accumulator: ResponseAccumulator) -> None:
    message = get_optional_field(data, "message", dict) if data.get("type") == "message_start" else data
    usage = message.get("usage")
    accumulator.update_usage(
        message, sum(get_token_count(usage, key) for key in _INPUT_TOKEN_KEYS), get_token_count(usage, "output_tokens")
    )
    accumulator.has_stop_reason |= bool(
        data.get("stop_reason") or get_optional_field(data, "delta", dict).get("stop_reason")
    )
    accumulator.has_terminal_event |= data.get("type") == "message_stop"


def build_error(status: int, message: str) -> Json:
    error_type = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": error_type, "message": message}}


def build_response(model: str, reply: ModelReply, sequence_number: int) -> Json:
    text = [{"type": "text", "text": reply.text}] if reply.text else []
    calls = [_build_tool_use(call, json_fields.parse_json_object(call.arguments)) for call in reply.calls]
    return _build_message(model, sequence_number, [*text, *calls], _get_stop_reason(reply))


def iter_stream_events(model: str, reply: ModelReply, sequence_number: int) -> Iterator[str]:
    yield format_sse_event({"type": "message_start", "message": _build_message(model, sequence_number, [], None)})
    if reply.text:
        yield format_sse_event(
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
        )
        for text in json_fields.iter_text_fragments(reply):
            yield format_sse_event(
                {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}
            )
    if reply.fault is InjectedFault.CUT:
        return
    if reply.text:
        yield format_sse_event({"type": "content_block_stop", "index": 0})
    for index, call in enumerate(reply.calls, start=1 if reply.text else 0):
        delta = {"type": "input_json_delta", "partial_json": call.arguments}
        yield format_sse_event(
            {"type": "content_block_start", "index": index, "content_block": _build_tool_use(call, {})}
        )
        yield format_sse_event({"type": "content_block_delta", "index": index, "delta": delta})
        yield format_sse_event({"type": "content_block_stop", "index": index})
    stop = {"stop_reason": _get_stop_reason(reply), "stop_sequence": None}
    yield format_sse_event(
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": json_fields.OUTPUT_TOKENS}}
    )
    yield format_sse_event({"type": "message_stop"})


def _build_tool_use(call: ModelToolCall, arguments: Json) -> Json:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}


def _get_stop_reason(reply: ModelReply) -> str:
    if reply.fault is InjectedFault.MAX_TOKENS:
        return "max_tokens"
    return "tool_use" if reply.calls else "end_turn"


def _build_message(model: str, sequence_number: int, content: list[Json], stop_reason: str | None) -> Json:
    return {
        "id": f"msg_{sequence_number}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": content,
        "stop_reason": stop_reason,
        "stop_sequence": None,
        "usage": {
            "input_tokens": json_fields.INPUT_TOKENS,
            "output_tokens": json_fields.OUTPUT_TOKENS if stop_reason else 1,
        },
    }
