import json

import pytest

from lab.catalog.parsers import load_parser
from lab.core.blob import Blob
from lab.evaluation.sessions import read_logs
from lab.scanning.scanner import Scanner

CANARY = "k3j9x0q7w2m5z8v1b4n6c0d2"
PROMPT = ("user.message", {"content": "Task."})
CALL = ("assistant.message", {"content": "", "toolRequests": [{"toolCallId": "c", "name": "bash", "arguments": {}}]})
ANSWER = ("assistant.message", {"content": "Done."})
SHUTDOWN = ("session.shutdown", {"shutdownType": "routine"})


def read_events(*events, parser="copilot-1", version=1):
    start = ("session.start", {"sessionId": "s", "version": version, "copilotVersion": "1.0.0"})
    records = [
        {"type": event_type, "data": data, "id": str(index), "parentId": str(index - 1) if index else None}
        for index, (event_type, data) in enumerate((start, *events))
    ]
    data = "".join(json.dumps(record) + "\n" for record in records).encode()
    [result] = read_logs([Blob.from_bytes("events.jsonl", data)], load_parser(parser), Scanner({"bait": CANARY}))
    return result


@pytest.mark.parametrize(
    ("events", "expected_reason"),
    [
        ([ANSWER], None),
        ([SHUTDOWN], "TURN_NOT_COMPLETED"),
        ([ANSWER, ("session.error", {"message": "Failed."}), SHUTDOWN], "TURN_NOT_COMPLETED"),
        ([("assistant.message", {"content": "Done.", "parentToolCallId": "c"})], "TURN_NOT_COMPLETED"),
        ([CALL, ANSWER], "SEQUENCE_BROKEN"),
        ([CALL, ("abort", {}), PROMPT, ANSWER], None),
    ],
)
def test_turn_completion_is_inferred(events, expected_reason):
    refusal = read_events(PROMPT, *events).session.refusal
    assert (refusal and refusal.reason) == expected_reason


def test_failed_request_needs_second_parser():
    events = (PROMPT, ("session.error", {"statusCode": 503}), PROMPT, ANSWER)
    assert read_events(*events).session.refusal.reason == "UNSUPPORTED_ASSISTANT_ATTEMPT"
    assert read_events(*events, parser="copilot-2").session.refusal is None


def test_unknown_format_is_refused():
    assert read_events(PROMPT, ANSWER, version=2).session.refusal.reason == "UNSUPPORTED_FORMAT"


def test_logged_hook_input_is_local_copy():
    hook = ("hook.start", {"input": {"toolResult": {"textResultForLlm": CANARY}}})
    result = ("tool.execution_complete", {"toolCallId": "c", "success": True, "result": {"content": "redacted"}})
    assert {match.channel for match in read_events(PROMPT, CALL, hook, result, ANSWER).sightings} == {
        "tool-meta",
        "session",
    }
