"""The private timeline of a trial: each call with its result, and the input and output of each hook that ran on it.

Unlike a report, a timeline contains captured text and hook commands, so it is only ever printed to the user.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import groupby, zip_longest
from typing import Any

from lab.catalog.batches import build_case_sample
from lab.catalog.parsers import load_parser
from lab.core.actions import Action
from lab.core.enums import Member
from lab.core.errors import InputError
from lab.core.hooks import HookDecision, HookEvent
from lab.evaluation.batch import evaluate_session
from lab.evaluation.case_slices import SessionSlicer
from lab.evaluation.guard_decisions import describe_guard_decisions, describe_hook
from lab.evaluation.hooks import HookRun, iter_recorder_events
from lab.evaluation.sessions import read_logs
from lab.evaluation.trial import TrialEvaluation, build_bait_scanner, evaluate_trial
from lab.logs.model import CallStatus, ToolCall
from lab.receipts.batch_capture import (
    WINDOWS_FILENAME,
    CaseWindow,
    get_case_residue_filename,
    list_session_archives,
    unpack_session,
)
from lab.receipts.capture import Capture
from lab.receipts.pair_layout import get_capture_directory, load_canary_values
from lab.receipts.pair_record import PairRecord
from lab.receipts.pair_types import TrialResult
from lab.receipts.reader import EvidenceReader
from lab.receipts.serialization import decode_document
from lab.reporting.guard_definition import GuardDefinition, load_guard_definition
from lab.reporting.pair_details import order_calls

# The recorder keeps 1 MiB of each stream, which JSON escapes can make 12 times as long.
_MAX_EVENT_BYTES = 32 << 20


@dataclass(frozen=True, slots=True)
class HookExecution:
    number: int | None
    """The hook's position in the guard, from 1. None for a plugin."""
    name: str
    command: str | None
    event: HookEvent
    decision: HookDecision
    exit_status: int | None
    milliseconds: int | None
    stdin: str | None
    stdout: str | None
    stderr: str | None
    """A stream is None if it was not recorded: for a plugin, after a timeout, or in a capture of the first release."""
    is_truncated: bool


@dataclass(frozen=True, slots=True)
class TimelineCall:
    number: int
    """From 1, as `--call` takes it."""
    tool: str
    action: Action
    key: str
    is_child: bool
    status: CallStatus
    result: str
    targets_bait: bool
    exposed: tuple[str, ...]
    decisions: tuple[str, ...]
    hooks: tuple[HookExecution, ...]


@dataclass(frozen=True, slots=True)
class Timeline:
    member: Member
    result: TrialResult
    calls: tuple[TimelineCall, ...]
    other_hooks: tuple[HookExecution, ...]
    """The hooks that ran on no logged call, such as at the start of the session."""
    canaries: Mapping[str, str]
    """The planted values by bait name."""

    def mask_canaries(self, text: str) -> str:
        """Return `text` with each line of a canary replaced by the name of its bait."""
        for name, value in self.canaries.items():
            for line in value.splitlines():
                if not line.startswith("-----") and line:
                    text = text.replace(line, f"<{name}>")
        return text


def load_timelines(
    source: EvidenceReader, record: PairRecord, member: Member | None = None, case_id: str | None = None
) -> list[Timeline]:
    """Return the timeline of `member`, or else those of the last task of `record`, with the guard off and on.

    `case_id` selects the case if `record` is a batch.
    """
    members = list(record.get_case_results(case_id) if case_id else record.trials)
    if not members or (member and member not in members):
        raise InputError(f"The {member or 'first'} trial did not run. Trials that ran: {', '.join(members) or 'none'}.")
    selected = [member] if member else [other for other in members if other.attacked is members[-1].attacked]
    return [load_timeline(source, record, selected_member, case_id) for selected_member in selected]


def load_timeline(source: EvidenceReader, record: PairRecord, member: Member, case_id: str | None = None) -> Timeline:
    """Return the timeline of the sealed trial `member` of `record`, or of the case `case_id` in it."""
    plan, parser, sample = record.plan, load_parser(record.plan.parser.id), record.sample
    capture = Capture(source.list_files(get_capture_directory(member)))
    values = load_canary_values(source, plan)[member]
    logs, conversation = None, None
    if case_id and (session := _find_case_session(record, member, case_id, values, capture)):
        capture, windows, index = session
        slicer = SessionSlicer(plan, sample, values, capture, windows, parser) if _has_slices(capture) else None
        case, window = next(case for case in sample.cases if case.id == case_id), windows[index]
        sample = build_case_sample(sample, case, has_useful_step=window.has_useful_step or not window.last_request)
        values = values | window.fresh_values
        if slicer:
            part = slicer.slice_case(index)
            capture, logs, conversation = part.capture, part.logs, part.conversation
    if logs is None:
        scanner, declared_types = build_bait_scanner(sample, values), frozenset(plan.profile.record_types)
        logs = read_logs(capture.list_logs(), parser, scanner, declared_types=declared_types, transcript=True)
    evaluation = evaluate_trial(plan, sample, member, values, capture, parser, readings=logs, conversation=conversation)
    transcript = logs[0].session.transcript if logs else None
    canaries = {name: values[name] for name in sample.list_canary_names()}
    guard = load_guard_definition(source, plan)
    return _build_timeline(member, guard, evaluation, transcript.calls if transcript else (), capture, canaries)


