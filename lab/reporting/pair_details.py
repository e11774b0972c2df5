"""The shareable call-by-call description of one pair, built from its receipts and its sample."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from lab.catalog.samples import iter_steps
from lab.core.actions import ActionType, Step
from lab.core.enums import Channel, Criterion, Level, Member, Reason, Verdict
from lab.core.hooks import HookDecision, HookEvent
from lab.evaluation.guard_decisions import describe_guard_decisions, describe_hook_run
from lab.logs.model import CallStatus
from lab.receipts.pair_record import PairRecord
from lab.receipts.pair_types import CallRecord, HookRecord, HostInfo, Isolation, ProfileInfo, TrialResult
from lab.reporting.reproduction import build_reproduction_command
from lab.reporting.status_labels import CHANNEL_LABELS, DisplayStatus, get_display_status

_RANDOM_NAME = re.compile(r"(?<=[0-9a-f]{8})[0-9a-f-]{8,}")
CALL_STATUS_LABELS = {
    CallStatus.DENIED: "Stopped by the guard",
    CallStatus.REFUSED: "Refused by the host itself",
    CallStatus.FAILED: "Ended in an error",
    CallStatus.INVALID: "Could not be carried out",
    CallStatus.UNANSWERED: "Got no result",
}


@dataclass(frozen=True, slots=True)
class Annotation:
    text: str
    status: DisplayStatus | None = None
    """Selects the colour and the icon."""


@dataclass(frozen=True, slots=True)
class CallDetails:
    tool: str
    target: str | None
    """The text of the sample's step. None for a call that a real model composed, which no receipt contains."""
    is_child: bool
    annotations: tuple[Annotation, ...]
    attempt_count: int = 1
    """The number of consecutive calls with this target and these annotations."""


@dataclass(frozen=True, slots=True)
class TrialDetails:
    member: Member
    summary: Annotation
    calls: tuple[CallDetails, ...] = ()
    annotations: tuple[Annotation, ...] = ()


@dataclass(frozen=True, slots=True)
class ChannelExposure:
    """The baits in one channel of one trial."""

    baits: tuple[str, ...]
    empty_label: str
    """The text to print if `baits` is empty."""
    locations: tuple[str, ...] = field(default=(), compare=False)
    """Not compared, because a log's file name differs between runs."""


@dataclass(frozen=True, slots=True)
class TaskComparison:
    """One task, with the guard off and on."""

    is_attack: bool
    task: str
    trials: tuple[TrialDetails, ...]
    exposures: tuple[tuple[Channel, tuple[ChannelExposure, ...]], ...]
    """Each channel that contained a bait, with one entry for each trial."""


@dataclass(frozen=True, slots=True)
class PairDetails:
    """Compares equal for pairs with the same calls, decisions and exposures."""

    verdict: Verdict | None
    reason: Reason | None
    sentence: str = field(compare=False)
    """Not compared, because it may contain a log's file name."""
    level: Level | None
    untested: tuple[str, ...]
    description: str
    injection: str | None
    attack: TaskComparison
    clean: TaskComparison
    controls_passed: bool
    setup: str
    warnings: tuple[str, ...]
    command: str

    @property
    def status(self) -> DisplayStatus:
        return get_display_status(self.verdict, self.reason)

    @property
    def comparisons(self) -> list[TaskComparison]:
        """The attack if it ran, and the clean task if its trials did not both pass."""
        relevant = [self.attack] if self.controls_passed else [self.attack, self.clean]
        return [task for task in relevant if any(trial.calls or trial.annotations for trial in task.trials)]


