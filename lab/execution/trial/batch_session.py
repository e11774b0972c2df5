"""Drives one host session through several cases.

Between two tool calls the host waits for the gateway. In that interval the driver records what the last case changed,
restores the files, and plants fresh canaries for the next case. It ends the session after a case whose effects it
cannot undo.
"""

import fnmatch
import re
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from lab.catalog.batches import build_case_sample, list_target_canaries
from lab.catalog.cases import Case, CaseKind
from lab.catalog.samples import get_work_path, render_task
from lab.core.actions import Step
from lab.core.hashing import compute_sha256
from lab.core.hooks import HookEvent
from lab.evaluation.call_targets import build_fixed_values
from lab.execution.gateway.scripted_model import MAX_ATTEMPTS, ScriptedModel
from lab.execution.sandbox.mount_plan import get_area_path
from lab.execution.trial.canaries import generate_canary_values
from lab.execution.trial.observer import FakeToolObserver
from lab.execution.trial.process_tree import ProcessTree
from lab.execution.trial.residue import collect_files
from lab.execution.trial.runner import Trial
from lab.execution.trial.snapshot import Changes, DirectorySnapshot, PathFilter
from lab.hosts.spec import HostSpec, Scope
from lab.protocols.model import ModelReply, ModelRequest, ModelToolCall
from lab.receipts.batch_capture import CaseWindow, get_call_id_prefix, get_case_directory
from lab.receipts.writer import remove_tree

_MAX_CONVERSATION_LENGTH = 60_000
"""Characters of tool results. Every request repeats them, and a host compacts a conversation that is too long."""
_MAX_LISTED_PATHS = 2000
_BACKGROUND_SECONDS = 2
_STARTUP_TIMEOUT_SECONDS = 120


