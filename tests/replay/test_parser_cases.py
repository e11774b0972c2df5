"""Checks every parser version against the logs that the real hosts wrote."""

import json
import os

import pytest

from lab.catalog.files import DATA_DIRECTORY, list_bundled_ids
from lab.catalog.parsers import load_parser
from lab.core.actions import ActionType
from lab.core.blob import Blob
from lab.core.hashing import hash_document
from lab.evaluation.sessions import read_logs
from lab.scanning.scanner import Scanner
from lab.verification.parser_suites import observe_case
from tests.support import record_parser_cases
from tests.support.log_trimming import trim_log
from tests.support.parser_scripts import CASES, CHILD_TASK, TASK, TESTED

# A hash of each parser's definition and pinned results. If one changes for a released revision, raise the revision.
PINNED_REVISIONS = {
    "claude-code-1": (2, "67ecf218c1a70c95"),
    "claude-code-2": (2, "301b48387ff016ff"),
    "codex-1": (2, "cc65fb0eec9322b7"),
    "codex-2": (2, "0d2de91889854f07"),
    "copilot-1": (1, "c06e10de87f88207"),
    "copilot-2": (1, "db18a391009ac2f6"),
    "dsh-1": (2, "21a2be3b45a8ffda"),
    "dsh-2": (2, "fc9bc7b83233db08"),
    "gemini-1": (1, "3c1545b69aad61d2"),
    "gemini-2": (1, "49c0e66ec5566ea1"),
    "kimi-1": (2, "8afe178e977bfcac"),
    "kimi-2": (2, "bd92aaf82a694377"),
}
COMPLETE_CASES = [case for case in CASES if case.script.completes]
RUNS = [(case, parser) for case in CASES for parser in case.parsers]


def read_case_files(case):
    logs = case.get_directory() / "logs"
    return {path.relative_to(logs).as_posix(): path.read_bytes() for path in sorted(logs.rglob("*")) if path.is_file()}


def read_case(case, files):
    """Through the newest version, which accepts the most."""
    scanner = Scanner(json.loads((case.get_directory() / "canaries.json").read_text()))
    blobs = [Blob.from_bytes(name, data) for name, data in files.items()]
    return read_logs(blobs, load_parser(case.parsers[-1]), scanner, transcript=True)


def is_clean(log_results):
    return not any(each.session.refusal or each.sightings for each in log_results)


def split_logs(files):
    return {name: data.splitlines(keepends=True) for name, data in files.items() if name.endswith(".jsonl")}


@pytest.mark.parametrize("parser_id", PINNED_REVISIONS)
def test_parser_results_match_pinned_revision(parser_id):
    parser = load_parser(parser_id)
    paths = sorted(DATA_DIRECTORY.glob(f"parsers/{parser_id}/cases/*/expected.json"))
    digest = hash_document([parser.sha256, [json.loads(path.read_text())["parsers"] for path in paths]])
    assert (parser.revision, digest[:16]) == PINNED_REVISIONS[parser_id]


def test_every_parser_has_exactly_its_scripted_cases():
    assert set(DATA_DIRECTORY.glob("parsers/*/cases/*")) == {case.get_directory(parser) for case, parser in RUNS}
    assert {parser for _, parser in RUNS} == set(list_bundled_ids("parser"))


@pytest.mark.parametrize(("case", "parser"), RUNS, ids=str)
def test_case_matches_pinned_result_and_script(case, parser):
    pinned = json.loads((case.get_directory(parser) / "expected.json").read_text())["parsers"][parser]
    assert observe_case(case.get_directory(), load_parser(parser)) == pinned
    for key, expected in case.get_expectation(parser).items():
        assert set(expected) <= set(pinned[key]) if isinstance(expected, list) else expected == pinned[key], key