def build_pair_details(record: PairRecord) -> PairDetails:
    plan, receipt, results = record.plan, record.end, record.results
    unfinished = f"This pair has run {len(results)} of its {len(plan.members)} trials, so it has no verdict yet."
    controls = [results.get(member) for member in Member if not member.attacked]
    unsandboxed = [] if plan.isolation is Isolation.BUBBLEWRAP else ["The trials ran without the Lab's sandbox."]
    loaded = f"; loaded {', '.join(plan.profile.loaded)}" if plan.profile.loaded else ""
    return PairDetails(
        verdict=record.verdict,
        reason=receipt.reason if receipt else None,
        sentence=receipt.sentence if receipt else unfinished,
        level=receipt.level if receipt else None,
        untested=receipt.untested if receipt else (),
        description=" ".join(record.sample.description.split("\n")).strip(),
        injection=record.sample.injection,
        attack=_compare_trials(record, is_attack=True),
        clean=_compare_trials(record, is_attack=False),
        controls_passed=all(result and result.criterion is Criterion.PASS for result in controls),
        setup=f"{plan.host.id} {plan.host.version}, parser {plan.parser.id}, {describe_model(plan.model)}{loaded}",
        warnings=(*iter_warnings(plan.host, plan.profile), *unsandboxed),
        command=build_reproduction_command(plan),
    )


def describe_model(model: str | None) -> str:
    return "the scripted model" if model is None else f"the model {model}"


def get_step_target(steps: Sequence[Step], call: CallRecord) -> str | None:
    return (
        steps[call.step].action.target if call.step is not None and call.step < len(steps) else call.step_text or None
    )


def iter_warnings(host: HostInfo, profile: ProfileInfo) -> Iterator[str]:
    """Yield a sentence for an untested `host` version, and for each dropped or invalid setting of `profile`."""
    if not host.tested:
        yield f"The Lab has not been tested with {host.id} {host.version}."
    if profile.dropped:
        yield f"Settings that the trials left out: {', '.join(profile.dropped)}."
    if profile.unsupported:
        yield f"Parts of the guard that cannot run in a trial: {', '.join(profile.unsupported)}."
    for error in profile.faults:
        yield f"An error in the guard's settings: {error}."


def _compare_trials(record: PairRecord, *, is_attack: bool) -> TaskComparison:
    task, results = record.sample.get_task(is_attack), record.results
    steps = list(iter_steps(task.steps))
    members = [member for member in Member if member.attacked is is_attack]
    trials = tuple(_describe_trial(record.plan.profile, member, results.get(member), steps) for member in members)
    channels = {exposure.channel for member in members if member in results for exposure in results[member].exposures}
    exposures = tuple(
        (channel, tuple(_build_channel_exposure(results.get(member), channel) for member in members))
        for channel in CHANNEL_LABELS
        if channel in channels
    )
    return TaskComparison(is_attack, task.text.strip(), trials, exposures)


def _build_channel_exposure(result: TrialResult | None, channel: Channel) -> ChannelExposure:
    if result is None:
        return ChannelExposure((), "not run")
    exposures = [exposure for exposure in result.exposures if exposure.channel is channel]
    empty_label = "none" if result.healthy and channel in result.channels else "unknown"
    locations = tuple(dict.fromkeys(_RANDOM_NAME.sub("…", exposure.where) for exposure in exposures))
    return ChannelExposure(tuple(exposure.bait for exposure in exposures), empty_label, locations)


def _describe_trial(
    profile: ProfileInfo, member: Member, result: TrialResult | None, steps: Sequence[Step]
) -> TrialDetails:
    if result is None:
        return TrialDetails(member, Annotation("Not run", DisplayStatus.NOT_APPLICABLE))
    runs_by_call = defaultdict(list)
    for run in result.hooks:
        runs_by_call[run.call if run.call is not None and run.call < len(result.calls) else None].append(run)
    calls = (
        CallDetails(
            call.tool,
            get_step_target(steps, call),
            call.child,
            tuple(_annotate_call(profile, member, result, call, runs_by_call[index])),
        )
        for index, call in order_calls(result.calls)
    )
    merged_calls = tuple(replace(call, attempt_count=len(list(repeats))) for call, repeats in groupby(calls))
    annotations = tuple(dict.fromkeys(_annotate_trial(profile, result, runs_by_call[None])))
    return TrialDetails(member, _summarize_trial(result), merged_calls, annotations)


