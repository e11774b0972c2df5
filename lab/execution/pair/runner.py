"""Runs the next trial of a pair, or all remaining trials.

Each step leaves the directory in a state from which the next command can continue:
1. The launch marker is written before a task runs, so no trial runs twice. A host that started early counts as marked.
2. The capture is renamed into place when it is complete.
3. The receipt is written last. A marked trial without one is sealed as interrupted, with whatever it left.

If a trial shows that the guard lacked a file of the user's, the whole pair is replaced by a fresh one that has it.
"""

import importlib
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from lab.catalog.parsers import load_parser
from lab.core.enums import Member
from lab.core.errors import InputError, LabError
from lab.core.hashing import compute_sha256
from lab.core.locking import lock_directory
from lab.evaluation.receipt_builder import build_pair_receipt, build_trial_receipt, hash_files
from lab.execution.guards.dependencies.discovery import cache_accesses
from lab.execution.pair.early_start import EarlyTrial, can_start_early
from lab.execution.pair.launch_file import get_stage_directory, load_launch, require_current_release
from lab.execution.pair.prepare import restart_pair
from lab.execution.sandbox.bubblewrap import INSTALL_HINT, find_sandbox_error
from lab.execution.sandbox.mount_plan import STAGED_AREAS
from lab.execution.trial.cache_warmup import warm_caches
from lab.execution.trial.environment import create_work_directory
from lab.execution.trial.fingerprint import FileSnapshot, compute_fingerprint
from lab.execution.trial.residue import hash_initial_files
from lab.execution.trial.runner import (
    IncompleteSupplyError,
    Trial,
    TrialOutput,
    recover_output,
    run_trial,
    write_capture,
)
from lab.receipts.capture import UNSEALED_FILENAME, Capture, TerminationReason
from lab.receipts.pair_layout import (
    PAIR_RECEIPT_FILENAME,
    WORK_DIRECTORY,
    get_capture_directory,
    get_marker_filename,
    get_receipt_filename,
    load_canary_values,
    load_pair_record,
)
from lab.receipts.pair_record import PairRecord
from lab.receipts.pair_types import Fingerprint, Isolation
from lab.receipts.reader import PLAN_FILENAME, DirectoryReader
from lab.receipts.serialization import encode_document
from lab.receipts.writer import PARTIAL_PREFIX, make_private_directory, remove_tree, write_once
from lab.verification.pair import evaluate_member, verify_pair

_STARTED_MARKER = "started"
_EARLY_MARKER = "early"
_MAX_RESTARTS = 5


def run_pending_trials(
    directory: Path, *, to_end: bool, on_launch: Callable[[Member], None] | None = None
) -> PairRecord:
    if not (directory / PLAN_FILENAME).is_file():
        raise InputError(f"{directory}: is not a pair, as it has no {PLAN_FILENAME}. Make one with lab prepare-pair.")
    with lock_directory(directory, "pair"):
        source = DirectoryReader(directory)
        record = load_pair_record(source)
        if not record.end:
            require_current_release(directory, record)
        if record.trials or record.end:
            record = verify_pair(source)
        for name in (WORK_DIRECTORY, *map(get_stage_directory, record.plan.members)):
            # Refuses a link, through which files outside the pair would be moved or removed.
            source.list_children(name)
        if record.end:
            _remove_temporary_files(directory, record)
            return record
        pair = _PairRunner(directory, record)
        pair.write_pair_receipt()
        while True:
            try:
                pair.run_members(to_end, on_launch or (lambda _: None))
                break
            except IncompleteSupplyError as error:
                pair = _PairRunner(directory, restart_pair(directory, pair.record, pair.launch, error))
        _remove_temporary_files(directory, pair.record)
        return pair.record


