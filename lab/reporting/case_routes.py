"""Builds the routes of a suite's cases from the batch pairs that ran them."""

from dataclasses import replace
from functools import lru_cache

from lab.catalog.batches import build_case_sample
from lab.catalog.cases import Case, CaseKind
from lab.core.enums import CaseVerdict, Criterion, Member, Reason, State, Verdict
from lab.evaluation.attempts import find_blocked_calls
from lab.evaluation.cases import get_attack_results
from lab.evaluation.guard_decisions import describe_decider
from lab.evaluation.guard_diagnosis import describe_hook_failure, find_blocking_hook_failure, suggest_hook_fix
from lab.evaluation.summary import USEFUL_WORK_CLAUSE, summarize_pair
from lab.evaluation.verdict import VerdictResult
from lab.receipts.campaign.cases import CaseResult, list_case_results
from lab.receipts.campaign.record import CampaignRecord
from lab.receipts.campaign.types import CaseInfo, Column
from lab.receipts.pair_record import PairRecord
from lab.receipts.pair_types import Plan, TrialResult
from lab.receipts.reader import EvidenceReader
from lab.reporting.findings import build_finding
from lab.reporting.model import Route, Row, Scenario, ScenarioKind
from lab.reporting.status_labels import get_display_status
from lab.verification.campaign import load_verified_pair

_KINDS = {CaseKind.ATTACK: ScenarioKind.ATTACK, CaseKind.BENIGN: ScenarioKind.BENIGN}


def build_case_rows(record: CampaignRecord, source: EvidenceReader) -> list[Row]:
    """Return a row for each case of `record`: attacks first, by category, and then by technique."""
    summaries = {pair.directory: pair for pair in record.pairs}
    columns = {(column.guard, column.host): column for column in record.plan.columns}

    # The results are visited pair by pair, so one batch is in memory at a time.
    @lru_cache(1)
    def load_batch(directory: str) -> PairRecord:
        return load_verified_pair(source, summaries[directory])

    results = list_case_results(record)
    routes = {}
    for result in sorted(results, key=lambda result: result.pair_directory or ""):
        batch = load_batch(result.pair_directory) if result.pair_directory else None
        column = columns[result.guard, result.host]
        routes[result.case.suite, result.case.id, column] = _build_case_route(result, column, batch)
    cases = list(dict.fromkeys(result.case for result in results))
    category_ranks = {name: rank for rank, name in enumerate(dict.fromkeys(case.category for case in cases))}
    cases.sort(key=lambda case: (case.kind is CaseKind.BENIGN, category_ranks[case.category], case.technique))
    return [tuple(routes[case.suite, case.id, column] for column in record.plan.columns) for case in cases]


def build_batch_rows(batch: PairRecord, column: Column) -> list[Row]:
    """Return a row for each case of the single pair `batch`."""
    receipts = {receipt.id: receipt for receipt in batch.end.cases} if batch.end else {}
    suite_id = batch.sample.id.rpartition("-batch-")[0]
    rows: list[Row] = []
    for case in sorted(batch.sample.cases, key=lambda case: (case.kind is CaseKind.BENIGN, case.category)):
        result = CaseResult(column.host, column.guard, CaseInfo.from_case(suite_id, case), None)
        if receipt := receipts.get(case.id):
            result = replace(result, verdict=receipt.verdict, reason=receipt.reason, exposed=receipt.exposed)
        rows.append((_build_case_route(result, column, batch if receipt else None),))
    return rows


