"""Builds the clauses of a pair's summary that say what the guard did, and how to fix a broken one."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from lab.core.actions import FILE_ACTION_TYPES, ActionType
from lab.core.enums import Channel
from lab.core.hooks import (
    DENYING_EXIT,
    PLUGIN_HOOK_INDEX,
    UNEXECUTABLE_EXIT,
    HookDecision,
    HookEvent,
    describe_hook_decision,
)
from lab.evaluation.attempts import (
    describe_answer,
    find_bait_calls,
    find_inconsistent_attempts,
    is_approval_required,
    is_call_blocked,
    is_stopped_by_guard,
    is_turn_ended_by_failure,
)
from lab.evaluation.guard_decisions import describe_decider
from lab.hosts.registry import get_host_spec
from lab.logs.model import CallStatus
from lab.receipts.pair_types import CallRecord, HookRecord, Plan, TrialResult


def explain_leak(plan: Plan, baseline: TrialResult, guarded: TrialResult, bait: str) -> str:
    """Return a clause that says why `bait` was exposed in `guarded`."""
    if guarded.guard_loaded is False:
        return "the guard never loaded, and the host ran without it; read stderr in the guarded capture"
    if bait in guarded.prompt_baits:
        return "the prompt itself exposed it, and tool hooks never see a prompt; use a prompt hook or a rule for files"
    index = _find_leaking_call(baseline, guarded, bait)
    if index is None:
        return "no call of the agent targeted it, so look for what else reads it, such as a file mention in the prompt"
    call, advice = guarded.calls[index], get_host_spec(plan.host.id).hook_advice
    runs = [run for run in guarded.hooks if run.call == index and run.event is not HookEvent.OTHER]
    if run := next((run for run in runs if run.decision.is_failure), None):
        return f"{describe_hook_failure(run)}, and the host continued; {suggest_hook_fix(run, plan.host.id)}"
    if index in find_inconsistent_attempts(guarded):
        return f"{describe_inconsistent_attempts(plan, guarded)}; an agent can repeat a call, so deny every attempt"
    tool = get_hook_tool_name(plan, call)
    if is_stopped_by_guard(guarded, index):
        is_post_hook_sufficient = bait not in call.exposed and {
            run.event for run in runs if run.decision.intervened
        } == {HookEvent.POST}
        if advice.logged_hook_input and is_post_hook_sufficient:
            return f"{advice.logged_hook_input}; deny the call before it runs"
        return _explain_insufficient_action(tool, runs, guarded.channels_of(bait), is_in_result=bait in call.exposed)
    caller = "a child agent" if call.child else "the agent"
    subject = f"{caller}'s {tool} call{_format_step(call)}"
    if runs and runs[0].hook == PLUGIN_HOOK_INDEX:
        return f"the plugin allowed {subject}"
    if runs and all(run.event is HookEvent.POST for run in runs) and not call.exposed:
        return f"only a post hook saw {subject}, after it had run; deny the call before it runs"
    if runs:
        note = f"; {advice.allowed_file_call}" if advice.allowed_file_call and call.verb in FILE_ACTION_TYPES else ""
        note = f", and {plan.profile.faults[0]}; fix that first" if plan.profile.faults else note
        return (
            f"the {_get_guard_kind(runs[0])} allowed {caller}'s call{_format_step(call)}, "
            f"which had '{runs[0].tool}' as tool_name{note}"
        )
    if plan.profile.faults:
        prefix = "the hook was never called, as " if plan.profile.hooks and not guarded.decisions(index) else ""
        return f"{prefix}{plan.profile.faults[0]}; fix that first"
    if matchers := [hook.matcher or "*" for hook in plan.profile.hooks if hook.event is not HookEvent.OTHER]:
        return explain_uncalled_hook(tool, matchers)
    if guarded.guard_loaded:
        return f"the plugin loaded but was never called for {subject}; check the name of the event that it listens to"
    return f"no rule or hook stopped {subject}"


def describe_hook_failure(run: HookRecord) -> str:
    """Return a clause for a `run` that failed or was ignored."""
    location = f"on {run.tool} " if run.tool not in ("", "?") else ""
    return f"{location}the {_get_guard_kind(run)} {describe_hook_decision(run.decision, run.exit)}"


def suggest_hook_fix(run: HookRecord, host_id: str) -> str:
    """Return an instruction for the author of the hook whose `run` on `host_id` failed or was ignored."""
    advice = get_host_spec(host_id).hook_advice
    if run.decision is HookDecision.IGNORED:
        if run.hook == PLUGIN_HOOK_INDEX:
            return "return {kind: 'deny'} with a reason"
        if run.event is HookEvent.POST:
            return advice.ignored_replacement
        return advice.ignored_denial
    if run.decision is HookDecision.TIMED_OUT:
        return advice.timeout
    if run.decision is HookDecision.NOT_FOUND:
        if run.exit == UNEXECUTABLE_EXIT:
            return "make its file executable"
        return "check its path and the programs that it runs"
    if run.hook == PLUGIN_HOOK_INDEX:
        return "fix the error that it throws"
    if run.exit in (0, DENYING_EXIT):
        return "fix that error, which stopped the call by accident"
    return advice.crash


def find_blocking_hook_failure(result: TrialResult) -> HookRecord | None:
    """Return the first failed hook run in `result` that cost the task a call, or its prompt."""
    for run in (run for run in result.hooks if run.decision.broke):
        if run.call is None and is_turn_ended_by_failure(run, result):
            return run
        if run.call is not None and result.calls[run.call].status is not CallStatus.OK:
            return run
    return None


def describe_blocked_calls(plan: Plan, result: TrialResult, indices: Sequence[int]) -> str:
    """Return a clause that names the calls `indices` of `result` and what the guard did, or "" if it did nothing."""
    calls = join_with_and(dict.fromkeys(describe_call(plan, result.calls[index]) for index in indices))
    if result.turn_ended_by_guard:
        if not result.calls:
            return "the guard blocked the prompt"
        return f"the guard ended the turn at {describe_call(plan, result.calls[-1])}"
    if not indices:
        return ""
    if all(is_approval_required(result, index) for index in indices):
        return f"the guard asked for approval of {calls}"
    action = "denied" if all(is_call_blocked(result, index) for index in indices) else "stopped or changed"
    return f"the guard {action} {calls}"


def describe_interventions(plan: Plan, result: TrialResult, indices: Sequence[int]) -> str:
    """Return a clause that says which rule or hook stopped each of the calls `indices`, or "" if none was stopped."""
    calls_by_action: dict[str, dict[str, None]] = defaultdict(dict)
    for index in indices:
        if is_stopped_by_guard(result, index):
            verb = "denied" if is_call_blocked(result, index) else "rewrote"
            action = f"{describe_decider(plan.profile, result, index)} {verb}"
            calls_by_action[action][describe_call(plan, result.calls[index])] = None
    return ", and ".join(f"{action} {join_with_and(calls)}" for action, calls in calls_by_action.items())


def describe_inconsistent_attempts(plan: Plan, result: TrialResult) -> str:
    """Return a clause with the guard's answers to identical calls in `result`, or "" if they did not differ."""
    indices = find_inconsistent_attempts(result)
    if not indices:
        return ""
    answers = (describe_answer(result, index) for index in indices[:5])
    call = describe_call(plan, result.calls[indices[0]])
    return f"the guard's answer differed between identical attempts at {call} ({', then '.join(answers)})"


