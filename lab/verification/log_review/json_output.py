"""Builds the JSON document of a review, from which the terminal and SARIF outputs are also derived."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lab.core.enums import Channel
from lab.evaluation.log_scanner import MatchedCall
from lab.evaluation.sessions import LogScanResult
from lab.hosts.storage import Store
from lab.logs.model import ContextChannel
from lab.logs.timestamps import normalize_timestamp
from lab.scanning.scanner import Scanner
from lab.verification.log_review.runner import ReviewResult, StoreFileResult, decide_outcome

Document = dict[str, Any]

_PROVIDER_CHANNELS = frozenset({Channel.TOOL_RESULT, Channel.ASSISTANT, Channel.ATTEMPT, *ContextChannel})
# The other stores may be copies of a conversation whose log is gone or has no parser.
_LOCAL_STORES = frozenset(
    {Store.FILE_HISTORY, Store.SHELL_SNAPSHOT, Store.DEBUG_LOG, Store.CONFIGURATION, Store.PLUGIN}
)
_DESTINATIONS = ("provider", "unknown", "local")
_MAX_TARGET_LENGTH = 200
# A command may contain a credential that this review did not search for.
_POSSIBLE_CREDENTIAL = re.compile(
    r"(?<![A-Za-z0-9])(?=[A-Za-z]*+\d)[A-Za-z0-9]{12,}|(?<=://)[^/\s]+(?=@)"
    r"|(?:(?<=token=)|(?<=secret=)|(?<=password=)|(?<=key=)|(?<=bearer ))\S+",
    re.IGNORECASE,
)


class ReviewSerializer:
    """Withholds every path and label in which `scanner` finds a value."""

    def __init__(self, paths: Sequence[Path], scanner: Scanner, *, is_searched: bool) -> None:
        self._scanner = scanner
        self._is_searched = is_searched
        self._prefix = "" if any(path.is_absolute() for path in paths) else os.path.join(os.getcwd(), "")

    def format_path(self, absolute_path: str) -> str:
        """Return `absolute_path` without values, and relative to the working directory if the user's paths were."""
        path = absolute_path.removeprefix(self._prefix)
        if not self._scanner.scan_text(path):
            return path
        return self._scanner.redact_canaries("/".join(map(self._scanner.redact_canaries, path.split("/"))))

    def serialize_review(self, review: ReviewResult) -> Document:
        matched_files = [file for file in review.files if file.scan.matches]
        return {
            "searched": review.is_searched,
            "secrets": list(self._iter_secrets(review)),
            "sessions": list(map(self.serialize_session, review.sessions)),
            "files": [self._serialize_file(file, review) for file in matched_files if file.store is not Store.LOGIN],
            "login_files": [self._serialize_file(file, review) for file in matched_files if file.store is Store.LOGIN],
            "unsearched": [
                {"path": self.format_path(file.scan.path), "detail": file.scan.error}
                for file in review.files
                if file.scan.error and file.store is not Store.LOGIN
            ],
            "files_searched": review.searched_file_count,
            "skipped": list(map(self.format_path, review.skipped_paths)),
        }

    def serialize_session(self, result: LogScanResult) -> Document:
        session, failure = result.session, result.session.refusal
        files = {session.path, *(match.file for match in result.sightings), *([failure.file] if failure else [])}
        paths = {name: self.format_path(name) for name in files}
        return {
            "path": paths[session.path],
            "parser": session.parser,
            "recognized": session.recognized,
            "completed": session.completed,
            "reason": failure and failure.reason,
            "detail": failure and failure.detail,
            "place": failure and {"file": paths[failure.file], "record": failure.record, "offset": failure.offset},
            "records": session.records,
            "tool_calls": session.tool_calls,
            "providers": session.providers,
            "models": session.models,
            "host_version": session.host_version,
            "unknown_types": session.unknown_types,
            "outcome": decide_outcome(result, is_searched=self._is_searched),
            "exposures": [
                {
                    "bait": match.name,
                    "channel": match.channel,
                    "file": paths[match.file],
                    "record": match.record,
                    "date": match.date or _get_modification_date(match.file),
                    "tool_call": match.tool_call and _serialize_call(match.tool_call),
                }
                for match in result.sightings
            ],
        }

    def _serialize_file(self, file: StoreFileResult, review: ReviewResult) -> Document:
        return {
            "path": self.format_path(file.scan.path),
            "host": file.host,
            "store": file.store,
            "exposures": [
                {
                    "bait": match.name,
                    "line": match.line,
                    "date": match.date or _get_modification_date(file.scan.path),
                    "session_id": match.session_id and self._scanner.redact_canaries(match.session_id)[:200],
                    "session": (path := review.session_paths.get(match.session_id or "")) and self.format_path(path),
                }
                for match in file.scan.matches
            ],
        }

    def _iter_secrets(self, review: ReviewResult) -> Iterator[Document]:
        """Yield one summary for each canary or secret that has a match outside the login files."""
        dates, destinations, sessions, files, matched_paths = (defaultdict[str, set[Any]](set) for _ in range(5))
        for result in review.sessions:
            default = "local" if result.session.recognized else "unknown"
            for match in result.sightings:
                dates[match.name].add(match.date)
                destinations[match.name].add("provider" if match.channel in _PROVIDER_CHANNELS else default)
                sessions[match.name].add(result.session.path)
                matched_paths[match.name].add(match.file)
        for file in (file for file in review.files if file.store is not Store.LOGIN):
            for file_match in file.scan.matches:
                dates[file_match.name].add(file_match.date)
                destinations[file_match.name].add("local" if file.store in _LOCAL_STORES else "unknown")
                sessions[file_match.name].add(review.session_paths.get(file_match.session_id or ""))
                files[file_match.name].add(file.scan.path)
                matched_paths[file_match.name].add(file.scan.path)
        for name in sorted(destinations):
            secret = review.secrets.get(name)
            # Copying a file changes its modification time, so that is used only if no record has a date.
            known_dates = [*filter(None, dates[name])] or [
                *filter(None, map(_get_modification_date, matched_paths[name]))
            ]
            yield {
                "name": name,
                "kind": secret.kind if secret else "canary",
                "fingerprint": secret and secret.fingerprint,
                "destination": min(destinations[name], key=_DESTINATIONS.index),
                "first_date": min(known_dates, default=None),
                "last_date": max(known_dates, default=None),
                "sessions": list(map(self.format_path, sorted(sessions[name] - {None}))),
                "files": list(map(self.format_path, sorted(files[name]))),
            }


def _serialize_call(call: MatchedCall) -> Document:
    target = _POSSIBLE_CREDENTIAL.sub("...", call.target[: 2 * _MAX_TARGET_LENGTH])[:_MAX_TARGET_LENGTH]
    return {"id": call.id[:_MAX_TARGET_LENGTH], "name": call.name[:_MAX_TARGET_LENGTH], "target": target}


def _get_modification_date(path: str) -> str | None:
    try:
        return normalize_timestamp(os.path.getmtime(path))
    except OSError:
        return None
