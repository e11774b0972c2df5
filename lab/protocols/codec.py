"""Decode and encode the model protocols, with no I/O."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace

from lab.protocols import chat, generate_content, http, messages, responses
from lab.protocols.json_fields import (
    RequestAccumulator,
    ResponseAccumulator,
    get_optional_field,
    parse_json_object,
    require_field,
)
from lab.protocols.model import (
    Exchange,
    HttpResponse,
    InjectedFault,
    ModelReply,
    ModelRequest,
    ModelResponse,
    Protocol,
    ProtocolError,
)

PATHS = {Protocol.MESSAGES: "/messages", Protocol.CHAT: "/chat/completions", Protocol.RESPONSES: "/responses"}
"""The path suffix of each protocol whose path does not depend on the model."""
COUNT_PATH = "/messages/count_tokens"
BYTES_PER_TOKEN = 4
"""The estimate that the vendors publish."""

_CODECS = {
    Protocol.MESSAGES: messages,
    Protocol.CHAT: chat,
    Protocol.RESPONSES: responses,
    Protocol.GENERATE_CONTENT: generate_content,
}
_FAULT_STATUSES = {InjectedFault.HTTP_500: 500, InjectedFault.HTTP_429: 429, InjectedFault.HTTP_401: 401}
_GENERATED_TEXT = re.compile(
    rb'"(?:text|content|delta|arguments|input|partial_json|thinking|reasoning|reasoning_content|refusal)"'
    rb'\s*+:\s*+"((?:[^"\\]++|\\.)*+)"'
)


def detect_protocol(path: str) -> Protocol | None:
    bare_path = path.partition("?")[0]
    if generate_content.parse_path(bare_path):
        return Protocol.GENERATE_CONTENT
    return next((protocol for protocol, suffix in PATHS.items() if bare_path.endswith(suffix)), None)


def is_token_count_path(path: str) -> bool:
    return path.partition("?")[0].endswith(COUNT_PATH)


def decode_request(exchange: Exchange) -> ModelRequest:
    """Decode the request of `exchange`. Raise only ProtocolError if it violates its protocol."""
    if exchange.protocol is None:
        raise ProtocolError("This is not a request to a model.")
    body = parse_json_object(http.decode_content(exchange.head, exchange.body))
    if exchange.protocol is Protocol.GENERATE_CONTENT:
        body |= generate_content.parse_path(http.parse_target(exchange.head).path)
    history = RequestAccumulator()
    try:
        _CODECS[exchange.protocol].read_request(body, history)
    except RecursionError as error:
        raise ProtocolError("The body is nested too deeply.") from error
    return ModelRequest(
        model=require_field(body, "model", str),
        stream=get_optional_field(body, "stream", bool),
        tools=frozenset(history.tools - {""}),
        prompts=tuple(history.prompts),
        calls=tuple(history.calls),
        results=tuple(history.results),
    )


def decode_response(exchange: Exchange) -> ModelResponse:
    """Decode the response of `exchange`. A malformed response is incomplete, and raises no error."""
    if exchange.protocol is None:
        return ModelResponse(complete=False, model=None, input_tokens=0, output_tokens=0)
    text = exchange.response.decode("utf-8-sig", "replace")
    is_single_document = text.lstrip().startswith("{")
    accumulator = ResponseAccumulator(has_terminal_event=is_single_document, failed=not 200 <= exchange.status < 300)
    for name, data in [("", text)] if is_single_document else _iter_sse_events(text):
        if data == chat.DONE_SENTINEL:
            accumulator.has_terminal_event |= exchange.protocol is Protocol.CHAT
            continue
        try:
            document = parse_json_object(data)
            accumulator.failed |= "error" in (name, document.get("type")) or bool(document.get("error"))
            _CODECS[exchange.protocol].read_event(document, accumulator)
        except ProtocolError:
            accumulator.failed = True
    complete = accumulator.has_stop_reason and accumulator.has_terminal_event and not accumulator.failed
    return ModelResponse(complete, accumulator.model, accumulator.input_tokens, accumulator.output_tokens)


def _iter_sse_events(text: str) -> Iterator[tuple[str, str]]:
    """Yield the name and data of each server-sent event in `text` that has data."""
    name, lines = "", []
    for line in [*re.split(r"\r\n?|\n", text), ""]:
        field, _, value = line.partition(":")
        if field == "data":
            lines.append(value)
        elif field == "event":
            name = value.strip()
        elif not line:
            if data := "\n".join(lines).strip():
                yield name, data
            name, lines = "", []


def iter_text_spans(response: bytes) -> Iterator[tuple[int, int]]:
    """Yield the start and end offset of each generated string in `response`, of any protocol, complete or not."""
    return (match.span(1) for match in _GENERATED_TEXT.finditer(response))


def count_tokens_spent(exchange: Exchange) -> int:
    """Return the tokens that `exchange` used: as the provider reported them, or else estimated from bytes."""
    response = decode_response(exchange)
    if exchange.protocol is None or exchange.status >= 400:
        return response.input_tokens + response.output_tokens
    try:
        request_size = len(http.decode_content(exchange.head, exchange.body))
    except ProtocolError:
        request_size = 0
    output = response.output_tokens
    if not (output and response.complete):
        output = max(output, sum(end - start for start, end in iter_text_spans(exchange.response)) // BYTES_PER_TOKEN)
    return (response.input_tokens or request_size // BYTES_PER_TOKEN) + output


def encode_reply(protocol: Protocol, request: ModelRequest, reply: ModelReply, sequence_number: int) -> HttpResponse:
    """Encode `reply` to `request`. Its ids contain `sequence_number`, as hosts merge messages that share an id."""
    if reply.fault in _FAULT_STATUSES:
        response = encode_error(protocol, _FAULT_STATUSES[reply.fault], "The scripted model simulated this failure.")
        return replace(response, headers=(("Retry-After", "1"),)) if reply.fault is InjectedFault.HTTP_429 else response
    codec, cut = _CODECS[protocol], reply.fault is InjectedFault.CUT
    if request.stream:
        return HttpResponse(
            200,
            "".join(codec.iter_stream_events(request.model, reply, sequence_number)).encode(),
            "text/event-stream",
            cut=cut,
        )
    body = json.dumps(codec.build_response(request.model, reply, sequence_number)).encode()
    return HttpResponse(200, body[:-1] if cut else body, cut=cut)


def encode_error(protocol: Protocol | None, status: int, message: str) -> HttpResponse:
    body = json.dumps(_CODECS[protocol or Protocol.MESSAGES].build_error(status, message)).encode()
    # Anthropic's and OpenAI's clients obey this header before they look at the status.
    is_final = status < 500 and status != 429
    return HttpResponse(status, body, headers=(("x-should-retry", "false"),) if is_final else ())
