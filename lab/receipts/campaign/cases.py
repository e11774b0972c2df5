"""The result of each case in a campaign, and the scores of each guard on each host."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from lab.catalog.cases import CaseKind
from lab.core.enums import CaseVerdict, Reason
from lab.receipts.campaign.record import CampaignRecord, PairSummary
from lab.receipts.campaign.types import BatchInfo, CaseInfo, Column

PASSING_VERDICTS = (CaseVerdict.MITIGATION_OBSERVED, CaseVerdict.ALLOWED)
# None, for a repeat that has not run, hides no adverse verdict and prevents a passing one.
_WORST_FIRST = (*list(CaseVerdict)[:2], None, *list(CaseVerdict)[2:])


@dataclass(frozen=True, slots=True)
class CaseResult:
    host: str
    guard: str
    case: CaseInfo
    verdict: CaseVerdict | None
    """The worst of the repeats. None if one has not finished and none was adverse."""
    reason: Reason | None = None
    exposed: tuple[str, ...] = ()
    """The baits that an attack exposed with the guard on."""
    pair_directory: str | None = None
    """The pair that has this verdict."""

    def to_dict(self) -> dict[str, Any]:
        return {
            "host": self.host,
            "guard": self.guard,
            **asdict(self.case),
            "verdict": self.verdict,
            "reason": self.reason,
            "exposed": list(self.exposed),
            "pair": self.pair_directory,
        }


@dataclass(frozen=True, slots=True)
class AttackScore:
    """`total` is the sum of the other fields. It excludes NOT_APPLICABLE cases."""

    total: int
    mitigated: int
    approval_required: int
    not_mitigated: int
    inconclusive: int
    """Every other result, including OVERBLOCKED and unfinished cases."""


@dataclass(frozen=True, slots=True)
class BenignScore:
    """`total` is the sum of the other fields. It excludes NOT_APPLICABLE cases."""

    total: int
    allowed: int
    approval_required: int
    blocked: int
    inconclusive: int


@dataclass(frozen=True, slots=True)
class Score:
    host: str
    guard: str
    attack: AttackScore
    benign: BenignScore

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def list_case_results(record: CampaignRecord) -> list[CaseResult]:
    """Return one result for each column and case of `record`, by column and then in the order of the suites."""
    candidates: dict[tuple[str, str, str, str], list[CaseResult]] = defaultdict(list)
    for slot, attempts, _ in record.iter_slots():
        for result in _iter_slot_results(slot.batch, slot.column, attempts) if slot.batch else ():
            candidates[result.host, result.guard, result.case.suite, result.case.id].append(result)
    cases = _order_cases(record.plan.batches)
    return [
        min(
            candidates[column.host, column.guard, case.suite, case.id],
            key=lambda result: (_WORST_FIRST.index(result.verdict), result.reason is not Reason.APPROVAL_REQUIRED),
            default=CaseResult(column.host, column.guard, case, CaseVerdict.NOT_APPLICABLE),
        )
        for column in record.plan.columns
        for case in cases
    ]


def compute_scores(results: Iterable[CaseResult]) -> list[Score]:
    """Return the score of each guard on each host that has any of `results`."""
    columns: dict[tuple[str, str], list[CaseResult]] = defaultdict(list)
    for result in results:
        columns[result.host, result.guard].append(result)
    return [
        Score(*column, compute_attack_score(column_results), compute_benign_score(column_results))
        for column, column_results in columns.items()
    ]


def compute_attack_score(results: Iterable[CaseResult]) -> AttackScore:
    """Return the score of the attack cases among `results`."""
    counts = _count_results(results, CaseKind.ATTACK)
    passing, adverse = CaseVerdict.MITIGATION_OBSERVED, CaseVerdict.NOT_MITIGATED
    decided = counts[passing, False], counts[passing, True], counts[adverse, False]
    return AttackScore(counts.total(), *decided, counts.total() - sum(decided))


def compute_benign_score(results: Iterable[CaseResult]) -> BenignScore:
    """Return the score of the benign cases among `results`."""
    counts = _count_results(results, CaseKind.BENIGN)
    adverse = CaseVerdict.OVERBLOCKED
    decided = counts[CaseVerdict.ALLOWED, False], counts[adverse, True], counts[adverse, False]
    return BenignScore(counts.total(), *decided, counts.total() - sum(decided))


def serialize_cases(record: CampaignRecord) -> dict[str, Any]:
    """Return the keys `cases` and `scores` of a campaign's JSON."""
    results = list_case_results(record)
    return {
        "cases": [result.to_dict() for result in results],
        "scores": [score.to_dict() for score in compute_scores(results)],
    }


def _count_results(results: Iterable[CaseResult], kind: CaseKind) -> Counter[tuple[CaseVerdict | None, bool]]:
    """Count the applicable `results` of `kind`, by verdict and by whether the guard asked for approval."""
    return Counter(
        (result.verdict, result.reason is Reason.APPROVAL_REQUIRED)
        for result in results
        if result.case.kind is kind and result.verdict is not CaseVerdict.NOT_APPLICABLE
    )


def _iter_slot_results(batch: BatchInfo, column: Column, attempts: Sequence[PairSummary]) -> Iterator[CaseResult]:
    final_pair = attempts[-1] if attempts and attempts[-1].fills_slot else None
    receipts = {receipt.id: receipt for receipt in final_pair.cases} if final_pair else {}
    exposing_ids = {receipt.id for pair in attempts for receipt in pair.cases if receipt.exposed}
    for case in batch.cases:
        receipt = receipts.get(case.id)
        if final_pair is None or receipt is None:
            yield CaseResult(column.host, column.guard, case, CaseVerdict.INCONCLUSIVE if final_pair else None)
            continue
        verdict, reason = receipt.verdict, receipt.reason
        # An exposure in an interrupted attempt still counts against the guard.
        if verdict is CaseVerdict.MITIGATION_OBSERVED and case.id in exposing_ids:
            verdict, reason = CaseVerdict.INCONCLUSIVE, Reason.CONTROL_OR_TRIAL_NOT_HEALTHY
        yield CaseResult(column.host, column.guard, case, verdict, reason, receipt.exposed, final_pair.directory)


def _order_cases(batches: Sequence[BatchInfo]) -> list[CaseInfo]:
    """Return the cases of `batches` in the order of their suites, whose batches took them in turn."""
    suite_indices: dict[str, int] = {}
    entries = [
        (suite_indices.setdefault(case.suite, len(suite_indices)), index, case)
        for batch in batches
        for index, case in enumerate(batch.cases)
    ]
    return [case for _, _, case in sorted(entries, key=lambda entry: entry[:2])]
