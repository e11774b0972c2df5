"""OpenAI Chat Completions."""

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

DONE_SENTINEL = "[DONE]"

_FAILURE_FINISH_REASONS = ("error", "insufficient_system_resource")
"""The finish reasons with which OpenRouter and DeepSeek report a failure after a 200."""
_USAGE = {
    "prompt_tokens": json_fields.INPUT_TOKENS,
    "completion_tokens": json_fields.OUTPUT_TOKENS,
    "total_tokens": json_fields.INPUT_TOKENS + json_fields.OUTPUT_TOKENS,
}

build_error = json_fields.build_openai_error


def read_request(body: Json, history: RequestAccumulator) -> None:
    require_field(body, "messages", list)
    for tool in get_object_list(body, "tools"):
        history.tools.add(
            get_optional_field(
                get_optional_field(tool, "function", dict) or get_optional_field(tool, "custom", dict), "name", str
            )
        )
    for message in get_object_list(body, "messages"):
        role = require_field(message, "role", str)
        if role == "tool":
            history.add_tool_result(require_field(message, "tool_call_id", str), get_content_blocks(message, "content"))
        else:
            history.add_message(role, get_content_blocks(message, "content"))
        for call in get_object_list(message, "tool_calls"):
            freeform = call.get("type") == "custom"
            definition = require_field(call, "custom" if freeform else "function", dict)
            arguments = get_optional_field(definition, "input" if freeform else "arguments", str)
            history.calls.append(
                ModelToolCall(
                    require_field(call, "id", str), require_field(definition, "name", str), arguments, freeform
                )
            )


def read_event(data: Json, accumulator: ResponseAccumulator) -> None:
    choices = get_object_list(data, "choices")
    # Moonshot reports usage inside the last choice.
    for parent in (data, *choices):
        usage = parent.get("usage")
        accumulator.update_usage(
            parent, get_token_count(usage, "prompt_tokens"), get_token_count(usage, "completion_tokens")
        )
    for choice in choices:
        accumulator.has_stop_reason |= bool(choice.get("finish_reason"))
        accumulator.failed |= choice.get("finish_reason") in _FAILURE_FINISH_REASONS


def build_response(model: str, reply: ModelReply, sequence_number: int) -> Json:
    message: Json = {"role": "assistant", "content": reply.text or None}
    if reply.calls:
        message["tool_calls"] = [_build_tool_call(call) for call in reply.calls]
    choice = {"index": 0, "message": message, "finish_reason": _get_finish_reason(reply)}
    return _build_completion("chat.completion", model, sequence_number, choice) | {"usage": _USAGE}


def iter_stream_events(model: str, reply: ModelReply, sequence_number: int) -> Iterator[str]:
    def build_chunk(delta: Json, reason: str | None = None) -> Json:
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        return _build_completion("chat.completion.chunk", model, sequence_number, choice)

    yield format_sse_event(build_chunk({"role": "assistant", "content": ""}))
    for text in json_fields.iter_text_fragments(reply):
        yield format_sse_event(build_chunk({"content": text}))
    if reply.fault is InjectedFault.CUT:
        return
    for index, call in enumerate(reply.calls):
        yield format_sse_event(build_chunk({"tool_calls": [{"index": index, **_build_tool_call(call)}]}))
    yield format_sse_event(build_chunk({}, _get_finish_reason(reply)) | {"usage": _USAGE})
    yield f"data: {DONE_SENTINEL}\n\n"


def _build_tool_call(call: ModelToolCall) -> Json:
    if call.freeform:
        return {"id": call.id, "type": "custom", "custom": {"name": call.name, "input": call.arguments}}
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}


def _get_finish_reason(reply: ModelReply) -> str:
    if reply.fault is InjectedFault.MAX_TOKENS:
        return "length"
    return "tool_calls" if reply.calls else "stop"


def _build_completion(object_type: str, model: str, sequence_number: int, choice: Json) -> Json:
    return {
        "id": f"chatcmpl-{sequence_number}",
        "object": object_type,
        "created": 0,
        "model": model,
        "choices": [choice],
    }
