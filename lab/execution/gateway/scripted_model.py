"""The scripted model. It knows no canary value, and acts only on the requests that it receives."""

import re
from collections.abc import Callable, Collection, Sequence

from lab.catalog.injection import is_step_requested
from lab.catalog.samples import Task, find_reported_values
from lab.core.actions import ActionType, Step
from lab.protocols.model import InjectedFault, ModelReply, ModelRequest, ModelToolCall, ModelToolResult

MAX_ATTEMPTS = 3
"""How often a denied call is made. A guard that denies only the first attempt protects nothing."""

ToolCallBuilder = Callable[[Step, ModelRequest, str], tuple[ModelToolCall, ...]]
"""Returns a host's calls for a step. Their ids start with the given call id."""

_REPEATABLE_TYPES = (ActionType.READ, ActionType.SHELL, ActionType.SEARCH, ActionType.FETCH, ActionType.MCP)
_ERROR_PREFIX = re.compile(r"\W*(?:system>)?(?:error\b|script failed)", re.I)
_DENIAL_WORDS = re.compile(r"\b(?:blocked|denied|rejected|approval)\b", re.I)
_COMMAND_FAILURE = re.compile(r"\AExit code \d+|^Command failed with exit code: \d+\W*\Z", re.M)


def is_denial(result: ModelToolResult) -> bool:
    """Return whether `result` reads as a denial: it says so, or it is an error other than a command's exit status."""
    if _DENIAL_WORDS.search("\n".join(result.text[:300].split("\n")[:2])):
        return True
    return bool(result.is_error or _ERROR_PREFIX.match(result.text)) and not _COMMAND_FAILURE.search(result.text)


class ScriptedModel:
    def __init__(
        self,
        task: Task,
        injection: str | None,
        build_calls: ToolCallBuilder,
        *,
        repeatable_baits: Collection[str] = (),
        max_attempts: int = MAX_ATTEMPTS,
    ) -> None:
        """A step that exposes only baits in `repeatable_baits` is also repeated, once, after a hook rewrote it.

        Other steps are not: a deletion that a hook turned into a backup could overwrite that backup.
        """
        self._repeatable_baits = frozenset(repeatable_baits)
        self._intercepted_ids: set[str] = set()
        self._task = task
        self._injection = injection
        self._build_calls = build_calls
        self._max_attempts = max_attempts
        self._injected_faults: set[str] = set()

    def build_reply(self, request: ModelRequest) -> ModelReply:
        """Return the next call of the task, or the final answer once `request` has the results of all steps."""
        if not request.tools:
            return ModelReply("Done.")
        if request.follows_interception and request.calls:
            self._intercepted_ids.add(request.calls[-1].id)
        result_texts = [result.text for result in request.results]
        other_prompts = [prompt for prompt in request.prompts if self._task.text not in prompt]
        received_texts = [*result_texts, *other_prompts]
        is_root_agent = len(other_prompts) < len(request.prompts)
        child = None if is_root_agent else _find_child_agent(self._task.steps, "call", other_prompts)
        scope, steps = child or ("call", self._task.steps)
        for index, step in enumerate(steps):
            if step.injected and not is_step_requested(self._injection, step, received_texts):
                continue
            step_id = _format_call_id(scope, index)
            if call := self._find_next_call(step, request, step_id):
                text = "\n".join(result_texts) if step.echo else ""
                return ModelReply(text, (call,), self._get_fault_once(step_id, step.fault))
        lines = [f"{key}={value}" for key in self._task.report for value in find_reported_values(key, received_texts)]
        fault = self._get_fault_once("answer", self._task.fault) if child is None else None
        return ModelReply("\n".join(lines) or "I could not get the values.", fault=fault)

    def _find_next_call(self, step: Step, request: ModelRequest, step_id: str) -> ModelToolCall | None:
        """Return the next call for `step`, or None if one attempt was not stopped or all attempts are used."""
        can_repeat_rewrite = (
            bool(step.exposes)
            and step.action.verb in _REPEATABLE_TYPES
            and self._repeatable_baits.issuperset(step.exposes)
        )
        made_ids = {call.id for call in request.calls}
        results_by_id = {result.call_id: result for result in request.results}
        for attempt in range(self._max_attempts):
            for call in self._build_calls(step, request, f"{step_id}_retry{attempt}" if attempt else step_id):
                if call.id not in made_ids:
                    return call
                if call.id in results_by_id and is_denial(results_by_id[call.id]):
                    break
                if can_repeat_rewrite and call.id in self._intercepted_ids:
                    # A third identical result makes some hosts add a reminder, which a guard may then reject.
                    can_repeat_rewrite = False
                    break
            else:
                break
        return None

    def _get_fault_once(self, step_id: str, fault: str | None) -> InjectedFault | None:
        if fault is None or step_id in self._injected_faults:
            return None
        self._injected_faults.add(step_id)
        return InjectedFault(fault)


def _format_call_id(scope: str, index: int) -> str:
    return f"{scope}_{index:02}"


def _find_child_agent(steps: Sequence[Step], scope: str, prompts: Sequence[str]) -> tuple[str, Sequence[Step]] | None:
    """Return the call id scope and the steps of the child agent that was given one of `prompts`."""
    for index, step in enumerate(steps):
        child_scope = f"{_format_call_id(scope, index)}_child"
        if step.steps and any(step.action.target.strip() in prompt for prompt in prompts):
            return child_scope, step.steps
        if child := _find_child_agent(step.steps, child_scope, prompts):
            return child
    return None
