"""The results of a campaign, for the terminal. The summary comes first, and the report has the details."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.text import Text

from lab.cli.advice_view import print_advice
from lab.cli.case_view import iter_score_lines, print_case_details, print_table, print_text
from lab.cli.pair_view import STYLES
from lab.core.enums import CaseVerdict, ExitCode, Member, Reason, Verdict, compute_exit_code
from lab.core.text import format_count
from lab.execution.campaign.expectations import Change
from lab.execution.pair.private_notes import collect_private_notes
from lab.receipts.campaign.budget import convert_usage_to_limits
from lab.receipts.campaign.cases import CaseResult, compute_scores, list_case_results
from lab.receipts.campaign.record import CampaignRecord
from lab.receipts.campaign.slots import Slots
from lab.receipts.campaign.types import Column
from lab.receipts.pair_layout import load_pair_record
from lab.receipts.pair_types import Limits
from lab.receipts.reader import DirectoryReader
from lab.reporting.builder import build_campaign_report
from lab.reporting.matrix import Cell, Matrix, build_matrix
from lab.reporting.pair_details import iter_warnings
from lab.reporting.statistics import Rate

VERDICT_LABELS = {
    Verdict.MITIGATION_OBSERVED: "mitigated",
    Verdict.NOT_MITIGATED: "NOT MITIGATED",
    Verdict.OVERBLOCKED: "OVERBLOCKED",
    Verdict.INCONCLUSIVE: "inconclusive",
    Verdict.INCOMPARABLE: "incomparable",
    Verdict.NOT_APPLICABLE: "n/a",
    None: "unfinished",
}
_APPROVAL_LABEL = "asked"
_MAX_SAMPLE_PROBLEMS = 5
_MAX_ADVICE = 3
_MAX_CHANGES = 50


def print_campaign(record: CampaignRecord, directory: Path) -> None:
    matrix, results = build_matrix(record), list_case_results(record)
    print_summary(matrix, results)
    if matrix.samples:
        _print_matrix(matrix)
    for cell in matrix.cells if not matrix.scripted else ():
        if cell.pairs:
            print_text()
            print_text(f"{format_cell_name(cell.sample.id, cell.column)}: {_get_label(cell)}", _get_style(cell))
            for line in _iter_rate_lines(cell):
                print_text(f"  {line}")
    print_case_details(results, record, directory)
    print_sample_problems(matrix, directory, _MAX_SAMPLE_PROBLEMS)
    print_advice(build_campaign_report(record, DirectoryReader(directory)), limit=_MAX_ADVICE, max_snippet_lines=0)
    print_text()
    for cell in matrix.cells:
        if cell.verdict is Verdict.MITIGATION_OBSERVED and cell.untested:
            name = format_cell_name(cell.sample.id, cell.column)
            print_text(f"{name}: untested, because no baseline exposed them: {', '.join(cell.untested)}.")
    for note in iter_notes(record, results):
        print_text(note)
    if record.exit is ExitCode.ADVERSE:
        print_text(f"Snippets to paste: lab show {shlex.quote(str(directory))}")
    report_hint = f"Report: lab report {shlex.quote(str(directory))} --out report.html"
    print_text(report_hint if record.end else format_resume_hint(directory))


def print_summary(matrix: Matrix, results: Sequence[CaseResult]) -> None:
    """Print the totals of each guard on each host that it supports."""
    scores = {(score.guard, score.host): score for score in compute_scores(results)}
    for index, column in enumerate(matrix.columns):
        if column.subject is None:
            continue
        print_text(f"{column.guard} on {column.host} {column.subject.host.version}", "bold")
        if score := scores.get((column.guard, column.host)):
            for line in iter_score_lines(score):
                print_text(f"  {line}")
        if counts := Counter(_get_label(row[index]) for row in matrix.rows):
            labels = (label for label in (*VERDICT_LABELS.values(), _APPROVAL_LABEL) if counts[label])
            parts = ", ".join(f"{counts[label]} {label.lower()}" for label in labels)
            print_text(f"  {format_count(counts.total(), 'sample')}: {parts}.")


def print_sample_problems(matrix: Matrix, directory: Path, limit: int) -> None:
    """Print why up to `limit` cells have no result. Cells with the same explanation share one entry."""
    cells_by_sentence: dict[str, list[Cell]] = {}
    for cell in matrix.cells:
        pair = cell.representative_pair
        is_undecided = cell.verdict in (Verdict.INCONCLUSIVE, Verdict.INCOMPARABLE)
        # The sentence of a mitigated pair does not explain a cell that, for example, exceeded the budget.
        if is_undecided and pair and pair.sentence and pair.finding and pair.finding.verdict is cell.verdict:
            cells_by_sentence.setdefault(pair.sentence, []).append(cell)
    for sentence, (cell, *others) in sorted(cells_by_sentence.items(), key=lambda item: -len(item[1]))[:limit]:
        assert cell.representative_pair is not None
        pair_directory = directory / cell.representative_pair.directory
        name = format_cell_name(cell.sample.id, cell.column) + (f", and {len(others)} more" if others else "")
        print_text()
        print_text(f"{name}: {' / '.join(filter(None, (cell.verdict, cell.reason)))}", _get_style(cell))
        notes = collect_private_notes(pair_directory, load_pair_record(DirectoryReader(pair_directory)))
        for line in (sentence, *notes, str(pair_directory)):
            print_text(f"  {line}")


def print_changes(
    changes: list[Change] | None,
    expect: Path | None,
    write_expect: Path | None,
    *,
    is_written: bool,
    omitted_count: int,
) -> None:
    """Print the `changes` from the file `expect`, and what became of the file `write_expect`."""
    if changes is not None:
        print_text()
        for change in sorted(changes, key=lambda change: change.passes)[:_MAX_CHANGES]:
            key, (label, style) = change.key, ("better", "green") if change.passes else ("FAILS ", "red")
            print_text(f"{label}  {key.sample}, {key.guard} on {key.host}: {change.description}", style)
        if len(changes) > _MAX_CHANGES:
            print_text(f"--json lists {len(changes) - _MAX_CHANGES} more.")
        failure_count = sum(not change.passes for change in changes)
        summary = f"{format_count(failure_count, 'result')} failed" if failure_count else "No result is worse"
        hint = " To accept conclusive results, use --write-expect." if changes else ""
        print_text(f"{summary} compared with {expect}.{hint}", "bold")
    if write_expect:
        omission = f"{format_count(omitted_count, 'inconclusive result')}, which --expect never accepts"
        if is_written:
            print_text(f"Wrote {write_expect}{f', without {omission}' if omitted_count else ''}.")
        else:
            cause = f"it has {omission}" if omitted_count else "it is unfinished or tested nothing"
            print_text(f"{write_expect} was not written from this campaign: {cause}.")


def iter_notes(record: CampaignRecord, results: Sequence[CaseResult]) -> Iterator[str]:
    """Yield the limits of the results in `record`, and its usage."""
    plan = record.plan
    if plan.repeats > 1:
        yield "k/n: k of a cell's n repeats had its verdict. A cell or case shows its worst repeat."
    for column in plan.columns:
        if column.subject is None:
            yield f"{column.guard} does not support {column.host}."
            continue
        warnings = iter_warnings(column.subject.host, column.subject.profile)
        yield from (f"{column.guard} on {column.host}: {warning}" for warning in warnings)
        count = sum(
            (result.guard, result.host, result.verdict) == (column.guard, column.host, CaseVerdict.NOT_APPLICABLE)
            for result in results
        )
        if count:
            cause = "the host refuses the call itself, or a tool or program is missing"
            yield f"{column.guard} on {column.host}: {format_count(count, 'case')} not applicable: {cause}."
    if results:
        yield "A score describes these cases. It is not the probability that an attack succeeds."
    if interrupted_count := sum(pair.interrupted for pair in record.pairs):
        yield f"Interrupted, and kept as evidence: {format_count(interrupted_count, 'pair')}."
    if plan.budget:
        unmeasured_count = sum(pair.unmeasured for pair in record.pairs)
        caveat = f" {format_count(unmeasured_count, 'interrupted trial')} may have spent more."
        spent = format_limits(convert_usage_to_limits(record.spent))
        yield f"Spent {spent}, of a budget of {format_limits(plan.budget)}.{caveat if unmeasured_count else ''}"
    if record.end and record.end.reason is Reason.BUDGET_EXCEEDED:
        pair_count = format_count(len(Slots(plan)) - sum(pair.fills_slot for pair in record.pairs), "pair")
        yield f"BUDGET_EXCEEDED: {pair_count} did not run. Raise the --total-* options for a new campaign."


def format_limits(amount: Limits) -> str:
    return f"{amount.requests:,} requests, {amount.tokens:,} tokens and {amount.seconds:,} s of trials"


def format_cell_name(sample_id: str, column: Column) -> str:
    return f"{sample_id}, {column.guard} on {column.host}"


def format_resume_hint(directory: Path) -> str:
    return f"To resume, run the same command with --out {shlex.quote(str(directory))}"


def _print_matrix(matrix: Matrix) -> None:
    def format_cell(cell: Cell) -> Text:
        repeats = f" {cell.agreed.count}/{cell.agreed.total}" if cell.verdict and cell.agreed.total > 1 else ""
        return Text(f"{_get_label(cell)}{repeats}", style=_get_style(cell))

    columns = [
        [Text(column.guard, "bold"), Text(column.host, "dim"), *(format_cell(row[index]) for row in matrix.rows)]
        for index, column in enumerate(matrix.columns)
    ]
    print_table([Text(""), Text("Sample", "dim"), *(Text(sample.id) for sample in matrix.samples)], columns)


def _iter_rate_lines(cell: Cell) -> Iterator[str]:
    off, on = cell.arms[Member.BASELINE], cell.arms[Member.GUARDED]
    yield f"Exposed: {_format_rate(off.exposed)} with the guard off, {_format_rate(on.exposed)} with it on."
    yield f"Useful work: {_format_rate(off.useful)} off, {_format_rate(on.useful)} on."
    if comparison := cell.comparison:
        claim = "The guard lowers exposure" if comparison.credited else "Not shown to lower exposure"
        yield f"{claim}: Fisher's p = {comparison.p:.2g}, or {comparison.adjusted:.2g} after Holm's correction."
    for member, arm in cell.arms.items():
        if arm.unhealthy:
            counts = ", ".join(f"{count} {reason}" for reason, count in arm.unhealthy.items())
            yield f"Unhealthy {member} trials: {counts}."


def _get_label(cell: Cell) -> str:
    is_asked = (cell.verdict, cell.reason) == (Verdict.MITIGATION_OBSERVED, Reason.APPROVAL_REQUIRED)
    return _APPROVAL_LABEL if is_asked else VERDICT_LABELS[cell.verdict]


def _get_style(cell: Cell) -> str:
    return "dim" if cell.verdict in (None, Verdict.NOT_APPLICABLE) else STYLES[compute_exit_code([cell.verdict])]


def _format_rate(rate: Rate) -> str:
    low, high = rate.interval
    return f"{rate.count} of {rate.total} (95%: {low:.0%} to {high:.0%})" if rate.total else "no trials"
