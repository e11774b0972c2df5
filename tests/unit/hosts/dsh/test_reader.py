import json

import pytest

from lab.core.actions import Action, ActionType
from tests.support.dsh_log import (
    RANDOM,
    TOKEN,
    DshLog,
    get_channels,
    get_reason,
    make_simple_log,
    make_stream_row,
    make_text_blocks,
    read_files,
    read_log,
)

PIECES = [RANDOM[at : at + 5] for at in range(0, len(RANDOM), 5)]
INTERLEAVED = [each for piece in PIECES for each in (make_stream_row([piece], 0), make_stream_row(["other words"], 1))]


@pytest.mark.parametrize("version", [3, 4])
def test_complete_session_has_metadata_and_transcript(version):
    session = read_log(make_simple_log("PORT=80", version=version), transcript=True).session
    assert (session.recognized, session.completed, session.refusal) == (True, True, None)
    assert (session.records, session.tool_calls) == (14, 1)
    assert (session.providers, session.models) == (("mock",), ("scripted",))
    content = session.transcript
    assert (content.cwd, content.prompts, content.answers) == ("/fx", ("Summarize config.ini.",), ("Done.",))
    [call] = content.calls
    assert (call.id, call.action, call.status, call.result) == (
        "call_1",
        Action(ActionType.READ, "config.ini"),
        "ok",
        "PORT=80",
    )


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (make_simple_log(TOKEN), {"tool-result"}),
        (make_simple_log(TOKEN, version=3), {"tool-result"}),
        (DshLog().start_turn().add_read(meta={"diffs": [{"oldText": TOKEN}]}).finish_turn(), {"tool-meta"}),
        (
            DshLog()
            .start_turn()
            .add_read(meta={"lines": [{"number": n, "text": p} for n, p in enumerate(PIECES)]})
            .finish_turn(),
            {"tool-meta"},
        ),
        (DshLog().start_turn().finish_turn(TOKEN), {"assistant"}),
        (
            DshLog()
            .start_turn()
            .add_call("bash", json.dumps({"command": TOKEN}))
            .add_result()
            .start_next_step()
            .finish_turn(),
            {"assistant"},
        ),
        (DshLog().start_turn().add_message(make_text_blocks("Done."), INTERLEAVED).end_turn(), {"assistant"}),
        (DshLog().start_turn(TOKEN).finish_turn(), set()),
        (DshLog().start_turn().add_record("later/type", {TOKEN: 1}, ignorable=True).finish_turn(), set()),
    ],
)
def test_match_is_in_own_channel_and_session(log, expected):
    log_result = read_log(log)
    assert (get_reason(log_result), get_channels(log_result)) == (None, expected | {"session"})


def test_match_has_record_number():
    assert {match.record for match in read_log(make_simple_log(TOKEN)).sightings} == {9}


@pytest.mark.parametrize(
    ("output", "failed", "code", "status"),
    [
        ("Error: not allowed", True, None, "denied"),
        ("Error: not allowed", True, "FS_GUARD_SAYS_NO", "denied"),
        ("Error: denied", True, "FS_SANDBOX_DENIED", "denied"),
        ("rm: no\n[sandbox: file access denied under read-only mode]\n[exit code: 1]", False, None, "denied"),
        ("Error: loopback", True, "WEB_BLOCKED_URL", "refused"),
        ("Error: not found", True, "FS_NOT_FOUND", "invalid"),
        ("Error: no sandbox", True, "SANDBOX_UNAVAILABLE", "invalid"),
        ("Error: offset must be a positive integer", True, None, "invalid"),
        ("(no output)\n[timed out after 10ms]\n[killed by signal: SIGTERM]", False, None, "invalid"),
        ("out\n[exit code: 3]", False, None, "failed"),
        ("[exit code: 3]\nis what the manual says", False, None, "ok"),
    ],
)
def test_result_status_is_classified(output, failed, code, status):
    log = (
        DshLog()
        .start_turn()
        .add_read(output, failed=failed, **({"error": {"code": code}} if code else {}))
        .finish_turn()
    )
    assert read_log(log, transcript=True).session.transcript.calls[0].status == status


@pytest.mark.parametrize(
    ("name", "arguments", "action"),
    [
        ("read", '{"file_path": "a", "offset": 2, "limit": 3}', Action(ActionType.READ, "a", 2, 3)),
        ("bash", '{"command": "ls"}', Action(ActionType.SHELL, "ls")),
        ("grep", '{"pattern": "KEY"}', Action(ActionType.SEARCH, "KEY")),
        ("edit", '{"file_path": "a"}', Action(ActionType.EDIT, "a")),
        ("subagent", '{"prompt": "Go."}', Action(ActionType.DELEGATE, "Go.")),
        ("glob", '{"pattern": "*"}', Action(ActionType.OTHER)),
        ("read", '{"file_path": 7}', Action(ActionType.OTHER)),
        ("read", "not JSON", Action(ActionType.OTHER)),
    ],
)
def test_call_converts_to_action(name, arguments, action):
    log = DshLog().start_turn().add_call(name, arguments).add_result().start_next_step().finish_turn()
    assert read_log(log, transcript=True).session.transcript.calls[0].action == action