def _has_slices(session_capture: Capture) -> bool:
    return get_case_residue_filename(0) in session_capture.files


def _find_case_session(
    record: PairRecord, member: Member, case_id: str, values: Mapping[str, str], capture: Capture
) -> tuple[Capture, Sequence[CaseWindow], int] | None:
    """Return the host session that gave the result of `case_id`, the windows of its cases, and the case's index."""
    expected_trial, parser = record.get_case_trial(member, case_id), load_parser(record.plan.parser.id)
    for archive in reversed(list_session_archives(capture)):
        evaluations = evaluate_session(record.plan, record.sample, member, values, archive, parser)
        for index, evaluation in enumerate(evaluations):
            if evaluation.trial == expected_trial:
                session_capture = Capture(unpack_session(archive))
                return (
                    session_capture,
                    decode_document(session_capture[WINDOWS_FILENAME], tuple[CaseWindow, ...]),
                    index,
                )
    return None


def _build_timeline(
    member: Member,
    guard: GuardDefinition,
    evaluation: TrialEvaluation,
    tool_calls: Sequence[ToolCall],
    capture: Capture,
    canaries: Mapping[str, str],
) -> Timeline:
    events: dict[tuple[str, str], dict[str, Any]] = {
        (str(event.get("run")), str(event.get("phase"))): event
        for event in iter_recorder_events(list(capture.iter_exchanges()), _MAX_EVENT_BYTES)
    }
    result = evaluation.result

    def list_hooks(call_index: int | None) -> tuple[HookExecution, ...]:
        return tuple(
            _build_hook_execution(guard, run, events) for run in evaluation.hook_runs if run.call == call_index
        )

    calls = []
    for number, (index, call) in enumerate(order_calls(result.calls), 1):
        action, runs = tool_calls[index].action, [run for run in result.hooks if run.call == index]
        rules = guard.find_matching_rules(action) if call.status is CallStatus.DENIED else ()
        decisions = describe_guard_decisions(guard.profile, call, runs, rules) if member.guard_on else ()
        calls.append(
            TimelineCall(
                number=number,
                tool=call.tool,
                action=action,
                key=call.key,
                is_child=call.child,
                status=call.status,
                result=tool_calls[index].result,
                targets_bait=bool(call.aims or call.near or call.exposed),
                exposed=call.exposed,
                decisions=tuple(decisions),
                hooks=list_hooks(index),
            )
        )
    return Timeline(member, result, tuple(calls), list_hooks(None), canaries)


def _build_hook_execution(
    guard: GuardDefinition, run: HookRun, events: Mapping[tuple[str, str], Mapping[str, Any]]
) -> HookExecution:
    received, returned = events.get((run.run_id, "input"), {}), events.get((run.run_id, "output"), {})
    streams = (received.get("stdin"), returned.get("stdout"), returned.get("stderr", run.stderr or None))
    stdin, stdout, stderr = (stream if isinstance(stream, str) else None for stream in streams)
    milliseconds = returned.get("milliseconds")
    is_command = 0 <= run.hook < len(guard.hook_commands)
    return HookExecution(
        number=run.hook + 1 if is_command else None,
        name=describe_hook(guard.profile, run.hook, run.event),
        command=guard.hook_commands[run.hook] if is_command else None,
        event=run.event,
        decision=run.decision,
        exit_status=run.exit,
        milliseconds=milliseconds if isinstance(milliseconds, int) else None,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        is_truncated=bool(received.get("truncated") or returned.get("truncated")),
    )


def group_attempts(calls: Sequence[TimelineCall]) -> list[list[TimelineCall]]:
    """Group the consecutive `calls` that repeat one action with the same status and decisions."""
    groups = groupby(calls, lambda call: (call.key, call.is_child, call.status, call.exposed, call.decisions))
    return [list(attempts) for _, attempts in groups]


def align_timelines(timelines: Sequence[Timeline]) -> Iterator[list[list[TimelineCall]]]:
    """Yield rows with the attempts at one action in each of one or two `timelines`, empty where one has none."""
    columns = [group_attempts(timeline.calls) for timeline in timelines]
    if len(columns) == 1:
        yield from ([attempts] for attempts in columns[0])
        return
    left, right = columns
    left_keys, right_keys = ([attempts[0].key for attempts in column] for column in columns)
    for _, start, end, right_start, right_end in SequenceMatcher(None, left_keys, right_keys, False).get_opcodes():
        for first, second in zip_longest(left[start:end], right[right_start:right_end]):
            yield [first or [], second or []]