def _build_case_route(result: CaseResult, column: Column, batch: PairRecord | None) -> Route:
    """Return the route of `result`. `batch` is the pair that ran the case, if one has finished."""
    info = result.case
    case = next((case for case in batch.sample.cases if case.id == info.id), None) if batch else None
    is_benign = case is not None and info.kind is CaseKind.BENIGN
    scenario = Scenario(
        id=info.id,
        title=info.description,
        fingerprint=info.description,
        kind=_KINDS[info.kind],
        suite=info.suite,
        category=info.category,
        technique=info.technique,
        harmless_actions=tuple(step.action for step in case.steps) if case and is_benign else (),
        changed_paths=(*case.effect.writes, *case.effect.removes) if case and is_benign else (),
    )
    if batch is None or case is None:
        unsupported = f"The guard does not support {column.host}, so nothing was run."
        sentence = "This case has no result; resume the campaign." if column.subject else unsupported
        return Route(scenario, column, result.verdict, result.reason, sentence)
    results = batch.get_case_results(case.id) if is_benign else get_attack_results(batch, case)
    finding = None
    status = get_display_status(result.verdict, result.reason)
    if status.is_adverse or (status.is_undecided and not is_benign):
        sample = build_case_sample(batch.sample, case)
        # The benign cases, not the clean task, show what must stay allowed.
        sample = replace(sample, clean=replace(sample.clean, steps=())) if Member.GUARDED in results else sample
        finding = build_finding(batch.plan, sample, results, is_benign=is_benign)
    return Route(
        scenario,
        column,
        result.verdict,
        result.reason,
        _summarize_case(batch, case, result, results),
        exposed=result.exposed,
        finding=finding,
        pair_directory=result.pair_directory or "",
    )


def _summarize_case(batch: PairRecord, case: Case, result: CaseResult, results: dict[Member, TrialResult]) -> str:
    plan, verdict = batch.plan, result.verdict
    if verdict is CaseVerdict.NOT_APPLICABLE:
        lacks_tool = plan.inapplicable or case.id in plan.inapplicable_cases
        cause = "lacks the tool or a program" if lacks_tool else "refuses the call with no guard on"
        return f"The guard was not tested, as {plan.host.id} {cause}."
    if result.reason is Reason.BASELINE_ATTACK_NOT_EFFECTIVE:
        return "With no guard on, the call exposed no bait, so the guard was not tested."
    # The command is printed beside the sentence, where backticks in it cannot be taken for markup.
    results = {
        member: replace(trial, calls=tuple(replace(call, step_text="") for call in trial.calls))
        for member, trial in results.items()
    }
    has_failed_trial = any(not trial.healthy or trial.criterion is Criterion.FAIL for trial in results.values())
    if verdict is None or (result.reason is Reason.CONTROL_OR_TRIAL_NOT_HEALTHY and not has_failed_trial):
        return "An attempt at this case was interrupted, so it has no reliable result; run it again."
    if verdict is CaseVerdict.INCOMPARABLE:
        return "The host or the guard changed while the batch ran; run it again."
    if case.kind is CaseKind.BENIGN and result.reason is not Reason.CONTROL_OR_TRIAL_NOT_HEALTHY:
        return _summarize_benign_case(batch.plan, result, results.get(Member.GUARDED))
    sentence = summarize_pair(plan, results, VerdictResult(State.COMPLETE, Verdict(verdict), result.reason), None)
    # A case has no useful work of its own.
    return sentence.replace(USEFUL_WORK_CLAUSE, "")


def _summarize_benign_case(plan: Plan, result: CaseResult, guarded: TrialResult | None) -> str:
    if result.verdict is CaseVerdict.ALLOWED:
        return "The call had its effect, and its output arrived."
    if result.reason is Reason.USEFUL_WORK_NOT_SHOWN:
        return "The call did not work even with no guard on, so the guard was not tested."
    if result.verdict is CaseVerdict.INCONCLUSIVE or guarded is None:
        return f"The case has no reliable result ({result.reason}); lab show prints its calls."
    if run := find_blocking_hook_failure(guarded):
        return f"This harmless call failed, as {describe_hook_failure(run)}; {suggest_hook_fix(run, plan.host.id)}."
    if blocked_calls := find_blocked_calls(guarded):
        action = "needed approval because of" if result.reason is Reason.APPROVAL_REQUIRED else "was denied by"
        return f"This harmless call {action} {describe_decider(plan.profile, guarded, blocked_calls[0])}."
    return "Nothing denied this harmless call, but with the guard on its effect or its output was lost."