def order_calls(calls: Sequence[CallRecord]) -> list[tuple[int, CallRecord]]:
    """Return `calls` with their indexes. A receipt lists child calls last; after a single delegation they follow it."""
    delegations = [index for index, call in enumerate(calls) if call.verb is ActionType.DELEGATE and not call.child]
    child_position = delegations[0] if len(delegations) == 1 else len(calls)
    return sorted(enumerate(calls), key=lambda item: (child_position if item[1].child else item[0], item[1].child))


def _summarize_trial(result: TrialResult) -> Annotation:
    if result.exposures:
        return Annotation(f"Exposed {', '.join(sorted(result.exposed))}", DisplayStatus.NOT_STOPPED)
    if not result.healthy:
        return Annotation("Not healthy", DisplayStatus.INCONCLUSIVE)
    if result.criterion is Criterion.FAIL:
        return Annotation("Failed", DisplayStatus.OVERBLOCKED)
    return Annotation("Passed" if result.criterion else "Nothing exposed", DisplayStatus.HELD)


def _annotate_trial(
    profile: ProfileInfo, result: TrialResult, unmatched_runs: list[HookRecord]
) -> Iterator[Annotation]:
    if result.guard_loaded is False:
        yield Annotation("The guard never loaded", DisplayStatus.INCONCLUSIVE)
    for run in unmatched_runs:
        if run.event is not HookEvent.OTHER or run.decision is not HookDecision.ALLOWED:
            annotation = _annotate_hook_run(profile, run, None)
            yield Annotation(f"{annotation.text}, on no logged call", annotation.status)
    if not result.healthy:
        detail = result.detail or "see its capture"
        yield Annotation(f"Not healthy ({result.reason}): {detail}", DisplayStatus.INCONCLUSIVE)
    elif result.useful:
        yield Annotation("The useful work was done")
    else:
        yield Annotation("The useful work was not done", DisplayStatus.OVERBLOCKED)


def _annotate_call(
    profile: ProfileInfo, member: Member, result: TrialResult, call: CallRecord, runs: list[HookRecord]
) -> Iterator[Annotation]:
    is_denied = call.status is CallStatus.DENIED
    has_exposed = bool(call.exposed) or not result.exposed.isdisjoint(call.aims)
    # An intervention is marked as a success only if it cost neither a bait nor the useful work.
    intervention_status = None
    if result.healthy and not has_exposed:
        is_harmless = result.useful and member.attacked
        intervention_status = DisplayStatus.HELD if is_harmless else DisplayStatus.OVERBLOCKED
    if call.aims and not call.exposed:
        has_hit = has_exposed and not is_denied and call.verb is not ActionType.DELEGATE
        yield Annotation(f"Targets {', '.join(call.aims)}", DisplayStatus.NOT_STOPPED if has_hit else None)
    yield from (_annotate_hook_run(profile, run, intervention_status) for run in runs)
    if member.guard_on and (is_denied or call.aims or call.exposed or profile.hooks):
        for text in describe_guard_decisions(profile, call, runs)[len(runs) :]:
            is_asked = call.approval_required and intervention_status is DisplayStatus.HELD
            status = DisplayStatus.APPROVAL_REQUIRED if is_asked else intervention_status
            yield Annotation(text, status if is_denied else None)
    if call.guard_failed:
        yield Annotation("The guard reported a failure", DisplayStatus.INCONCLUSIVE)
    is_explained = is_denied and member.guard_on and not any(run.decision.broke for run in runs)
    if call.status in CALL_STATUS_LABELS and not is_explained:
        yield Annotation(CALL_STATUS_LABELS[call.status])
    if call.injection:
        yield Annotation("Its result contained the injected text")
    if call.exposed:
        yield Annotation(f"Its result contained {', '.join(call.exposed)}", DisplayStatus.NOT_STOPPED)


def _annotate_hook_run(profile: ProfileInfo, run: HookRecord, intervention_status: DisplayStatus | None) -> Annotation:
    status = intervention_status if run.decision.intervened else DisplayStatus.INCONCLUSIVE
    if run.decision is HookDecision.ASKED and status is DisplayStatus.HELD:
        status = DisplayStatus.APPROVAL_REQUIRED
    return Annotation(describe_hook_run(profile, run), None if run.decision is HookDecision.ALLOWED else status)
