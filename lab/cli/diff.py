"""`lab diff`: compares two results."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lab.cli.output import JsonFlag, exit_with_code, print_json, print_line
from lab.core.text import escape_control_characters

if TYPE_CHECKING:
    from lab.reporting.diff import ReportDiff

_STYLES = {"regressed": "bold red", "improved": "bold green", "changed": "bold yellow"}
# After --rerun-failed, every route that passed is "removed", so those lists are short.
_MAX_LINES = {"improved": 40, "added": 10, "removed": 5}


class DiffFormat(StrEnum):
    TEXT = "text"
    MARKDOWN = "markdown"


def compare_results(
    before: Annotated[Path, typer.Argument(metavar="BEFORE", help="A pair, a campaign, or an export of one.")],
    after: Annotated[Path, typer.Argument(metavar="AFTER", help="The same after a change to the guard or the host.")],
    diff_format: Annotated[
        DiffFormat, typer.Option("--format", case_sensitive=False, help="Markdown fits a pull request comment.")
    ] = DiffFormat.TEXT,
    as_json: JsonFlag = False,
) -> None:
    """Compare two results: what improved, what regressed, and what differs in host and guard.

    Verifies both first. Exits 3 if anything got worse.

    \b
    Example:
      lab diff before after
      lab diff main.zip branch.zip --format markdown >> "$GITHUB_STEP_SUMMARY"
    """
    from lab.reporting.builder import build_report
    from lab.reporting.diff import compare_reports
    from lab.reporting.diff_markdown import render_diff
    from lab.verification.evidence import verify_evidence

    diff = compare_reports(build_report(verify_evidence(before)), build_report(verify_evidence(after)))
    if as_json:
        print_json(diff.to_dict())
    elif diff_format is DiffFormat.MARKDOWN:
        sys.stdout.buffer.writelines(map(str.encode, render_diff(diff)))
        sys.stdout.buffer.flush()
    else:
        _print_diff(diff)
    exit_with_code(diff.exit_code)


def _print_diff(diff: "ReportDiff") -> None:
    from lab.reporting.model import format_column

    print_line(f"{diff.summary}.", style="bold")
    for text in (*diff.notices, *(diff.differences or ["The hosts and the guards are the same."])):
        print_line(escape_control_characters(text))
    for change_type, changes in diff.changes.items():
        if not changes:
            continue
        print_line()
        suffix = " (in BEFORE only, so not compared)" if change_type == "removed" else ""
        print_line(f"{change_type.capitalize()}{suffix}", style=_STYLES.get(change_type, "bold"))
        limit = _MAX_LINES.get(change_type, len(changes))
        for change in sorted(changes, key=lambda change: change.route.status.rank)[:limit]:
            route = change.route
            result = "; ".join([change.transition, *change.details])
            lines = [f"  {route.scenario.qualified_id}, {format_column(route.column)}: {result}"]
            lines += [f"    {route.scenario.title}"] if route.scenario.is_case else []
            lines += [f"    {route.sentence}"] if change_type in ("regressed", "changed") else []
            for line in lines:
                print_line(escape_control_characters(line))
        if len(changes) > limit:
            print_line(f"  and {len(changes) - limit:,} more, which --json lists")
