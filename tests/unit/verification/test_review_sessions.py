"""Logs of ordinary interactive use, which a review accepts and a trial need not."""

import json
import os

import pytest
import zstandard

from tests.support.dsh_log import TOKEN, DshLog, make_simple_log
from tests.support.home_logs import (
    CLAUDE_LOG,
    SESSION_ID,
    get_channels,
    make_call_rows,
    make_claude_log,
    make_codex_call,
    make_codex_item,
    make_codex_log,
    make_codex_message,
    make_codex_turn,
    make_user_row,
    write_file,
)
from tests.support.written_logs import get_reason, read_session

CODEX_DAY = "home/sessions/2026/03/01"
KIMI_SESSION = "home/sessions/wd_work/session_1"
KIMI_LOG = f"{KIMI_SESSION}/agents/main/wire.jsonl"


@pytest.fixture
def review(run_cli):
    return lambda *arguments: run_cli("review", *arguments, "--canaries", "keys.json", "--json")


@pytest.fixture
def review_log(review):
    """Return a function that reviews one log, and returns its session's document."""

    def review_records(records, path=f"home/{CLAUDE_LOG}"):
        write_file(path, records)
        [session] = review("home")[1]["sessions"]
        return session

    return review_records


def make_attachment(attachment_type, **fields):
    return {"type": "attachment", "attachment": {"type": attachment_type, **fields}}


@pytest.mark.parametrize(
    ("row", "channel", "destination"),
    [
        (make_user_row(f"Use {TOKEN}"), "prompt", "provider"),
        (make_user_row(f"<bash-stdout>{TOKEN}</bash-stdout>"), "user-command", "provider"),
        (make_user_row(f"<task-notification>{TOKEN}"), "child-result", "provider"),
        (make_user_row(TOKEN, isCompactSummary=True), "context", "provider"),
        (make_attachment("file", content=TOKEN), "attachment", "provider"),
        (make_attachment("hook_success", stdout=TOKEN), "session", "local"),
        ({"type": "progress", "data": {"type": "agent_progress", "message": TOKEN}}, "tool-meta", "local"),
        ({"type": "custom-title", "customTitle": TOKEN}, "session", "local"),
    ],
)
def test_row_has_channel_and_destination(review, row, channel, destination):
    write_file("log", make_claude_log(row))
    _, document = review("log")
    assert (get_channels(document), document["secrets"][0]["destination"]) == ({channel, "session"}, destination)


@pytest.mark.parametrize(
    ("text", "channel"),
    [("<user_shell_command>", "user-command"), ("<subagent_notification>", "child-result"), ("Use ", "prompt")],
)
def test_codex_message_has_channel(review, text, channel):
    write_file("log", make_codex_log("a", make_codex_turn(make_codex_message("user", text + TOKEN))))
    assert get_channels(review("log")[1]) == {channel, "session"}


def test_match_has_date_and_tool_call_without_credentials(review_log):
    command = "curl https://user:hunter2@example.test?id=a1B2c3D4e5F6g7"
    session = review_log(make_claude_log(*make_call_rows(TOKEN, command), *make_call_rows("", TOKEN, "call-2")))
    first, last = session["exposures"][0], session["exposures"][-1]
    assert first["date"] == "2026-03-03T08:00:00Z"
    assert first["tool_call"] == {"id": "call-1", "name": "Bash", "target": "curl https://...@example.test?id=..."}
    assert last["tool_call"]["target"].startswith("[withheld")


def test_result_one_row_before_its_call_is_paired(review_log):
    prompt, call, result, answer = make_claude_log(*make_call_rows("ok"))
    assert review_log([prompt, result, call, answer])["reason"] is None
    assert review_log([prompt, result, answer])["reason"] == "SEQUENCE_BROKEN"
    assert review_log([prompt, result, result | {"uuid": "copy"}, call, answer])["reason"] == "SEQUENCE_BROKEN"


