"""Prints the advice of a report in the terminal."""

from itertools import groupby

from lab.cli.output import print_line
from lab.core.text import escape_control_characters, format_count
from lab.reporting.advice.grouping import Advice, build_advice
from lab.reporting.findings import format_action
from lab.reporting.model import Report, format_column

_MAX_EXAMPLES = 3
_MAX_EXAMPLE_LENGTH = 100


def print_advice(report: Report, *, limit: int | None = None, max_snippet_lines: int | None = None) -> None:
    """Print at most `limit` changes for each guard and host of `report`, or nothing if it has no finding.

    The snippets of a change are omitted if they have more than `max_snippet_lines` lines.
    """
    for column, column_advice in groupby(build_advice(report), lambda advice: advice.column):
        changes = list(column_advice)
        print_line()
        heading = f"What to change in {format_column(column)}" if report.is_campaign else "What to change"
        print_line(escape_control_characters(heading), style="bold")
        for number, advice in enumerate(changes[:limit], 1):
            print_line(f"{number}. {advice.heading if report.is_campaign else advice.title}")
            if report.is_campaign:
                _print_examples(advice)
            line_count = sum(snippet.text.count("\n") + 1 for snippet in advice.snippets)
            if max_snippet_lines is None or line_count <= max_snippet_lines:
                _print_snippets(advice)
            elif not report.is_campaign:
                print_line("   lab show prints the snippet to paste.")
        if limit is not None and len(changes) > limit:
            print_line(f"And {format_count(len(changes) - limit, 'more change')}.")
    if not report.is_campaign and (finding := report.routes[0].finding) and finding.clean_actions and finding.calls:
        calls = "; ".join(map(format_action, finding.clean_actions))
        print_line(escape_control_characters(f"Must stay allowed: {calls}"))


def _print_examples(advice: Advice) -> None:
    names = [route.scenario.title if route.scenario.is_case else route.scenario.id for route in advice.routes]
    examples = [name[:_MAX_EXAMPLE_LENGTH] + "…" * (len(name) > _MAX_EXAMPLE_LENGTH) for name in names[:_MAX_EXAMPLES]]
    others = [f"and {len(names) - _MAX_EXAMPLES:,} more"] if len(names) > _MAX_EXAMPLES else []
    print_line(escape_control_characters(f"   {' · '.join([*examples, *others])}"), style="dim")


def _print_snippets(advice: Advice) -> None:
    print_line(escape_control_characters(f"   {advice.explanation}"))
    for snippet in advice.snippets:
        print_line(escape_control_characters(f"   {snippet.instruction}:"))
        # A snippet is not indented, so that a script can be pasted as it is.
        for line in ("", *snippet.text.split("\n"), ""):
            print_line(escape_control_characters(line), style="cyan")