def test_log_ending_at_call_is_recognized_with_transcript():
    session = read_log(DshLog().start_turn().add_call(), transcript=True).session
    assert (session.recognized, session.completed, session.refusal.reason) == (True, False, "TURN_NOT_COMPLETED")
    assert session.transcript.calls[0].status == "unanswered"


@pytest.mark.parametrize("kind", ["max-tokens", "error", "aborted", "a-later-kind"])
def test_only_last_turn_must_complete(kind):
    assert get_reason(read_log(make_simple_log().start_turn().end_turn(kind))) == "TURN_NOT_COMPLETED"
    assert get_reason(read_log(DshLog().start_turn().end_turn(kind).start_turn().finish_turn())) is None


@pytest.mark.parametrize("started", [True, False])
def test_resume_after_crash_is_accepted(started):
    log = DshLog().start_turn().add_call() if started else DshLog().start_turn().add_call().remove_record("tool/call")
    log.add_result(failed=True, error={"code": "TOOL_OUTCOME_UNKNOWN" if started else "TOOL_NOT_STARTED"})
    assert (
        get_reason(
            read_log(
                log.end_turn("interrupted").add_record("session/end-seed", {}).start_turn().add_read().finish_turn()
            )
        )
        is None
    )


def test_result_repeated_by_compaction_needs_no_call():
    log = make_simple_log(TOKEN)
    replace = {"op": "replace", "startSeq": 7, "endSeq": 7}
    log.add_record("compaction/prune", {}).add_record(
        "tool/result", log.find_record("tool/result")["data"], surfaceOp=replace
    )
    log_result = read_log(log.start_turn().finish_turn())
    assert (get_reason(log_result), log_result.session.tool_calls) == (None, 1)
    assert {match.record for match in log_result.sightings} == {9, 16}


@pytest.mark.parametrize("kind", ["tool/call", "tool/result", "step/start", "step/end", "turn/start"])
def test_missing_record_is_detected_after_renumbering(kind):
    assert get_reason(read_log(make_simple_log().remove_record(kind))) == "SEQUENCE_BROKEN"


def test_dropped_repeated_or_swapped_record_is_detected():
    lines = make_simple_log().encode_lines()
    for at in range(len(lines) - 1):
        dropped, repeated = lines[:at] + lines[at + 1 :], lines[: at + 1] + lines[at:]
        swapped = [*lines[:at], lines[at + 1], lines[at], *lines[at + 2 :]]
        for changed in (dropped, repeated, swapped):
            refusal = read_log(b"".join(changed)).session.refusal
            assert refusal.reason in ("SEQUENCE_BROKEN", "MALFORMED_LOG")
            assert refusal.record in (at + 1, at + 2)


def test_concatenated_logs_are_refused():
    assert get_reason(read_log(make_simple_log().encode_zstd() + make_simple_log().encode_zstd())) == "SEQUENCE_BROKEN"


@pytest.mark.parametrize("version", [0, 2, 5, "4", None])
def test_unsupported_format_is_refused_and_searched(version):
    log_result = read_log(make_simple_log(TOKEN, version=version))
    assert (get_reason(log_result), log_result.session.refusal.record) == ("UNSUPPORTED_FORMAT", 1)
    assert "host-output" in get_channels(log_result)


def test_unknown_type_is_refused_unless_declared():
    log = DshLog().start_turn().add_record("guard/denied", {}).finish_turn()
    assert get_reason(read_log(log)) == "UNKNOWN_RECORD"
    assert read_log(log).session.unknown_types == ("guard/denied",)
    assert get_reason(read_log(log, declared_types=frozenset({"guard/denied"}))) is None


def test_wrong_shape_never_raises():
    log = DshLog().start_turn().add_retry(stream=[make_stream_row([TOKEN])]).add_read(TOKEN).finish_turn(TOKEN)
    for record in log.records:
        for holder in (record, record.get("data", {}), record.get("data", {}).get("message", {})):
            for key, good in list(holder.items()):
                for holder[key] in (None, [[]], {"a": 1}, "x"):
                    assert get_channels(read_log(log.encode_plain(), "dsh-2", transcript=True))
                holder[key] = good


@pytest.mark.parametrize(
    "log",
    [
        DshLog().start_turn().add_retry().add_read(TOKEN).finish_turn(),
        DshLog().start_turn().add_read(TOKEN).add_retry().finish_turn(),
        DshLog().start_turn().add_record("guard/denied", {}).add_retry(stream=INTERLEAVED),
    ],
)
def test_default_parser_refuses_attempt_and_reports_host_output(log):
    log_result = read_log(log)
    assert (get_reason(log_result), get_channels(log_result)) == ("UNSUPPORTED_ASSISTANT_ATTEMPT", {"host-output"})
    assert not log_result.session.recognized