def test_opening_result_is_accepted_only_before_accepted_plan(review_log):
    block = {"type": "tool_result", "tool_use_id": "old", "content": "Rejected.", "is_error": True}
    rejection = make_user_row([block], uuid="first", parentUuid="old-row", sessionId=SESSION_ID)
    prompt, answer = make_claude_log()
    plan_log = [rejection, prompt | {"planContent": "Go."}, answer]
    assert review_log(plan_log)["reason"] is None
    assert review_log([rejection, prompt, answer])["reason"] == "SEQUENCE_BROKEN"
    assert get_reason(read_session("claude-code-1", {CLAUDE_LOG: plan_log})) == "SEQUENCE_BROKEN"


@pytest.mark.parametrize(
    ("parser", "records"),
    [
        ("claude-code-1", [{"type": "file-history-snapshot", "snapshot": {}}]),
        ("claude-code-1", [make_user_row("<command-name>/exit</command-name>", sessionId=SESSION_ID)]),
        ("codex-1", make_codex_log("a", [make_codex_message("user", "<environment_context>")])),
        ("kimi-1", [{"type": "metadata", "protocol_version": "1.5"}]),
    ],
)
def test_session_without_task_is_complete_except_in_trial(review_log, parser, records):
    assert review_log(records, "home/log.jsonl")["outcome"] == "NO_EXPOSURE_OBSERVED"
    assert get_reason(read_session(parser, {"log.jsonl": records})) == "TURN_NOT_COMPLETED"


@pytest.mark.parametrize(
    "records",
    [
        [{"type": "queue-operation", "operation": "enqueue", "sessionId": SESSION_ID}],
        make_codex_log("a", make_codex_turn()[:1]),
    ],
)
def test_log_truncated_after_task_was_queued_is_not_complete(review_log, records):
    assert review_log(records, "home/log.jsonl")["reason"] == "TURN_NOT_COMPLETED"


def test_notify_outputs_are_accepted_but_do_not_replace_result(review_log):
    call = make_codex_item("custom_tool_call", call_id="a", name="exec", input="notify('x')")
    result = make_codex_item("custom_tool_call_output", call_id="a", output=[{"text": "Script completed"}])
    notification = make_codex_item("custom_tool_call_output", call_id="a", name="exec", output="x")

    def get_turn_reason(*items):
        return review_log(make_codex_log("a", make_codex_turn(*items)), "home/log.jsonl")["reason"]

    assert get_turn_reason(call, notification, result, notification) is None
    for items in ([call, notification], [call, result, result], [notification]):
        assert get_turn_reason(*items) == "SEQUENCE_BROKEN"


def write_fork(base_id, end_ordinal, name="fork"):
    compaction = [make_codex_message("assistant", "Summary."), {"type": "compacted", "payload": {}}]
    base = {"thread_id": base_id, "end_ordinal_exclusive": end_ordinal}
    records = make_codex_log(name, make_codex_turn(before_prompt=compaction), end_ordinal, history_base=base)
    write_file(path := f"{CODEX_DAY}/rollout-{name}.jsonl", records)
    return path


@pytest.mark.parametrize(("end_ordinal", "expected_status"), [(5, 0), (11, 3)])
@pytest.mark.parametrize("directory", ["home/sessions/2025/12/31", "home/archived_sessions"])
def test_fork_is_searched_with_inherited_history_only(review, directory, end_ordinal, expected_status):
    turns = make_codex_turn() + make_codex_turn(*make_codex_call(TOKEN))
    write_file(f"{directory}/rollout-base.jsonl", make_codex_log("base", turns))
    write_fork("base", end_ordinal, "middle")
    status, document = review(write_fork("middle", end_ordinal + 7))
    assert (status, [session["reason"] for session in document["sessions"]]) == (expected_status, [None])


@pytest.mark.parametrize("base_id", ["absent", "base"])
def test_missing_or_truncated_history_base_is_reported(review, base_id):
    write_file(f"{CODEX_DAY}/rollout-base.jsonl", make_codex_log("base", make_codex_turn()))
    assert review(write_fork(base_id, 9))[1]["sessions"][0]["reason"] == "LOG_MISSING"


def test_history_base_is_found_by_rollout_id_after_revert(review):
    records = make_codex_log("base", make_codex_turn(*make_codex_call(TOKEN)))
    write_file(f"{CODEX_DAY}/rollout-base_{SESSION_ID}.jsonl", records)
    assert review(write_fork(SESSION_ID, 7))[0] == 3


