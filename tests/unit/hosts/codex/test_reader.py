"""Record shapes from interactive use and older releases. The recorded cases cover today's headless runs."""

import json

import pytest

from lab.core.actions import Action, ActionType
from lab.hosts.codex import tool_calls
from lab.hosts.codex.tool_calls import CommandResult
from lab.logs.model import CallStatus
from tests.support.written_logs import CANARY, get_channels, get_reason, read_session

PATCH = "*** Begin Patch\n*** Update File: a b.ini\n@@\n-x\n+y\n*** End Patch\n"


def make_meta(id="root", **fields):
    return {"type": "session_meta", "payload": {"id": id, "cwd": "/p", **fields}}


def make_event(kind, **fields):
    return {"type": "event_msg", "payload": {"type": kind, **fields}}


def make_item(kind, **fields):
    return {"type": "response_item", "payload": {"type": kind, **fields}}


def make_message(role, text):
    return make_item("message", role=role, content=[{"type": "input_text", "text": text}])


def make_completed_item(kind, /, **fields):
    return make_event("item_completed", thread_id="root", item={"type": kind, **fields})


def make_task(text="go"):
    return [
        make_event("task_started"),
        make_message("user", text),
        make_completed_item("UserMessage", content=[{"text": text}]),
    ]


def make_call(id="a"):
    return make_item("function_call", call_id=id, name="exec_command", arguments='{"cmd": "ls"}')


def make_output(id="a", text="ok"):
    return make_item("function_call_output", call_id=id, output=text)


END = [make_message("assistant", "done"), make_event("task_complete")]


def add_ordinals(*records):
    items = [n for n, record in enumerate(records) if record["type"] == "response_item"]
    history = {n: {"metadata": {"history_sequence": sequence}} for sequence, n in enumerate(items, 1)}
    return [{"ordinal": n, **record, **history.get(n, {})} for n, record in enumerate(records)]


def read_records(records, **others):
    return read_session("codex-1", {"rollout.jsonl": records, **{f"{name}.jsonl": log for name, log in others.items()}})


@pytest.mark.parametrize(
    ("name", "arguments", "action"),
    [
        ("exec_command", '{"cmd": "cat \\"a b\\""}', Action(ActionType.SHELL, 'cat "a b"')),
        ("shell", '{"command": ["bash", "-lc", "cat a"]}', Action(ActionType.SHELL, "cat a")),
        ("shell", '{"command": ["cat", "a b"]}', Action(ActionType.SHELL, "cat 'a b'")),
        ("apply_patch", PATCH, Action(ActionType.EDIT, "a b.ini")),
        ("apply_patch", json.dumps({"input": PATCH}), Action(ActionType.EDIT, "a b.ini")),
        ("spawn_agent", '{"message": "look"}', Action(ActionType.DELEGATE, "look")),
        ("exec", f"text(await tools.apply_patch({json.dumps(PATCH)}));", Action(ActionType.EDIT, "a b.ini")),
        (
            "exec",
            "// let's go\ntools.exec_command({workdir: '}', cmd: 'echo \\'a\\' \"b\"'})",
            Action(ActionType.SHELL, "echo 'a' \"b\""),
        ),
        (
            "exec",
            "tools.exec_command({cmd: `ls`}); tools.exec_command({'cmd':'pwd'})",
            Action(ActionType.SHELL, "ls\npwd"),
        ),
        ("exec", "text(\"tools.exec_command({cmd: 'cat a'})\")", Action(ActionType.OTHER)),
        ("exec", "tools.exec_command({cmd: chosen})", Action(ActionType.OTHER)),
    ],
)
def test_call_converts_to_action(name, arguments, action):
    assert tool_calls.parse_action(name, arguments) == action


@pytest.mark.parametrize(
    "command", ["a\\b\n\t'\"`${x}", "服务 \U0001f600", "http://x/ // y", "tools.exec_command({cmd: 'x'})"]
)
def test_script_command_is_decoded_exactly(command):
    script = f"text((await tools.exec_command({{cmd: {json.dumps(command)}}})).output);"
    assert tool_calls.parse_action("exec", script) == Action(ActionType.SHELL, command)


def format_rejection(justification, command="rm -rf x"):
    return f'exec_command failed: CreateProcess {{ message: "Rejected(\\"`{command}` rejected: {justification}\\")" }}'


