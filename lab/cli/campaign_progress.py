"""The progress of a campaign, on stderr."""

from collections import Counter
from pathlib import Path
from typing import Self

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from lab.cli.campaign_view import VERDICT_LABELS, format_cell_name, format_limits, format_resume_hint
from lab.cli.output import get_console
from lab.core.enums import CaseVerdict
from lab.core.text import escape_control_characters, format_count
from lab.receipts.campaign.budget import compute_campaign_ceiling
from lab.receipts.campaign.record import CampaignRecord, PairSummary
from lab.receipts.campaign.slots import Slot, Slots

_CASES_PER_PAIR = 10
"""About this many cases take as long as the pair of one sample."""


class CampaignProgress:
    """Shows a progress bar on a terminal, and otherwise prints a line for each pair that finishes."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._console = get_console(stderr=True)
        columns = (
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
        )
        self._bar = Progress(*columns, console=self._console, transient=True, redirect_stdout=False)
        self._task = self._bar.add_task("preparing", total=None)
        self._planned_count = self._finished_count = 0

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()
        if error_type and self._planned_count:
            hint = format_resume_hint(self._directory)
            self._print_note(f"Stopped after {self._finished_count} of {self._planned_count} pairs. {hint}")

    def report_start(self, record: CampaignRecord) -> None:
        slots, finished_slots = Slots(record.plan), [pair.slot for pair in record.pairs if pair.fills_slot]
        self._planned_count, self._finished_count = len(slots), len(finished_slots)
        total, completed = (sum(map(_estimate_cost, each)) for each in (slots, finished_slots))
        self._bar.update(self._task, total=total, completed=completed, description="")
        case_count = sum(len(slot.batch.cases) for slot in slots if slot.batch)
        cases = f" with {format_count(case_count, 'case')}" if case_count else ""
        finished = f", {self._finished_count} done" if record.pairs else ""
        self._print_note(f"{format_count(len(slots), 'pair')}{cases} in {self._directory}{finished}")
        if record.plan.budget and not record.end:
            ceiling = format_limits(compute_campaign_ceiling(record.plan))
            self._print_note(f"{record.plan.model} can spend at most {ceiling} on this campaign.")

    def report_pair(self, pair: PairSummary) -> None:
        self._finished_count += pair.fills_slot
        name = format_cell_name(pair.slot.sample.id, pair.slot.column)
        line = f"[{self._finished_count}/{self._planned_count}] {name}: {_describe_result(pair)}"
        if self._console.is_terminal:
            self._bar.update(self._task, advance=_estimate_cost(pair.slot) * pair.fills_slot, description=line)
        else:
            self._print_note(line)

    def _print_note(self, text: str) -> None:
        self._console.print(escape_control_characters(text), soft_wrap=True)


def _estimate_cost(slot: Slot) -> float:
    return 1 + (len(slot.batch.cases) / _CASES_PER_PAIR if slot.batch else 0)


def _describe_result(pair: PairSummary) -> str:
    if pair.interrupted or not pair.finding:
        return "interrupted"
    counts = Counter(case.verdict for case in pair.cases)
    labels = {str(verdict): label for verdict, label in VERDICT_LABELS.items()} | {CaseVerdict.ALLOWED: "allowed"}
    return ", ".join(f"{count} {labels[verdict]}" for verdict, count in counts.items()) or labels[pair.finding.verdict]
