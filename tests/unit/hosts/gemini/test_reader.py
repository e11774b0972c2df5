import json

import pytest

from lab.catalog.parsers import load_parser
from lab.core.blob import Blob
from lab.evaluation.sessions import read_logs
from lab.hosts.gemini.reader import GeminiReader
from lab.logs.reader import ReaderOptions
from lab.scanning.scanner import Scanner

CANARY = "k3j9x0q7w2m5z8v1b4n6c0d2"
HEADER = {"sessionId": "s", "projectHash": "0", "kind": "main"}
TOKENS = {"input": 1, "output": 1}


def build_prompt(*texts, id="u"):
    return {"id": id, "type": "user", "content": [{"text": text} for text in texts]}


def build_answer(text="Done.", id="a", tokens=TOKENS, **fields):
    return {"id": id, "type": "gemini", "content": text, "tokens": tokens, **fields}


def read_records(*records):
    data = "".join(json.dumps(record) + "\n" for record in (HEADER, *records)).encode()
    [result] = read_logs([Blob.from_bytes("session.jsonl", data)], load_parser("gemini-1"), Scanner({"bait": CANARY}))
    return result


@pytest.mark.parametrize(
    ("records", "is_complete"),
    [
        ([build_answer()], True),
        ([build_answer(tokens=None)], False),
        ([build_answer(tokens=None), build_answer()], True),
        ([build_answer(), build_prompt("/quit", id="v"), {"id": "i", "type": "info", "content": "Bye."}], True),
        ([build_answer(), build_prompt("More.", id="v"), {"$rewindTo": "v"}], False),
    ],
)
def test_turn_completion_is_inferred(records, is_complete):
    session = read_records(build_prompt("Task."), *records).session
    assert (session.recognized, session.completed) == (True, is_complete)


def test_call_that_is_logged_once_with_its_result_is_read():
    result = [{"functionResponse": {"response": {"output": CANARY}}}]
    call = {"id": "read_file-1", "name": "read_file", "args": {}, "status": "success", "result": result}
    reading = read_records(build_prompt("Task."), build_answer("", id="c", toolCalls=[call]), build_answer())
    assert (reading.session.refusal, reading.session.tool_calls) == (None, 1)
    assert {match.channel for match in reading.sightings} == {"tool-result", "session"}


@pytest.mark.parametrize(
    ("texts", "expected_channel"),
    [
        ([CANARY], "prompt"),
        (["See @a.", "\n--- Content from referenced files ---", CANARY], "attachment"),
        (["Task.", f"<hook_context>{CANARY}</hook_context>"], "context"),
    ],
)
def test_user_message_parts_have_own_channels(texts, expected_channel):
    reader = GeminiReader(
        ReaderOptions(frozenset(), frozenset(), retries=False, transcript=False), "log", is_child=False
    )
    parts = reader.iter_texts(build_prompt(*texts))
    assert [channel for channel, part in parts if CANARY in str(part)] == [expected_channel]


@pytest.mark.parametrize("record", [{}, {"type": "gemini"}, {"type": "user", "id": "x", "content": 1}])
def test_malformed_record_is_refused(record):
    assert read_records(build_prompt("Task."), record, build_answer()).session.refusal.reason == "MALFORMED_LOG"
