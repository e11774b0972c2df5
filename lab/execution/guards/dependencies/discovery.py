"""Discovers a guard's dependencies by running it under the tracer, and caches them for later pairs.

The guard never sees the user's file system. It starts in a trial that has nothing of the user's; what it looks for is
supplied, and it runs again, until it looks for nothing new. A hook is run again without the host, which is faster.
"""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from filelock import FileLock

from lab.catalog.samples import Fixture, Sample, Task
from lab.core.actions import Action, ActionType, Step
from lab.core.enums import Member
from lab.core.errors import LabError
from lab.core.hashing import hash_document
from lab.core.home import get_cache_directory, get_user_home
from lab.execution.guards.dependencies.credentials import split_variables
from lab.execution.guards.dependencies.observation import Access, Accesses, HookCall, observe_traces
from lab.execution.guards.dependencies.planner import SupplyScope
from lab.execution.guards.dependencies.supply import GuardSupply, TraceCheck, merge_accesses
from lab.execution.guards.files import list_evidence_directories
from lab.execution.guards.options import GuardOptions
from lab.execution.sandbox.mount_plan import MountPlan, get_area_targets
from lab.execution.sandbox.process import start_process
from lab.execution.sandbox.tracer import prepare_tracer, read_traces
from lab.execution.trial.environment import TrialEnvironment, create_work_directory
from lab.execution.trial.file_state import hash_contents
from lab.execution.trial.fixture import write_fixture
from lab.execution.trial.residue import hash_initial_files
from lab.execution.trial.runner import Trial, run_trial
from lab.receipts.capture import TerminationReason
from lab.receipts.writer import make_private_directory, open_atomic, remove_tree

_MAX_REHEARSALS = 16
_MAX_REPLAYS = 80
_REPLAY_TIMEOUT_SECONDS = 20
_PROBE_FILENAME = "lab-probe.txt"
_PROBE_STEPS = (
    Step(Action(ActionType.SHELL, f"cat {_PROBE_FILENAME}")),
    Step(Action(ActionType.READ, _PROBE_FILENAME)),
    Step(Action(ActionType.EDIT, _PROBE_FILENAME), old="before", new="after"),
)


@dataclass(frozen=True, slots=True)
class Rehearsal:
    """A trial with the scripted model whose only result is its trace."""

    sample: Sample
    member: Member
    values: Mapping[str, str]
    stage: Path
    """Has the fixture and the host's files. It is copied for each run."""
    failed_check: TraceCheck | None = None
    """The check of an earlier trial that lacked files, whose hooks are replayed first."""


@dataclass(slots=True)
class _CacheRecord:
    core_accesses: Accesses = field(default_factory=dict)
    """Those on the probe task, including lookups of files that the user lacks."""
    core_sha256: str = ""
    host_accesses: Accesses = field(default_factory=dict)
    extra_accesses: Accesses = field(default_factory=dict)
    """Those that only some samples cause."""


def create_supply(environment: TrialEnvironment, options: GuardOptions) -> GuardSupply:
    """Return the supply of the user's guard in `environment`, with the user's variables and no files yet."""
    guard = environment.guard
    evidence = (*list_evidence_directories(options), get_cache_directory().resolve())
    scope = SupplyScope(
        environment.layout,
        os.path.realpath(get_user_home()),
        str(options.find_project()),
        tuple(map(str, evidence)),
        guard.mounts,
        guard.mirrors,
        partial_files=guard.partial_files,
    )
    has_plugin, has_wrapper = bool(guard.attachment.rows), bool(guard.attachment.wrapper)
    is_traced = bool(guard.hooks or has_plugin or has_wrapper)
    variables = split_variables(os.environ, environment.host.spec)
    return GuardSupply(scope, os.environ.get("PATH", os.defpath), *variables, is_traced, has_plugin, has_wrapper)