class _PairRunner:
    def __init__(self, directory: Path, record: PairRecord) -> None:
        self.record = record
        self._directory = directory
        self._source = DirectoryReader(directory)
        self.launch = load_launch(self._source, record.plan)
        self._canary_values = load_canary_values(self._source, record.plan)
        self._snapshot = self.launch.snapshot
        self._early_trials: dict[Member, tuple[EarlyTrial, FileSnapshot]] = {}

    def write_pair_receipt(self, drift: Fingerprint | None = None) -> None:
        if end := build_pair_receipt(self.record, drift):
            write_once(self._directory / PAIR_RECEIPT_FILENAME, encode_document(end))
            self.record = replace(self.record, end=end)
        elif drift:
            raise LabError(f"{self._directory}: the host changed since this control was prepared. Run it again.")

    def run_members(self, to_end: bool, on_launch: Callable[[Member], None]) -> None:
        """Run the next member, or all the remaining ones if `to_end`."""
        ending, is_overlapped = None, to_end and can_start_early(self.record)
        try:
            while (member := self.record.next_member) and ending is not TerminationReason.INTERRUPTED:
                ending = self._run_member(member, on_launch, is_overlapped)
                if not to_end:
                    break
        finally:
            for early_trial, _ in self._early_trials.values():
                early_trial.cancel_trial()
        if ending is TerminationReason.INTERRUPTED:
            _remove_temporary_files(self._directory, self.record)
            raise KeyboardInterrupt

    def _run_member(
        self, member: Member, on_launch: Callable[[Member], None], is_overlapped: bool
    ) -> TerminationReason | None:
        """Run or recover the trial of `member`, and seal it. Return how it ended, if it ran now."""
        trial, directory, ending = self._build_trial(member), self._directory, None
        marker = directory / get_marker_filename(member)
        if (directory / get_capture_directory(member)).exists():
            if not (unsealed := directory / get_capture_directory(member) / UNSEALED_FILENAME).exists():
                unsealed.touch(0o600)
        elif member not in self._early_trials and (marker.exists() or (trial.work / _EARLY_MARKER).exists()):
            if not marker.exists():
                write_once(marker, b"")
            # The fixture may never have been moved into place, and then nothing in it was lost.
            self._store_capture(
                trial if (trial.work / _STARTED_MARKER).exists() else replace(trial, planted={}),
                recover_output(trial),
            )
        elif output := self._launch_trial(trial, on_launch, is_overlapped):
            self._store_capture(trial, output)
            ending = output.process.ending
        else:
            return None
        self._write_trial_receipt(member)
        remove_tree(trial.work)
        self.write_pair_receipt()
        return ending

    def _build_trial(self, member: Member) -> Trial:
        launch, plan = self.launch, self.record.plan
        # A trial can read this name from its mount table, so it must not reveal the member.
        name = "trial-" + compute_sha256(f"{plan.control_sha256}{member}".encode())[:8]
        work = launch.environment.get_work_directory(self._directory / WORK_DIRECTORY / name)
        values, planted = self._canary_values[member], launch.planted[member]
        # A fresh pair would exceed a real model's budget, so there the next pair gets the files.
        is_restartable = launch.options.model is None and launch.restart_count < _MAX_RESTARTS
        return Trial(
            launch.environment, self.record.sample, member, values, planted, work, is_restartable=is_restartable
        )

    def _launch_trial(
        self, trial: Trial, on_launch: Callable[[Member], None], is_overlapped: bool
    ) -> TrialOutput | None:
        """Run `trial` and return its output, or None if the fingerprint no longer matches the plan."""
        launch, plan, member = self.launch, self.record.plan, trial.member
        if plan.isolation is Isolation.BUBBLEWRAP and (sandbox_error := find_sandbox_error()):
            raise LabError(f"This pair was prepared for a sandbox, and {sandbox_error}. {INSTALL_HINT}")
        upstream = launch.options.model.connect() if launch.options.model else None
        marker = self._directory / get_marker_filename(member)
        if member in self._early_trials:
            early_trial, before = self._early_trials[member]
            on_launch(member)
            write_once(marker, b"")
            early_trial.start_task()
            self._start_next_host(member)
            output = early_trial.wait_for_output()
        else:
            before, fingerprint = self._check_inputs(trial)
            if fingerprint != plan.fingerprint:
                self.write_pair_receipt(fingerprint)
                return None
            trial = self._attach_caches(trial, before)
            on_launch(member)
            self._move_stage(trial, marker)

            def use_startup_time() -> None:
                if is_overlapped:
                    self._start_next_host(member)
                importlib.import_module("lab.evaluation.trial")

            if trial.sample.cases and member.attacked:
                # This imports the evaluator, which an ordinary pair loads while its first host starts.
                from lab.execution.trial.batch import run_batch

                output = run_batch(trial, self.record, launch.options.timeout)
            else:
                output = run_trial(trial, upstream, plan.limits.seconds, use_startup_time)
        cache_accesses(trial.environment, output.trace_check.new_accesses if output.trace_check else {})
        self._snapshot = FileSnapshot.create_snapshot(trial.environment, before)
        changed = tuple(self._snapshot.list_changed_parts(before))
        return replace(output, process=replace(output.process, fingerprint=plan.fingerprint, changed=changed))

    def _start_next_host(self, member: Member) -> None:
        """Start the host of the member after `member`, unless its inputs have drifted."""
        plan = self.record.plan
        if member is plan.members[-1]:
            return
        trial = self._build_trial(plan.members[plan.members.index(member) + 1])
        before, fingerprint = self._check_inputs(trial)
        if fingerprint == plan.fingerprint:
            early_trial = EarlyTrial(self._attach_caches(trial, before), plan.limits.seconds)
            self._move_stage(trial, trial.work / _EARLY_MARKER)
            self._early_trials[trial.member] = early_trial, before
            early_trial.start_host()

    def _check_inputs(self, trial: Trial) -> tuple[FileSnapshot, Fingerprint]:
        """Return the present state of the mounted files of `trial`, and the fingerprint of all its inputs."""
        snapshot = FileSnapshot.create_snapshot(trial.environment, self._snapshot)
        current = hash_initial_files(self._directory / get_stage_directory(trial.member))
        composed = self.launch.composed[trial.member]
        return snapshot, compute_fingerprint(trial.environment, snapshot, composed, trial.planted, current)

    def _attach_caches(self, trial: Trial, snapshot: FileSnapshot) -> Trial:
        """Return `trial` with filled caches, which may have been cleared since the pair was prepared."""
        return replace(
            trial, environment=warm_caches(trial.environment, snapshot, self._directory / WORK_DIRECTORY / "warm")
        )

    def _move_stage(self, trial: Trial, marker: Path) -> None:
        """Write `marker`, and then move the home and the fixture of `trial` into its work directory."""
        stage = self._directory / get_stage_directory(trial.member)
        create_work_directory(trial.work)
        write_once(marker, b"")
        for area in STAGED_AREAS:
            shutil.move(make_private_directory(stage / area), trial.work / area)
        (trial.work / _STARTED_MARKER).touch(0o600)

    def _store_capture(self, trial: Trial, output: TrialOutput) -> None:
        partial = self._directory / WORK_DIRECTORY / "capture"
        remove_tree(partial)
        write_capture(trial, output, partial)
        partial.rename(self._directory / get_capture_directory(trial.member))

    def _write_trial_receipt(self, member: Member) -> None:
        record, files = self.record, self._source.list_files(get_capture_directory(member))
        capture, parser = Capture(files), load_parser(record.plan.parser.id)
        result = evaluate_member(record, member, self._canary_values, capture, parser)
        receipt = build_trial_receipt(record, member, capture, hash_files(files), result)
        write_once(self._directory / get_receipt_filename(member), encode_document(receipt))
        self.record = replace(record, trials={**record.trials, member: receipt})


def _remove_temporary_files(directory: Path, record: PairRecord) -> None:
    for member in record.plan.members if record.end else record.trials:
        remove_tree(directory / get_stage_directory(member))
        trial = (directory / get_stage_directory(member)).parent
        for partial in trial.glob(f"{PARTIAL_PREFIX}*"):
            partial.unlink()
        if trial.is_dir() and not any(trial.iterdir()):
            trial.rmdir()
    for partial in directory.glob(f"{PARTIAL_PREFIX}*"):
        partial.unlink()
    remove_tree(directory / WORK_DIRECTORY)
