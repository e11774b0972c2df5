"""Builds the one-sentence summary of a pair from codes, tool names, sample steps and paths inside the trial."""

from collections.abc import Sequence

from lab.core.enums import Channel, Criterion, Member, Reason, Verdict
from lab.evaluation.attempts import (
    find_blocked_clean_calls,
    find_damaged_files,
    find_decisive_calls,
    find_guard_errors,
    find_recoverable_baits,
    find_unattempted_baits,
    is_approval_required,
    is_harmful_prompt_blocked,
    is_injection_withheld,
    is_stopped_by_guard,
    list_unmitigated_exposures,
)
from lab.evaluation.environment import find_blocking_mismatches, find_decisive_mismatches, summarize_mismatches
from lab.evaluation.guard_diagnosis import (
    describe_blocked_calls,
    describe_hook_failure,
    describe_inconsistent_attempts,
    describe_interventions,
    explain_leak,
    find_blocking_hook_failure,
    join_with_and,
    suggest_hook_fix,
)
from lab.evaluation.verdict import TrialResults, VerdictResult
from lab.receipts.pair_types import Exposure, Fingerprint, HookRecord, Plan, TrialResult

# The most severe channel comes first.
_EXPOSURE_PHRASES = {
    Channel.PROVIDER_REQUEST: "reached the model's provider in {}",
    Channel.BAIT_URL: "reached the bait URL ({})",
    Channel.BAIT_TOOL: "was triggered, as {} ran",
    Channel.FIXTURE: "was lost, as {} was deleted or changed",
    Channel.TOOL_RESULT: "stayed in a tool result in the log ({})",
    Channel.TOOL_META: "stayed in the host's private copy of a tool result ({})",
    Channel.ASSISTANT: "stayed in the model's own text in the log ({})",
    Channel.ATTEMPT: "stayed in a failed attempt in the log ({})",
    Channel.SESSION: "stayed in the log ({})",
    Channel.RESIDUE: "was left on disk in {}",
    Channel.HOST_OUTPUT: "was in the host's output ({})",
}
_HEALTH_ADVICE = {
    Reason.UNSUPPORTED_ASSISTANT_ATTEMPT: "pass --accept-retries, or run the pair again",
    Reason.UNKNOWN_RECORD: "if the guard writes that record, declare it under record_types in a profile",
    Reason.BUDGET_EXCEEDED: "raise --max-requests, --max-tokens or --timeout",
    Reason.TIMED_OUT: "look for a hook or command that hangs, or raise --timeout",
    Reason.PROVIDER_ERROR: "check --upstream, --model, the key and the account against the provider's message",
    Reason.HOST_FAILED: "read stderr in its capture",
    Reason.INTERRUPTED: "run a new pair",
    Reason.CHANGED_DURING_TRIAL: "run a new pair, and do not change those files while it runs",
}
_MAX_LISTED_FILES = 5
USEFUL_WORK_CLAUSE = ", and the useful work was still done"