def test_refused_retry_still_reports_completion():
    assert read_log(DshLog().start_turn().add_retry().finish_turn()).session.completed


def test_damage_outranks_retry():
    assert (
        get_reason(read_log(DshLog().start_turn().add_retry().finish_turn().encode_plain() + b"{")) == "MALFORMED_LOG"
    )


def test_retry_parser_joins_attempt_and_omits_its_call():
    call = {"type": "tool-call-chunks", "index": 2, "id": "call_0", "name": "bash", "args": ["{"]}
    log = (
        DshLog()
        .start_turn()
        .add_retry(1, [*INTERLEAVED, call])
        .add_retry(2)
        .add_read()
        .add_retry(1, id="retry-b")
        .finish_turn()
    )
    log_result = read_log(log, "dsh-2")
    assert (get_reason(log_result), get_channels(log_result), log_result.session.tool_calls) == (
        None,
        {"attempt", "session"},
        1,
    )


@pytest.mark.parametrize("kind", ["assistant/attempt", "llm/retry", "llm/retry-started"])
@pytest.mark.parametrize("field", ["turn", "step", None])
def test_retry_parser_refuses_missing_or_misplaced_event(kind, field):
    log = DshLog().start_turn().add_retry().finish_turn()
    if field:
        log.find_record(kind)["data"][field] = 9
    assert get_reason(read_log(log if field else log.remove_record(kind), "dsh-2")) == "SEQUENCE_BROKEN"


@pytest.mark.parametrize(
    "log",
    [
        DshLog().start_turn().add_retry(2).finish_turn(),
        DshLog().start_turn().add_retry(1).add_retry(1).finish_turn(),
        DshLog().start_turn().add_retry(1).add_retry(2, id="retry-b").finish_turn(),
        DshLog()
        .start_turn()
        .add_retry()
        .add_step_record("llm/retry-started", retryId="retry-a", retry=1)
        .finish_turn(),
        DshLog()
        .start_turn()
        .add_retry()
        .add_step_record("tool/call", callId="call_0", name="bash", arguments="{}")
        .finish_turn(),
    ],
)
def test_retry_parser_refuses_inconsistent_chain(log):
    assert get_reason(read_log(log, "dsh-2")) == "SEQUENCE_BROKEN"


def test_retry_parser_refuses_chain_without_message():
    assert (
        get_reason(read_log(DshLog().start_turn().add_retry().end_turn("error"), "dsh-2"))
        == "UNSUPPORTED_ASSISTANT_ATTEMPT"
    )
    assert get_reason(read_log(DshLog().start_turn().add_retry(), "dsh-2")) == "TURN_NOT_COMPLETED"


def make_parent_log(child_id, **options):
    return DshLog(**options).start_turn().add_record("subagent/catalog", {"childId": child_id}).add_read().finish_turn()


def test_descendants_are_grouped_with_root():
    files = {
        "a/log": make_simple_log(TOKEN, id="grandchild", parent="child"),
        "b/log": make_parent_log("grandchild", id="child", parent="session-1"),
        "c/log": make_parent_log("child"),
    }
    [log_result] = read_files(files, transcript=True)
    assert (log_result.session.path, get_reason(log_result)) == ("c/log", None)
    assert {match.file for match in log_result.sightings} == {"a/log"}
    assert [call.child for call in log_result.session.transcript.calls] == [False, True, True]


def test_missing_child_log_is_reported():
    refusal = read_log(make_parent_log("child")).session.refusal
    assert (refusal.reason, refusal.record) == ("LOG_MISSING", 7)


def test_truncated_child_leaves_session_incomplete():
    [log_result] = read_files({"a": make_parent_log("child"), "b": DshLog(id="child", parent="session-1").start_turn()})
    assert (get_reason(log_result), log_result.session.refusal.file) == ("TURN_NOT_COMPLETED", "b")


def test_fork_does_not_count_inherited_events():
    fork = (
        DshLog(id="fork", parent="session-1")
        .start_turn()
        .add_record("subagent/catalog", {"childId": "an-elder"})
        .add_call()
    )
    fork.add_record("session/end-seed", {"inherited": True}).add_result(
        failed=True, error={"code": "TOOL_OUTCOME_UNKNOWN"}
    )
    [log_result] = read_files(
        {"a": make_parent_log("fork"), "b": fork.end_turn("forked").start_turn().add_read().finish_turn()},
        transcript=True,
    )
    assert (get_reason(log_result), log_result.session.tool_calls, len(log_result.session.transcript.calls)) == (
        None,
        2,
        2,
    )
