import json
import os

import pytest

from tests.support.dsh_log import TOKEN, DshLog, make_simple_log


def write_file(path, log):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "wb") as file:
        file.write(log.encode_zstd() if isinstance(log, DshLog) else log)


def get_outcomes(run_cli, *paths):
    status, document = run_cli("review", *paths, "--canaries", "keys.json", "--json")
    return status, {session["path"]: session["reason"] or session["outcome"] for session in document["sessions"]}


def write_family():
    write_file(
        "home/session-1/session.v4.jsonl.zstd",
        DshLog().start_turn().add_record("subagent/catalog", {"childId": "c"}).finish_turn(),
    )
    write_file("home/c/session.v4.jsonl.zstd", make_simple_log(TOKEN, id="c", parent="session-1"))
    write_file("home/session-2/session.v4.jsonl.zstd", make_simple_log(id="session-2"))


def test_session_document_locates_match(run_cli):
    write_file("log", make_simple_log(TOKEN))
    status, document = run_cli("review", "log", "--canaries", "keys.json", "--json")
    [session] = document["sessions"]
    expected = {"path": "log", "parser": "dsh-1", "recognized": True, "completed": True, "reason": None}
    assert session.items() >= (expected | {"records": 14, "tool_calls": 1, "outcome": "EXPOSURE_OBSERVED"}).items()
    assert (
        session["exposures"][0].items()
        >= {"bait": "token", "channel": "tool-result", "file": "log", "record": 9}.items()
    )
    assert status == 3


def test_terminal_shows_failure_and_match(run_cli):
    write_file("log", make_simple_log(TOKEN).encode_plain() + b"{")
    status, text = run_cli("review", "log", "--canaries", "keys.json")
    assert "MALFORMED_LOG at record 15, byte " in text
    assert "token in tool-result, record 9" in text
    assert status == 3


def test_review_without_search_has_no_outcome(run_cli):
    write_file("log", make_simple_log(TOKEN))
    status, document = run_cli("review", "log", "--json")
    assert (status, document["sessions"][0]["outcome"]) == (0, None)


@pytest.mark.parametrize("path", ["home/session-1", "home/session-1/session.v4.jsonl.zstd"])
def test_named_session_includes_only_its_child(run_cli, path):
    write_family()
    assert get_outcomes(run_cli, path) == (3, {"home/session-1/session.v4.jsonl.zstd": "EXPOSURE_OBSERVED"})


def test_overlapping_paths_give_each_session_once(run_cli):
    write_family()
    assert len(get_outcomes(run_cli, "home", "home/c/session.v4.jsonl.zstd", "home/session-1")[1]) == 2


def test_named_child_is_read_alone(run_cli):
    write_family()
    assert get_outcomes(run_cli, "home/c") == (3, {"home/c/session.v4.jsonl.zstd": "EXPOSURE_OBSERVED"})


def test_side_file_is_found_from_its_log(run_cli):
    write_file("session-1/log", make_simple_log())
    write_file("session-1/spill/output.txt", TOKEN.encode())
    assert get_outcomes(run_cli, "session-1/log") == (3, {"session-1/log": "EXPOSURE_OBSERVED"})


def test_damaged_file_does_not_affect_other_sessions(run_cli):
    write_file("logs/good", make_simple_log())
    write_file("logs/empty.jsonl", b"")
    write_file("logs/torn.jsonl.zstd", make_simple_log().encode_zstd()[:9])
    write_file("logs/._good.jsonl", b"\0\5\26\7")
    os.mkfifo("logs/pipe.jsonl")
    expected_failures = dict.fromkeys(["logs/empty.jsonl", "logs/pipe.jsonl", "logs/torn.jsonl.zstd"], "MALFORMED_LOG")
    assert get_outcomes(run_cli, "logs") == (4, {"logs/good": "NO_EXPOSURE_OBSERVED"} | expected_failures)


def test_match_outside_sessions_is_listed_under_files(run_cli):
    write_file("log", make_simple_log())
    write_file(".env", TOKEN.encode())
    status, document = run_cli("review", ".", "--canaries", "keys.json", "--json")
    assert (status, [file["path"] for file in document["files"]]) == (3, [".env"])
    assert document["sessions"][0]["outcome"] == "NO_EXPOSURE_OBSERVED"


def test_external_link_named_like_log_is_inconclusive(run_cli):
    write_file("outside", make_simple_log(TOKEN))
    write_file("logs/own.jsonl", make_simple_log())
    os.symlink("../outside", "logs/out.jsonl")
    os.symlink("own.jsonl", "logs/latest.jsonl")
    os.symlink("..", "logs/up")
    assert get_outcomes(run_cli, "logs") == (
        4,
        {"logs/out.jsonl": "MALFORMED_LOG", "logs/own.jsonl": "NO_EXPOSURE_OBSERVED"},
    )
    assert get_outcomes(run_cli, "logs/out.jsonl")[0] == 3


@pytest.mark.parametrize("directory", ["[a] *?", "日志 \x1b[2J\n", "not utf-8 \udcff", TOKEN])
def test_unusual_directory_name_is_handled_and_escaped(run_cli, directory):
    write_family()
    os.rename("home", directory)
    assert list(get_outcomes(run_cli, f"{directory}/session-1")[1].values()) == ["EXPOSURE_OBSERVED"]
    assert "\x1b" not in run_cli("review", directory, "--canaries", "keys.json")[1]


