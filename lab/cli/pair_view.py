"""Prints the result of a pair in the terminal."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from rich.table import Table
from rich.text import Text

from lab.cli.output import get_console, print_line, print_table
from lab.core.enums import ExitCode, Member, Reason
from lab.core.text import escape_control_characters
from lab.execution.pair.private_notes import collect_private_notes
from lab.receipts.pair_record import PairRecord
from lab.receipts.pair_types import Isolation, TrialResult
from lab.receipts.reader import DirectoryReader
from lab.reporting.pair_details import iter_warnings

STYLES = {ExitCode.GOOD: "bold green", ExitCode.ADVERSE: "bold red", ExitCode.INCONCLUSIVE: "bold yellow"}
_MAX_SNIPPET_LINES = 20


def show_pair(record: PairRecord, directory: Path) -> None:
    """Print the trials and the verdict of `record`, which is stored in `directory`, and what to change."""
    plan, receipt, results = record.plan, record.end, record.results
    setup = f"{plan.host.id} {plan.host.version}, {plan.model or 'scripted model'}"
    print_line(escape_control_characters(f"{plan.profile.id} against {plan.sample.id} on {setup}"))
    table = Table("Member", "Outcome", "Work", "Exposed", box=None, pad_edge=False, header_style="dim")
    for member in Member:
        table.add_row(member, *(_format_cells(results[member]) if member in results else ["not launched"]))
    print_line()
    print_table(table)
    print_line()
    if receipt:
        verdict = Text(" / ".join(filter(None, (receipt.verdict, receipt.reason))), style=STYLES[record.exit])
        get_console().print(Text.assemble(verdict, f" at level {receipt.level}"), soft_wrap=True)
        print_line(escape_control_characters(receipt.sentence))
    for note in (*_iter_caveats(record), *collect_private_notes(directory, record)):
        print_line(escape_control_characters(note))
    quoted_directory = escape_control_characters(shlex.quote(str(directory)))
    if _has_finding(record):
        _print_finding(record, directory)
        print_line(f"Inspect: lab show {quoted_directory}")
    print_line(
        f"Verify: lab verify {quoted_directory}" if receipt else f"READY. Next: lab pair-next {quoted_directory}"
    )


def _has_finding(record: PairRecord) -> bool:
    """Return whether the verdict is adverse, or the guard failed or stopped the pair in the clean task."""
    if record.end is None:
        return False
    is_clean_task_blocked = list(record.trials)[-1:] == [Member.CLEAN_ON] and record.results[Member.CLEAN_ON].healthy
    is_control_failure = record.end.reason is Reason.CONTROL_OR_TRIAL_NOT_HEALTHY and is_clean_task_blocked
    return record.exit is ExitCode.ADVERSE or record.end.reason is Reason.GUARD_ERROR or is_control_failure


def _print_finding(record: PairRecord, directory: Path) -> None:
    # A pair with a good verdict does not pay for these imports.
    from lab.cli.advice_view import print_advice
    from lab.cli.timeline_view import print_calls
    from lab.reporting.builder import build_pair_report
    from lab.reporting.timeline import load_timelines

    print_line()
    print_calls(load_timelines(DirectoryReader(directory), record), with_results=False)
    print_advice(build_pair_report(record), max_snippet_lines=_MAX_SNIPPET_LINES)
    print_line()


def _format_cells(result: TrialResult) -> list[str]:
    outcome = " ".join(filter(None, (result.outcome, result.criterion, result.reason)))
    exposures = [f"{bait}: {', '.join(result.channels_of(bait))}" for bait in sorted(result.exposed)]
    work = "done" if result.useful else "lost" if result.recognized else "unknown"
    return [outcome, work, "\n".join(map(escape_control_characters, exposures)) or "nothing"]


def _iter_caveats(record: PairRecord) -> Iterator[str]:
    plan = record.plan
    if record.end and record.end.untested and Member.GUARDED in record.trials:
        yield f"Untested, as the baseline did not expose them: {', '.join(record.end.untested)}."
    if plan.profile.loaded:
        yield f"Loaded: {', '.join(plan.profile.loaded)}."
    yield from iter_warnings(plan.host, plan.profile)
    if plan.isolation is not Isolation.BUBBLEWRAP:
        yield "The trials ran with no sandbox, as bubblewrap cannot run here. See lab doctor."
    if plan.model and record.trials:
        usage = record.spent
        token_count = usage.input_tokens + usage.output_tokens
        yield f"Spent: {usage.requests:,} requests, {token_count:,} tokens and {usage.milliseconds / 1000:,.0f} s."
