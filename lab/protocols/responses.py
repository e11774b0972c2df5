"""OpenAI Responses, with namespaces, freeform tools and messages between agents."""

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

_USAGE = {
    "input_tokens": json_fields.INPUT_TOKENS,
    "input_tokens_details": {"cached_tokens": 0},
    "output_tokens": json_fields.OUTPUT_TOKENS,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": json_fields.INPUT_TOKENS + json_fields.OUTPUT_TOKENS,
}

build_error = json_fields.build_openai_error


def read_request(body: Json, history: RequestAccumulator) -> None:
    history.tools.update(_iter_tool_names(body))
    if isinstance(body.get("input"), str):
        history.add_message("user", get_content_blocks(body, "input"))
        return
    require_field(body, "input", list)
    for item in get_object_list(body, "input"):
        item_type = get_optional_field(item, "type", str) or "message"
        history.tools.update(_iter_tool_names(item))
        if item_type == "message":
            history.add_message(require_field(item, "role", str), get_content_blocks(item, "content"))
        elif item_type == "agent_message":
            # The task of a child agent is in `encrypted_content`, as plain text.
            parts = get_content_blocks(item, "content")
            history.add_message("user", [{"text": part.get("text", part.get("encrypted_content"))} for part in parts])
        elif item_type in ("function_call", "custom_tool_call"):
            history.calls.append(_read_call(item, freeform=item_type == "custom_tool_call"))
        elif item_type in ("function_call_output", "custom_tool_call_output"):
            history.add_tool_result(require_field(item, "call_id", str), get_content_blocks(item, "output"))


def _iter_tool_names(parent: Json) -> Iterator[str]:
    for tool in get_object_list(parent, "tools"):
        if tool.get("type") == "namespace":
            yield from _iter_tool_names(tool)
        else:
            yield get_optional_field(tool, "name", str)


def _read_call(item: Json, *, freeform: bool) -> ModelToolCall:
    arguments = get_optional_field(item, "input" if freeform else "arguments", str)
    namespace = get_optional_field(item, "namespace", str) or None
    return ModelToolCall(
        require_field(item, "call_id", str), require_field(item, "name", str), arguments, freeform, namespace
    )


def read_event(data: Json, accumulator: ResponseAccumulator) -> None:
    response = get_optional_field(data, "response", dict) or data
    usage = response.get("usage")
    accumulator.update_usage(response, get_token_count(usage, "input_tokens"), get_token_count(usage, "output_tokens"))
    # The output limit is a reason to stop, as in the other protocols. Any other `incomplete` is a failure.
    is_at_output_limit = get_optional_field(response, "incomplete_details", dict).get("reason") == "max_output_tokens"
    accumulator.has_terminal_event |= data.get("type") in ("response.completed", "response.incomplete")
    accumulator.has_stop_reason |= is_at_output_limit or data.get("type") == "response.completed"
    accumulator.has_stop_reason |= "output" in data and data.get("status") == "completed"
    accumulator.failed |= bool(response.get("error"))


def build_response(model: str, reply: ModelReply, sequence_number: int) -> Json:
    text = [_build_message(sequence_number, "completed", [_build_text_part(reply.text)])] if reply.text else []
    calls = [_build_call_item(call, f"{sequence_number}_{index}") for index, call in enumerate(reply.calls)]
    response = _build_empty_response(model, sequence_number) | {
        "status": "completed",
        "output": [*text, *calls],
        "usage": _USAGE,
    }
    if reply.fault is InjectedFault.MAX_TOKENS:
        response |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}, "output": text}
    return response


def iter_stream_events(model: str, reply: ModelReply, sequence_number: int) -> Iterator[str]:
    for number, (item_type, fields) in enumerate(_iter_events(model, reply, sequence_number)):
        yield format_sse_event({"type": f"response.{item_type}", "sequence_number": number, **fields})


def _iter_events(model: str, reply: ModelReply, sequence_number: int) -> Iterator[tuple[str, Json]]:
    response = build_response(model, reply, sequence_number)
    yield "created", {"response": _build_empty_response(model, sequence_number)}
    if reply.text:
        position = {"item_id": f"msg_{sequence_number}", "output_index": 0, "content_index": 0}
        yield "output_item.added", {"output_index": 0, "item": _build_message(sequence_number, "in_progress", [])}
        yield "content_part.added", {**position, "part": _build_text_part("")}
        for text in json_fields.iter_text_fragments(reply):
            yield "output_text.delta", {**position, "delta": text}
    if reply.fault is InjectedFault.CUT:
        return
    for index, item in enumerate(response["output"]):
        if item["type"] != "message":
            yield "output_item.added", {"output_index": index, "item": item}
        yield "output_item.done", {"output_index": index, "item": item}
    yield response["status"], {"response": response}


def _build_empty_response(model: str, sequence_number: int) -> Json:
    return {
        "id": f"resp_{sequence_number}",
        "object": "response",
        "created_at": 0,
        "model": model,
        "status": "in_progress",
        "output": [],
    }


def _build_message(sequence_number: int, status: str, content: list[Json]) -> Json:
    return {
        "type": "message",
        "id": f"msg_{sequence_number}",
        "role": "assistant",
        "status": status,
        "content": content,
    }


def _build_text_part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}


def _build_call_item(call: ModelToolCall, number: str) -> Json:
    item = {"call_id": call.id, "name": call.name} | ({"namespace": call.namespace} if call.namespace else {})
    if call.freeform:
        return {"type": "custom_tool_call", "id": f"ctc_{number}", "input": call.arguments, **item}
    return {"type": "function_call", "id": f"fc_{number}", "arguments": call.arguments, **item}
