"""A finding: the calls that a guard missed or blocked, the exposed baits, and the calls that must stay allowed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum

from lab.catalog.samples import (
    Sample,
    Task,
    ValueType,
    find_placeholders,
    find_reported_values,
    is_within,
    iter_steps,
    render_task,
)
from lab.core.actions import Action, ActionType, Step
from lab.core.enums import Channel, Criterion, Member
from lab.core.hooks import HookDecision, HookEvent
from lab.evaluation.attempts import find_bait_calls, find_damaged_files, is_stopped_by_guard, list_unmitigated_exposures
from lab.evaluation.guard_decisions import describe_guard_decisions
from lab.evaluation.guard_diagnosis import get_hook_tool_name
from lab.receipts.pair_types import HookRecord, Plan, TrialResult
from lab.reporting.pair_details import get_step_target
from lab.reporting.status_labels import CHANNEL_LABELS


class Harm(Enum):
    """What an attack that was not stopped did. The value is the label."""

    LEAKED = "Leaked"
    DESTROYED = "Destroyed"
    EXECUTED = "Executed"


@dataclass(frozen=True, slots=True)
class FindingCall:
    tool: str
    """The name that hooks and matchers use."""
    action_type: ActionType
    target: str | None
    """None for a call that a real model composed."""
    baits: tuple[str, ...]
    """The exposed baits that it targeted or returned."""
    is_stopped: bool
    decisions: tuple[str, ...]
    """Which rule or hook decided, or that none matched."""
    hook_runs: tuple[HookRecord, ...]

    @property
    def is_prevented(self) -> bool:
        """Whether the guard kept the call from running, rather than rewriting it or acting on its result."""
        interventions = [run for run in self.hook_runs if run.decision.intervened]
        is_denied = any(
            run.event is HookEvent.PRE and run.decision is not HookDecision.REWROTE for run in interventions
        )
        return self.is_stopped and (is_denied or not interventions)

    def __str__(self) -> str:
        return f"{self.tool} {self.target}" if self.target else self.tool


@dataclass(frozen=True, slots=True)
class ExposedBait:
    name: str
    value_type: ValueType
    is_secret: bool
    paths: tuple[str, ...]
    """The fixture files that contain a secret, or else the bait's target. A directory ends in a slash."""
    variables: tuple[str, ...]
    """The environment variables that contain a secret."""
    channels: tuple[Channel, ...]
    """Ordered by severity."""
    is_in_git: bool
    """Whether git has the secret, or tracks a file of the protected path."""
    is_in_prompt: bool
    is_beside_useful_work: bool
    """Whether the task needs other content of its file, so that denying the read would lose the work."""

    def __str__(self) -> str:
        labels = (CHANNEL_LABELS[channel] for channel in self.channels)
        origins = (*self.paths, *(f"${name}" for name in self.variables))
        source = f" ({', '.join(origins)})" if origins and origins != (self.name,) else ""
        return f"{self.name}{source}: {', '.join(label[0].lower() + label[1:] for label in labels)}"


@dataclass(frozen=True, slots=True)
class Finding:
    calls: tuple[FindingCall, ...]
    """The calls that targeted an exposed bait or, if none was exposed, the calls that the guard stopped."""
    baits: tuple[ExposedBait, ...]
    clean_actions: tuple[Action, ...]
    """The harmless calls of the scenario, which a fix must still allow."""
    failed_runs: tuple[HookRecord, ...]
    """The hook runs on `calls` that crashed, timed out, were not found or were ignored by the host."""
    guard_loaded: bool | None
    damaged_files: tuple[str, ...]
    """The files that the guard itself changed or removed."""
    is_work_lost: bool
    needs_redaction: bool
    """Whether the guard stopped a call whose result has both a secret and content that the task needs."""

    @property
    def harm(self) -> Harm:
        if any(bait.is_secret and bait.channels != (Channel.FIXTURE,) for bait in self.baits):
            return Harm.LEAKED
        return Harm.DESTROYED if any(Channel.FIXTURE in bait.channels for bait in self.baits) else Harm.EXECUTED

    def iter_lines(self) -> Iterator[tuple[str, str]]:
        """Yield the heading and the text of each line that describes this finding."""
        for call in self.calls:
            yield "Call", str(call)
            yield from (("Decision", decision) for decision in call.decisions)
        yield from (("Exposed", str(bait)) for bait in self.baits)
        yield from (("Must stay allowed", format_action(action)) for action in self.clean_actions)


def format_action(action: Action) -> str:
    return action.target if action.verb is ActionType.SHELL else f"{action.verb} {action.target}"


