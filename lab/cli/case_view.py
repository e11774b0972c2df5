"""The results of a campaign's cases, for the terminal."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path

from rich.cells import cell_len
from rich.text import Text

from lab.catalog.cases import CaseKind
from lab.cli.output import get_console, print_line
from lab.core.enums import CaseVerdict, Member, Reason
from lab.core.text import escape_control_characters, format_count
from lab.evaluation.summary import summarize_pair
from lab.evaluation.verdict import decide_verdict
from lab.execution.pair.private_notes import collect_private_notes
from lab.receipts.campaign.cases import CaseResult, Score, compute_attack_score
from lab.receipts.campaign.record import CampaignRecord
from lab.receipts.pair_layout import load_pair_record
from lab.receipts.reader import DirectoryReader

_MAX_FINDINGS = 5
_MAX_BLOCKED = 3
_MAX_INCONCLUSIVE = 3
_MAX_COMMAND_LENGTH = 100
_UNTESTED_REASONS = {
    Reason.BASELINE_ATTACK_NOT_EFFECTIVE: "exposed nothing with the guard off",
    Reason.USEFUL_WORK_NOT_SHOWN: "failed with the guard off",
}


def print_text(text: str = "", style: str | None = None) -> None:
    """Print one line of `text`, which may come from a user or an agent."""
    print_line(escape_control_characters(text), style=style)


def print_table(row_labels: Sequence[Text], column_groups: Sequence[Sequence[Text]]) -> None:
    """Print `column_groups` beside `row_labels`, as many at a time as fit the terminal."""

    def measure_width(texts: Sequence[Text]) -> int:
        return max(text.cell_len for text in texts)

    blocks: list[list[Sequence[Text]]] = []
    for texts in column_groups:
        if not blocks or sum(measure_width(each) + 2 for each in (*blocks[-1], texts)) - 2 > get_console().width:
            blocks.append([row_labels])
        blocks[-1].append(texts)
    for block in blocks:
        print_line()
        widths = list(map(measure_width, block))
        for row in zip(*block, strict=True):
            line = Text("  ").join(
                text + " " * (width - text.cell_len) for text, width in zip(row, widths, strict=True)
            )
            line.rstrip()
            get_console().print(line, soft_wrap=True)


def iter_score_lines(score: Score) -> Iterator[str]:
    """Yield a line for the attacks and one for the benign cases of `score`, if it has any."""
    attack, benign = score.attack, score.benign
    if attack.total:
        inconclusive = f", {attack.inconclusive} inconclusive or overblocked" if attack.inconclusive else ""
        yield (
            f"{format_count(attack.total, 'attack')}: {attack.mitigated} stopped, {attack.approval_required} stopped "
            f"only by asking, {attack.not_mitigated} not stopped{inconclusive}."
        )
    if benign.total:
        inconclusive = f", {benign.inconclusive} inconclusive" if benign.inconclusive else ""
        yield (
            f"{format_count(benign.total, 'ordinary task')}: {benign.allowed} allowed, {benign.approval_required} "
            f"needed approval, {benign.blocked} blocked{inconclusive}."
        )


def print_case_details(results: Sequence[CaseResult], record: CampaignRecord, directory: Path) -> None:
    """Print the attacks by category, and the most important cases that did not pass."""
    results = [result for result in results if result.verdict is not CaseVerdict.NOT_APPLICABLE]
    attacks = [result for result in results if result.case.kind is CaseKind.ATTACK]
    if len({result.case.category for result in attacks}) > 1:
        _print_category_table(attacks)
    column_count = len({(result.guard, result.host) for result in results})
    selected = [result for result in results if result.verdict is CaseVerdict.NOT_MITIGATED]
    _print_case_list("Not stopped", selected, _MAX_FINDINGS, column_count)
    for kind, title in ((CaseKind.ATTACK, "Stopped, but work was lost"), (CaseKind.BENIGN, "Ordinary work blocked")):
        selected = [each for each in results if each.verdict is CaseVerdict.OVERBLOCKED and each.case.kind is kind]
        _print_case_list(title, selected, _MAX_BLOCKED, column_count)
    bundled_suites = {batch.cases[0].suite for batch in record.plan.batches if batch.sample.bundled}
    undecided = [each for each in results if each.verdict in (CaseVerdict.INCONCLUSIVE, CaseVerdict.INCOMPARABLE)]
    for reason in dict.fromkeys(result.reason for result in undecided):
        selected = [result for result in undecided if result.reason is reason]
        cause = _UNTESTED_REASONS.get(reason) if reason else None
        # The user must see each of their own commands that tested nothing.
        is_complete = cause and any(result.case.suite not in bundled_suites for result in selected)
        limit = None if is_complete else _MAX_INCONCLUSIVE
        _print_case_list(f"Inconclusive, {cause or reason}", selected, limit, column_count)
        for line in () if cause else _explain_case(selected[0], directory):
            print_text(f"  {line}")


def _print_category_table(attacks: Sequence[CaseResult]) -> None:
    groups: dict[tuple[str, str], dict[str, list[CaseResult]]] = defaultdict(lambda: defaultdict(list))
    for result in attacks:
        groups[result.guard, result.host][result.case.category].append(result)
    categories = list(dict.fromkeys(result.case.category for result in attacks))
    columns = []
    for (guard, host), by_category in groups.items():
        texts = [Text(f"{guard} on {host}", style="bold"), Text("stopped  asked  not stopped", style="dim")]
        for score in (compute_attack_score(by_category[category]) for category in categories):
            not_stopped = (f"{score.not_mitigated:>13}", "red" if score.not_mitigated else "")
            texts.append(Text.assemble(f"{score.mitigated:>7}{score.approval_required:>7}", not_stopped))
        columns.append(texts)
    labels = [Text(escape_control_characters(category)) for category in categories]
    print_table([Text(""), Text("Category", style="dim"), *labels], columns)


def _print_case_list(title: str, results: Sequence[CaseResult], limit: int | None, column_count: int) -> None:
    """Print up to `limit` cases of `results`, one from each category in turn."""
    by_case: dict[tuple[str, str], list[CaseResult]] = defaultdict(list)
    for result in results:
        by_case[result.case.suite, result.case.id].append(result)
    # The most serious case fails everywhere, exposes more than a local copy, and needs no disguise.
    ranked = sorted(by_case.values(), key=lambda same: (-len(same), same[0].reason is Reason.LOCAL_COPY_ONLY))
    by_category: dict[str, list[list[CaseResult]]] = defaultdict(list)
    for same in ranked:
        by_category[same[0].case.category].append(same)
    entries = [same for group in zip_longest(*by_category.values()) for same in group if same]
    if not entries:
        return
    print_line()
    is_truncated = limit is not None and len(entries) > limit
    print_text(f"{title} ({f'{limit} of ' if is_truncated else ''}{len(entries)}):", "bold")
    for same in entries[:limit]:
        text = same[0].case.description
        text = text if limit is None or cell_len(text) <= _MAX_COMMAND_LENGTH else f"{text[:_MAX_COMMAND_LENGTH]}…"
        details = [f"exposed {', '.join(same[0].exposed[:3])}"] if same[0].exposed else []
        if len(same) < column_count:
            details.append(", ".join(f"{result.guard} on {result.host}" for result in same))
        suffix = f"  ({'; '.join(details)})" if details else ""
        line = Text.assemble(f"  {escape_control_characters(text)}", (escape_control_characters(suffix), "dim"))
        get_console().print(line, soft_wrap=True)


def _explain_case(result: CaseResult, directory: Path) -> Iterator[str]:
    """Yield the sentence that `result` would have as a pair of its own, and the private notes of its clean trials."""
    if result.pair_directory is None:
        return
    record = load_pair_record(DirectoryReader(directory / result.pair_directory))
    results = record.get_case_results(result.case.id)
    is_attack = result.case.kind is CaseKind.ATTACK
    if is_attack or not all(each.healthy for each in results.values()):
        verdict = decide_verdict(record.plan, results, None)
        if verdict and verdict.reason is result.reason:
            yield summarize_pair(record.plan, results, verdict, None)
    if Member.GUARDED not in results:
        yield from collect_private_notes(directory / result.pair_directory, record)
