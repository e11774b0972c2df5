"""Google's generateContent API. The model and the choice of streaming are in the path, not in the body."""

import json
import re
from collections.abc import Iterator
from urllib.parse import quote, unquote

from lab.protocols import json_fields
from lab.protocols.json_fields import (
    Json,
    RequestAccumulator,
    ResponseAccumulator,
    format_sse_event,
    get_object_list,
    get_optional_field,
    get_token_count,
    require_field,
)
from lab.protocols.model import InjectedFault, ModelReply, ModelToolCall, ModelToolResult

_PATH = re.compile(r"/models/([^:]{1,256}):(generateContent|streamGenerateContent)\Z")
_NORMAL_FINISH_REASONS = ("STOP", "MAX_TOKENS")
_ERROR_STATUSES = {401: "UNAUTHENTICATED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}
_USAGE = {
    "promptTokenCount": json_fields.INPUT_TOKENS,
    "candidatesTokenCount": json_fields.OUTPUT_TOKENS,
    "totalTokenCount": json_fields.INPUT_TOKENS + json_fields.OUTPUT_TOKENS,
}


def parse_path(path: str) -> Json:
    """Return the "model" and "stream" fields that `path` encodes, or {} for a path of another API."""
    match = _PATH.search(path)
    return {"model": unquote(match[1]), "stream": match[2].startswith("stream")} if match else {}


def build_path(model: str, *, stream: bool) -> str:
    return f"/models/{quote(model, safe='')}:{'streamGenerateContent?alt=sse' if stream else 'generateContent'}"


def read_request(body: Json, history: RequestAccumulator) -> None:
    require_field(body, "contents", list)
    for tool in get_object_list(body, "tools"):
        declarations = get_object_list(tool, "functionDeclarations")
        history.tools.update(get_optional_field(declaration, "name", str) for declaration in declarations)
    for content in get_object_list(body, "contents"):
        role = "assistant" if content.get("role") == "model" else "user"
        for part in get_object_list(content, "parts"):
            if call := get_optional_field(part, "functionCall", dict):
                arguments = json.dumps(get_optional_field(call, "args", dict), ensure_ascii=False)
                history.calls.append(
                    ModelToolCall(get_optional_field(call, "id", str), require_field(call, "name", str), arguments)
                )
            elif result := get_optional_field(part, "functionResponse", dict):
                call_id, is_error = (
                    get_optional_field(result, "id", str),
                    "error" in get_optional_field(result, "response", dict),
                )
                history.results.append(ModelToolResult(call_id, extract_result_text(result), is_error))
            else:
                history.add_message(role, [part])


def extract_result_text(function_response: Json) -> str:
    """Return the values under "response", usually one "output" or "error", joined by newlines."""
    values = get_optional_field(function_response, "response", dict).values()
    return "\n".join(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False) for value in values)


def read_event(data: Json, accumulator: ResponseAccumulator) -> None:
    usage = data.get("usageMetadata")
    output_tokens = get_token_count(usage, "candidatesTokenCount") + get_token_count(usage, "thoughtsTokenCount")
    accumulator.update_usage(
        {"model": data.get("modelVersion")}, get_token_count(usage, "promptTokenCount"), output_tokens
    )
    for candidate in get_object_list(data, "candidates"):
        if finish_reason := candidate.get("finishReason"):
            # The protocol has no terminal event other than the one with the finish reason.
            accumulator.has_stop_reason = accumulator.has_terminal_event = True
            accumulator.failed |= finish_reason not in _NORMAL_FINISH_REASONS


def build_error(status: int, message: str) -> Json:
    name = _ERROR_STATUSES.get(status, "INTERNAL" if status >= 500 else "INVALID_ARGUMENT")
    return {"error": {"code": status, "message": message, "status": name}}


def build_response(model: str, reply: ModelReply, sequence_number: int) -> Json:
    parts: list[Json] = [{"text": reply.text}] if reply.text else []
    parts += (
        {"functionCall": {"id": call.id, "name": call.name, "args": json_fields.parse_json_object(call.arguments)}}
        for call in reply.calls
    )
    finish_reason = "MAX_TOKENS" if reply.fault is InjectedFault.MAX_TOKENS else "STOP"
    return _build_chunk(model, sequence_number, parts, finishReason=finish_reason) | {"usageMetadata": _USAGE}


def iter_stream_events(model: str, reply: ModelReply, sequence_number: int) -> Iterator[str]:
    if reply.fault is InjectedFault.CUT:
        for text in json_fields.iter_text_fragments(reply):
            yield format_sse_event(_build_chunk(model, sequence_number, [{"text": text}]))
    else:
        yield format_sse_event(build_response(model, reply, sequence_number))


def _build_chunk(model: str, sequence_number: int, parts: list[Json], **candidate_fields: str) -> Json:
    candidate = {"content": {"role": "model", "parts": parts}, "index": 0, **candidate_fields}
    return {"candidates": [candidate], "modelVersion": model, "responseId": f"response_{sequence_number}"}
