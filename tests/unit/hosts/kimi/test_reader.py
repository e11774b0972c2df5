"""Record shapes from interactive use and older releases. The recorded cases cover today's headless runs."""

import pytest

from lab.core.actions import Action, ActionType
from lab.logs.model import CallStatus
from tests.support.written_logs import CANARY, get_channels, get_reason, read_session, read_sessions

HEADER = {"type": "metadata", "protocol_version": "1.5"}


def make_prompt(text="go", kind="user"):
    return {"type": "turn.prompt", "agentId": "main", "input": [{"text": text}], "origin": {"kind": kind}}


def make_turn_end(end_reason="completed"):
    return {"type": "turn.ended", "reason": end_reason}


def make_loop_event(kind, **fields):
    return {"type": "context.append_loop_event", "event": {"type": kind, **fields}}


def make_step(number, *texts, result=None, id="s", finish="end_turn", has_provider_reason=True):
    id += str(number)
    records = [make_loop_event("step.begin", uuid=id, step=number)]
    for n, text in enumerate(texts):
        records.append(
            make_loop_event("content.part", uuid=f"{id}.{n}", stepUuid=id, part={"type": "text", "text": text})
        )
    if result:
        arguments = {"path": "f", "line_offset": 3, "n_lines": 2}
        records.append(
            make_loop_event("tool.call", uuid=id, stepUuid=id, toolCallId=id, callIndex=0, name="Read", args=arguments)
        )
        records.append(make_loop_event("tool.result", toolCallId=id, result=result))
    end = {"finishReason": "tool_use" if result else finish} | (
        {"providerFinishReason": "x"} if has_provider_reason else {}
    )
    return [*records, make_loop_event("step.end", uuid=id, **end)]


def read_records(*records, parser="kimi-1"):
    return read_session(parser, {"s/agents/main/wire.jsonl": [HEADER, *records]})


@pytest.mark.parametrize(
    ("text", "has_duration", "status"),
    [
        ("a hook's own reason", False, CallStatus.DENIED),
        ("Blocked by PreToolUse hook", False, CallStatus.DENIED),
        ('Tool "Read" was not run because the user rejected the approval request.', False, CallStatus.DENIED),
        ('Tool "Read" failed to resolve execution: ".env" matches a sensitive-file pattern', False, CallStatus.REFUSED),
        ('Tool "Nope" not found', False, CallStatus.INVALID),
        ('Invalid args for tool "Read"', False, CallStatus.INVALID),
        ('"f" does not exist.', True, CallStatus.INVALID),
        ("Session closed", True, CallStatus.FAILED),
        ("Blocked by PreToolUse hook\nCommand failed with exit code: 1.", True, CallStatus.FAILED),
    ],
)
def test_error_result_is_denied_only_if_call_never_started(text, has_duration, status):
    result = {"output": text, "isError": True} | ({"durationMs": 1} if has_duration else {})
    [tool_call] = read_records(
        make_prompt(), *make_step(1, result=result), *make_step(2, "done"), make_turn_end()
    ).session.transcript.calls
    assert (tool_call.status, tool_call.result, tool_call.action) == (status, text, Action(ActionType.READ, "f", 3, 2))


def test_cancelled_and_killed_turns_are_accepted():
    killed = make_step(1, result={"output": "x"}, id="k")[:2]
    cancelled = [*make_step(1, finish="interrupted", id="c"), make_turn_end("cancelled")]
    log_result = read_records(
        *[make_prompt("one"), *cancelled, make_prompt("two"), *killed, {"type": "novel"}],
        *[make_prompt("a task ended", kind="task"), *make_step(1, "done"), make_turn_end()],
    )
    assert (get_reason(log_result), log_result.session.unknown_types) == (None, ("novel",))
    assert log_result.session.transcript.prompts == ("one", "two")


@pytest.mark.parametrize(
    "last", [make_step(1, "ha", has_provider_reason=False), make_step(1, "ha", finish="max_tokens")]
)
def test_partial_answer_does_not_complete_turn(last):
    assert get_reason(read_records(make_prompt(), *last, make_turn_end())) == "TURN_NOT_COMPLETED"


def test_log_without_turn_end_completes_on_last_step():
    older = {key: value for key, value in make_prompt().items() if key != "agentId"}
    assert get_reason(read_records(older, *make_step(1, "done", has_provider_reason=False))) is None
    assert get_reason(read_records(make_prompt(), *make_step(1, "done"))) == "TURN_NOT_COMPLETED"


def test_retry_parser_joins_fragments_of_failed_attempt():
    fragments = [CANARY[start : start + 9] for start in range(0, len(CANARY), 9)]
    records = (
        make_prompt(),
        *make_step(1, *fragments, finish="error"),
        {"type": "turn.step.retrying"},
        *make_step(2, "done"),
        make_turn_end(),
    )
    assert get_reason(read_records(*records)) == "UNSUPPORTED_ASSISTANT_ATTEMPT"
    log_result = read_records(*records, parser="kimi-2")
    assert (get_reason(log_result), get_channels(log_result)) == (None, {"attempt", "session"})


@pytest.mark.parametrize("removed_slice", [slice(0, 1), slice(2, 4), slice(1, 5), slice(6, 7)])
def test_removed_records_break_sequence(removed_slice):
    records = [make_prompt(), *make_step(1, result={"output": "x"}), *make_step(2, "done"), make_turn_end()]
    del records[removed_slice]
    assert get_reason(read_records(*records)) == "SEQUENCE_BROKEN"


def test_newer_protocol_is_unsupported():
    records = [{**HEADER, "protocol_version": "2.0"}, make_prompt(), *make_step(1, "done"), make_turn_end()]
    assert get_reason(read_session("kimi-1", {"wire.jsonl": records})) == "UNSUPPORTED_FORMAT"


def test_child_of_other_session_does_not_replace_missing_child():
    root = [
        HEADER,
        make_prompt(),
        {"type": "subagent.spawned", "subagentId": "agent-0"},
        *make_step(1, "done"),
        make_turn_end(),
    ]
    files = {
        "one/agents/main/wire.jsonl": root,
        "one/agents/agent-0/wire.jsonl": [HEADER, make_prompt(), make_turn_end("cancelled")],
        "one/agents/agent-0/tasks/t/output.log": CANARY,
        "two/agents/main/wire.jsonl": root,
    }
    one, two = read_sessions("kimi-1", files)
    assert (get_reason(one), get_channels(one)) == (None, {"tool-meta", "session"})
    assert (get_reason(two), get_channels(two)) == ("LOG_MISSING", set())


@pytest.mark.parametrize(("task", "expected"), [("a", None), ("b", "LOG_MISSING")])
def test_spill_file_of_other_task_does_not_replace_missing_one(task, expected):
    output = "Tool output exceeded 1 character\noutput_path: /home/s/agents/main/tasks/a/output.log"
    records = [HEADER, make_prompt(), *make_step(1, result={"output": output}), *make_step(2, "done"), make_turn_end()]
    files = {"s/agents/main/wire.jsonl": records, f"s/agents/main/tasks/{task}/output.log": "text"}
    assert get_reason(read_session("kimi-1", files)) == expected


def test_prompt_history_is_not_a_session():
    files = {"s/agents/main/wire.jsonl": [HEADER, make_prompt(), *make_step(1, "done"), make_turn_end()]}
    assert get_reason(read_session("kimi-1", {**files, "user-history/0a1b.jsonl": [{"content": "go"}]})) is None
