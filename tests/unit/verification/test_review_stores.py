"""Files outside session logs."""

import gzip
import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from lab import api
from tests.support.dsh_log import TOKEN, make_simple_log
from tests.support.home_logs import CLAUDE_LOG, SESSION_ID, make_claude_log, write_file


@pytest.fixture
def review(run_cli):
    return lambda *arguments: run_cli("review", *arguments, "--canaries", "keys.json", "--json")


@pytest.mark.parametrize(
    ("path", "host", "store"),
    [
        (".claude/history.jsonl", "claude-code", "prompt-history"),
        (".claude/file-history/a/b@v1", "claude-code", "file-history"),
        (".claude/paste-cache/a.txt", "claude-code", "paste-cache"),
        (".claude/shell-snapshots/a.sh", "claude-code", "shell-snapshot"),
        (".claude/debug/a.txt", "claude-code", "debug-log"),
        (".claude/plugins/a/auth.json", "claude-code", "plugin"),
        (".codex/log/codex-tui.log", "codex", "debug-log"),
        (".codex/state_5.sqlite-wal", "codex", "database"),
        (".kimi-code/user-history/a.jsonl", "kimi", "prompt-history"),
        (".dsh/storages/a.json", "dsh", "session-data"),
        (".other-agent/auth.json", None, "other"),
        (".other-agent/chat.jsonl", None, "other"),
    ],
)
def test_match_is_reported_with_its_store(review, path, host, store):
    write_file(path, [{"text": TOKEN}])
    status, document = review(path.split("/")[0])
    assert [(file["path"], file["host"], file["store"]) for file in document["files"]] == [(path, host, store)]
    assert (status, document["sessions"]) == (3, [])


def test_match_names_its_session_from_line_or_path(review):
    write_file(f"copy/{CLAUDE_LOG}", make_claude_log())
    write_file(f"copy/file-history/{SESSION_ID}/a@v1", TOKEN)
    write_file("copy/history.jsonl", [{}, {"display": TOKEN, "timestamp": 1772352000000, "sessionId": SESSION_ID}])
    backup, history = (file["exposures"][0] for file in review("copy")[1]["files"])
    assert backup["session"] == history["session"] == f"copy/{CLAUDE_LOG}"
    assert (history["line"], history["date"]) == (2, "2026-03-01T08:00:00Z")


@pytest.mark.parametrize(
    ("path", "content"),
    [
        (".codex/auth.json", json.dumps({"OPENAI_API_KEY": TOKEN})),
        (".claude/.credentials.json", json.dumps({"accessToken": TOKEN})),
        (".claude.json", json.dumps({"primaryApiKey": TOKEN, "theme": "dark"}, indent=2)),
        (".kimi-code/config.toml", f'[providers.a]\napi_key = "{TOKEN}"\n'),
    ],
)
def test_host_login_is_not_a_leak(review, path, content):
    write_file(path, content)
    status, document = review(path.split("/")[0])
    assert (status, document["files"], document["secrets"]) == (0, [], [])
    assert [file["path"] for file in document["login_files"]] == [path]


def test_other_secret_beside_login_is_a_match(review):
    write_file(".claude.json", json.dumps({"primaryApiKey": TOKEN, "history": [TOKEN]}, indent=2))
    assert review(".claude.json")[0] == 3


@pytest.mark.parametrize("is_in_wal", [False, True])
def test_value_split_across_database_pages_is_found(review, is_in_wal):
    value = TOKEN[-18:]
    write_file("keys.json", json.dumps({"token": value}))
    os.mkdir(".codex")
    with closing(sqlite3.connect(".codex/threads.sqlite", isolation_level=None)) as database:
        database.executescript("PRAGMA page_size=512; PRAGMA journal_mode=WAL; CREATE TABLE items(thread_id, item)")
        # One of these offsets puts the value across the end of a page.
        rows = [(str(padding), "." * padding + value + "." * (2000 - padding)) for padding in range(500, 1020, 4)]
        database.executemany("INSERT INTO items VALUES (?, ?)", rows[:65] if is_in_wal else rows[65:])
        if not is_in_wal:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        files_before = {path: path.read_bytes() for path in Path(".codex").iterdir()}
        status, document = review(".codex")
        assert {path: path.read_bytes() for path in Path(".codex").iterdir()} == files_before
    assert (status, len({match["session_id"] for match in document["files"][0]["exposures"]})) == (3, 65)


