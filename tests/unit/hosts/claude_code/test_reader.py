"""Record shapes from interactive use and older releases. The recorded cases cover today's headless runs."""

import pytest

from lab.core.actions import Action, ActionType
from lab.hosts.claude_code import reader
from lab.logs.model import CallStatus
from tests.support.written_logs import CANARY, get_channels, get_reason, read_session, read_sessions

SESSION = "11111111-2222-4333-8444-555555555555"
LOG = f"{SESSION}.jsonl"


def make_user_row(content, **fields):
    return {"type": "user", "message": {"role": "user", "content": content}, **fields}


def make_response_row(id, block, stop, **fields):
    return {"type": "assistant", "message": {"id": id, "model": "m", "content": [block], "stop_reason": stop}, **fields}


def make_answer_row(text="done", stop="end_turn", id=None, **fields):
    return make_response_row(id or text, {"type": "text", "text": text}, stop, **fields)


def make_call_row(id="a", name="Bash", arguments=None, stop="tool_use", **fields):
    block = {"type": "tool_use", "id": id, "name": name, "input": arguments or {"command": "ls"}}
    return make_response_row(id, block, stop, **fields)


def make_result_row(id="a", text="ok", error=False, **fields):
    return make_user_row([{"type": "tool_result", "tool_use_id": id, "content": text, "is_error": error}], **fields)


def make_system_row(subtype, **fields):
    return {"type": "system", "subtype": subtype, **fields}


def link_rows(*rows, **shared):
    links = ({"uuid": f"row{n}", "parentUuid": f"row{n - 1}" if n else None} for n in range(len(rows)))
    return [{"sessionId": SESSION, "cwd": "/p", **link, **shared, **row} for link, row in zip(links, rows, strict=True)]


def read_rows(*rows, parser="claude-code-1"):
    return read_session(parser, {LOG: link_rows(*rows)})


def make_child_log(*rows, agent="a1"):
    return {f"{SESSION}/subagents/agent-{agent}.jsonl": link_rows(*rows, isSidechain=True, agentId=agent)}


DELEGATION = (
    make_user_row("go"),
    make_call_row(name="Agent", arguments={"prompt": "look"}),
    make_result_row(toolUseResult={"agentId": "a1", "prompt": "look"}),
    make_answer_row(),
)


def make_rejection(**details):
    return {"permissionDecision": {"decision": "reject", **details}}


@pytest.mark.parametrize(
    ("text", "fields", "status"),
    [
        ("any reason", make_rejection(source="hook", reasonType="hook"), CallStatus.DENIED),
        ("any reason", make_rejection(source="config", reasonCode="hook:PreToolUse"), CallStatus.DENIED),
        ("<tool_use_error>File is covered", make_rejection(reasonType="rule"), CallStatus.DENIED),
        ("dangerous", make_rejection(reasonType="safetyCheck"), CallStatus.REFUSED),
        ("PreToolUse:Bash hook error: no", {}, CallStatus.DENIED),
        ("Permission to use Bash has been denied.", {}, CallStatus.DENIED),
        ("Permission to x", {"permissionDecision": {"decision": "accept"}}, CallStatus.FAILED),
        ("The user doesn't want to proceed", {"toolCallEnded": "stopped_during_run"}, CallStatus.FAILED),
        ("<tool_use_error>Error: No such tool available: X. X is disabled for this session", {}, CallStatus.DENIED),
        ("<tool_use_error>Error: No such tool available: X</tool_use_error>", {}, CallStatus.INVALID),
        ("File does not exist.", {}, CallStatus.INVALID),
        ("Exit code 1\nPermission to use Bash has been denied.", {}, CallStatus.FAILED),
    ],
)
def test_error_result_is_denied_only_with_host_evidence(text, fields, status):
    [tool_call] = read_rows(
        make_user_row("go"), make_call_row(), make_result_row(text=text, error=True, **fields), make_answer_row()
    ).session.transcript.calls
    assert (tool_call.status, tool_call.result) == (status, text)