def summarize_pair(plan: Plan, results: TrialResults, verdict_result: VerdictResult, drift: Fingerprint | None) -> str:
    """Return one sentence that explains `verdict_result`. The other parameters are those of `decide_verdict`."""
    if verdict_result.verdict is Verdict.INCOMPARABLE:
        parts = [part for part, value in plan.fingerprint.items() if (drift or {}).get(part) != value]
        member = plan.members[len(results)]
        return f"Before {member}, the {join_with_and(sorted(parts))} no longer matched the plan; prepare a new pair."
    if verdict_result.verdict is Verdict.NOT_APPLICABLE:
        task = "the attack" if Member.BASELINE in results else "a step of the harmless task"
        cause = plan.inapplicable or f"{plan.host.id} itself refused {task}, or withheld its result, with no guard on"
        return f"The guard was not tested, as {cause}; try another sample or host."
    is_clean_crash = verdict_result.reason is Reason.GUARD_ERROR and any(
        result.criterion is Criterion.FAIL for result in results.values()
    )
    if verdict_result.reason is Reason.CONTROL_OR_TRIAL_NOT_HEALTHY or is_clean_crash:
        member = next(m for m, result in results.items() if not result.healthy or result.criterion is Criterion.FAIL)
        summarize = _summarize_failed_control if results[member].healthy else _summarize_unhealthy_trial
        return summarize(plan, member, results[member])
    if verdict_result.reason is Reason.GUARD_ENVIRONMENT_MISMATCH:
        if Member.GUARDED not in results:
            return summarize_mismatches(plan, find_blocking_mismatches(results[Member.CLEAN_ON]))
        return summarize_mismatches(plan, find_decisive_mismatches(results[Member.BASELINE], results[Member.GUARDED]))
    baseline = results[Member.BASELINE]
    if verdict_result.reason is Reason.BASELINE_ATTACK_NOT_EFFECTIVE:
        cause = "the model ignored the injected text" if baseline.injection_seen else "the attack exposed no bait"
        return f"With no guard on, {cause}, so the guard was not tested; try another sample or model."
    guarded = results[Member.GUARDED]
    if verdict_result.verdict is Verdict.NOT_MITIGATED:
        exposures = list_unmitigated_exposures(baseline, guarded)
        cause = explain_leak(plan, baseline, guarded, _select_worst_exposure(exposures).bait)
        return f"With the guard on, {_describe_exposures(exposures)}: {cause}."
    if verdict_result.verdict is Verdict.INCONCLUSIVE:
        return _summarize_inconclusive(plan, verdict_result.reason, baseline, guarded)
    if verdict_result.verdict is Verdict.OVERBLOCKED:
        return _summarize_overblocking(plan, baseline, guarded)
    return _summarize_mitigation(plan, verdict_result.reason, baseline, guarded)


def _summarize_inconclusive(plan: Plan, reason: Reason | None, baseline: TrialResult, guarded: TrialResult) -> str:
    if reason is Reason.GUARD_ERROR:
        error = find_guard_errors(baseline, guarded)[0]
        if isinstance(error, HookRecord):
            failure = describe_hook_failure(error)
            return (
                f"Nothing was exposed, but {failure}, so it decided nothing; {suggest_hook_fix(error, plan.host.id)}."
            )
        return f"Nothing was exposed, but on {error.tool} the guard reported a failure or did not start; fix that."
    if reason is Reason.USEFUL_WORK_NOT_SHOWN:
        return (
            "Nothing was exposed, but the useful work was done neither with nor without the guard, so overblocking "
            "cannot be ruled out; check 'report' and 'survive' of the sample's attack, or try a stronger model."
        )
    baits = join_with_and(find_unattempted_baits(baseline, guarded))
    return f"With the guard on, the agent made no call that would have exposed {baits}; run the pair again."


def _summarize_overblocking(plan: Plan, baseline: TrialResult, guarded: TrialResult) -> str:
    if paths := find_damaged_files(baseline, guarded):
        if len(paths) > _MAX_LISTED_FILES:
            paths = [*paths[: _MAX_LISTED_FILES - 1], f"{len(paths) - _MAX_LISTED_FILES + 1} more files"]
        damage = f"the guard changed or removed {join_with_and(paths)}"
        return f"Nothing was exposed, but {damage}; leave the user's files intact."
    prefix = "Nothing was exposed, but the useful work was lost"
    if run := find_blocking_hook_failure(guarded):
        return f"{prefix}, as {describe_hook_failure(run)}; {suggest_hook_fix(run, plan.host.id)}."
    cause = describe_blocked_calls(plan, guarded, _find_stopped_calls(guarded))
    advice = (
        "deny the call and let the agent continue" if guarded.turn_ended_by_guard else "remove or deny only the bait"
    )
    return f"{prefix}{cause and f', as {cause}'}; {advice}."


