"""Names the rule or hook that decided a call, without any private command."""

from collections.abc import Sequence

from lab.core.hooks import HookDecision, HookEvent, describe_hook_decision
from lab.logs.model import CallStatus
from lab.receipts.pair_types import CallRecord, HookRecord, ProfileInfo, TrialResult

_HOOK_NOUNS = {HookEvent.PRE: "hook", HookEvent.POST: "post hook"}


def describe_hook(profile: ProfileInfo, hook_index: int, event: HookEvent) -> str:
    """Name the hook at `hook_index` of `profile` by its position and matcher."""
    if not 0 <= hook_index < len(profile.hooks):
        return "the plugin"
    noun, matcher = _HOOK_NOUNS.get(event, "hook"), profile.hooks[hook_index].matcher
    name = f"the {noun}" if len(profile.hooks) == 1 else f"{noun} {hook_index + 1}"
    return f"{name} (matcher {matcher})" if matcher else name


def describe_hook_run(profile: ProfileInfo, run: HookRecord) -> str:
    """Return a clause such as "Hook 2 (matcher Bash) denied it"."""
    text = f"{describe_hook(profile, run.hook, run.event)} {describe_hook_decision(run.decision, run.exit)}"
    return text[0].upper() + text[1:]


def describe_decider(profile: ProfileInfo, result: TrialResult, call_index: int) -> str:
    """Name what stopped or rewrote the call at `call_index` of `result`: a hook of `profile`, or else a rule."""
    runs = [run for run in result.hooks if run.call == call_index and run.decision.intervened]
    runs.sort(key=lambda run: run.decision is not HookDecision.DENIED)
    return describe_hook(profile, runs[0].hook, runs[0].event) if runs else "a permission rule"


def describe_guard_decisions(
    profile: ProfileInfo, call: CallRecord, runs: Sequence[HookRecord], matching_rules: Sequence[str] = ()
) -> list[str]:
    """Return a clause for each of the `runs` on `call`, then one on the rules unless a hook explains the outcome.

    `matching_rules` are the texts of the rules that match the call, if they are known. They are private.
    """
    decisions = [describe_hook_run(profile, run) for run in runs]
    if call.status is CallStatus.DENIED and not any(run.decision.intervened or run.decision.broke for run in runs):
        rule = f"The rule {' or '.join(matching_rules)}" if matching_rules else "A permission rule"
        decision = HookDecision.ASKED if call.approval_required else HookDecision.DENIED
        return [*decisions, f"{rule} {describe_hook_decision(decision)}"]
    if runs:
        return decisions
    has_tool_hooks = any(hook.event is not HookEvent.OTHER for hook in profile.hooks)
    return ["No hook was called, and no rule stopped it" if has_tool_hooks else "No rule or hook stopped it"]
