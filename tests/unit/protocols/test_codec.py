import gzip
import json
import zlib

import pytest
import zstandard

from lab.protocols import http
from lab.protocols.codec import (
    count_tokens_spent,
    decode_request,
    decode_response,
    detect_protocol,
    encode_reply,
)
from lab.protocols.model import (
    EndpointType,
    Exchange,
    InjectedFault,
    ModelReply,
    ModelRequest,
    ModelResponse,
    ModelToolCall,
    ModelToolResult,
    Protocol,
    ProtocolError,
)

MINIMAL = b'{"model": "m", "messages": [{"role": "user", "content": "Hi."}]}'


def build_exchange(protocol, body=b"", *, encoding="identity", status=200, response=b""):
    head = f"POST /models/m:generateContent HTTP/1.1\r\ncontent-ENCODING: {encoding}\r\n\r\n".encode()
    return Exchange(EndpointType.MODEL, protocol, head, body, status, response)


def decode_fields(protocol, **fields):
    return decode_request(build_exchange(protocol, json.dumps({"model": "m", **fields}).encode()))


def build_text_blocks(*parts, kind="text"):
    return [{"type": kind, "text": part} for part in parts]


def encode_model_reply(protocol, reply, *, stream=True):
    return encode_reply(protocol, ModelRequest("m", stream, frozenset(), (), (), ()), reply, 1)


def decode_response_body(protocol, response, status=200):
    return decode_response(build_exchange(protocol, status=status, response=response))


def encode_events(*documents):
    return b"".join(b"data: %b\n\n" % json.dumps(document).encode() for document in documents)


@pytest.mark.parametrize(
    ("path", "protocol"),
    [
        ("/v1/messages?beta=true", Protocol.MESSAGES),
        ("/chat/completions", Protocol.CHAT),
        ("/openai/v1/responses", Protocol.RESPONSES),
        ("/v1/messages/count_tokens", None),
        ("/v1beta/models/m:streamGenerateContent?alt=sse", Protocol.GENERATE_CONTENT),
        ("/v1beta/models/m:countTokens", None),
        ("/v1/mymessages", None),
        ("/x?next=/v1/messages", None),
    ],
)
def test_detect_protocol_uses_path_suffix(path, protocol):
    assert detect_protocol(path) is protocol


def test_decode_messages_history():
    call = {"type": "tool_use", "id": "c", "name": "Read", "input": {"path": "é"}}
    result = {
        "type": "tool_result",
        "tool_use_id": "c",
        "content": [*build_text_blocks("a", "b\ud800"), {"type": "image"}],
    }
    history = [
        {"role": "user", "content": "task"},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "hm"}, *build_text_blocks("mine"), call]},
        {"role": "user", "content": [result, *build_text_blocks("reminder")]},
        {"role": "system", "content": "hook note"},
    ]
    assert decode_fields(
        Protocol.MESSAGES, system="rules", stream=True, tools=[{"name": "Read"}], messages=history
    ) == ModelRequest(
        "m",
        True,
        frozenset({"Read"}),
        ("task", "reminder", "hook note"),
        (ModelToolCall("c", "Read", '{"path": "é"}'),),
        (ModelToolResult("c", "a\nb\ud800"),),
    )


def test_decode_chat_history():
    history = [
        {"role": "system", "content": "rules"},
        {"role": "user", "content": build_text_blocks("task")},
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [{"id": "c", "function": {"name": "r", "arguments": "{"}}],
        },
        {"role": "tool", "tool_call_id": "c", "content": "out"},
    ]
    assert decode_fields(
        Protocol.CHAT, tools=[{"type": "function", "function": {"name": "r"}}], messages=history
    ) == ModelRequest(
        "m", False, frozenset({"r"}), ("task",), (ModelToolCall("c", "r", "{"),), (ModelToolResult("c", "out"),)
    )


