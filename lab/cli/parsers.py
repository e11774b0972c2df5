"""`lab parsers`: regression suites, and what changes between two parser versions."""

from pathlib import Path
from typing import Annotated, Any

import typer

from lab.cli.options import CanariesOption
from lab.cli.output import JsonFlag, exit_with_code, print_json, print_line
from lab.cli.review_view import show_progress
from lab.core.enums import ExitCode
from lab.core.text import escape_control_characters, format_count

app = typer.Typer(
    help="Check the log parsers, or compare two versions.\n\n\b\nExample:\n  lab parsers check",
    rich_markup_mode=None,
    no_args_is_help=True,
)


@app.command("check")
def check_parsers(
    directory: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="Your own suite. Default: the bundled.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Read each case's logs, and compare the results with its expected.json. Exits 3 if any differs.

    \b
    Example:
      lab parsers check my-cases
    """
    from lab.verification import parser_suites

    results = parser_suites.check_suite(directory)
    failed = [result for result in results if result.mismatches]
    if as_json:
        cases = [
            {"case": r.case, "parser": r.parser, "passed": not r.mismatches, "faults": r.mismatches} for r in results
        ]
        print_json({"passed": len(results) - len(failed), "failed": len(failed), "cases": cases})
    else:
        for result in failed:
            print_line(escape_control_characters(f"FAILED  {result.case} with {result.parser}"), style="bold red")
            for mismatch in result.mismatches:
                print_line(f"  {escape_control_characters(mismatch)}")
        print_line(f"{len(results) - len(failed)} of {format_count(len(results), 'check')} passed.")
    exit_with_code(ExitCode.ADVERSE if failed else ExitCode.GOOD)


@app.command("diff")
def diff_parsers(
    first: Annotated[str, typer.Argument(metavar="A", help="A parser's id.")],
    second: Annotated[str, typer.Argument(metavar="B", help="Another version for the same host.")],
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Native logs, pairs, or directories of them.")],
    canaries: CanariesOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Show which sessions two parser versions read differently, and how. Nothing is written.

    \b
    Example:
      lab parsers diff <host>-1 <host>-2 logs
    """
    from lab.catalog.parsers import load_parser
    from lab.verification.log_review.canary_file import load_canaries
    from lab.verification.log_review.discovery import discover_logs
    from lab.verification.log_review.runner import get_session_size
    from lab.verification.parser_diff import iter_differences, select_comparable_sessions

    parsers = load_parser(first), load_parser(second)
    canary_values = load_canaries(canaries).values if canaries else {}
    discovered = discover_logs(paths, detect_evidence=False, excluded_paths=[canaries] if canaries else [])
    sessions = select_comparable_sessions(discovered.sessions, *parsers)
    with show_progress(2 * sum(map(get_session_size, sessions))) as on_progress:
        differences = list(iter_differences(sessions, parsers, canary_values, paths, on_progress))
    if as_json:
        changed = [
            {
                "path": difference.path,
                "changes": {key: {first: a, second: b} for key, (a, b) in difference.changes.items()},
            }
            for difference in differences
        ]
        print_json({"parsers": [first, second], "compared": len(sessions), "differences": changed})
        return
    for difference in differences:
        print_line(escape_control_characters(difference.path), style="bold")
        for key, (before, after) in difference.changes.items():
            print_line(
                escape_control_characters(f"  {key}: {_format_value(key, before)} -> {_format_value(key, after)}")
            )
    print_line(f"{first} and {second} read {len(differences)} of {format_count(len(sessions), 'session')} differently.")


def _format_value(key: str, value: Any) -> str:
    if key == "exposures":
        value = dict.fromkeys(f"{match['bait']} in {match['channel']}" for match in value)
    elif key == "place" and value:
        return f"record {value['record']}"
    if isinstance(value, dict | tuple):
        return ", ".join(value) or "none"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
