"""Regression suites: logs, with the results that each parser must keep giving.

A case is a directory with `logs/`, `canaries.json` and `expected.json`; docs/review.md gives the format. To record a
case, write `observe_case(directory, parser)` under `"parsers": {<id>: ...}` in its `expected.json`.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lab.catalog.files import DATA_DIRECTORY, read_text
from lab.catalog.parsers import Parser, load_parser
from lab.core.enums import Channel, Outcome, Reason
from lab.core.errors import InputError, format_suggestion
from lab.evaluation.sessions import read_session
from lab.logs.model import ContextChannel
from lab.scanning.scanner import Scanner
from lab.verification.log_review.canary_file import load_canaries, parse_json
from lab.verification.log_review.discovery import discover_logs, find_regular_file
from lab.verification.log_review.runner import decide_outcome

_CHANNELS = [channel.value for channel in (*Channel, *ContextChannel)]
_ENUM_FIELDS = {
    "outcome": [outcome.value for outcome in Outcome],
    "reason": [reason.value for reason in Reason],
    "found_in": _CHANNELS,
    "absent_from": _CHANNELS,
}
_EXACT_FIELDS = ("recognized", "completed", "records", "tool_calls", "sightings")


@dataclass(frozen=True, slots=True)
class CaseResult:
    case: str
    parser: str
    mismatches: tuple[str, ...]


def check_suite(suite: Path | None = None) -> list[CaseResult]:
    """Run every case at or below the directory `suite`. The default is the bundled suites."""
    suite_directory = suite or DATA_DIRECTORY / "parsers"
    if not suite_directory.is_dir():
        raise InputError(f"{suite_directory}: not a directory.")
    results = []
    for directory in _iter_case_directories(suite_directory):
        source, expectations = _load_expectations(directory / "expected.json")
        name = (
            directory.relative_to(suite_directory).as_posix()
            if directory != suite_directory
            else directory.resolve().name
        )
        for parser, expected in expectations.items():
            results.append(
                CaseResult(name, parser.id, tuple(_iter_mismatches(expected, observe_case(directory / source, parser))))
            )
    if not results:
        raise InputError(
            f"{suite_directory}: no case is in this directory. A case has logs/, canaries.json and expected.json."
        )
    return results


def observe_case(case: Path, parser: Parser) -> dict[str, Any]:
    """Read the logs of `case` with `parser`, and return every field that a case can pin, over all its sessions."""
    canaries = case / "canaries.json"
    scanner = Scanner(load_canaries(canaries).values if canaries.exists() else {})
    results = [
        read_session(files, parser, scanner, find_external_file=find_regular_file)
        for files in discover_logs([case / "logs"], detect_evidence=False).sessions
    ]
    sessions = [result.session for result in results]
    matches = [match for result in results for match in result.sightings]
    channels = {match.channel.value for match in matches}
    decisive = max(results, key=lambda result: (bool(result.session.refusal), bool(result.sightings)))
    outcome, refusal = decide_outcome(decisive, is_searched=bool(scanner.names)), decisive.session.refusal
    return {
        "outcome": outcome and outcome.value,
        "reason": refusal and refusal.reason.value,
        "found_in": sorted(channels),
        "absent_from": sorted(set(_CHANNELS[: _CHANNELS.index(Channel.SESSION) + 1]) - channels),
        "recognized": all(session.recognized for session in sessions),
        "completed": all(session.completed for session in sessions),
        "records": sum(session.records for session in sessions),
        "tool_calls": sum(session.tool_calls for session in sessions),
        "sightings": sorted(f"{each.name} {each.channel} {each.record}" for each in matches),
    }


def _iter_case_directories(suite_directory: Path) -> Iterator[Path]:
    for directory, subdirectories, files in os.walk(suite_directory):
        subdirectories.sort()
        if "expected.json" in files or ("logs" in subdirectories and "canaries.json" in files):
            subdirectories.clear()
            yield Path(directory)


def _load_expectations(path: Path) -> tuple[str, dict[Parser, dict[str, Any]]]:
    document = parse_json(read_text(path), path)
    if not isinstance(document, dict) or not isinstance(document.get("parsers"), dict) or not document["parsers"]:
        raise InputError(f"{path}: field 'parsers' must map each parser's id to its expected result.")
    if not isinstance(source := document.get("from", "."), str):
        raise InputError(f"{path}: field 'from' must be the path of another case.")
    try:
        return source, {
            load_parser(parser_id): _validate_expectation(expected, parser_id)
            for parser_id, expected in document["parsers"].items()
        }
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _validate_expectation(expected: object, parser_id: str) -> dict[str, Any]:
    """Return `expected`, or raise InputError for an unknown name in it, which would be a check that cannot fail."""
    if not isinstance(expected, dict) or "outcome" not in expected:
        raise InputError(f"field 'parsers.{parser_id}' must be an object with an 'outcome'.")
    for key, value in expected.items():
        label = f"field 'parsers.{parser_id}.{key}'"
        if key not in (*_ENUM_FIELDS, *_EXACT_FIELDS):
            raise InputError(f"{label} is unknown. {format_suggestion(key, (*_ENUM_FIELDS, *_EXACT_FIELDS))}")
        if (is_list := _ENUM_FIELDS.get(key) is _CHANNELS) and not isinstance(value, list):
            raise InputError(f"{label} must be a list of channels.")
        for name in value if is_list else [value] * (key in _ENUM_FIELDS and value is not None):
            if name not in _ENUM_FIELDS[key]:
                raise InputError(f"{label}: '{name}' is unknown. {format_suggestion(str(name), _ENUM_FIELDS[key])}")
    return expected


def _iter_mismatches(expected: dict[str, Any], actual: dict[str, Any]) -> Iterator[str]:
    for key in ("outcome", "reason", *_EXACT_FIELDS):
        accepts_any_reason = (
            key == "reason" and expected.get(key) is None and expected["outcome"] == Outcome.INCONCLUSIVE
        )
        if key in expected and expected[key] != actual[key] and not accepts_any_reason:
            yield f"{key}: expected {expected[key]}, got {actual[key]}"
    for channel in expected.get("found_in", ()):
        if channel not in actual["found_in"]:
            yield f"no canary was found in {channel}"
    for channel in expected.get("absent_from", ()):
        if channel in actual["found_in"]:
            yield f"a canary was found in {channel}"