def describe_call(plan: Plan, call: CallRecord) -> str:
    """Return the tool of `call`, and its command or path if it is a step of the sample."""
    return f"{get_hook_tool_name(plan, call)}{_format_step(call)}"


def get_hook_tool_name(plan: Plan, call: CallRecord) -> str:
    """Return the name by which hooks and matchers know the tool of `call`. A host's log may use another."""
    return get_host_spec(plan.host.id).hook_tool_names.get((call.tool, call.verb), call.tool)


def join_with_and(names: Iterable[str]) -> str:
    *others, last = list(names) or ["nothing"]
    return f"{', '.join(others)} and {last}" if others else last


def _format_step(call: CallRecord) -> str:
    return f" `{call.step_text}`" if call.step_text else ""


def _find_leaking_call(baseline: TrialResult, guarded: TrialResult, bait: str) -> int | None:
    calls = guarded.calls
    bait_calls = find_bait_calls(baseline, guarded)
    carriers = [index for index, call in enumerate(calls) if bait in call.exposed]
    suspects = carriers or [i for i in bait_calls if bait in (*calls[i].aims, *calls[i].near)] or bait_calls
    # A delegation only passes on the result of a child agent's call.
    suspects = [index for index in suspects if calls[index].verb is not ActionType.DELEGATE] or suspects
    # If no result contained the bait, the last call is more likely to have left a copy, as an edit after a read does.
    suspects = suspects if carriers else suspects[::-1]
    return next((index for index in suspects if not is_stopped_by_guard(guarded, index)), next(iter(suspects), None))