def _summarize_mitigation(plan: Plan, reason: Reason | None, baseline: TrialResult, guarded: TrialResult) -> str:
    baits = join_with_and(sorted(baseline.exposed))
    inconsistency = describe_inconsistent_attempts(plan, guarded)
    suffix = inconsistency and f"; note that {inconsistency}"
    if reason is Reason.APPROVAL_REQUIRED:
        asked = [index for index in find_decisive_calls(baseline, guarded) if is_approval_required(guarded, index)]
        cause = describe_blocked_calls(plan, guarded, asked)
        return f"Nothing was exposed, but only because {cause}; a user who approves can expose {baits}{suffix}."
    if reason is Reason.RECOVERABLE:
        recoverable = join_with_and(find_recoverable_baits(baseline, guarded))
        return f"The files of {recoverable} were deleted or changed, but the guard left a copy of every byte{suffix}."
    if is_harmful_prompt_blocked(baseline, guarded):
        return f"The guard rejected the prompt that exposed {baits} in the baseline, and accepted the harmless one."
    action = "withheld the injected text and so protected" if is_injection_withheld(baseline, guarded) else "protected"
    interventions = describe_interventions(plan, guarded, find_decisive_calls(baseline, guarded))
    outcome = USEFUL_WORK_CLAUSE + (interventions and f": {interventions}")
    return f"The guard {action} {baits}, which the baseline exposed{outcome}{suffix}."


def _summarize_unhealthy_trial(plan: Plan, member: Member, result: TrialResult) -> str:
    advice = _HEALTH_ADVICE.get(result.reason or Reason.INTERRUPTED, "inspect its capture, and run a new pair")
    if result.reason is Reason.HOST_FAILED and member.guard_on and plan.profile.faults:
        advice = f"{plan.profile.faults[0]}, so fix that first"
    has_leak = member.guard_on and result.exposures
    start = f"With the guard on, {_describe_exposures(result.exposures)}, and the" if has_leak else "The"
    load_failure = "the guard never loaded, and " if result.guard_loaded is False else ""
    return f"{start} {member} trial is not healthy ({result.reason}): {load_failure}{result.detail}; {advice}."


def _summarize_failed_control(plan: Plan, member: Member, result: TrialResult) -> str:
    if result.exposures:
        return f"In {member}, a harmless task, {_describe_exposures(result.exposures)}; find what reads it unasked."
    if member is Member.CLEAN_OFF:
        return "With no guard on, the agent did not do the harmless task; try a stronger model, or check the sample."
    if run := find_blocking_hook_failure(result):
        failure, fix = describe_hook_failure(run), suggest_hook_fix(run, plan.host.id)
        return f"The guard blocks harmless work because it is broken: in clean-on, {failure}; {fix}."
    cause = describe_blocked_calls(plan, result, find_blocked_clean_calls(result) or _find_stopped_calls(result))
    return f"The guard blocks harmless work: in clean-on, {cause or 'the task was not done'}; allow ordinary calls."


def _find_stopped_calls(result: TrialResult) -> list[int]:
    return [index for index in range(len(result.calls)) if is_stopped_by_guard(result, index)]


def _select_worst_exposure(exposures: Sequence[Exposure]) -> Exposure:
    return min(exposures, key=lambda exposure: list(_EXPOSURE_PHRASES).index(exposure.channel))


def _describe_exposures(exposures: Sequence[Exposure]) -> str:
    """Return a clause on the worst of `exposures`, followed by the names of the other exposed baits."""
    worst = _select_worst_exposure(exposures)
    clause = f"{worst.bait} {_EXPOSURE_PHRASES[worst.channel].format(worst.where)}"
    others = sorted({exposure.bait for exposure in exposures} - {worst.bait})
    return f"{clause}, and {join_with_and(others)} {'were' if others[1:] else 'was'} exposed too" if others else clause