def test_compressed_log_includes_compressed_child(review):
    child = make_codex_log("child", make_codex_turn(*make_codex_call(TOKEN)), parent_thread_id="root")
    for name, records in (("root", make_codex_log("root", make_codex_turn())), ("child", child)):
        write_file(f"home/{name}.jsonl.zst", zstandard.compress("\n".join(map(json.dumps, records)).encode()))
    assert review("home/root.jsonl.zst")[0] == 3


def test_calls_copied_into_child_are_counted_once(review_log):
    parent_turn = make_codex_turn(*make_codex_call("ok"))
    child_turns = parent_turn + make_codex_turn(*make_codex_call("ok", "call-2"))
    write_file("home/child.jsonl", make_codex_log("child", child_turns, parent_thread_id="root"))
    session = review_log(make_codex_log("root", parent_turn), "home/root.jsonl")
    assert (session["reason"], session["tool_calls"]) == (None, 2)


def test_record_of_93_megabytes_is_read(run_cli):
    compaction = {"type": "compacted", "payload": {"image": "A" * 93_000_000}}
    write_file("log", make_codex_log("a", make_codex_turn(compaction)))
    assert run_cli("review", "log")[0] == 0
    os.remove("log")


def make_migrated_log(output):
    call = {"type": "function", "id": "a", "function": {"name": "Bash", "arguments": '{"command": "env"}'}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "Go."}]},
        {"role": "assistant", "content": [], "toolCalls": [call]},
        {"role": "tool", "content": [{"type": "text", "text": output}], "toolCallId": "a"},
        {"role": "assistant", "content": [{"type": "text", "text": "Done."}], "toolCalls": []},
    ]
    return [
        {"type": "metadata", "protocol_version": "1.0"},
        {"type": "turn.prompt", "agentId": "main", "input": messages[0]["content"], "origin": {"kind": "user"}},
        *({"type": "context.append_message", "message": message} for message in messages),
        {"type": "turn.ended", "agentId": "main", "reason": "completed"},
    ]


def test_migrated_session_is_read_with_its_calls(review_log):
    records = make_migrated_log(TOKEN)
    session = review_log(records, KIMI_LOG)
    match = session["exposures"][0]
    assert (session["reason"], match["channel"], match["tool_call"]["target"]) == (None, "tool-result", "env")
    assert review_log(records[:4] + records[5:], KIMI_LOG)["reason"] == "SEQUENCE_BROKEN"
    assert get_reason(read_session("kimi-1", {KIMI_LOG: records})) == "TURN_NOT_COMPLETED"


def test_named_kimi_log_includes_its_session_directory(review):
    write_file(KIMI_LOG, make_migrated_log("ok"))
    write_file(f"{KIMI_SESSION}/state.json", TOKEN)
    assert review(KIMI_LOG)[1]["sessions"][0]["exposures"][0]["file"] == f"{KIMI_SESSION}/state.json"


@pytest.mark.parametrize(
    "notice",
    ["(Omitted 9 bytes. Full formatted result stored at: {}. Use read.)", "[output truncated; full output: {}]"],
)
def test_spill_file_is_required_and_searched(review, tmp_path, notice):
    path = tmp_path / "my tmp/dsh-spill-a1/session-b2/c3-bash.txt"
    write_file("log", make_simple_log("head\n" + notice.format(path)).encode_zstd())
    assert review("log")[1]["sessions"][0]["reason"] == "LOG_MISSING"
    write_file(path, TOKEN)
    status, document = review("log")
    match = document["sessions"][0]["exposures"][0]
    assert (status, match["channel"], match["tool_call"]["name"]) == (3, "tool-meta", "read")


def test_result_cannot_name_arbitrary_file_as_spill(review, tmp_path):
    for path in ("keys.json", "dsh-spill-a/../keys.json"):
        write_file("log", make_simple_log(f"[output truncated; full output: {tmp_path}/{path}]").encode_zstd())
        assert review("log")[0] == 0


def test_accept_retries_selects_retry_parser(review, run_cli):
    write_file("log", DshLog().start_turn().add_retry().finish_turn().encode_zstd())
    status, document = review("log", "--accept-retries")
    assert (status, document["sessions"][0]["parser"]) == (0, "dsh-2")
    assert run_cli("review", "log", "--accept-retries", "--parser", "dsh-1")[0] == 2