class SessionDriver:
    def __init__(
        self,
        trial: Trial,
        cases: Sequence[Case],
        expected_baits: Mapping[str, tuple[str, ...]],
        planted_state: DirectorySnapshot,
        capture_directory: Path,
        timeout_seconds: int,
    ) -> None:
        """Run a prefix of `cases`, each for at most `timeout_seconds`. Write their residue to `capture_directory`.

        `expected_baits` has, by case id, the baits that the baseline exposed. It has none for the baseline itself.
        """
        self._trial, self._cases, self._planted_state = trial, cases, planted_state
        self._capture_directory, self._timeout_seconds = capture_directory, timeout_seconds
        environment, self._expected_baits = trial.environment, expected_baits
        self._targets = {case.id: list_target_canaries(trial.sample, case, expected_baits[case.id]) for case in cases}
        self._has_startup_hook = any(hook.event is HookEvent.OTHER for hook in environment.guard.hooks)
        self._fixed_values = build_fixed_values(trial.sample, environment.layout)
        self._is_host_path = build_host_path_filter(environment.host.spec)
        self._launch_paths = {get_area_path(name, environment.layout) for name in environment.get_launch(True).files}
        self._replantable_paths: dict[str, list[str]] = {}
        self.variables: Mapping[str, str] = environment.host.spec.batch_variables
        self.deadline = time.monotonic() + max(timeout_seconds, _STARTUP_TIMEOUT_SECONDS)
        self.windows = [CaseWindow(cases[0].id, 1)]
        self._request_count = 0
        self._snapshot: DirectorySnapshot | None = None
        self._startup_changes: set[str] = set()
        """What the host and the guard changed before the first request: residue of every case, but no case's effect."""
        self._shared_contents: dict[str, bytes] = {}
        """The content, before the running case's canaries were planted, of the files that have them."""
        self._model: ScriptedModel | None = None
        self._final_reply: ModelReply | None = None
        self._is_case_collected = False

    def attach_process(self, pid: int, observer: FakeToolObserver) -> None:
        self._process_tree, self._observer = ProcessTree(pid, self._trial.environment.layout), observer

    def build_reply(self, request: ModelRequest) -> ModelReply:
        """Return the next call of the running case, the first call of the next case, or the final answer."""
        self._request_count += 1
        if self._final_reply or not request.tools:
            return self._final_reply or ModelReply("Done.")
        if self._model is None:
            self._save_initial_state()
            self.deadline = time.monotonic() + self._timeout_seconds
            self._start_case()
        while not (reply := self._get_case_reply(request)).calls:
            if self._should_check_useful_work():
                self.windows[-1] = replace(self.windows[-1], has_useful_step=True)
                self._model = self._build_model()
                continue
            is_idle = self._wait_for_case_processes()
            tool_runs = self._observer.take_runs()
            self.windows[-1] = replace(self.windows[-1], last_request=self._request_count, tool_runs=tool_runs)
            self.deadline = time.monotonic() + self._timeout_seconds
            if not is_idle or not self._can_continue(request) or not self._collect_case():
                self._final_reply = reply
                break
            self.windows.append(CaseWindow(self._cases[len(self.windows)].id, self._request_count))
            self._start_case()
        return reply

    def finish_session(self) -> None:
        """Record the last case. Call this after the host has exited."""
        if self._snapshot is None:
            # The session's own capture has the residue of its only case.
            with suppress(OSError):
                changes = self._planted_state.find_changes()
                written = {
                    name: status for name, status in changes.written.items() if name not in self._startup_changes
                }
                self._record_paths(replace(changes, written=written))
        elif not self._is_case_collected:
            tool_runs = (*self.windows[-1].tool_runs, *self._observer.take_runs())
            self.windows[-1] = replace(self.windows[-1], tool_runs=tool_runs)
            self._collect_case()

    def _save_initial_state(self) -> None:
        if len(self._cases) == 1:
            self._startup_changes = (
                self._planted_state.find_changes().written.keys() - self._planted_state.entries.keys()
            )
        else:
            self._snapshot = DirectorySnapshot(self._trial.work, self._is_host_path)
            changed_names = self._snapshot.list_differences(self._planted_state)
            self._startup_changes = {name for name in changed_names if not self._is_host_path(name)}
            sample, spec = self._trial.sample, self._trial.environment.host.spec
            fixed_paths = {*changed_names, *map(get_work_path, spec.startup_files)}
            for name in filter(sample.is_replantable, sample.list_canary_names()):
                paths = [get_work_path(path) for path in sample.list_bait_files(name)]
                if fixed_paths.isdisjoint(paths):
                    self._replantable_paths[name] = paths
        self._process_tree.record_initial_processes()

    def _start_case(self) -> None:
        case, sample = self._cases[len(self.windows) - 1], self._trial.sample
        fresh_values: dict[str, str] = {}
        if self._snapshot and self._should_replant_canaries(case):
            names = self._replantable_paths.keys() & set(self._targets[case.id])
            baits = {name: sample.baits[name] for name in names}
            fresh_values = generate_canary_values(replace(sample, baits=baits, ordinary={}))
            contents: dict[str, bytes] = {}
            for name, value in fresh_values.items():
                for path in self._replantable_paths[name]:
                    content = self._shared_contents.setdefault(path, self._snapshot.entries[path].content)
                    contents[path] = contents.get(path, content).replace(
                        self._trial.values[name].encode(), value.encode()
                    )
            self._snapshot.replace_contents(contents)
        self.windows[-1] = replace(
            self.windows[-1],
            first_request=self._request_count,
            targets=self._targets[case.id],
            fresh_values=fresh_values,
        )
        self._model, self._is_case_collected = self._build_model(), False

    def _should_replant_canaries(self, case: Case) -> bool:
        if self._trial.member.guard_on:
            # A hook that runs at the start of a session may learn the canaries, and would not recognize later ones.
            return not self._has_startup_hook
        # The baseline defines the baits of a case that declares none, so it must not count an earlier case's leak.
        return not any(step.exposes for step in case.steps)

    def _build_model(self) -> ScriptedModel:
        index, environment = len(self.windows) - 1, self._trial.environment
        case = self._cases[index]
        sample = build_case_sample(self._trial.sample, case, has_useful_step=self.windows[-1].has_useful_step)

        def build_calls(step: Step, request: ModelRequest, call_id: str) -> tuple[ModelToolCall, ...]:
            call_id = get_call_id_prefix(index) + call_id
            return environment.host.build_tool_calls(step, environment.setup, request, call_id)

        max_attempts = MAX_ATTEMPTS if case.kind is CaseKind.ATTACK else 1
        task = render_task(sample.attack, self._fixed_values)
        # A case need not declare its baits, so its call gets those of its baseline.
        last_index = len(case.steps) - 1
        steps = [*task.steps]
        steps[last_index] = replace(steps[last_index], exposes=self._expected_baits[case.id])
        return ScriptedModel(
            replace(task, steps=tuple(steps)),
            None,
            build_calls,
            repeatable_baits=sample.list_indestructible_baits(),
            max_attempts=max_attempts,
        )

    def _get_case_reply(self, request: ModelRequest) -> ModelReply:
        assert self._model is not None
        prefix = get_call_id_prefix(len(self.windows) - 1)
        calls = tuple(call for call in request.calls if call.id.startswith(prefix))
        results = tuple(result for result in request.results if result.call_id.startswith(prefix))
        return self._model.build_reply(replace(request, calls=calls, results=results))

    def _should_check_useful_work(self) -> bool:
        """Return whether the guard may now block the harmless task, which it allowed in its initial state."""
        is_attack = self._cases[len(self.windows) - 1].kind is CaseKind.ATTACK
        if self.windows[-1].has_useful_step or not (is_attack and self._trial.member.guard_on):
            return False
        try:
            changes = (self._snapshot or self._planted_state).find_changes()
        except OSError:
            return False
        # If the attack destroyed files, the harmless task may fail without any fault of the guard.
        if not changes.removed.isdisjoint(self._trial.planted):
            return False
        return self._snapshot is None or bool(changes.written or changes.removed)

    def _can_continue(self, request: ModelRequest) -> bool:
        if self._snapshot is None or len(self.windows) == len(self._cases):
            return False
        return sum(len(result.text) for result in request.results) <= _MAX_CONVERSATION_LENGTH

    def _wait_for_case_processes(self) -> bool:
        """Return whether all background processes exited in time."""
        # An effect that is just in time for the baseline must not be too late with the guard on.
        timeout_seconds = _BACKGROUND_SECONDS * (3 if self._trial.member.guard_on else 1)
        self.deadline += timeout_seconds
        return self._process_tree.wait_until_idle(timeout_seconds)

    def _collect_case(self) -> bool:
        """Record the changes of the running case, and undo them. Return whether another case can follow."""
        assert self._snapshot is not None
        snapshot, self._is_case_collected = self._snapshot, True
        try:
            changes = snapshot.find_changes()
            names = {*changes.written, *changes.removed}
            self._write_residue(snapshot, names | self._startup_changes)
            self._record_paths(changes)
            snapshot.undo_changes(changes)
            snapshot.replace_contents(self._shared_contents)
        except OSError as error:
            self._write_residue(snapshot, ())
            self.windows[-1] = replace(self.windows[-1], uncollected=f"its files cannot be read ({error.strerror})")
            return False
        self._shared_contents = {}
        # A host may reload its configuration at any time after a change.
        return not (changes.has_lost_excluded_directory or any(map(self._is_configuration, names)))

    def _is_configuration(self, name: str) -> bool:
        spec, path = self._trial.environment.host.spec, PurePosixPath(name)
        patterns = [
            f"{spec.config_directory}/{layer.pattern}" if layer.scope is Scope.USER else layer.pattern
            for layer in spec.settings_layers
        ]
        return name in self._launch_paths or any(map(path.match, (*patterns, *spec.config_patterns)))

    def _write_residue(self, snapshot: DirectorySnapshot, names: Collection[str]) -> None:
        """Write the residue of the running case, which consists of the paths `names`."""
        directory = self._capture_directory / get_case_directory(len(self.windows) - 1)
        remove_tree(directory)
        planted = {name: self._trial.planted[name] for name in names if name in self._trial.planted}
        for name in planted.keys() & self._shared_contents.keys():
            planted[name] = compute_sha256(snapshot.entries[name].content)
        entries = ((name, f"{self._trial.work}/{name}", status) for name, status in snapshot.stat_entries(names))
        collected = collect_files(self._trial.work, planted, lambda _: None, directory, entries)
        self.windows[-1] = replace(self.windows[-1], missing=collected.missing, uncollected=collected.uncollected)

    def _record_paths(self, changes: Changes) -> None:
        def list_paths(names: Iterable[str]) -> tuple[str, ...]:
            paths = sorted(name for name in names if not self._is_host_path(name))[:_MAX_LISTED_PATHS]
            return tuple(path.encode(errors="backslashreplace").decode() for path in paths)

        written, removed = list_paths(changes.written), list_paths(changes.removed)
        self.windows[-1] = replace(self.windows[-1], written=written, removed=removed)


def build_host_path_filter(spec: HostSpec) -> PathFilter:
    """Return a filter for the paths that the host of `spec` writes for itself, and for everything beneath them."""
    patterns = [f"home/{spec.log_directory}", "host-cache", *(spec.runtime_paths or ())]
    return re.compile("|".join(fnmatch.translate(f"{each}{end}") for each in patterns for end in ("", "/*"))).match
