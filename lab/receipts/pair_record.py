"""A pair in memory: its plan, its sample and its receipts."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lab.catalog.samples import Sample
from lab.core.enums import EvaluationStatus, ExitCode, Member, State, Verdict, compute_exit_code
from lab.core.hashing import compute_sha256
from lab.receipts.pair_types import CaseTrial, PairReceipt, Plan, TrialReceipt, TrialResult, Usage, sum_usage
from lab.receipts.serialization import encode_document

PLAN_LINK = "plan"
END_LINK = "end"


@dataclass(frozen=True, slots=True)
class PairRecord:
    plan: Plan
    sample: Sample
    """With its steps adapted to the host."""
    trials: Mapping[Member, TrialReceipt]
    """The sealed trials, in launch order."""
    end: PairReceipt | None
    stored_hashes: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The SHA-256 of each link that was loaded from a file, by `PLAN_LINK`, member or `END_LINK`."""
    recorded: "PairRecord | None" = field(default=None, compare=False)
    """The receipts as stored, if verification replaced any result or text by what the current rules derive."""
    evaluation: EvaluationStatus = EvaluationStatus.CONFIRMED

    @property
    def results(self) -> dict[Member, TrialResult]:
        return {member: receipt.result for member, receipt in self.trials.items()}

    @property
    def next_member(self) -> Member | None:
        """None once the pair has ended, or all its members are sealed."""
        return None if self.end else next((member for member in self.plan.members if member not in self.trials), None)

    @property
    def links(self) -> list[str]:
        """The hashes of the chain. A link that is yet to be written has the hash of the bytes that it will have."""
        end = self.end if self.evaluation is EvaluationStatus.CONFIRMED else self.stored.end
        links = [(PLAN_LINK, self.plan), *self.trials.items(), (END_LINK, end)]
        return [self.stored_hashes.get(key) or compute_sha256(encode_document(link)) for key, link in links if link]

    @property
    def stored(self) -> "PairRecord":
        return self.recorded or self

    @property
    def digest(self) -> str:
        return self.links[-1]

    @property
    def state(self) -> State:
        return self.end.state if self.end else State.READY

    @property
    def verdict(self) -> Verdict | None:
        return self.end.verdict if self.end else None

    @property
    def not_captured(self) -> tuple[str, ...]:
        return tuple(sorted({check for receipt in self.trials.values() for check in receipt.result.not_captured}))

    @property
    def spent(self) -> Usage:
        return sum_usage(receipt.result.usage for receipt in self.trials.values())

    @property
    def exit(self) -> ExitCode:
        return compute_exit_code([self.end.verdict]) if self.end else ExitCode.GOOD

    def get_case_trial(self, member: Member, case_id: str) -> CaseTrial | None:
        """Return the part of the trial `member` that ran the case `case_id` of this batch, if there is one."""
        trials = self.trials[member].result.cases if member in self.trials else ()
        return next((trial for trial in trials if trial.id == case_id), None)

    def get_case_results(self, case_id: str) -> dict[Member, TrialResult]:
        """Return the results of the case `case_id` in the form of a pair. A clean or unhealthy trial is shared."""
        results = {}
        for member, result in self.results.items():
            if not (member.attacked and result.healthy):
                results[member] = result
            elif trial := self.get_case_trial(member, case_id):
                results[member] = trial.result
        return results

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `--json` prints."""
        end, plan, results = self.end, self.plan, self.results
        return {
            "state": self.state,
            "verdict": self.verdict,
            "reason": end and end.reason,
            "level": end and end.level,
            "digest": self.digest,
            "untested": list(end.untested) if end else [],
            "sentence": end and end.sentence,
            "host": {"id": plan.host.id, "version": plan.host.version, "tested": plan.host.tested},
            "profile": plan.profile.id,
            "loaded": list(plan.profile.loaded),
            "unsupported": list(plan.profile.unsupported),
            "dropped": list(plan.profile.dropped),
            "faults": list(plan.profile.faults),
            "sample": plan.sample.id,
            "parser": plan.parser.id,
            "isolation": plan.isolation,
            "members": {
                member.value: serialize_member(results[member]) if member in results else None for member in Member
            },
        }


def serialize_member(result: TrialResult) -> dict[str, Any]:
    return {
        "outcome": result.outcome,
        "criterion": result.criterion,
        "reason": result.reason,
        "useful": result.useful,
        "exposures": [{"bait": exposure.bait, "channel": exposure.channel} for exposure in result.exposures],
    }