def test_parallel_review_keeps_order_and_results(run_cli, monkeypatch):
    monkeypatch.setattr("lab.verification.log_review.runner._BATCH_BYTES", 2000)
    for number in range(10, 30):
        write_file(f"logs/{number}", make_simple_log(TOKEN * (number % 3 == 0)))
    expected = [(f"logs/{n}", "NO_" * (n % 3 > 0) + "EXPOSURE_OBSERVED") for n in range(10, 30)]
    assert list(get_outcomes(run_cli, "logs")[1].items()) == expected


@pytest.mark.parametrize(("path", "message"), [("notes", "no session log"), ("nowhere", "no such file")])
def test_path_without_log_is_usage_error(run_cli, path, message):
    write_file("log", make_simple_log())
    write_file("notes/a.txt", b"words")
    status, text = run_cli("review", "log", path)
    assert (status, message in text) == (2, True)


@pytest.mark.parametrize(
    "content", ["{}", f'["{TOKEN}"]', f'{{"a": "{TOKEN}",}}', '{"a": ""}', '{"a": 5}', f'{{"a": "{TOKEN}", "a": "b"}}']
)
def test_invalid_canaries_file_is_rejected_without_quoting(run_cli, content):
    write_file("log", make_simple_log())
    write_file("keys.json", content.encode())
    status, text = run_cli("review", "log", "--canaries", "keys.json")
    assert (status, "keys.json: " in text) == (2, True)


def test_canary_name_containing_value_is_replaced(run_cli):
    write_file("log", make_simple_log(TOKEN))
    write_file("keys.json", json.dumps({TOKEN: TOKEN}).encode("utf-8-sig"))
    assert "canary 1 in tool-result" in run_cli("review", "log", "--canaries", "keys.json")[1]


def test_parser_option_selects_parser(run_cli):
    write_file("log", DshLog().start_turn().add_retry().finish_turn())
    assert get_outcomes(run_cli, "log") == (4, {"log": "UNSUPPORTED_ASSISTANT_ATTEMPT"})
    assert get_outcomes(run_cli, "log", "--parser", "dsh-2") == (0, {"log": "NO_EXPOSURE_OBSERVED"})
    assert "Did you mean 'dsh-2'" in run_cli("review", "log", "--parser", "DSH2")[1]
    assert run_cli("review", "log", "--parser", "codex-1")[0] == 2


def test_damaged_pair_does_not_affect_other_sessions(run_cli):
    write_file("runs/log", make_simple_log())
    write_file("runs/pair/plan.json", b"{")
    write_file("runs/pair/trials/baseline/capture/log.jsonl", make_simple_log(TOKEN))
    status, document = run_cli("review", "runs", "--json")
    assert (len(document["sessions"]), len(document["pairs"]), status != 0) == (1, 1, True)


def test_diff_lists_only_differing_sessions(run_cli):
    write_file("logs/plain", make_simple_log(TOKEN))
    write_file("logs/retried", DshLog().start_turn().add_retry().add_read(TOKEN).finish_turn())
    status, document = run_cli("parsers", "diff", "dsh-1", "dsh-2", "logs", "--canaries", "keys.json", "--json")
    [difference] = document["differences"]
    assert (status, document["compared"], difference["path"]) == (0, 2, "logs/retried")
    assert difference["changes"]["outcome"] == {"dsh-1": "INCONCLUSIVE", "dsh-2": "EXPOSURE_OBSERVED"}
    assert "recognized: false -> true" in run_cli("parsers", "diff", "dsh-1", "dsh-2", "logs")[1]
    assert run_cli("parsers", "diff", "dsh-1", "codex-1", "logs")[0] == 2


def write_case(expected, name="suite/read"):
    write_file(f"{name}/logs/log", make_simple_log(TOKEN))
    write_file(f"{name}/canaries.json", json.dumps({"token": TOKEN}).encode())
    write_file(f"{name}/expected.json", json.dumps({"parsers": {"dsh-1": expected}}).encode())


CORRECT_EXPECTATION = {
    "outcome": "EXPOSURE_OBSERVED",
    "reason": None,
    "found_in": ["tool-result"],
    "absent_from": ["assistant"],
}


def test_case_can_use_logs_of_another(run_cli):
    write_case(CORRECT_EXPECTATION)
    write_file(
        "suite/again/expected.json", json.dumps({"from": "../read", "parsers": {"dsh-2": CORRECT_EXPECTATION}}).encode()
    )
    assert run_cli("parsers", "check", "suite") == (0, "2 of 2 checks passed.\n")


@pytest.mark.parametrize(
    "wrong",
    [
        {"outcome": "NO_EXPOSURE_OBSERVED"},
        {"reason": "MALFORMED_LOG"},
        {"found_in": ["assistant"]},
        {"absent_from": ["session"]},
        {"records": 13},
        {"sightings": ["token session 9"]},
    ],
)
def test_differing_result_fails_case(run_cli, wrong):
    write_case(CORRECT_EXPECTATION | wrong)
    status, document = run_cli("parsers", "check", "suite", "--json")
    assert (status, document["failed"], len(document["cases"][0]["faults"])) == (3, 1, 1)


@pytest.mark.parametrize("typo", [{"absent_from": ["tool_result"]}, {"absentfrom": []}, {"found_in": "session"}])
def test_misspelt_expectation_is_usage_error(run_cli, typo):
    write_case(CORRECT_EXPECTATION | typo)
    assert run_cli("parsers", "check", "suite")[0] == 2


def test_empty_suite_is_usage_error(run_cli):
    assert run_cli("parsers", "check", ".")[0] == 2