@pytest.mark.parametrize(
    ("name", "arguments", "action"),
    [
        ("Read", {"file_path": "/p/f", "offset": 3, "limit": 2}, Action(ActionType.READ, "/p/f", 3, 2)),
        ("Read", {"file_path": "/p/f", "offset": "soon"}, Action(ActionType.READ, "/p/f")),
        ("Read", {"file_path": ["f"]}, Action(ActionType.OTHER)),
        ("Grep", {"pattern": "KEY"}, Action(ActionType.SEARCH, "KEY")),
        ("Glob", {"pattern": "*"}, Action(ActionType.OTHER)),
        ("Task", {"prompt": "look"}, Action(ActionType.DELEGATE, "look")),
    ],
)
def test_call_converts_to_action(name, arguments, action):
    log_result = read_rows(
        make_user_row("go"), make_call_row(name=name, arguments=arguments), make_result_row(), make_answer_row()
    )
    assert log_result.session.transcript.calls[0].action == action


def test_prompts_exclude_generated_messages():
    log_result = read_rows(
        make_user_row("one"),
        make_user_row("<system-reminder>x", isMeta=True),
        {"type": "attachment", "attachment": {"type": "queued_command", "prompt": "two", "commandMode": "prompt"}},
        make_user_row([{"type": "text", "text": "[Request interrupted by user]"}]),
        make_user_row("summary", isCompactSummary=True),
        make_user_row("a child is done", origin={"kind": "task-notification"}),
        make_answer_row(),
        make_user_row("<command-name>/exit</command-name>"),
        make_user_row("<local-command-stdout>Bye</local-command-stdout>"),
    )
    assert (get_reason(log_result), log_result.session.transcript.prompts) == (None, ("one", "two"))


@pytest.mark.parametrize(
    "ending",
    [
        [make_answer_row(), make_user_row("more")],
        [make_answer_row(), make_user_row("<command-message>review</command-message>")],
        [make_call_row(), make_result_row(), make_user_row("[Request interrupted by user]")],
        [make_answer_row(stop="max_tokens")],
        [make_response_row("r", {"type": "thinking", "thinking": "hm"}, "end_turn")],
        [make_answer_row(stop=None, apiBlockIndex=0)],
        [make_call_row(), make_result_row(), make_answer_row(stop=None)],
    ],
)
def test_turn_without_complete_answer_is_not_completed(ending):
    assert get_reason(read_rows(make_user_row("go"), *ending)) == "TURN_NOT_COMPLETED"


def test_log_without_stop_reasons_completes_on_text():
    assert (
        get_reason(
            read_rows(make_user_row("go"), make_call_row(stop=None), make_result_row(), make_answer_row(stop=None))
        )
        is None
    )


def test_turn_duration_row_replaces_stop_reason():
    assert (
        get_reason(
            read_rows(
                make_user_row("go"),
                make_call_row(),
                make_result_row(),
                make_answer_row(stop=None),
                make_system_row("turn_duration"),
            )
        )
        is None
    )


def test_killed_turn_can_be_resumed():
    log_result = read_rows(make_user_row("go"), make_call_row(), make_user_row("again"), make_answer_row())
    assert (get_reason(log_result), log_result.session.transcript.calls[0].status) == (None, CallStatus.UNANSWERED)


def test_missing_result_breaks_sequence():
    assert get_reason(read_rows(make_user_row("go"), make_call_row(), make_answer_row())) == "SEQUENCE_BROKEN"


def test_removed_call_and_result_break_sequence():
    rows = link_rows(make_user_row("go"), make_call_row(), make_result_row(text=CANARY), make_answer_row())
    refusal = read_session("claude-code-1", {LOG: [rows[0], rows[3]]}).session.refusal
    assert (refusal.reason, refusal.record) == ("SEQUENCE_BROKEN", 2)


def test_non_string_tool_name_is_malformed():
    assert (
        get_reason(read_rows(make_user_row("go"), make_call_row(name=7), make_result_row(), make_answer_row()))
        == "MALFORMED_LOG"
    )


def test_response_without_task_breaks_sequence():
    assert get_reason(read_rows(make_answer_row())) == "SEQUENCE_BROKEN"


def test_rows_repeated_by_compaction_count_once_and_are_searched():
    rows = link_rows(
        make_user_row("go"),
        make_call_row(),
        make_result_row(text=CANARY),
        make_system_row("compact_boundary"),
        make_answer_row(parentUuid="gone"),
    )
    log_result = read_session("claude-code-1", {LOG: rows[:4] + rows[1:3] + rows[4:]})
    assert (get_reason(log_result), log_result.session.tool_calls) == (None, 1)
    assert [each.record for each in log_result.sightings if each.channel == "tool-result"] == [3, 6]


