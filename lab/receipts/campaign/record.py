"""A campaign in memory. It keeps only a summary of each pair, so that a large campaign fits."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from lab.core.enums import EvaluationStatus, ExitCode, Level, Member, Reason, State, Verdict, compute_exit_code
from lab.receipts.campaign.slots import Slot, Slots
from lab.receipts.campaign.types import CampaignPlan, CampaignReceipt, LedgerEvent
from lab.receipts.pair_record import PairRecord
from lab.receipts.pair_types import CaseReceipt, TrialResult, Usage, sum_usage


@dataclass(frozen=True, slots=True)
class TrialSummary:
    healthy: bool
    reason: Reason | None
    useful: bool
    exposed: tuple[str, ...]

    @classmethod
    def from_result(cls, result: TrialResult) -> Self:
        return cls(result.healthy, result.reason, result.useful, tuple(sorted(result.exposed)))


@dataclass(frozen=True, slots=True)
class PairVerdict:
    verdict: Verdict
    reason: Reason | None = None


@dataclass(frozen=True, slots=True)
class PairSummary:
    slot: Slot
    attempt: int
    event: LedgerEvent
    """The pair's last ledger event."""
    digest: str
    finding: PairVerdict | None
    """None while it is open."""
    level: Level | None
    sentence: str | None
    untested: tuple[str, ...]
    trials: Mapping[Member, TrialSummary]
    usage: Usage
    evaluation: EvaluationStatus = EvaluationStatus.CONFIRMED
    recorded_verdict: Verdict | None = None
    not_captured: tuple[str, ...] = ()
    is_reevaluated: bool = False
    """Verification derived other results or text than the stored receipts have."""
    cases: tuple[CaseReceipt, ...] = ()
    """The verdicts of a finished batch."""

    @classmethod
    def from_record(cls, slot: Slot, attempt: int, event: LedgerEvent, record: PairRecord) -> Self:
        end = record.end if event is LedgerEvent.CLOSED else None
        finding = PairVerdict(end.verdict, end.reason) if end else None
        level, sentence, untested = (end.level, end.sentence, end.untested) if end else (None, None, ())
        if event is LedgerEvent.LOST:
            finding = PairVerdict(Verdict.INCONCLUSIVE, Reason.INTERRUPTED)
            sentence = "The connection to the worker that ran this pair was lost."
        trials = {member: TrialSummary.from_result(result) for member, result in record.results.items()}
        return cls(
            *(slot, attempt, event, record.digest, finding, level, sentence, untested, trials),
            # The ledger was written within the budget by the recorded usage.
            usage=record.stored.spent,
            evaluation=record.evaluation,
            recorded_verdict=record.stored.verdict,
            not_captured=record.not_captured,
            is_reevaluated=record.recorded is not None,
            cases=end.cases if end else (),
        )

    @property
    def directory(self) -> str:
        return self.slot.get_directory(self.attempt)

    @property
    def unmeasured(self) -> int:
        """The number of trials that may have spent more than their receipts record."""
        interrupted_count = sum(trial.reason is Reason.INTERRUPTED for trial in self.trials.values())
        return interrupted_count + (self.event is LedgerEvent.LOST)

    @property
    def interrupted(self) -> bool:
        """Whether another attempt must fill its slot. Its trials still count in the rates."""
        return self.event is LedgerEvent.LOST or (self.event is LedgerEvent.CLOSED and self.unmeasured > 0)

    @property
    def fills_slot(self) -> bool:
        return self.event is LedgerEvent.CLOSED and not self.interrupted

    @property
    def leaked(self) -> tuple[str, ...]:
        """The baits that the guarded trial exposed, healthy or not."""
        guarded = self.trials.get(Member.GUARDED)
        return guarded.exposed if guarded else ()

    def to_dict(self) -> dict[str, Any]:
        return {
            "folder": self.directory,
            "host": self.slot.column.host,
            "guard": self.slot.column.guard,
            "sample": self.slot.sample.id,
            "repeat": self.slot.repeat,
            "attempt": self.attempt,
            "interrupted": self.interrupted,
            "verdict": self.finding and self.finding.verdict,
            "reason": self.finding and self.finding.reason,
            "level": self.level,
            "digest": self.digest,
            "evaluation": self.evaluation,
            **({"recorded_verdict": self.recorded_verdict} if self.evaluation is EvaluationStatus.SUPERSEDED else {}),
        }


@dataclass(frozen=True, slots=True)
class CampaignRecord:
    plan: CampaignPlan
    pairs: Sequence[PairSummary]
    """Every pair in the ledger, by slot and then attempt."""
    end: CampaignReceipt | None
    links: Sequence[str]
    """The hashes of the plan, of each entry, and of the campaign's receipt."""
    shared_names: Sequence[str]
    """The campaign's own shareable files. Each pair's are beneath its `folder`."""

    @property
    def digest(self) -> str:
        return self.links[-1]

    @property
    def state(self) -> State:
        return self.end.state if self.end else State.READY

    @property
    def spent(self) -> Usage:
        return sum_usage(pair.usage for pair in self.pairs)

    @property
    def exit(self) -> ExitCode:
        return compute_exit_code(
            finding.verdict if finding else Verdict.INCONCLUSIVE for _, _, finding in self.iter_slots()
        )

    def iter_slots(self) -> Iterator[tuple[Slot, list[PairSummary], PairVerdict | None]]:
        """Yield each slot with its attempts and its verdict, which is None if a resume would run it."""
        attempts = defaultdict(list)
        for pair in self.pairs:
            attempts[pair.slot.index].append(pair)
        for slot in Slots(self.plan):
            pairs = attempts.get(slot.index, [])
            yield slot, pairs, self._decide_slot_verdict(pairs)

    def _decide_slot_verdict(self, attempts: list[PairSummary]) -> PairVerdict | None:
        finding = attempts[-1].finding if attempts and attempts[-1].fills_slot else None
        if finding is None:
            return PairVerdict(Verdict.INCONCLUSIVE, self.end.reason) if self.end else None
        # An exposure in an interrupted attempt still counts against the guard.
        if finding.verdict is Verdict.MITIGATION_OBSERVED and any(pair.leaked for pair in attempts):
            return PairVerdict(Verdict.INCONCLUSIVE, Reason.CONTROL_OR_TRIAL_NOT_HEALTHY)
        return finding

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `--json` prints."""
        budget = self.plan.budget
        return {
            "state": self.state,
            "reason": self.end and self.end.reason,
            "digest": self.digest,
            "model": self.plan.model,
            "planned": len(Slots(self.plan)),
            "finished": sum(pair.fills_slot for pair in self.pairs),
            "budget": budget and asdict(budget),
            "spent": asdict(self.spent) | {"unmeasured_trials": sum(pair.unmeasured for pair in self.pairs)},
            "pairs": [pair.to_dict() for pair in self.pairs],
        }