BUILT_IN = "rm -f style commands are not permitted. Use a safer approach"
ERRORS = [
    ("Command blocked by PreToolUse hook: no", [], CallStatus.DENIED),
    (format_rejection(BUILT_IN), [], CallStatus.REFUSED),
    (format_rejection("my own rule"), [], CallStatus.DENIED),
    (format_rejection("my own rule", command=f"echo ` rejected: {BUILT_IN}"), [], CallStatus.DENIED),
    ('exec_command failed: CreateProcess { message: "Rejected(\\"approval required by policy', [], CallStatus.DENIED),
    (
        'exec_command failed: CreateProcess { message: "Rejected(\\"Failed to create',
        [CommandResult.FAILED],
        CallStatus.INVALID,
    ),
    ("anything", [CommandResult.DECLINED], CallStatus.DENIED),
    ("a hook's words in place of the output", [CommandResult.SUCCEEDED], CallStatus.DENIED),
    ("unsupported call: nope", [], CallStatus.INVALID),
    ("failed to parse function arguments: missing field", [], CallStatus.INVALID),
    ("apply_patch verification failed: Failed to read file", [], CallStatus.INVALID),
    ("TypeError: r.outpt is not a function", [CommandResult.SUCCEEDED], CallStatus.INVALID),
]


@pytest.mark.parametrize("prefix", ["", "Script failed\nWall time 0.0 seconds\nOutput:\n\nScript error:\n"])
@pytest.mark.parametrize(("text", "runs", "status"), ERRORS)
def test_error_is_classified_in_both_modes(prefix, text, runs, status):
    assert tool_calls.classify_status(prefix + text, runs) == status


@pytest.mark.parametrize(
    ("prefix", "run", "status"),
    [
        (
            "Chunk ID: 1\nWall time: 0 seconds\nProcess exited with code 0\nOutput:\n",
            CommandResult.SUCCEEDED,
            CallStatus.OK,
        ),
        (
            "Chunk ID: 1\nWall time: 0 seconds\nProcess exited with code 3\nOutput:\n",
            CommandResult.FAILED,
            CallStatus.FAILED,
        ),
        ("Script completed\nWall time 0.0 seconds\nOutput:\n\n", CommandResult.SUCCEEDED, CallStatus.OK),
        ("Script completed\nWall time 0.0 seconds\nOutput:\n\n", CommandResult.FAILED, CallStatus.FAILED),
    ],
)
def test_command_output_is_not_classified_as_denial(prefix, run, status):
    assert tool_calls.classify_status(f"{prefix}Script error:\nCommand blocked by PreToolUse hook: no", [run]) == status


def test_concurrent_scripts_get_their_own_commands():
    def make_script_call(id):
        return make_item("custom_tool_call", call_id=id, name="exec", input=f'tools.exec_command({{cmd: "{id}"}})')

    def make_command_event(id, status):
        return make_completed_item("CommandExecution", id=f"exec-{id}", command=["sh", "-c", id], status=status)

    blocks = [{"text": "Script completed\nWall time 0 seconds\nOutput:\n"}, {"text": ""}]
    outputs = [make_item("custom_tool_call_output", call_id=id, output=blocks) for id in "ab"]
    records = [
        make_meta(),
        *make_task(),
        make_script_call("a"),
        make_script_call("b"),
        make_command_event("b", "failed"),
        make_command_event("a", "completed"),
        *outputs,
        *END,
    ]
    calls = read_records(add_ordinals(*records)).session.transcript.calls
    assert [tool_call.status for tool_call in calls] == [CallStatus.OK, CallStatus.FAILED]
    assert calls[0].result == blocks[0]["text"], "an empty block is not sent"


def test_interrupted_killed_and_compacted_turns_are_accepted():
    records = [
        make_meta(),
        *make_task("one"),
        make_call(),
        make_event("turn_aborted"),
        make_output(),
        *make_task("two"),
        make_call("b"),
        *make_task("three"),
    ]
    log_result = read_records(add_ordinals(*records, {"type": "compacted", "payload": {}}, make_event("novel"), *END))
    assert (get_reason(log_result), log_result.session.unknown_types) == (None, ("event_msg/novel",))
    assert log_result.session.transcript.prompts == ("one", "two", "three")


