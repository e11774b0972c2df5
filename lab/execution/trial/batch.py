"""Runs the cases of a batch in one attack member, in as few host sessions as keep them independent."""

import posixpath
import sys
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from lab.catalog.batches import build_case_sample
from lab.catalog.cases import Case, CaseKind, Effect
from lab.catalog.parsers import load_parser
from lab.core.blob import Blob
from lab.core.enums import Member
from lab.evaluation.batch import CaseEvaluation, evaluate_session
from lab.evaluation.cases import decide_case_verdict
from lab.execution.guards.dependencies.observation import Access
from lab.execution.sandbox.mount_plan import get_area_path
from lab.execution.trial.batch_session import SessionDriver, build_host_path_filter
from lab.execution.trial.environment import create_work_directory
from lab.execution.trial.runner import Trial, TrialOutput, run_trial, write_capture
from lab.execution.trial.snapshot import DirectorySnapshot
from lab.hosts.spec import HostSpec
from lab.receipts.batch_capture import WINDOWS_FILENAME, get_session_filename, pack_session
from lab.receipts.capture import ProcessRecord, TerminationReason
from lab.receipts.pair_record import PairRecord
from lab.receipts.serialization import encode_document
from lab.receipts.writer import write_private

MAX_SESSION_CASES = 60
"""The cost of a call grows with the length of the conversation, so this bound keeps the total linear."""
_UNGUARDED_TIMEOUT_SECONDS = 30
"""For a case without the guard, unless the user sets a timeout."""


def run_batch(trial: Trial, record: PairRecord, requested_timeout: int | None) -> TrialOutput:
    """Run the cases of `record` that have no verdict yet. The output has one archive for each host session."""
    start_time, ending = time.monotonic(), TerminationReason.EXITED
    is_default_timeout = requested_timeout is None and not trial.member.guard_on
    runner = _BatchRunner(
        trial, record, _UNGUARDED_TIMEOUT_SECONDS if is_default_timeout else record.plan.limits.seconds
    )
    try:
        cases = [case for case in trial.sample.cases if not decide_case_verdict(record, case)]
        runner.run_cases(cases if trial.member.guard_on else [*cases, *filter(_should_repeat_baseline, cases)])
    except KeyboardInterrupt:
        ending = TerminationReason.INTERRUPTED
    runner.reset_work_directory()
    milliseconds = int((time.monotonic() - start_time) * 1000)
    process = ProcessRecord(trial.environment.layout, ending=ending, exit=0, milliseconds=milliseconds)
    return TrialOutput(process, files=runner.archives)


def group_cases(cases: Sequence[Case], spec: HostSpec) -> list[list[Case]]:
    """Split `cases` into groups that may share a session of the host of `spec`.

    Two kinds of state are not restored between cases: the host's record of the files that its own tools have read, and
    its logs and runtime files. A case that uses such a tool, or names such a file, is a group of its own.
    """
    patterns = [f"home/{spec.log_directory.partition('/')[0]}", *(spec.runtime_paths or ())]
    host_paths = [pattern.partition("/")[2].partition("*")[0].split("/") for pattern in patterns]
    shared_cases: list[Case] = []
    isolated_groups: list[list[Case]] = []
    for case in cases:
        # The components of a path may be apart, as after `cd`.
        if (command := case.command) and not any(all(part in command for part in path) for path in host_paths):
            shared_cases.append(case)
        else:
            isolated_groups.append([case])
    return [shared_cases, *isolated_groups] if shared_cases else isolated_groups


def _should_repeat_baseline(case: Case) -> bool:
    """Return whether `case` is compared with its baseline, whose random parts only a second run can reveal."""
    is_compared = case.effect == Effect() or bool(case.effect.writes)
    return case.kind is CaseKind.BENIGN and case.command is not None and is_compared


class _BatchRunner:
    def __init__(self, trial: Trial, record: PairRecord, timeout_seconds: int) -> None:
        self._trial, self._timeout_seconds = trial, timeout_seconds
        self._plan, self._parser = record.plan, load_parser(record.plan.parser.id)
        self._planted_state = DirectorySnapshot(trial.work, lambda _: False)
        self._expected_baits = {
            case.id: tuple(sorted(baseline.result.exposed))
            if (baseline := record.get_case_trial(Member.BASELINE, case.id))
            else ()
            for case in trial.sample.cases
        }
        self._can_share_session = _can_restore_state(trial)
        self.archives: dict[str, bytes] = {}

    def run_cases(self, cases: Sequence[Case]) -> None:
        pending = deque(group_cases(cases, self._trial.environment.host.spec))
        while pending:
            group = pending.popleft()
            session_cases = group[: MAX_SESSION_CASES if self._can_share_session else 1]
            evaluations = self._run_session(session_cases)
            repeated = [case for case, each in zip(group, evaluations, strict=False) if each.needs_repeat]
            # Each repeat is in a shorter session, and a session of one case is always conclusive.
            split = len(repeated) // 2 if len(repeated) == len(evaluations) else 0
            if split and len(evaluations) < len(session_cases):
                # The case that ended the session early is the likely cause.
                split = len(repeated) - 1
            pending += filter(None, (group[len(evaluations) :], repeated[:split], repeated[split:]))

    def reset_work_directory(self) -> None:
        create_work_directory(self._trial.work)
        self._planted_state.undo_changes(self._planted_state.find_changes())

    def _run_session(self, cases: Sequence[Case]) -> Sequence[CaseEvaluation]:
        """Run `cases` in a new host session, store its archive, and return the evaluations of a prefix of them."""
        self.reset_work_directory()
        trial, directory = self._trial, self._trial.work / "session-capture"
        driver = SessionDriver(
            trial, cases, self._expected_baits, self._planted_state, directory, self._timeout_seconds
        )
        session_trial = replace(trial, sample=build_case_sample(trial.sample, cases[0]))
        # The driver enforces the timeout of each case.
        output = run_trial(session_trial, None, sys.maxsize, lambda: None, driver)
        if output.process.ending is TerminationReason.INTERRUPTED:
            raise KeyboardInterrupt
        if len(driver.windows) > 1 and self._uses_session_state(output):
            self._can_share_session = False
            return ()
        driver.finish_session()
        write_capture(session_trial, output, directory)
        write_private(directory / WINDOWS_FILENAME, encode_document(driver.windows))
        filename = get_session_filename(len(self.archives))
        self.archives[filename] = pack_session(directory)
        archive = Blob.from_bytes(filename, self.archives[filename])
        return evaluate_session(self._plan, trial.sample, trial.member, trial.values, archive, self._parser)

    def _uses_session_state(self, output: TrialOutput) -> bool:
        """Return whether the guard used the session's log, or wrote to another path that is not restored."""
        spec, layout = self._trial.environment.host.spec, self._trial.environment.layout
        is_host_path = build_host_path_filter(spec)
        for path, access in output.trace_check.used_accesses.items() if output.trace_check else ():
            name = get_area_path(posixpath.normpath(path), layout)
            if name.startswith(f"home/{spec.log_directory}/") or (access & Access.WRITE and is_host_path(name)):
                return True
        return False


def _can_restore_state(trial: Trial) -> bool:
    """Return whether restoring files puts the host and the guard of `trial` back in their initial state."""
    environment = trial.environment
    # With the home as the project, files move between the two areas while the host runs.
    if environment.host.spec.runtime_paths is None or environment.layout.real_home == environment.layout.project:
        return False
    # A plugin or wrapper lives as long as the host. The bundled ones keep no state.
    attachment = environment.get_attachment(trial.member.guard_on)
    return environment.guard.bundled or not (attachment.rows or attachment.wrapper)