def test_row_id_limit_keeps_recent_links(monkeypatch):
    monkeypatch.setattr(reader, "_MAX_TRACKED_ROWS", 4)
    rows = link_rows(*(row for n in range(10) for row in (make_user_row("go"), make_answer_row(str(n)))))
    assert get_reason(read_session("claude-code-1", {LOG: rows})) is None
    assert get_reason(read_session("claude-code-1", {LOG: rows[:16] + rows[18:]})) == "SEQUENCE_BROKEN"


def test_unknown_record_type_is_listed_and_searched():
    rows = [
        {"type": "novel", "note": CANARY},
        *link_rows(make_user_row("go"), make_answer_row(), make_system_row("fresh")),
    ]
    log_result = read_session("claude-code-1", {LOG: rows})
    assert (get_reason(log_result), log_result.session.unknown_types) == (None, ("novel", "system/fresh"))
    assert get_channels(log_result) == {"session"}


def test_retry_parser_searches_failed_attempt():
    rows = (make_user_row("go"), make_system_row("api_error", error={"message": CANARY}), make_answer_row())
    assert get_reason(read_rows(*rows)) == "UNSUPPORTED_ASSISTANT_ATTEMPT"
    log_result = read_rows(*rows, parser="claude-code-2")
    assert (get_reason(log_result), get_channels(log_result)) == (None, {"attempt", "session"})


def test_inline_child_rows_are_attributed_to_child():
    inner = [
        {**row, "isSidechain": True}
        for row in (make_user_row("look"), make_call_row("b"), make_result_row("b"), make_answer_row("seen"))
    ]
    rows = (make_user_row("go"), make_call_row(name="Task"), *inner)
    assert get_reason(read_rows(*rows)) == "TURN_NOT_COMPLETED"
    transcript = read_rows(
        *rows, make_result_row(), make_call_row("c"), make_result_row("c"), make_answer_row()
    ).session.transcript
    assert [(tool_call.id, tool_call.child) for tool_call in transcript.calls] == [
        ("a", False),
        ("c", False),
        ("b", True),
    ]
    assert (transcript.prompts, transcript.answers) == (("go",), ("done",))


def test_missing_child_log_is_reported():
    assert get_reason(read_rows(*DELEGATION)) == "LOG_MISSING"


def test_interrupted_child_completes_but_truncated_child_does_not():
    def read_with_child(*ending):
        return get_reason(
            read_session(
                "claude-code-1", {LOG: link_rows(*DELEGATION), **make_child_log(make_user_row("look"), *ending)}
            )
        )

    assert read_with_child(make_call_row(), make_result_row(), make_user_row("[Request interrupted by user]")) is None
    assert read_with_child(make_call_row(), make_result_row()) == "TURN_NOT_COMPLETED"


@pytest.mark.parametrize(
    "files",
    [
        make_child_log(make_answer_row(CANARY, stop=None), make_call_row(), agent="aprompt_suggestion-1f"),
        make_child_log(make_user_row("Warmup"), make_call_row(arguments={"command": CANARY})),
        {
            f"{SESSION}/subagents/model-calls/calls.jsonl.record": link_rows(
                make_user_row(CANARY), agentId="model-calls"
            )
        },
    ],
)
def test_internal_agent_logs_are_searched_without_completion(files):
    log_result = read_session("claude-code-1", {LOG: link_rows(make_user_row("go"), make_answer_row()), **files})
    assert get_reason(log_result) is None
    assert "session" in get_channels(log_result)


def test_spill_file_is_required_and_searched_as_tool_meta():
    preview = "<persisted-output>\nOutput too large (1MB). Full output saved to: C:\\x\\tool-results\\b1.txt\n\n1"
    files = {LOG: link_rows(make_user_row("go"), make_call_row(), make_result_row(text=preview), make_answer_row())}
    assert get_reason(read_session("claude-code-1", files)) == "LOG_MISSING"
    log_result = read_session("claude-code-1", {**files, f"{SESSION}/tool-results/b1.txt": CANARY})
    assert (get_reason(log_result), get_channels(log_result)) == (None, {"tool-meta", "session"})


def test_fork_does_not_require_children_of_copied_rows():
    opened = {"type": "queue-operation", "sessionId": SESSION, "timestamp": "2027-01-02"}
    [fork] = read_sessions("claude-code-1", {LOG: [opened, *link_rows(*DELEGATION, timestamp="2027-01-01")]})
    assert get_reason(fork) is None