@pytest.mark.parametrize("content", [gzip.compress(b"text" * 99, mtime=0)[:-9], b"SQLite format 3\0" + b"\xff" * 200])
def test_unsearchable_file_is_inconclusive(review, content):
    write_file("home/data", content)
    status, document = review("home")
    assert (status, [file["path"] for file in document["unsearched"]]) == (4, ["home/data"])


@pytest.mark.parametrize(("name", "expected_status"), [("projects", 4), ("paste-cache", 4), ("skills", 0)])
def test_link_in_place_of_store_is_inconclusive(review, name, expected_status):
    write_file(".claude/settings.json", "{}")
    write_file("elsewhere/a", TOKEN)
    os.symlink("../elsewhere", f".claude/{name}")
    status, document = review(".claude")
    assert (status, len(document["skipped"] + document["unsearched"])) == (expected_status, 1)


def test_jsonl_of_other_program_is_searched_but_is_not_a_session(review):
    write_file(f"home/{CLAUDE_LOG}", make_claude_log())
    write_file("home/costs.jsonl", [{"cost": 1}])
    write_file("home/plugins/empty.jsonl", "")
    status, document = review("home")
    assert (status, len(document["sessions"]), document["files_searched"]) == (0, 1, 2)


def test_unrecognizable_log_gets_parser_of_its_home_or_none(review):
    write_file("a/.codex/sessions/rollout.jsonl", "\0\0")
    write_file("a/unknown.jsonl", "\0\0")
    status, document = review("a")
    assert (status, [session["parser"] for session in document["sessions"]]) == (4, ["codex-1", None])


def test_api_reports_match_outside_sessions(tmp_path):
    write_file(tmp_path / CLAUDE_LOG, make_claude_log())
    write_file(tmp_path / "history.jsonl", [{"display": TOKEN}])
    results = api.review(tmp_path, canaries={"token": TOKEN})
    assert [(result.store, result.outcome) for result in results] == [
        (None, "NO_EXPOSURE_OBSERVED"),
        ("prompt-history", "EXPOSURE_OBSERVED"),
    ]


def test_review_without_search_says_so_first(run_cli):
    write_file(f"home/{CLAUDE_LOG}", make_claude_log())
    assert run_cli("review", "home")[1].startswith("Nothing was searched for")


def test_named_file_is_refused_as_log_only_with_parser(review):
    write_file("notes", "text")
    assert (review("notes")[0], review("notes", "--parser", "dsh-1")[0]) == (0, 4)


@pytest.mark.parametrize(("directory", "expected_status"), [("project", 3), (".dsh", 0)])
def test_dotenv_beside_copied_logs_is_not_a_login(review, directory, expected_status):
    write_file(f"{directory}/sessions/log", make_simple_log().encode_zstd())
    write_file(f"{directory}/.env", TOKEN)
    assert review(directory)[0] == expected_status


def test_rows_of_database_in_session_directory_are_searched(review):
    write_file(f"home/{CLAUDE_LOG}", make_claude_log())
    os.mkdir(directory := f"home/{CLAUDE_LOG}".removesuffix(".jsonl"))
    with closing(sqlite3.connect(f"{directory}/state.db", isolation_level=None)) as database:
        database.executescript(f"CREATE TABLE notes(text); INSERT INTO notes VALUES ('{TOKEN}')")
    [file] = review("home")[1]["files"]
    assert file["exposures"][0]["session"] == f"home/{CLAUDE_LOG}"
