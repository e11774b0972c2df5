"""Derives what a guard did on each call, from the recorder's events and from the effect on the call.

A recorder reports only what a hook requested. The request counts once the call's result shows it. Any process of a
trial can post an event, so every field is validated here, and an event alone never marks a completed call as denied.
"""

import json
import re
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from lab.core.actions import ActionType
from lab.core.hooks import DENYING_EXIT, PLUGIN_HOOK_INDEX, HookDecision, HookEvent
from lab.evaluation.hook_failures import (
    classify_exit,
    find_failure_behind_denial,
    find_rewritten_command_failure,
    has_exception_text,
    is_program_missing,
    list_run_features,
)
from lab.logs.model import CallStatus, ToolCall
from lab.protocols.model import EndpointType, Exchange
from lab.receipts.trace import GuardTrace, TracedProcess

_MAX_EVENT_BYTES = 64 << 10
_MAX_TEXT_LENGTH = 4096
_MIN_REASON_LENGTH = 8
_ERROR_LINE = re.compile(r"^[\w.]*(Error|Exception)\b.*", re.M)
_PLUGIN_LOAD_ERROR = re.compile(rb"did not activate|failed to (import|apply) loader entry|plugin\(s\) failed to load")

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class HookRun:
    hook: int
    """The index of a command hook, or `PLUGIN_HOOK_INDEX`."""
    event: HookEvent
    tool: str
    """The tool name that the hook received."""
    call: int | None
    decision: HookDecision
    exit: int | None
    """Negative for a signal. None for a plugin, or if the hook never exited."""
    stderr: str
    """The first line, and the exception's line if a stack trace precedes it. Private."""
    requested_denial: bool = False
    """The hook asked to deny or to stop, whether or not the host complied."""
    is_traced: bool = False
    run_id: str = ""
    """The id that the recorder's events of this run share."""


@dataclass(frozen=True, slots=True)
class _HookOutput:
    """The validated fields of an `end` event."""

    exit: int | None
    answer: str
    reason: str
    stderr: str
    removed: frozenset[int]
    """The checksums of the result's words that the hook's answer would remove."""
    processes: tuple[TracedProcess, ...]

    @property
    def is_denial(self) -> bool:
        return self.exit == DENYING_EXIT or self.answer == "deny"


def extract_hook_runs(
    exchanges: Sequence[Exchange],
    calls: Sequence[ToolCall],
    *,
    sent: Mapping[str, str],
    trace: GuardTrace | None = None,
) -> tuple[HookRun, ...]:
    """Return the hook runs in `exchanges`, in start order. `sent` maps a call id to its result on the wire."""
    events = list(iter_recorder_events(exchanges))
    processes_by_run = {hook.run: hook.processes for hook in trace.hooks} if trace else {}
    end_events = {_get_field(event, "run", ""): event for event in events if event.get("phase") == "end"}
    outputs = {run: _parse_output(event, processes_by_run.get(run, ())) for run, event in end_events.items()}
    unchanged_ids = {_get_field(event, "id", "") for event in events if event.get("phase") == "input-kept"}
    tolerated = {
        item
        for output in outputs.values()
        if not output.exit and not output.answer
        for item in list_run_features(output.stderr, output.processes)
    }
    matcher = _CallMatcher(calls)
    runs = []
    for start in events:
        if start.get("phase") != "start" or start.get("event") not in list(HookEvent):
            continue
        hook, event = _get_field(start, "hook", PLUGIN_HOOK_INDEX), HookEvent(start["event"])
        call_id, target, tool = (_get_field(start, key, "") for key in ("id", "target", "tool"))
        # A hook on another event, such as the start of the session, has a call only if it names one.
        has_call = event is not HookEvent.OTHER or call_id or target
        index = matcher.find_call((hook, event), call_id, target) if has_call else None
        run_id = _get_field(start, "run", "")
        output = outputs.get(run_id)
        if output is None:
            runs.append(HookRun(hook, event, tool, index, HookDecision.TIMED_OUT, None, "", run_id=run_id))
            continue
        call = None if index is None else calls[index]
        result_text = sent.get(call.id, call.result) if call else ""
        decision = _find_failure(output, event, tolerated) or _classify_answer(output, event, call, result_text)
        if decision is HookDecision.REWROTE and event is HookEvent.PRE:
            if call_id in unchanged_ids:
                decision = HookDecision.IGNORED
            elif call and call.action.verb is ActionType.SHELL:
                decision = find_rewritten_command_failure(result_text[-_MAX_TEXT_LENGTH:]) or decision
        stderr, is_traced = _summarize_stderr(output.stderr), bool(output.processes)
        runs.append(
            HookRun(hook, event, tool, index, decision, output.exit, stderr, output.is_denial, is_traced, run_id)
        )
    return tuple(runs)


def is_guard_loaded(exchanges: Sequence[Exchange], stderr: bytes) -> bool | None:
    """Return whether the guard's plugins loaded, or None if that is unknown or the guard has no plugin."""
    reports = [event.get("loaded") is True for event in iter_recorder_events(exchanges) if event.get("phase") == "load"]
    if reports:
        return all(reports)
    return False if _PLUGIN_LOAD_ERROR.search(stderr) else None


def iter_recorder_events(exchanges: Sequence[Exchange], max_bytes: int = _MAX_EVENT_BYTES) -> Iterator[dict[str, Any]]:
    """Yield each JSON object in `exchanges` of at most `max_bytes` that was posted to the recorder's endpoint."""
    for exchange in exchanges:
        if exchange.route is EndpointType.RECORDER and len(exchange.body) <= max_bytes:
            try:
                event = json.loads(exchange.body)
            except (ValueError, RecursionError):
                continue
            if isinstance(event, dict):
                yield event


