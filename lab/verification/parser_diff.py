"""Finds the sessions that two versions of a parser read differently."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lab.catalog.parsers import Parser
from lab.core.errors import InputError
from lab.logs.grouping import SessionFiles
from lab.scanning.scanner import Scanner
from lab.verification.log_review.json_output import ReviewSerializer
from lab.verification.log_review.runner import ProgressCallback, Searcher, SessionJob, read_sessions


@dataclass(frozen=True, slots=True)
class SessionDifference:
    path: str
    changes: dict[str, tuple[Any, Any]]
    """Each field of the session's document that differs, with its value under the first and the second parser."""


def select_comparable_sessions(sessions: Sequence[SessionFiles], first: Parser, second: Parser) -> list[SessionFiles]:
    """Return the `sessions` of the host that both `first` and `second` read."""
    if first.host != second.host:
        raise InputError(f"{first.id} and {second.id} read the logs of different hosts. Name two parsers of one host.")
    host_sessions = [session for session in sessions if session.root.host == first.host]
    if not host_sessions:
        raise InputError(f"No {first.host} log is at these paths.")
    return host_sessions


def iter_differences(
    sessions: Sequence[SessionFiles],
    parsers: tuple[Parser, Parser],
    canaries: Mapping[str, str],
    paths: Sequence[Path],
    on_progress: ProgressCallback,
) -> Iterator[SessionDifference]:
    """Read each of `sessions`, found at `paths`, with both `parsers`, and yield those whose results differ."""
    serializer = ReviewSerializer(paths, Scanner(canaries), is_searched=bool(canaries))
    jobs = [SessionJob(session, parser) for session in sessions for parser in parsers]
    documents = map(serializer.serialize_session, read_sessions(jobs, Searcher(canaries), on_progress))
    for first, second in zip(documents, documents, strict=True):
        changes = {key: (first[key], second[key]) for key in first if key != "parser" and first[key] != second[key]}
        if changes:
            yield SessionDifference(first["path"], changes)
