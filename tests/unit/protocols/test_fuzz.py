"""Seeded fuzzing of the codecs. LAB_FUZZ_EXAMPLES raises the number of examples."""

import json
import os

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lab.protocols import http
from lab.protocols.codec import count_tokens_spent, decode_request, decode_response, encode_reply
from lab.protocols.model import EndpointType, Exchange, ModelReply, ModelRequest, ModelToolCall, Protocol, ProtocolError

fuzz = settings(
    max_examples=int(os.environ.get("LAB_FUZZ_EXAMPLES", "100")),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)

PARTS = [{"type": "text", "text": "a"}]
REQUEST = {
    "model": "m",
    "stream": True,
    "tools": [{"name": "a", "function": {"name": "b"}}, {"type": "namespace", "tools": [{"name": "c"}]}],
    "messages": [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "a", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": PARTS}, *PARTS]},
        {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "b", "arguments": "{}"}}]},
        {"role": "tool", "tool_call_id": "c", "content": PARTS},
    ],
    "contents": [
        {"role": "model", "parts": [{"functionCall": {"id": "c", "name": "a", "args": {}}}]},
        {"role": "user", "parts": [{"functionResponse": {"id": "c", "response": {"output": "a"}}}, {"text": "a"}]},
    ],
    "input": [
        {"type": "agent_message", "content": [{"encrypted_content": "a"}]},
        {"role": "user", "content": PARTS},
        {"type": "function_call", "call_id": "c", "name": "c", "namespace": "n", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": PARTS},
    ],
}
INVALID_VALUES = st.sampled_from(
    [None, True, -1, 10**30, 1.5, float("inf"), "", "\ud800", [], [1], [[]], [{}], {}, {"a": None}]
)
TEXT = st.text(st.characters(exclude_categories=()), max_size=20)
PROTOCOLS = st.sampled_from(Protocol)


def iter_positions(value):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield value, key
        yield from iter_positions(child)


def corrupt_document(data, document):
    copy = json.loads(json.dumps(document))
    positions = list(iter_positions(copy))
    parent, key = positions[data.draw(st.integers(0, len(positions) - 1))]
    parent[key] = data.draw(INVALID_VALUES)
    return copy


def encode_reply_body(protocol, stream, text="Hi."):
    request = ModelRequest("m", stream, frozenset(), (), (), ())
    return encode_reply(
        protocol, request, ModelReply(text, (ModelToolCall("c", "read", json.dumps({"a": text})),)), 1
    ).body


@fuzz
@given(PROTOCOLS, st.data())
def test_corrupt_request_is_rejected_or_decoded_as_text(protocol, data):
    body = json.dumps(corrupt_document(data, REQUEST)).encode()
    try:
        request = decode_request(
            Exchange(EndpointType.MODEL, protocol, b"POST /models/m:generateContent", body, 0, b"")
        )
    except ProtocolError:
        return
    fields = [request.model, *request.tools, *request.prompts]
    fields += [field for call in request.calls for field in (call.id, call.name, call.arguments)]
    fields += [field for result in request.results for field in (result.call_id, result.text)]
    assert all(isinstance(field, str) for field in fields)


@fuzz
@given(PROTOCOLS, st.binary(max_size=8), st.data())
def test_corrupt_response_gives_valid_counts(protocol, noise, data):
    lines = encode_reply_body(protocol, True).splitlines()
    events = corrupt_document(data, [json.loads(line[5:]) for line in lines if line.startswith(b"data: {")])
    body = b"".join(b"data: %b\n\n" % json.dumps(event).encode() for event in events) + noise
    exchange = Exchange(EndpointType.MODEL, protocol, b"", noise, 200, body)
    response = decode_response(exchange)
    counts = response.input_tokens, response.output_tokens, count_tokens_spent(exchange)
    assert all(type(count) is int and 0 <= count < 2**53 for count in counts)
    assert isinstance(response.model, str | None)


@fuzz
@given(PROTOCOLS, st.booleans(), TEXT)
def test_any_text_encodes_to_complete_reply(protocol, stream, text):
    assert decode_response(
        Exchange(EndpointType.MODEL, protocol, b"", b"", 200, encode_reply_body(protocol, stream, text))
    ).complete


FRAMING = [b"POST /x HTTP/1.1", b"\r\n", b"\r\n\r\n", b"\n", b"0", b"2", b";", b"~", b"~~", b"\r\nContent-Length: "]


@fuzz
@given(st.sampled_from([b"", FRAMING[0], FRAMING[0] + b"\r\nTransfer-Encoding: chunked\r\n\r\n"]), st.data())
def test_framing_loses_no_payload_byte(start, data):
    sent = rest = start + b"".join(data.draw(st.lists(st.sampled_from(FRAMING), max_size=20)))
    parsed = b""
    while rest:
        message = http.parse_first_message(rest)
        assert message.size > 0
        parsed, rest = parsed + message.head + message.body, rest[message.size :]
    assert parsed.count(b"~") == sent.count(b"~")