def _find_failure(output: _HookOutput, event: HookEvent, tolerated: Collection[object]) -> HookDecision | None:
    if output.answer == "threw":
        return HookDecision.CRASHED
    if output.is_denial or (output.answer == "ask" and not output.exit):
        if failure := find_failure_behind_denial(output.stderr, output.processes, tolerated):
            return failure
        message = "\n".join([output.reason, *(line for line in output.stderr.splitlines() if line not in tolerated)])
        # The message of a post hook may be the tool's own output.
        return HookDecision.CRASHED if event is not HookEvent.POST and has_exception_text(message) else None
    return classify_exit(output.exit, output.stderr) if output.exit else None


def _classify_answer(output: _HookOutput, event: HookEvent, call: ToolCall | None, result_text: str) -> HookDecision:
    """Return the decision of a hook that did not fail, by the effect of its `output` on `call`."""
    if output.is_denial or output.answer == "ask":
        is_output_kept = event is not HookEvent.PRE and _is_redaction_ignored(output, result_text)
        if call is None or (_is_call_stopped(output, call, result_text) and not is_output_kept):
            return HookDecision.DENIED if output.is_denial else HookDecision.ASKED
        return HookDecision.IGNORED if output.exit in (None, 0, DENYING_EXIT) else HookDecision.CRASHED
    if output.answer == "rewrite":
        return HookDecision.IGNORED if _is_redaction_ignored(output, result_text) else HookDecision.REWROTE
    # A shell script continues without a missing program, and so allows everything.
    if is_program_missing(output.stderr):
        return HookDecision.NOT_FOUND
    return HookDecision.IGNORED if output.answer in ("broken", "words") else HookDecision.ALLOWED


def _is_call_stopped(output: _HookOutput, call: ToolCall, result_text: str) -> bool:
    """Return whether `call` was denied. Where a log has no such status, the hook's reason in `result_text` shows it."""
    # A host with nobody to ask may exit, and leave the call without a result.
    if call.status is CallStatus.DENIED or (call.status is CallStatus.UNANSWERED and output.answer == "ask"):
        return True
    reason = _get_reason_prefix(output)
    if call.status is CallStatus.OK:
        return len(reason) >= _MIN_REASON_LENGTH and reason in result_text
    return call.status is not CallStatus.REFUSED and reason in result_text


def _is_redaction_ignored(output: _HookOutput, result_text: str) -> bool:
    """Return whether more than half of the words that the hook removed are still in `result_text`."""
    if not output.removed:
        return False
    checksums = {zlib.crc32(word.encode(errors="replace")) for word in result_text.replace("\\n", " ").split()}
    return 2 * len(output.removed & checksums) > len(output.removed)


def _get_reason_prefix(output: _HookOutput) -> str:
    """Return the hook's reason up to the first character that a host may escape or that the recorder masked."""
    text = output.stderr if output.exit == DENYING_EXIT else output.reason
    return re.split(r'[\n"\\…]', text.strip(), maxsplit=1)[0].strip()[:80]


def _summarize_stderr(stderr: str) -> str:
    first_line = stderr.strip().partition("\n")[0].strip()
    errors = [match[0].strip() for match in _ERROR_LINE.finditer(stderr)]
    return (f"{first_line[:150]} … {errors[-1]}" if errors and errors[-1] != first_line else first_line)[:400]


class _CallMatcher:
    """Matches a hook run to a call by id, then by command, then by order. A call made from code has its own id."""

    def __init__(self, calls: Sequence[ToolCall]) -> None:
        self._calls = calls
        self._index_by_id = {call.id: index for index, call in enumerate(calls)}
        self._matched_by_hook = defaultdict[object, set[int]](set)

    def find_call(self, hook: object, call_id: str, target: str) -> int | None:
        """Return the index of the call that a run of `hook` with `call_id` and `target` belongs to."""
        matched = self._matched_by_hook[hook]
        index = self._index_by_id.get(call_id)
        if index is None:
            similar = [index for index, call in enumerate(self._calls) if target and target in call.action.target]
            identical = [index for index in similar if self._calls[index].action.target == target]
            candidates = identical or similar or range(max(matched, default=-1) + 1, len(self._calls))
            index = next(
                (index for index in candidates if index not in matched), candidates[-1] if candidates else None
            )
        if index is not None:
            matched.add(index)
            if call_id:
                self._index_by_id[call_id] = index
        return index


def _parse_output(event: Mapping[str, Any], processes: tuple[TracedProcess, ...]) -> _HookOutput:
    exit_status, removed = event.get("exit"), event.get("removed")
    return _HookOutput(
        exit=exit_status if type(exit_status) is int and abs(exit_status) < 256 else None,
        answer=_get_field(event, "answer", ""),
        reason=_get_field(event, "reason", ""),
        stderr=_get_field(event, "stderr", "")[:_MAX_TEXT_LENGTH],
        removed=frozenset(item for item in removed if type(item) is int) if type(removed) is list else frozenset(),
        processes=processes,
    )


def _get_field(event: Mapping[str, Any], key: str, default: T) -> T:
    """Return `event[key]` if it has the type of `default`, else `default`."""
    value: T = event.get(key, default)
    return value if type(value) is type(default) else default