def test_decode_responses_history():
    tools = [{"type": "namespace", "name": "functions", "tools": [{"type": "custom", "name": "exec"}]}]
    task = [
        *build_text_blocks("Payload:\n", kind="input_text"),
        {"type": "encrypted_content", "encrypted_content": "child task"},
    ]
    history = [
        {"type": "additional_tools", "role": "developer", "tools": tools},
        {"type": "message", "role": "developer", "content": "rules"},
        {"type": "agent_message", "content": task},
        {"type": "reasoning", "summary": []},
        {"type": "custom_tool_call", "call_id": "c", "name": "exec", "input": "js"},
        {"type": "custom_tool_call_output", "call_id": "c", "output": build_text_blocks("a", "b", kind="input_text")},
        {"type": "function_call", "call_id": "d", "name": "spawn", "namespace": "team", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "d", "output": ""},
    ]
    assert decode_fields(
        Protocol.RESPONSES, tools=[{"name": "wait"}, {"type": "web_search"}], input=history
    ) == ModelRequest(
        "m",
        False,
        frozenset({"exec", "wait"}),
        ("Payload:\n", "child task"),
        (ModelToolCall("c", "exec", "js", freeform=True), ModelToolCall("d", "spawn", "{}", namespace="team")),
        (ModelToolResult("c", "a\nb"), ModelToolResult("d", "")),
    )


COMPRESSORS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstandard.compress}


@pytest.mark.parametrize("encoding", COMPRESSORS)
def test_decode_request_limits_decompressed_size(encoding, monkeypatch):
    monkeypatch.setattr(http, "MAX_BODY_BYTES", len(MINIMAL))
    assert decode_request(build_exchange(Protocol.CHAT, COMPRESSORS[encoding](MINIMAL), encoding=encoding)).prompts == (
        "Hi.",
    )
    with pytest.raises(ProtocolError, match="larger"):
        decode_request(build_exchange(Protocol.CHAT, COMPRESSORS[encoding](MINIMAL + b" "), encoding=encoding))


@pytest.mark.parametrize("encoding", [*COMPRESSORS, "br"])
def test_decode_request_rejects_wrong_encoding(encoding):
    with pytest.raises(ProtocolError):
        decode_request(build_exchange(Protocol.CHAT, MINIMAL, encoding=encoding))


@pytest.mark.parametrize("protocol", [*Protocol, None])
@pytest.mark.parametrize(
    "body",
    [b"", b"[]", b"\xff", b'{"model": "m"}', b'{"messages": [], "input": []}', pytest.param(b"[" * 9999, id="deep")],
)
def test_decode_request_rejects_invalid_body(protocol, body):
    with pytest.raises(ProtocolError):
        decode_request(build_exchange(protocol, body))


@pytest.mark.parametrize("protocol", Protocol)
@pytest.mark.parametrize("stream", [True, False])
class TestReplies:
    def test_reply_is_complete_with_small_usage(self, protocol, stream):
        response = encode_model_reply(
            protocol, ModelReply("\ud800 中", (ModelToolCall("c", "read", '{"a": 1}'),)), stream=stream
        )
        assert decode_response_body(protocol, response.body) == ModelResponse(True, "m", 100, 20)

    def test_truncated_reply_is_incomplete(self, protocol, stream):
        body = encode_model_reply(protocol, ModelReply("Hi."), stream=stream).body.rstrip()
        assert not any(decode_response_body(protocol, body[:size]).complete for size in range(len(body)))

    def test_error_status_is_incomplete(self, protocol, stream):
        assert not decode_response_body(
            protocol, encode_model_reply(protocol, ModelReply("Hi."), stream=stream).body, 500
        ).complete

    @pytest.mark.parametrize("fault", InjectedFault)
    def test_only_output_limit_fault_is_complete(self, protocol, stream, fault):
        response = encode_model_reply(protocol, ModelReply("Hi.", fault=fault), stream=stream)
        assert response.status == (int(fault[-3:]) if fault.startswith("http") else 200)
        assert decode_response_body(protocol, response.body, response.status).complete == (
            fault is InjectedFault.MAX_TOKENS
        )