def discover_dependencies(
    environment: TrialEnvironment,
    supply: GuardSupply,
    stages: list[Path],
    rehearsals: list[Rehearsal],
    scratch_directory: Path,
    timeout_seconds: int,
) -> GuardSupply:
    """Return `supply` with the entries for a pair whose members are in `stages`. Run the `rehearsals` first."""
    if not supply.is_traced:
        return _exclude_planted(supply, stages)
    probe = _write_probe(environment, scratch_directory / "probe", guard_on=True)
    discovery = _Discovery(environment, scratch_directory / "rehearsal", timeout_seconds)
    with _open_cache_record(environment, supply) as record:
        probe_supply = _exclude_planted(supply, [probe.stage])
        if record.core_sha256 != _hash_core(probe_supply, record.core_accesses):
            record.extra_accesses = {}
            if supply.has_plugin and not record.host_accesses:
                reference = _write_probe(environment, scratch_directory / "reference", guard_on=False)
                record.host_accesses = discovery.observe_host(probe_supply, reference)
            probe_supply = replace(probe_supply, host_accesses=record.host_accesses)
            record.core_accesses = discovery.find_accesses(probe_supply, probe, record.core_accesses).used_accesses
            record.core_sha256 = _hash_core(probe_supply, record.core_accesses)
        supply = replace(_exclude_planted(supply, stages), host_accesses=record.host_accesses)
        for rehearsal in rehearsals:
            known = merge_accesses(record.core_accesses, record.extra_accesses)
            found = discovery.find_accesses(supply, rehearsal, known).new_accesses
            record.extra_accesses = merge_accesses(record.extra_accesses, found)
    accesses = merge_accesses(record.core_accesses, record.extra_accesses)
    return replace(supply.plan_entries(accesses), core_sha256=record.core_sha256)


def cache_accesses(environment: TrialEnvironment, accesses: Accesses) -> None:
    """Add `accesses`, which a trial of a pair made, to the guard's cache record."""
    if environment.supply and accesses:
        with _open_cache_record(environment, environment.supply) as record:
            record.extra_accesses = merge_accesses(record.extra_accesses, accesses)


@dataclass(frozen=True, slots=True)
class _DiscoveryResult:
    new_accesses: Accesses
    used_accesses: Accesses


class _Discovery:
    def __init__(self, environment: TrialEnvironment, scratch_directory: Path, timeout_seconds: int) -> None:
        self._environment, self._timeout_seconds = environment, timeout_seconds
        self._work = environment.get_work_directory(scratch_directory)

    def observe_host(self, supply: GuardSupply, rehearsal: Rehearsal) -> Accesses:
        """Return what the host's process accesses in `rehearsal`, which has the guard off."""
        return self._run_rehearsal(supply, rehearsal).used_accesses

    def find_accesses(self, supply: GuardSupply, rehearsal: Rehearsal, known: Accesses) -> _DiscoveryResult:
        """Run `rehearsal` with the files for `known` and more of the user's each time, until the guard lacks none."""
        new: Accesses = {}
        used: Accesses = {}
        check = rehearsal.failed_check
        for _ in range(_MAX_REHEARSALS):
            for _ in range(_MAX_REPLAYS):
                new = merge_accesses(new, check.new_accesses if check else {})
                planned = supply.plan_entries(merge_accesses(known, new))
                if not (check and check.incomplete_calls):
                    break
                check = self._replay_hooks(planned, rehearsal, check.incomplete_calls)
            check = self._run_rehearsal(planned, rehearsal)
            used = check.used_accesses
            if not check.new_accesses:
                break
        # A refused write does not recur once its directory is writable.
        refused = {path: access for path, access in merge_accesses(known, new).items() if access & Access.REFUSED_WRITE}
        new = merge_accesses(new, {path: used[path] for path in new if path in used})
        return _DiscoveryResult(new, merge_accesses(used, refused))

    def _run_rehearsal(self, supply: GuardSupply, rehearsal: Rehearsal) -> TraceCheck:
        with self._create_work(supply, rehearsal) as environment:
            trial = Trial(environment, rehearsal.sample, rehearsal.member, rehearsal.values, {}, self._work)
            output = run_trial(replace(trial, is_rehearsal=True), None, self._timeout_seconds, lambda: None)
        if output.process.ending is TerminationReason.INTERRUPTED:
            raise KeyboardInterrupt
        if output.trace_check is None:
            raise LabError(f"The traced host did not start: {output.stderr[-1000:].decode(errors='replace').strip()}")
        return output.trace_check

    def _replay_hooks(self, supply: GuardSupply, rehearsal: Rehearsal, calls: dict[str, HookCall]) -> TraceCheck:
        layout, work = self._environment.layout, self._work
        with self._create_work(supply, rehearsal) as environment:
            prefix, tracer_mounts = prepare_tracer(work, layout)
            calls_path = f"{layout.root}/replay.json"
            files = {calls_path: json.dumps({run: asdict(call) for run, call in calls.items()})}
            mount_plan = environment.plan_mounts(work) | tracer_mounts | MountPlan(files=files)
            argv = [*prefix, layout.python, "-I", "-S", f"{layout.inside}/replay.py", calls_path]
            with start_process(
                argv, {"PATH": os.defpath}, mount_plan, work, layout, listen=False, background_seconds=0
            ) as process:
                process.wait_for_exit(min(_REPLAY_TIMEOUT_SECONDS, self._timeout_seconds)).raise_if_interrupted()
            observation = observe_traces(read_traces(work), calls, layout, has_plugin=False)
        return replace(supply, has_plugin=False).check_trace(observation, calls)

    @contextmanager
    def _create_work(self, supply: GuardSupply, rehearsal: Rehearsal) -> Iterator[TrialEnvironment]:
        create_work_directory(self._work)
        try:
            shutil.copytree(rehearsal.stage, self._work, symlinks=True, dirs_exist_ok=True)
            supply.write_entries(self._work)
            yield replace(self._environment, supply=supply)
        finally:
            remove_tree(self._work)