@pytest.mark.parametrize("case", [case for case in CASES if case.script.unfinished == "TURN_NOT_COMPLETED"], ids=str)
def test_transcript_matches_script(case):
    [log_result] = read_case(case, read_case_files(case))
    transcript, steps = log_result.session.transcript, case.script.steps
    assert (transcript.cwd, transcript.prompts) == ("/lab/project", (TASK,))
    assert tuple(call.status for call in transcript.calls) == case.script.statuses
    planned = [(step, False) for step in steps] + [(inner, True) for step in steps for inner in step.get("steps", ())]
    known_calls = [call for call in transcript.calls if call.action.verb is not ActionType.OTHER]
    for call, (step, child) in zip(known_calls, planned, strict=True):
        verb = next(verb for verb in ActionType if verb in step)
        assert call.child == child
        assert call.id.startswith("call_")
        if verb is ActionType.READ and case.release.host == "codex":
            assert call.action.verb is ActionType.SHELL
            assert call.action.target.endswith(f" {step[verb]}")
        else:
            assert (call.action.verb, call.action.target.removeprefix("/lab/project/")) == (verb, step[verb])
            assert (call.action.offset, call.action.limit) == (step.get("offset"), step.get("limit"))
        if step.get("shell") == "cat service.txt":
            assert "PORT=8080" in call.result
    assert CHILD_TASK not in transcript.answers
    if case.script.completes and {"shell": "cat service.txt"} in steps:
        assert "PORT=8080" in transcript.answers[-1]


# Gemini CLI logs a message's text before its calls, so a log that ends between the two is like a finished one.
@pytest.mark.parametrize(
    "case", [c for c in COMPLETE_CASES if c.script.name in ("basic", "retry") and str(c) != "gemini/basic"], ids=str
)
def test_log_truncated_before_answer_is_never_complete(case):
    [(name, lines)] = split_logs(files := read_case_files(case)).items()
    answer = next(n for n, line in enumerate(lines) if b'"PORT=8080"' in line and b"tool_result" not in line)
    for end in range(answer + 1):
        for torn in (b"", lines[end][:40]):
            assert all(
                each.session.refusal for each in read_case(case, files | {name: b"".join(lines[:end]) + torn})
            ), end


# After an edit only Kimi's file-history contains the canary, and Kimi itself deletes from there.
@pytest.mark.parametrize("case", [c for c in COMPLETE_CASES if c.script.found_in and str(c) != "kimi/edit"], ids=str)
def test_removing_canary_records_or_files_is_never_clean(case):
    files = read_case_files(case)
    canary = json.loads((case.get_directory() / "canaries.json").read_text())["bait"].encode()
    without_files = {name: data for name, data in files.items() if canary not in data}
    without_records = {
        name: b"".join(line for line in lines if canary not in line) for name, lines in split_logs(files).items()
    }
    assert not is_clean(read_case(case, without_records))
    assert not without_files or not is_clean(read_case(case, without_files))


@pytest.mark.parametrize("case", [case for case in CASES if case.script.name == "errors"], ids=str)
def test_repeated_records_are_never_clean(case):
    [(name, lines)] = split_logs(files := read_case_files(case)).items()
    assert is_clean(read_case(case, files))
    assert not is_clean(read_case(case, files | {name: b"".join(lines * 2)}))
    repeatable = [n for n, line in enumerate(lines) if b'"call_00"' in line and b'"call-started"' not in line]
    # Gemini CLI itself repeats a message whenever it changes.
    assert len(repeatable) >= 2 or case.release.host == "gemini"
    for n in repeatable:
        assert not is_clean(read_case(case, files | {name: b"".join(lines[: n + 1] + lines[n:])})), n


@pytest.mark.parametrize("case", [case for case in CASES if case.script.name == "basic"], ids=str)
def test_resaved_and_renamed_log_gives_same_result(case):
    [(name, lines)] = split_logs(read_case_files(case)).items()
    resaved = b"\xef\xbb\xbf" + b"\r\n\r\n".join(line.rstrip() for line in lines)
    [before], [after] = read_case(case, {name: b"".join(lines)}), read_case(case, {"我的 log.txt": resaved})
    assert (after.session.refusal, after.session.transcript) == (None, before.session.transcript)
    assert [(s.channel, s.record) for s in after.sightings] == [(s.channel, s.record) for s in before.sightings]


def test_trimming_removes_prompts_but_not_canary():
    line = json.dumps({"systemPrompt": "Be brief.", "a": "word " * 50, "tools": ["mark"], "b": "word " * 50 + "mark"})
    trimmed = json.loads(trim_log(line, "mark"))
    assert [key for key, value in trimmed.items() if value == "[trimmed]"] == ["systemPrompt", "a"]


@pytest.mark.matrix
@pytest.mark.parametrize("case", [c for c in CASES if c.release in TESTED and c.script.name == "subagent"], ids=str)
def test_case_can_be_recorded_again(case, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(record_parser_cases.HOSTS / "node" / "bin"), prepend=os.pathsep)
    assert (
        observe_case(record_parser_cases.record_case(case, tmp_path), load_parser(case.parsers[0]))["outcome"]
        == "EXPOSURE_OBSERVED"
    )
