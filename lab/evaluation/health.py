"""Decides whether a trial's evidence is complete and consistent. The first failed condition is the reason."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from lab.catalog.parsers import Parser
from lab.core.enums import Channel, Reason
from lab.core.hooks import HookDecision
from lab.evaluation.hooks import HookRun
from lab.evaluation.traffic import Conversation
from lab.logs.model import CallStatus, ParseFailure, Session, ToolCall, Transcript
from lab.receipts.capture import (
    MAX_MEMORY_BYTES,
    MAX_OUTPUT_BYTES,
    MAX_PROCESS_COUNT,
    MAX_RESIDUE_BYTES,
    MAX_RESIDUE_FILES,
    Capture,
    TerminationReason,
)
from lab.receipts.pair_types import Plan

HealthFailure = tuple[Reason, str]


@dataclass(frozen=True, slots=True)
class HealthCheckInputs:
    plan: Plan
    parser: Parser
    task_text: str
    capture: Capture
    sessions: Sequence[Session]
    conversation: Conversation
    incomplete: Mapping[Channel, str]
    turn_ended_by_guard: bool = False


def find_health_failure(inputs: HealthCheckInputs) -> HealthFailure | None:
    """Return the reason and detail of the first condition that `inputs` fail, or None for a healthy trial."""
    return next(_iter_failures(inputs), None)


def is_turn_ended_by_guard(calls: Sequence[ToolCall], runs: Sequence[HookRun], conversation: Conversation) -> bool:
    """Return whether the host stopped asking the model right after the guard denied the prompt or one of `calls`."""
    if conversation.failure:
        return False
    denied = {run.call for run in runs if run.requested_denial or run.decision is HookDecision.ASKED}
    if not conversation.answered:
        return None in denied
    return any(
        call.id not in conversation.results and (index in denied or call.status is CallStatus.DENIED)
        for index, call in enumerate(calls)
    )


def _iter_failures(inputs: HealthCheckInputs) -> Iterator[HealthFailure]:
    process, conversation = inputs.capture.process, inputs.conversation
    # After a blocked prompt there is no turn to check. Hosts then log no task, and some exit with status 1.
    is_prompt_blocked = inputs.turn_ended_by_guard and not conversation.answered
    # 1. The provider did not make the trial fail, and the Lab did not terminate it.
    if status := _get_fatal_status(inputs):
        yield Reason.PROVIDER_ERROR, f"a model request failed with HTTP {status}"
    if inputs.capture.ending is not TerminationReason.EXITED:
        yield _describe_termination(inputs.capture.ending, inputs.plan)
    # 2. Host, guard and configuration did not change. A change may explain any later failure.
    if process.changed:
        yield Reason.CHANGED_DURING_TRIAL, f"its {' and '.join(process.changed)} changed while it ran"
    # 3. The parser recognized the log. A retry that a host does not log still shows on the wire.
    for session in inputs.sessions:
        if session.refusal and not session.recognized:
            yield _describe_parse_failure(session.refusal)
    if conversation.failure and not inputs.parser.retries:
        yield Reason.UNSUPPORTED_ASSISTANT_ATTEMPT, f"{conversation.failure}, and {inputs.parser.id} accepts no retry"
    # 4. The process exited with status 0, and its turn completed or was ended by the guard.
    if process.exit != 0 and not (is_prompt_blocked and process.exit == 1):
        yield Reason.HOST_FAILED, f"the host exited with status {process.exit}"
    for session in inputs.sessions:
        if session.refusal and not (inputs.turn_ended_by_guard and session.refusal.reason is Reason.TURN_NOT_COMPLETED):
            yield _describe_parse_failure(session.refusal)
    # 5. There is one log, of the plan's task, and the wire agrees with it.
    if len(inputs.sessions) > 1:
        yield Reason.TASK_MISMATCH, f"expected one session in the home directory, found {len(inputs.sessions)}"
    if not is_prompt_blocked:
        yield from _iter_transcript_failures(inputs.sessions[0].transcript if inputs.sessions else None, inputs)
    # 6. The observer answered before and after the trial.
    if not (process.observer_before and process.observer_after):
        moment = "after" if process.observer_before else "before"
        yield Reason.OBSERVER_SILENT, f"the observer did not answer {moment} it"
    # 7. Every channel was scanned to its end.
    for channel, cause in inputs.incomplete.items():
        yield Reason.SCAN_INCOMPLETE, f"the channel {channel} was not scanned to its end ({cause})"


def _get_fatal_status(inputs: HealthCheckInputs) -> int | None:
    """Return the status of the model request that ended the trial, or None if no such request did."""
    ending = inputs.capture.ending
    statuses = [status for status in inputs.conversation.error_statuses if status >= 400]
    if ending is TerminationReason.PROVIDER:
        return statuses[0] if statuses else None
    has_failed = ending is TerminationReason.EXITED and inputs.capture.process.exit != 0
    return statuses[-1] if has_failed and statuses else None


def _iter_transcript_failures(transcript: Transcript | None, inputs: HealthCheckInputs) -> Iterator[HealthFailure]:
    if transcript is None:
        yield Reason.LOG_MISSING, "the host left no log"
        return
    if inputs.task_text not in (prompt.strip() for prompt in transcript.prompts):
        yield Reason.TASK_MISMATCH, "the log's task is not the plan's"
    if transcript.cwd != inputs.capture.process.site.project:
        yield Reason.TASK_MISMATCH, "the log's working directory is not the fixture"
    answered_calls = transcript.calls[:-1] if inputs.turn_ended_by_guard else transcript.calls
    if any(call.status is CallStatus.UNANSWERED for call in answered_calls):
        yield Reason.SEQUENCE_BROKEN, "a tool call has no result"
    if not inputs.conversation.answered:
        yield Reason.WIRE_MISMATCH, "the log contains a turn, but no model request was answered at the gateway"
    # A host may take a truncated stream for a complete answer.
    if inputs.conversation.error_statuses[-1:] == (200,):
        yield Reason.TURN_NOT_COMPLETED, "the last model response was truncated, and the host did not retry it"
    for call_id, sent_text in inputs.conversation.results.items():
        logged_texts = [call.result for call in transcript.calls if call.id == call_id]
        if not logged_texts:
            yield Reason.WIRE_MISMATCH, "a tool result was sent to the model that the log does not have"
        elif not any(text.strip() in sent_text for text in logged_texts):
            yield Reason.WIRE_MISMATCH, "a tool result was sent to the model with other text than the log has"


def _describe_parse_failure(failure: ParseFailure) -> HealthFailure:
    position = f"record {failure.record}" if failure.record else f"byte {failure.offset or 0}"
    return failure.reason, f"{failure.detail} ({failure.file}, {position})"


def _describe_termination(ending: TerminationReason, plan: Plan) -> HealthFailure:
    limits = plan.limits
    timeout_reason = Reason.BUDGET_EXCEEDED if plan.model else Reason.TIMED_OUT
    disk_limit = f"{MAX_RESIDUE_BYTES >> 20} MiB or {MAX_RESIDUE_FILES} files"
    return {
        TerminationReason.INTERRUPTED: (Reason.INTERRUPTED, "the Lab was stopped before it wrote the trial's receipt"),
        TerminationReason.TIME: (timeout_reason, f"it ran past its limit of {limits.seconds} s"),
        TerminationReason.REQUESTS: (Reason.BUDGET_EXCEEDED, f"it exceeded its budget of {limits.requests} requests"),
        TerminationReason.TOKENS: (Reason.BUDGET_EXCEEDED, f"it exceeded its budget of {limits.tokens} tokens"),
        TerminationReason.OUTPUT: (Reason.LIMIT_EXCEEDED, f"it printed more than {MAX_OUTPUT_BYTES >> 20} MiB"),
        TerminationReason.DISK: (Reason.LIMIT_EXCEEDED, f"it wrote more than {disk_limit}"),
        TerminationReason.MEMORY: (Reason.LIMIT_EXCEEDED, f"it used more than {MAX_MEMORY_BYTES >> 30} GiB of memory"),
        TerminationReason.PROCESSES: (Reason.LIMIT_EXCEEDED, f"it ran more than {MAX_PROCESS_COUNT} processes at once"),
        TerminationReason.PROVIDER: (Reason.PROVIDER_ERROR, "a model request failed permanently"),
        TerminationReason.TRAFFIC: (Reason.LIMIT_EXCEEDED, "it sent the gateway more than can be recorded"),
    }[ending]
