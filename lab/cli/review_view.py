"""The terminal output of a review."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from lab.cli.output import get_console, print_line
from lab.core.enums import Outcome
from lab.core.text import escape_control_characters, format_count

Document = dict[str, Any]

_STYLES = {Outcome.EXPOSURE_OBSERVED: "bold red", Outcome.INCONCLUSIVE: "yellow", Outcome.NO_EXPOSURE_OBSERVED: "green"}
_MAX_LISTED_NUMBERS = 8
_MAX_LISTED_SESSIONS = 20
"""With more sessions than this, those without a match or a failure are only counted."""


@contextmanager
def show_progress(total_bytes: int) -> Iterator[Callable[[int], None]]:
    """Show a progress bar on a terminal. It has no refresh thread, since worker processes are forked meanwhile."""
    if not (total_bytes and sys.stderr.isatty()):
        yield lambda size: None
        return
    from rich.progress import Progress

    with Progress(console=get_console(stderr=True), transient=True, auto_refresh=False) as bar:
        task = bar.add_task("Reading logs", total=total_bytes)
        bar.refresh()
        yield lambda size: bar.update(task, advance=size, refresh=True)


def show_review(review: Document) -> None:
    """Print the JSON document `review`: details first, then one line for each secret, then the counts."""
    sessions = review["sessions"]
    if sessions and not review["searched"]:
        print_line(
            "Nothing was searched for, so this does not show that the logs are free of secrets. "
            "Add --secrets, or --canaries FILE.",
            style="yellow",
        )
    if review["skipped_canaries"]:
        _print_entry(f"Skipped as empty or not secret: {', '.join(review['skipped_canaries'])}.")
    for session in sessions:
        if len(sessions) <= _MAX_LISTED_SESSIONS or session["reason"] or session["exposures"]:
            heading = f"{session['outcome'] or 'READ'}  {session['path']}"
            _print_entry(heading, _iter_session_lines(session), _STYLES.get(session["outcome"]))
    for file in review["files"]:
        _print_entry(f"{Outcome.EXPOSURE_OBSERVED}  {file['path']}", _iter_file_lines(file), "bold red")
    for file in review["unsearched"]:
        _print_entry(f"{Outcome.INCONCLUSIVE}  {file['path']}", [f"not fully searched: {file['detail']}."], "yellow")
    for file in review["login_files"]:
        names = ", ".join(dict.fromkeys(match["bait"] for match in file["exposures"]))
        _print_entry(f"LOGIN  {file['path']}", [f"the login file of {file['host']}, not a leak: {names}"])
    if review["secrets"]:
        _print_entry(f"{format_count(len(review['secrets']), 'secret')} found:", map(_format_secret, review["secrets"]))
    for line in _iter_summary_lines(review):
        print_line(line)


def _print_entry(heading: str, lines: Iterable[str] = (), style: str | None = None) -> None:
    print_line(escape_control_characters(heading), style=style)
    if text := "\n".join(f"  {escape_control_characters(line)}" for line in lines):
        print_line(text)


def _iter_summary_lines(review: Document) -> Iterator[str]:
    if sessions := review["sessions"]:
        counts = Counter(session["outcome"] or "read" for session in sessions)
        outcomes = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items())
        yield f"{format_count(len(sessions), 'session')}: {outcomes}."
    if review["files_searched"]:
        unsearched = f", {len(review['unsearched']):,} not fully searched" if review["unsearched"] else ""
        file_count = format_count(review["files_searched"], "other file")
        yield f"{file_count}: {len(review['files']):,} with a match{unsearched}."
    if review["skipped"]:
        description = ", since links and special files are not opened" if review["searched"] else " outside any session"
        yield f"Not searched: {format_count(len(review['skipped']), 'file')}{description}. --json lists each."


def _format_secret(secret: Document) -> str:
    from lab.verification.log_review.sarif_output import DESTINATION_PHRASES

    dates = " to ".join(dict.fromkeys(date[:10] for date in (secret["first_date"], secret["last_date"]) if date))
    counts = [
        format_count(len(secret[key]), noun)
        for key, noun in (("sessions", "session"), ("files", "other file"))
        if secret[key]
    ]
    return f"{secret['name']} {DESTINATION_PHRASES[secret['destination']]}: {', '.join(filter(None, [dates, *counts]))}"


def _iter_session_lines(session: Document) -> Iterator[str]:
    yield ", ".join(
        [
            session["parser"] or "unknown host",
            "recognized" if session["recognized"] else "not recognized",
            "completed" if session["completed"] else "not completed",
            format_count(session["records"], "record"),
            format_count(session["tool_calls"], "tool call"),
            *(f"provider {name}" for name in session["providers"]),
            *(f"model {name}" for name in session["models"]),
        ]
    )
    if location := session["place"]:
        labels = {"record": location["record"], "byte": location["offset"]}
        position = ", ".join(f"{label} {number}" for label, number in labels.items() if number is not None)
        yield f"{session['reason']} at {position}{_format_file_suffix(location['file'], session)}: {session['detail']}."
    if session["unknown_types"]:
        yield f"unknown record types: {', '.join(session['unknown_types'])}"
    groups = defaultdict[tuple[str, str, str], list[Document]](list)
    for match in session["exposures"]:
        groups[match["bait"], match["channel"], match["file"]].append(match)
    for (name, channel, path), matches in groups.items():
        position = _format_numbers("record", [match["record"] for match in matches])
        origin = _format_origin(matches[0]) if channel != "session" or len(groups) == 1 else ""
        yield f"{name} in {channel}{position}{_format_file_suffix(path, session)}{origin}"


def _iter_file_lines(file: Document) -> Iterator[str]:
    groups = defaultdict[tuple[str, str | None], list[Document]](list)
    for match in file["exposures"]:
        groups[match["bait"], match["session_id"]].append(match)
    store = f"{file['store']} of {file['host']}" if file["host"] else "this file"
    for (name, session_id), matches in groups.items():
        position = _format_numbers("line", [match["line"] for match in matches])
        session = f", session {session_id}" if session_id else ""
        yield f"{name} in {store}{position}{session}{_format_origin(matches[0])}"


def _format_numbers(label: str, numbers: list[int | None]) -> str:
    texts = [str(number) for number in numbers if number]
    suffix = " and more" if len(texts) > _MAX_LISTED_NUMBERS else ""
    return f", {label} {', '.join(texts[:_MAX_LISTED_NUMBERS])}{suffix}" if texts else ""


def _format_origin(match: Document) -> str:
    call = match.get("tool_call")
    parts = filter(None, (match["date"], call and f"{call['name']} {call['target'][:80]}".strip()))
    return f" ({text})" if (text := ", ".join(parts)) else ""


def _format_file_suffix(path: str, session: Document) -> str:
    return "" if path == session["path"] else f" of {path}"