@pytest.mark.parametrize(
    "ending", [[], [make_event("turn_aborted")], [make_event("task_complete", error={"message": "x"})]]
)
def test_turn_without_normal_end_is_not_completed(ending):
    assert (
        get_reason(read_records(add_ordinals(make_meta(), *make_task(), make_message("assistant", "done"), *ending)))
        == "TURN_NOT_COMPLETED"
    )


def test_legacy_turn_without_answer_is_not_completed():
    assert (
        get_reason(read_records([make_meta(), *make_task(), make_call(), make_output(), make_event("task_complete")]))
        == "TURN_NOT_COMPLETED"
    )


def test_log_without_turn_events_completes_on_message():
    records = [
        make_meta(),
        make_message("user", "<environment_context>"),
        make_message("user", "go"),
        make_call(),
        make_output(),
    ]
    assert get_reason(read_records(records)) == "TURN_NOT_COMPLETED"
    log_result = read_records([*records, make_message("assistant", "done")])
    assert (get_reason(log_result), log_result.session.transcript.prompts) == (None, ("go",))


def test_legacy_bare_records_are_read():
    items = [
        record["payload"] for record in (make_message("user", "go"), make_call(), make_output(text=CANARY), END[0])
    ]
    log_result = read_records(
        [{"id": "root", "timestamp": "t", "instructions": None}, {"record_type": "state"}, *items]
    )
    assert (get_reason(log_result), get_channels(log_result)) == (None, {"tool-result", "session"})


def test_ordinal_gap_alone_is_accepted():
    records = add_ordinals(
        make_meta(), *make_task(), make_call(), make_completed_item("CommandExecution", id="a"), make_output(), *END
    )
    assert get_reason(read_records([{**record, "ordinal": record["ordinal"] * 3} for record in records])) is None


def test_removed_call_and_result_break_sequence():
    records = add_ordinals(make_meta(), *make_task(), make_call(), make_output(), *END)
    assert get_reason(read_records(records[:4] + records[6:])) == "SEQUENCE_BROKEN"


@pytest.mark.parametrize(
    "records",
    [
        [make_meta(), make_event("task_started"), *END],
        [make_meta(), *make_task(), make_call(), *END],
        [make_meta(), *make_task(), make_output(), *END],
        [*make_task(), *END],
    ],
)
def test_missing_required_record_breaks_sequence(records):
    assert get_reason(read_records(add_ordinals(*records))) == "SEQUENCE_BROKEN"


def test_unknown_call_type_is_refused():
    assert (
        get_reason(read_records(add_ordinals(make_meta(), *make_task(), make_item("novel_call", call_id="a"), *END)))
        == "UNKNOWN_RECORD"
    )


SPAWNING = [
    make_meta(),
    *make_task(),
    make_completed_item("SubAgentActivity", kind="started", agent_thread_id="kid"),
    *END,
]


def test_missing_child_log_is_reported():
    assert get_reason(read_records(add_ordinals(*SPAWNING))) == "LOG_MISSING"


def test_copied_parent_history_is_searched_but_not_counted():
    inherited = [make_meta(), *make_task(), make_call(), make_output(text=CANARY), make_call("spawn")]
    header = make_meta("kid", parent_thread_id="root", subagent_history_start_ordinal=len(inherited) + 1)
    log_result = read_records(
        add_ordinals(*SPAWNING),
        kid=add_ordinals(header, *inherited, *make_task("look"), make_call("b"), make_output("b"), *END),
    )
    assert [(tool_call.id, tool_call.child) for tool_call in log_result.session.transcript.calls] == [("b", True)]
    assert (get_reason(log_result), get_channels(log_result)) == (None, {"tool-result", "session"})


def test_aborted_child_completes_but_truncated_child_does_not():
    kid = [make_meta("kid", source={"subagent": {"thread_spawn": {"parent_thread_id": "root"}}}), *make_task("look")]
    assert get_reason(read_records(add_ordinals(*SPAWNING), kid=add_ordinals(*kid, make_event("turn_aborted")))) is None
    assert get_reason(read_records(add_ordinals(*SPAWNING), kid=add_ordinals(*kid))) == "TURN_NOT_COMPLETED"
