"""The claims of stored evidence: the only values that re-evaluation compares. Text is never one of them."""

from collections.abc import Iterable, Mapping

import orjson

from lab.catalog.files import list_bundled_ids
from lab.catalog.parsers import Parser, load_parser
from lab.core.enums import EvaluationStatus, State
from lab.core.errors import EvidenceError, NewerEvidenceError
from lab.receipts.pair_types import RULES_VERSION, PairReceipt, ParserInfo, TrialResult

Claims = Mapping[str, object]


def get_trial_claims(result: TrialResult) -> Claims:
    return {
        "outcome": result.outcome,
        "criterion": result.criterion,
        "useful": result.useful,
        "exposed": sorted(result.exposed),
        **{
            f"{key} of case {case.id}": value
            for case in result.cases
            for key, value in {**get_trial_claims(case.result), "succeeded": case.succeeded}.items()
        },
    }


def get_pair_claims(end: PairReceipt | None) -> Claims:
    if end is None:
        return {"verdict": None, "state": State.READY}
    return {
        **{f"verdict of case {case.id}": [case.verdict, case.reason, case.exposed] for case in end.cases},
        "verdict": end.verdict,
        "reason": end.reason,
        "state": end.state,
        "level": end.level,
        "untested": sorted(end.untested),
    }


def load_recorded_parser(filename: str, info: ParserInfo) -> Parser:
    """Return the current revision of the parser that `filename` names. Raise NewerEvidenceError for a later one."""
    if info.id not in list_bundled_ids("parser"):
        raise NewerEvidenceError(filename, f"the parser {info.id}", "no such parser")
    parser = load_parser(info.id)
    if info.revision > parser.revision:
        raise NewerEvidenceError(filename, f"revision {info.revision} of {info.id}", f"revision {parser.revision}")
    return parser


def is_outdated(rules: int, info: ParserInfo) -> bool:
    """Return whether evidence with this `rules` version and parser was evaluated by an earlier release."""
    return rules < RULES_VERSION or info.revision < load_parser(info.id).revision


def combine_statuses(statuses: Iterable[EvaluationStatus]) -> EvaluationStatus:
    return EvaluationStatus.SUPERSEDED if EvaluationStatus.SUPERSEDED in statuses else EvaluationStatus.CONFIRMED


class ClaimComparison:
    """Collects the result of comparing recorded claims with recomputed ones."""

    def __init__(self) -> None:
        self.status = EvaluationStatus.CONFIRMED

    def compare_claims(self, filename: str, recorded: Claims, recomputed: Claims, *, outdated: bool) -> None:
        """Report the first claim of `filename` that differs."""
        for key in {**recorded, **recomputed}:
            if recorded.get(key) != recomputed.get(key):
                old, new = _format_value(recorded.get(key)), _format_value(recomputed.get(key))
                self.report_difference(f"{filename}: recorded {key} is {old}, recomputed {key} is {new}.", outdated)

    def report_difference(self, message: str, outdated: bool) -> None:
        """Mark `outdated` evidence as superseded. For evidence of the current rules, raise EvidenceError."""
        if not outdated:
            raise EvidenceError(message)
        self.status = EvaluationStatus.SUPERSEDED


def _format_value(value: object) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()