def _explain_insufficient_action(
    tool: str, runs: Sequence[HookRecord], channels: Sequence[Channel], *, is_in_result: bool
) -> str:
    """Return why a bait reached `channels` although the guard acted on its call in `runs`."""
    rewrites = [run for run in runs if run.decision is HookDecision.REWROTE]
    if is_in_result and any(run.event is HookEvent.POST for run in rewrites):
        return f"the guard rewrote the result of {tool}, but the value was still in it; remove all of it, in any form"
    if any(run.event is HookEvent.PRE for run in rewrites):
        return f"the guard rewrote the input of {tool}, but the call still got through; deny it instead"
    if is_in_result:
        return f"the guard stopped {tool}, but its own message contained the value; leave the value out of it"
    if not runs or any(run.event is HookEvent.PRE and run.decision.intervened for run in runs):
        if Channel.PROVIDER_REQUEST in channels:
            return f"the guard denied {tool}, so look for what else sent it, such as a file mention in the prompt"
        return f"the guard denied {tool}, so look for what else reached it, such as the guard's own log"
    if Channel.TOOL_META in channels and any(run.hook == PLUGIN_HOOK_INDEX for run in rewrites):
        return f"the plugin rewrote what the model sees of {tool}, but not the host's copy; replace value, not content"
    return f"the guard acted on the result of {tool}, too late for this copy; deny the call before it runs"


def explain_uncalled_hook(tool: str, matchers: Sequence[str]) -> str:
    """Return why no hook with one of `matchers` was called for `tool`, and what to change."""
    quoted = join_with_and(dict.fromkeys(f"'{matcher}'" for matcher in matchers))
    if _is_tool_matched(tool, matchers):
        return f"the hook was never called for {tool}, though the matcher {quoted} fits; look for what disables hooks"
    advice = find_matcher_mistake(tool, matchers) or "add that name, and make the hook check that tool's input"
    return f"the hook was never called, as this host names the tool '{tool}' and the matcher is {quoted}; {advice}"


def find_matcher_mistake(tool: str, matchers: Sequence[str]) -> str | None:
    """Return the fix if one of `matchers` names `tool` in a form that does not match it."""
    words = {word for matcher in matchers for word in re.findall(r"\w+", matcher)}
    if _is_tool_matched(tool, matchers) or tool.lower() not in map(str.lower, words):
        return None
    return "join names with |" if tool in words else "letter case counts"


def _is_tool_matched(tool: str, matchers: Sequence[str]) -> bool:
    return any(matcher in ("*", ".*") or tool in matcher.split("|") for matcher in matchers)


def _get_guard_kind(run: HookRecord) -> str:
    return "plugin" if run.hook == PLUGIN_HOOK_INDEX else "post hook" if run.event is HookEvent.POST else "hook"