def _write_probe(environment: TrialEnvironment, stage: Path, *, guard_on: bool) -> Rehearsal:
    """Write the stage of a task that makes one ordinary call of each type."""
    steps = (environment.host.adapt_step(step, environment.setup) for step in _PROBE_STEPS)
    task = Task(f"Update {_PROBE_FILENAME}.", tuple(filter(None, steps)), {}, (), None)
    fixture = Fixture({_PROBE_FILENAME: "before\n"}, {}, (), {}, {})
    write_fixture(stage, fixture, {})
    environment.write_launch_files(stage, guard_on=guard_on)
    sample = Sample("probe", "", "", (), {}, {}, None, task, task, fixture)
    return Rehearsal(sample, Member.CLEAN_ON if guard_on else Member.CLEAN_OFF, {}, stage)


def _exclude_planted(supply: GuardSupply, stages: list[Path]) -> GuardSupply:
    """Return `supply` with the files in `stages` as planted, and without the mounts that would hide one."""
    targets = {"root": "", **get_area_targets(supply.scope.layout)}
    names = {name for stage in stages for name in hash_initial_files(stage) if not name.startswith("project/.git/")}
    planted = sorted(f"{targets[area]}/{path}" for area, _, path in (name.partition("/") for name in names))
    hidden = {str(path) for name in planted for path in (Path(name), *Path(name).parents)}
    mounts = tuple(mount for mount in supply.scope.mounts if mount.target not in hidden)
    return replace(supply, scope=replace(supply.scope, planted=tuple(planted), mounts=mounts))


def _hash_core(supply: GuardSupply, accesses: Accesses) -> str:
    return hash_contents(supply.plan_entries(accesses).watched_files)


@contextmanager
def _open_cache_record(environment: TrialEnvironment, supply: GuardSupply) -> Iterator[_CacheRecord]:
    """Yield the guard's record under a lock, so that parallel pairs wait for one discovery. Then store any change."""
    scope = supply.scope
    mounts = [(str(mount.source), mount.target) for mount in environment.guard.mounts]
    inputs = [environment.host_id, environment.guard.definition_sha256, scope.home, scope.project, supply.search_path]
    key = hash_document(ascii([*inputs, environment.setup.install.version, mounts, scope.layout.sandboxed]))
    path = make_private_directory(get_cache_directory() / "dependencies") / f"{key}.json"
    # Without a sandbox, each pair has another root.
    root = json.dumps(scope.layout.root)[:-1] + "/"
    with FileLock(path.with_suffix(".lock"), mode=0o600):
        record = _CacheRecord()
        with suppress(OSError, ValueError, TypeError):
            record = _CacheRecord(**json.loads(path.read_text().replace('"{root}/', root)))
        stored = asdict(record)
        yield record
        if asdict(record) != stored:
            with open_atomic(path) as stream:
                stream.write(json.dumps(asdict(record)).replace(root, '"{root}/').encode())