@pytest.mark.parametrize("protocol", Protocol)
def test_truncation_fault_fragments_text(protocol):
    response = encode_model_reply(protocol, ModelReply("0123456789", fault=InjectedFault.CUT))
    assert response.cut
    assert b'"01234"' in response.body
    assert b'"56789"' in response.body


@pytest.mark.parametrize("protocol", Protocol)
@pytest.mark.parametrize(
    "event",
    [encode_events({"type": "error"}), encode_events({"error": {"message": "x"}}), b"event: error\ndata: {}\n\n"],
)
def test_error_event_makes_stream_incomplete(protocol, event):
    assert not decode_response_body(protocol, event + encode_model_reply(protocol, ModelReply("Hi.")).body).complete


@pytest.mark.parametrize("protocol", Protocol)
def test_stream_allows_comments_crlf_and_bom(protocol):
    body = encode_model_reply(protocol, ModelReply("Hi.")).body.replace(b"\n", b"\r\n").replace(b"data: ", b"data:")
    assert decode_response_body(protocol, b"\xef\xbb\xbf: keep-alive\r\n\r\n" + body).complete


@pytest.mark.parametrize("reason", [None, "error", "insufficient_system_resource"])
def test_chat_stream_requires_normal_finish_reason(reason):
    assert not decode_response_body(
        Protocol.CHAT, encode_events({"choices": [{"finish_reason": reason}]}) + b"data: [DONE]\n\n"
    ).complete


def test_filtered_response_is_incomplete():
    response = {"incomplete_details": {"reason": "content_filter"}}
    assert not decode_response_body(
        Protocol.RESPONSES, encode_events({"type": "response.incomplete", "response": response})
    ).complete


def test_messages_usage_includes_cached_input():
    usage = {"input_tokens": 1, "cache_creation_input_tokens": 20, "cache_read_input_tokens": 300}
    stream = encode_events(
        {"type": "message_start", "message": {"usage": usage}},
        {"type": "message_delta", "usage": {"output_tokens": 5}},
        {"type": "message_delta", "usage": {**usage, "output_tokens": 9}},
    )
    assert decode_response_body(Protocol.MESSAGES, stream) == ModelResponse(False, None, 321, 9)


def test_token_estimate_ignores_framing():
    stream = encode_events(*[{"id": "x" * 99, "choices": [{"delta": {"content": "word"}}]}] * 50)
    assert count_tokens_spent(build_exchange(Protocol.CHAT, b" " * 40, response=stream)) == 10 + 50


def test_refused_request_costs_no_tokens():
    assert count_tokens_spent(build_exchange(Protocol.CHAT, MINIMAL, status=429)) == 0


def test_decode_generate_content_history():
    contents = [
        {"role": "user", "parts": [{"text": "task"}]},
        {"role": "model", "parts": [{"text": "mine"}, {"functionCall": {"id": "c", "name": "r", "args": {"a": 1}}}]},
        {"role": "user", "parts": [{"functionResponse": {"id": "c", "response": {"error": "denied"}}}]},
    ]
    tools = [{"functionDeclarations": [{"name": "r"}]}]
    assert decode_fields(Protocol.GENERATE_CONTENT, model="ignored", tools=tools, contents=contents) == ModelRequest(
        "m",
        False,
        frozenset({"r"}),
        ("task",),
        (ModelToolCall("c", "r", '{"a": 1}'),),
        (ModelToolResult("c", "denied", is_error=True),),
    )


@pytest.mark.parametrize("reason", [None, "SAFETY", "MALFORMED_FUNCTION_CALL"])
def test_generate_content_stream_requires_normal_finish_reason(reason):
    stream = encode_events({"candidates": [{"content": {"parts": [{"text": "Hi."}]}, "finishReason": reason}]})
    assert not decode_response_body(Protocol.GENERATE_CONTENT, stream).complete