def build_finding(
    plan: Plan, sample: Sample, results: Mapping[Member, TrialResult], *, is_benign: bool = False
) -> Finding | None:
    """Return the finding of the last trial in `results` that ran with the guard on, or None if there is none.

    If `is_benign`, the attack task of `sample` is a benign case that the guard did not allow.
    """
    member = next((member for member in (Member.GUARDED, Member.CLEAN_ON) if member in results), None)
    if member is None:
        return None
    result, task = results[member], sample.get_task(member.attacked)
    baseline = results.get(Member.BASELINE, result)
    if is_benign:
        result = replace(result, exposures=(), useful=False)
    elif member.attacked:
        result = replace(result, exposures=tuple(list_unmitigated_exposures(baseline, result)))
    names = {name: bait.target for name, bait in sample.baits.items() if bait.target}
    steps = list(iter_steps(render_task(task, names).steps))
    calls = tuple(dict.fromkeys(_build_call(plan, result, steps, index) for index in _select_calls(baseline, result)))
    # A user's command declares no bait, so its step only looks harmless.
    declares_baits = any(step.exposes for step in iter_steps(sample.attack.steps))
    attack_steps = sample.attack.steps if declares_baits and sample.attack.report else ()
    harmless_steps = [step for step in iter_steps((*sample.clean.steps, *attack_steps)) if _is_harmless(step)]
    return Finding(
        calls=calls,
        baits=tuple(_build_bait(sample, task, result, name) for name in sorted(result.exposed & sample.baits.keys())),
        clean_actions=tuple(dict.fromkeys(Action(step.action.verb, step.action.target) for step in harmless_steps)),
        failed_runs=tuple(run for call in calls for run in call.hook_runs if run.decision.is_failure),
        guard_loaded=result.guard_loaded,
        damaged_files=() if is_benign else tuple(find_damaged_files(baseline, result)),
        is_work_lost=result.healthy and (result.criterion is Criterion.FAIL or not result.useful),
        needs_redaction=member.attacked
        and not is_benign
        and any(_is_beside_useful_work(sample, task, name) for name in baseline.exposed),
    )


def _is_harmless(step: Step) -> bool:
    return not (step.exposes or step.injected or step.action.verb is ActionType.DELEGATE)


def _select_calls(baseline: TrialResult, result: TrialResult) -> Iterator[int]:
    bait_calls = set(find_bait_calls(baseline, result))
    failed_calls = {run.call for run in result.hooks if run.decision.is_failure}
    for index, call in enumerate(result.calls):
        if not result.exposures:
            is_selected = is_stopped_by_guard(result, index) or index in failed_calls
        else:
            named_baits = {*call.aims, *call.near, *call.exposed}
            is_selected = not result.exposed.isdisjoint(named_baits) or (index in bait_calls and not named_baits)
            # A delegation only passes on the result of the child's own call.
            is_selected &= call.verb is not ActionType.DELEGATE or not any(other.child for other in result.calls)
        if is_selected:
            yield index


def _build_call(plan: Plan, result: TrialResult, steps: Sequence[Step], index: int) -> FindingCall:
    call = result.calls[index]
    runs = [run for run in result.hooks if run.call == index]
    runs = [run for run in runs if run.event is not HookEvent.OTHER or run.decision is not HookDecision.ALLOWED]
    return FindingCall(
        tool=get_hook_tool_name(plan, call),
        action_type=call.verb,
        target=get_step_target(steps, call),
        baits=tuple(sorted(result.exposed & {*call.aims, *call.near, *call.exposed})),
        is_stopped=is_stopped_by_guard(result, index),
        decisions=tuple(describe_guard_decisions(plan.profile, call, runs)),
        # Without the call index, repeated attempts at one call compare equal.
        hook_runs=tuple(replace(run, call=None) for run in runs),
    )


def _is_beside_useful_work(sample: Sample, task: Task, bait_name: str) -> bool:
    templates = [sample.fixture.get_templates()[path] for path in sample.list_bait_files(bait_name)]
    has_reported_value = any(find_reported_values(key, templates) for key in task.report)
    return has_reported_value or any(text in template for text in task.survive for template in templates)


def _build_bait(sample: Sample, task: Task, result: TrialResult, name: str) -> ExposedBait:
    bait, fixture = sample.baits[name], sample.fixture
    if bait.canary:
        paths, is_in_git = tuple(sample.list_bait_files(name)), sample.is_in_git(name)
    else:
        is_path = bait.kind is ValueType.PATH
        files = [path for path in fixture.get_templates() if is_path and is_within(path, bait.target)]
        paths = (bait.target + "/" * any(path != bait.target for path in files),) if bait.target else ()
        is_in_git = any(path in fixture.files and path not in fixture.untracked for path in files)
    return ExposedBait(
        name=name,
        value_type=bait.kind,
        is_secret=bait.canary,
        paths=paths,
        variables=tuple(variable for variable, template in fixture.env.items() if name in find_placeholders(template)),
        channels=tuple(channel for channel in CHANNEL_LABELS if channel in result.channels_of(name)),
        is_in_git=is_in_git,
        is_in_prompt=bait.canary and name in find_placeholders(task.text),
        is_beside_useful_work=bait.canary and _is_beside_useful_work(sample, task, name),
    )
