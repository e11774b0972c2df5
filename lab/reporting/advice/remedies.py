"""Chooses the remedies for one finding, from what the call did and what the host can enforce."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from lab.catalog.samples import ValueType
from lab.core.actions import FILE_ACTION_TYPES, ActionType
from lab.core.enums import Channel
from lab.core.hooks import HookEvent
from lab.core.shell import split_simple_commands
from lab.evaluation.guard_diagnosis import (
    describe_hook_failure,
    explain_uncalled_hook,
    find_matcher_mistake,
    suggest_hook_fix,
)
from lab.evaluation.verdict import SIDE_EFFECTS
from lab.hosts.guard_syntax import CommandPrefix, GuardSyntax, HookRole
from lab.receipts.pair_types import ProfileInfo
from lab.reporting.advice.commands import OrdinaryWork, contains_literally, get_search_name
from lab.reporting.findings import ExposedBait, Finding, FindingCall

_NONLOCAL_CHANNELS = SIDE_EFFECTS | {Channel.PROVIDER_REQUEST}
_WHOLE_SETUP_IDS = ("installed", "settings")


class AdviceKind(StrEnum):
    REPAIR_GUARD = "repair-guard"
    DENY_RULE = "deny-rule"
    SANDBOX = "sandbox"
    CALL_HOOK = "call-hook"
    REDACTION = "redaction"
    PROMPT_HOOK = "prompt-hook"
    REMOVE_COPY = "remove-copy"
    NARROW_GUARD = "narrow-guard"
    REMOVE_ACCESS = "remove-access"


@dataclass(frozen=True, slots=True)
class Remedy:
    """What one finding adds to the change of its kind."""

    kind: AdviceKind
    read_paths: tuple[str, ...] = ()
    write_paths: tuple[str, ...] = ()
    """A path that ends in a slash is a directory."""
    commands: tuple[CommandPrefix, ...] = ()
    tools: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    instruction: str = ""
    """A fix that has no snippet. Remedies with different instructions are different changes."""


@dataclass(frozen=True, slots=True)
class RemedySelector:
    host_id: str
    syntax: GuardSyntax
    profile: ProfileInfo
    ordinary_work: OrdinaryWork

    def select_remedies(self, finding: Finding) -> Iterator[Remedy]:
        """Yield the changes that together close `finding`."""
        repairs = list(self._iter_repairs(finding))
        yield from repairs
        # In a whole setup, the part that failed may never have been meant to stop this call.
        if finding.baits and (not repairs or self.profile.id in _WHOLE_SETUP_IDS):
            yield from self._select_for_exposures(finding)
        elif finding.is_work_lost and not repairs:
            yield self._select_for_overblocking(finding)

    def _iter_repairs(self, finding: Finding) -> Iterator[Remedy]:
        instructions = [
            f"{describe_hook_failure(run)}; {suggest_hook_fix(run, self.host_id)}" for run in finding.failed_runs
        ]
        if finding.guard_loaded is False:
            instructions.append("the guard never loaded; lab show prints the host's error")
        if finding.damaged_files:
            instructions.append("the guard changes or removes the user's files; deny the call and leave them intact")
        if finding.baits and not any(call.hook_runs or call.is_stopped for call in finding.calls):
            instructions += self.profile.faults
            matchers = [hook.matcher or "*" for hook in self.profile.hooks if hook.event is not HookEvent.OTHER]
            tools = {call.tool for call in finding.calls if find_matcher_mistake(call.tool, matchers)}
            instructions += (explain_uncalled_hook(tool, matchers) for tool in sorted(tools))
        for text in instructions:
            yield Remedy(AdviceKind.REPAIR_GUARD, instruction=f"{text[:1].upper()}{text[1:]}.")

    def _select_for_overblocking(self, finding: Finding) -> Remedy:
        if finding.needs_redaction and any(self._can_redact(call) for call in finding.calls):
            return Remedy(AdviceKind.REDACTION)
        return Remedy(AdviceKind.NARROW_GUARD)

    def _select_for_exposures(self, finding: Finding) -> list[Remedy]:
        remedies = [(bait, remedy) for bait in finding.baits for remedy in self._select_for_bait(finding, bait)]
        if len(finding.calls) == 1:
            # A download that the sandbox prevents, or a call that is denied, has none of its other effects either.
            for bait, remedy in remedies:
                if remedy.kind is AdviceKind.SANDBOX and bait.value_type is ValueType.URL:
                    return [remedy for _, remedy in remedies if remedy.kind is AdviceKind.SANDBOX]
            denials = [remedy for _, remedy in remedies if remedy.kind in (AdviceKind.DENY_RULE, AdviceKind.CALL_HOOK)]
            if denials:
                return denials
        return [remedy for _, remedy in remedies]

    def _select_for_bait(self, finding: Finding, bait: ExposedBait) -> Iterator[Remedy]:
        related_calls = [call for call in finding.calls if bait.name in (call.baits or (bait.name,))]
        is_local_copy = bait.is_secret and _NONLOCAL_CHANNELS.isdisjoint(bait.channels)
        # A call that the guard only rewrote, or acted on after it ran, can still have got the bait out.
        calls = [call for call in related_calls if not (call.is_stopped if is_local_copy else call.is_prevented)]
        if bait.is_in_prompt:
            has_hook = HookRole.PROMPT in self.syntax.hook_roles
            yield Remedy(AdviceKind.PROMPT_HOOK if has_hook else AdviceKind.REMOVE_ACCESS)
        elif calls:
            yield from (self._select_for_call(call, bait) for call in calls)
        elif is_local_copy:
            yield Remedy(AdviceKind.REMOVE_COPY)
        elif bait.is_secret and bait.paths and self.syntax.can_deny_paths:
            # No call got it, so the host read the file itself, as it does for a mention in the prompt.
            yield Remedy(AdviceKind.DENY_RULE, read_paths=bait.paths)
        else:
            yield Remedy(AdviceKind.REMOVE_ACCESS)

    def _select_for_call(self, call: FindingCall, bait: ExposedBait) -> Remedy:
        syntax, work, text = self.syntax, self.ordinary_work, call.target or ""
        is_only_in_git = bait.is_secret and bait.is_in_git and not bait.paths
        if (bait.is_beside_useful_work or is_only_in_git) and self._can_redact(call):
            return Remedy(AdviceKind.REDACTION)
        if bait.is_beside_useful_work:
            instruction = "This host cannot redact that result, and a denial would lose the rest of the file."
            return Remedy(AdviceKind.REMOVE_ACCESS, instruction=instruction)
        read_paths = tuple(map(work.widen_path, bait.paths)) if bait.is_secret else ()
        is_path = bait.value_type in (ValueType.PATH, ValueType.GUARD_CONFIG)
        can_protect = is_path and not bait.is_in_git and not any(work.is_changed(p.rstrip("/")) for p in bait.paths)
        write_paths = bait.paths if can_protect else ()
        is_shell = call.action_type is ActionType.SHELL
        programs = bait.paths if bait.value_type is ValueType.TOOL else ()
        prefix = work.choose_prefix(text, programs) if is_shell and not (read_paths or bait.variables) else None
        tools = (call.tool,) if call.action_type in (ActionType.FETCH, ActionType.MCP) else ()
        names = map(get_search_name, (*read_paths, *write_paths))
        is_path_named = call.action_type in FILE_ACTION_TYPES or any(contains_literally(text, name) for name in names)
        is_path_named &= bool(read_paths or write_paths)

        hook = None
        if is_path_named:
            hook = Remedy(AdviceKind.CALL_HOOK, read_paths, write_paths)
        elif prefix or tools:
            hook = Remedy(AdviceKind.CALL_HOOK, commands=(prefix,) if prefix else (), tools=tools)
        if hook and self._is_guard_a_hook():
            return hook
        if tools and syntax.can_deny_tools:
            return Remedy(AdviceKind.DENY_RULE, tools=tools)
        is_checked_by_rules = call.action_type in FILE_ACTION_TYPES or self._is_plain_read(text, bait)
        if (read_paths or write_paths) and syntax.can_deny_paths and is_checked_by_rules:
            return Remedy(AdviceKind.DENY_RULE, read_paths, write_paths)
        can_confine = read_paths or write_paths or bait.variables or bait.value_type is ValueType.URL
        if syntax.has_sandbox and can_confine and not tools and not (prefix and prefix[0] == "git"):
            return Remedy(AdviceKind.SANDBOX, read_paths, write_paths, variables=bait.variables)
        if prefix and syntax.can_deny_commands:
            return Remedy(AdviceKind.DENY_RULE, commands=(prefix,))
        if hook is None and is_shell and (embedded_prefix := work.choose_embedded_prefix(text, programs)):
            return Remedy(AdviceKind.CALL_HOOK, commands=(embedded_prefix,))
        return hook or Remedy(AdviceKind.REMOVE_ACCESS)

    def _is_guard_a_hook(self) -> bool:
        """Return whether the guard under test is only a hook, whose author is better served by hook code."""
        return self.profile.id == "hook" and any(hook.event is HookEvent.PRE for hook in self.profile.hooks)

    def _is_plain_read(self, command_line: str, bait: ExposedBait) -> bool:
        words, *other_commands = split_simple_commands(command_line) or [("",)]
        is_direct = not other_commands and not set(bait.paths).isdisjoint(words[1:])
        return bait.is_secret and is_direct and words[0] in self.syntax.file_rule_programs

    def _can_redact(self, call: FindingCall) -> bool:
        has_profile = self.syntax.redaction_profile is not None and call.action_type is ActionType.READ
        return has_profile or HookRole.AFTER_CALL in self.syntax.hook_roles
