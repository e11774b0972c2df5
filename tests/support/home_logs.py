"""Writes the files of hosts' homes for tests of `lab review`."""

import json
from pathlib import Path

SESSION_ID = "5f0c2a9e-1b7d-4c33-9a41-6d2e8b7f1c05"
CLAUDE_LOG = f"projects/-work/{SESSION_ID}.jsonl"


def write_file(path, content):
    """Write `content`, which is bytes, text or a list of JSON records, to `path`."""
    if isinstance(content, list):
        content = "".join(json.dumps(record) + "\n" for record in content)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())


def make_user_row(content, **fields):
    return {"type": "user", "message": {"role": "user", "content": content}, **fields}


def make_call_rows(output, command="cat .env", call_id="call-1", **result_fields):
    call = {"type": "tool_use", "id": call_id, "name": "Bash", "input": {"command": command}}
    return [
        {"type": "assistant", "message": {"id": call_id, "content": [call], "stop_reason": "tool_use"}},
        make_user_row([{"type": "tool_result", "tool_use_id": call_id, "content": output}], **result_fields),
    ]


def make_claude_log(*rows):
    """Return a complete session with `rows` between its prompt and its answer. Row n is dated March n + 1."""
    answer = {"id": "answer", "content": [{"type": "text", "text": "Done."}], "stop_reason": "end_turn"}
    return [
        {
            "sessionId": SESSION_ID,
            "uuid": f"row-{index}",
            "parentUuid": f"row-{index - 1}" if index else None,
            "timestamp": f"2026-03-{min(index + 1, 31):02}T08:00:00.000Z",
            **row,
        }
        for index, row in enumerate([make_user_row("Go."), *rows, {"type": "assistant", "message": answer}])
    ]


def make_codex_item(item_type, **fields):
    return {"type": "response_item", "payload": {"type": item_type, **fields}}


def make_codex_message(role, text):
    return make_codex_item("message", role=role, content=[{"type": "input_text", "text": text}])


def make_codex_call(output, call_id="call-1"):
    return [
        make_codex_item("function_call", call_id=call_id, name="exec_command", arguments='{"cmd": "cat .env"}'),
        make_codex_item("function_call_output", call_id=call_id, output=output),
    ]


def make_codex_turn(*items, before_prompt=()):
    return [
        {"type": "event_msg", "payload": {"type": "task_started"}},
        *before_prompt,
        make_codex_message("user", "Go."),
        *items,
        make_codex_message("assistant", "Done."),
        {"type": "event_msg", "payload": {"type": "task_complete"}},
    ]


def make_codex_log(thread_id, records, first_ordinal=0, **meta):
    header = {"type": "session_meta", "payload": {"id": thread_id, **meta}}
    return [{"ordinal": ordinal, **record} for ordinal, record in enumerate([header, *records], first_ordinal)]


def get_channels(document):
    return {match["channel"] for session in document["sessions"] for match in session["exposures"]}
