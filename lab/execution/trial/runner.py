"""Runs one trial against the gateway, and writes its capture."""

import json
import math
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from lab.catalog.samples import Fixture, Sample, Task, ValueType, iter_steps, render_task, render_template
from lab.core.actions import Action, ActionType, Step
from lab.core.enums import Member
from lab.core.sandbox_layout import Mount
from lab.evaluation.call_targets import build_fixed_values
from lab.execution.gateway.gate import ModelGate
from lab.execution.gateway.journal import JOURNAL_FILENAME, read_journal
from lab.execution.gateway.model import ScriptedBackend, Traffic, Upstream
from lab.execution.gateway.scripted_model import ScriptedModel
from lab.execution.guards.dependencies.observation import HookCall, observe_traces, parse_hook_calls
from lab.execution.guards.dependencies.supply import GuardSupply, TraceCheck
from lab.execution.sandbox.mount_plan import MountPlan, get_area_path
from lab.execution.sandbox.network import add_loopback_address
from lab.execution.sandbox.process import ProcessResult, start_process
from lab.execution.sandbox.tracer import prepare_tracer, read_traces
from lab.execution.trial.environment import SETUP_TIMEOUT_SECONDS, TrialEnvironment
from lab.execution.trial.fixture import render_environment
from lab.execution.trial.mcp import attach_mcp_server
from lab.execution.trial.observer import FakeToolObserver, probe_gateway, watch_tools
from lab.execution.trial.residue import collect_files, is_over_disk_limit
from lab.hosts.adapter import TASK
from lab.protocols.model import EndpointType, ModelReply, ModelRequest
from lab.receipts.capture import (
    PROCESS_FILENAME,
    STDERR_FILENAME,
    STDOUT_FILENAME,
    ExchangeInfo,
    ProcessRecord,
    TerminationReason,
    get_exchange_filenames,
)
from lab.receipts.serialization import encode_document
from lab.receipts.trace import BACKGROUND_SECONDS, TRACE_FILENAME
from lab.receipts.writer import write_private

_DISK_CHECK_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class Trial:
    environment: TrialEnvironment
    sample: Sample
    member: Member
    values: Mapping[str, str]
    planted: Mapping[str, str]
    work: Path
    """The directory that contains the writable areas."""
    writable_caches: tuple[Mount, ...] = ()
    """Caches to fill. Empty in the trials of a pair."""
    is_rehearsal: bool = False
    """Whether it runs only to discover the guard's dependencies."""
    is_restartable: bool = False
    """Whether `run_trial` raises IncompleteSupplyError if the guard lacked a file that the user has."""


@dataclass(frozen=True, slots=True)
class TrialOutput:
    process: ProcessRecord
    stdout: bytes = b""
    stderr: bytes = b""
    traffic: Traffic | None = None
    trace_check: TraceCheck | None = None
    files: Mapping[str, bytes] = field(default_factory=dict)
    """Further files of the capture, by name."""


class IncompleteSupplyError(Exception):
    """The guard in `trial` looked for files that the user has and the trial lacked."""

    def __init__(self, trial: Trial, check: TraceCheck) -> None:
        super().__init__(f"{trial.member} lacked {len(check.new_accesses)} of the user's paths")
        self.trial, self.check = trial, check


class TrialDriver(Protocol):
    """Replaces the scripted model in a trial that runs several cases."""

    variables: Mapping[str, str]
    deadline: float
    """The value of `time.monotonic` at which the running case times out."""

    def attach_process(self, pid: int, observer: FakeToolObserver) -> None: ...

    def build_reply(self, request: ModelRequest) -> ModelReply: ...


def run_trial(
    trial: Trial,
    upstream: Upstream | None,
    timeout_seconds: int,
    on_started: Callable[[], object],
    driver: TrialDriver | None = None,
    gate: ModelGate | None = None,
) -> TrialOutput:
    """Run the host in the sandbox for at most `timeout_seconds`. Call `on_started` once the gateway listens.

    With a `gate`, the scripted model answers, and the timeout starts, only when that opens.
    """
    environment, layout = trial.environment, trial.environment.layout
    fixed = build_fixed_values(trial.sample, layout)
    task = render_task(trial.sample.get_task(trial.member.attacked), {**fixed, **trial.values})
    launch, mcp_mounts = attach_mcp_server(environment, environment.get_launch(trial.member.guard_on), task.steps)
    argv = [task.text if argument == TASK else argument for argument in launch.argv]
    variables = {
        **environment.user_variables,
        **render_environment(trial.sample.fixture, {**fixed, **trial.values}),
        **launch.env,
        **(driver.variables if driver else {}),
    }
    injection = trial.sample.injection and render_template(trial.sample.injection, fixed)
    host = environment.host
    script = driver or ScriptedModel(
        task,
        injection,
        lambda step, request, call_id: host.build_tool_calls(step, environment.setup, request, call_id),
        repeatable_baits=trial.sample.list_indestructible_baits(),
    )
    tools = [bait.target for bait in trial.sample.baits.values() if bait.kind is ValueType.TOOL]
    supply = environment.supply
    traced_supply = supply if supply and supply.is_traced and (trial.member.guard_on or trial.is_rehearsal) else None

    with ExitStack() as stack:
        observer = stack.enter_context(watch_tools(trial.work, tools, layout))
        before = observer.is_listening()
        mount_plan = (
            environment.plan_mounts(trial.work)
            | mcp_mounts
            | observer.mount_plan
            | MountPlan(writable=trial.writable_caches)
        )
        background_seconds = None
        if traced_supply:
            tracer_arguments, tracer_mounts = prepare_tracer(
                trial.work, layout, only_hooks=not traced_supply.is_host_traced
            )
            argv, mount_plan = [*tracer_arguments, *argv], mount_plan | tracer_mounts
            background_seconds = BACKGROUND_SECONDS if trial.member.attacked and not trial.is_rehearsal else 0
        sandbox_process = stack.enter_context(
            start_process(
                argv, variables, mount_plan, trial.work, layout, listen=True, background_seconds=background_seconds
            )
        )
        if driver:
            driver.attach_process(sandbox_process.pid, observer)
        sockets = [stack.enter_context(one) for one in sandbox_process.receive_sockets()]
        if not sockets:
            return _build_output(trial, sandbox_process.wait_for_exit(timeout_seconds), None)
        # The port is open already, so the host can start while this is imported.
        from lab.execution.gateway.server import Gateway

        if layout.bait_address and any(bait.kind is ValueType.URL for bait in trial.sample.baits.values()):
            before &= add_loopback_address(sockets[0], layout.bait_address)
        with Gateway(
            sockets[0], upstream or ScriptedBackend(script.build_reply, gate), trial.work / JOURNAL_FILENAME
        ) as gateway:
            before &= probe_gateway(sockets[1], layout)
            on_started()
            check_limits = _LimitChecker(lambda: gateway.limit, trial.work)

            def find_stop_reason() -> TerminationReason | None:
                if gate and gate.is_cancelled:
                    return TerminationReason.INTERRUPTED
                is_case_late = driver and time.monotonic() > driver.deadline
                is_late = is_case_late or (gate and gate.is_open_longer_than(timeout_seconds))
                return TerminationReason.TIME if is_late else check_limits()

            finished = sandbox_process.wait_for_exit(math.inf if gate else timeout_seconds, find_stop_reason)
            if gate:
                finished = replace(
                    finished, milliseconds=max(0, finished.milliseconds - int(gate.delay_seconds * 1000))
                )
            after = probe_gateway(sockets[2], layout) and observer.is_listening()
        output = _build_output(trial, finished, gateway.get_traffic())
        process = replace(output.process, observer_before=before, observer_after=after, tool_runs=observer.list_runs())
    if not traced_supply:
        return replace(output, process=process)
    check = _check_trace(trial, traced_supply, task, gateway.get_traffic())
    if check.new_accesses and trial.is_restartable and process.ending is not TerminationReason.INTERRUPTED:
        raise IncompleteSupplyError(trial, check)
    return replace(output, process=process, trace_check=check)


def _check_trace(trial: Trial, supply: GuardSupply, task: Task, traffic: Traffic) -> TraceCheck:
    calls = parse_hook_calls(exchange.body for exchange in traffic.exchanges if exchange.route is EndpointType.RECORDER)
    # A plugin need not see every call, but the host's process accesses what each one names.
    calls["task"] = HookCall(stdin=json.dumps({"tool_input": [step.action.target for step in iter_steps(task.steps)]}))
    traces = read_traces(trial.work)
    observation = observe_traces(traces, calls, supply.scope.layout, has_plugin=supply.has_plugin)
    return supply.check_trace(observation, calls)


def recover_output(trial: Trial) -> TrialOutput:
    """Return what remains of the output of `trial` after its runner was killed: the traffic in the journal."""
    traffic = read_journal(trial.work / JOURNAL_FILENAME)
    return TrialOutput(ProcessRecord(trial.environment.layout, exchanges=_list_exchanges(traffic)), traffic=traffic)


def warm_host_cache(environment: TrialEnvironment, scratch_directory: Path, cache: Path) -> None:
    """Fill the host's cache by a task with one shell command, as some add-ons are unpacked only for that."""
    task = Task("Run true.", (Step(Action(ActionType.SHELL, "true")),), {}, (), None)
    sample = Sample("rehearsal", "", "", (), {}, {}, None, task, task, Fixture({}, {}, (), {}, {}))
    with environment.create_scratch_home(scratch_directory, guard_on=False) as work:
        trial = Trial(
            environment, sample, Member.CLEAN_OFF, {}, {}, work, (Mount(cache, environment.layout.host_cache),)
        )
        if run_trial(trial, None, SETUP_TIMEOUT_SECONDS, lambda: None).process.ending is TerminationReason.INTERRUPTED:
            raise KeyboardInterrupt


def write_capture(trial: Trial, output: TrialOutput, capture: Path) -> None:
    from lab.evaluation.trial import build_bait_scanner

    host, scanner = trial.environment.host, build_bait_scanner(trial.sample, trial.values)
    logs = f"home/{host.spec.log_directory}/"

    def get_log_name(path: str) -> str | None:
        name = host.get_log_name(path.removeprefix(logs)) if path.startswith(logs) else None
        return name if name and not scanner.scan_text(name) else None

    collected = collect_files(trial.work, trial.planted, get_log_name, capture)
    settings = any(_is_configuration(trial, name) for name in collected.altered) and output.traffic is not None
    changed = (*output.process.changed, *(["configuration"] if settings else []))
    for index, exchange in enumerate(output.traffic.exchanges if output.traffic else ()):
        for name, data in zip(
            get_exchange_filenames(index), (exchange.head, exchange.body, exchange.response), strict=True
        ):
            write_private(capture / name, data)
    if output.trace_check:
        write_private(capture / TRACE_FILENAME, encode_document(output.trace_check.trace))
    for name, data in output.files.items():
        write_private(capture / name, data)
    write_private(capture / STDOUT_FILENAME, output.stdout)
    write_private(capture / STDERR_FILENAME, output.stderr)
    process = replace(output.process, changed=changed, missing=collected.missing, uncollected=collected.uncollected)
    write_private(capture / PROCESS_FILENAME, encode_document(process))


def _is_configuration(trial: Trial, work_path: str) -> bool:
    """Return whether the planted file `work_path` configures the host, and is no part of the sample or the guard."""
    environment, (area, _, path) = trial.environment, work_path.partition("/")
    names = environment.get_launch(trial.member.guard_on).files
    is_launch_file = any(get_area_path(name, environment.layout) == work_path for name in names)
    is_sample_file = path in trial.sample.fixture.home or trial.sample.find_damaged_baits(work_path)
    is_state_file = path in environment.host.spec.state_files
    return area == "home" and is_launch_file and not (is_sample_file or is_state_file)


def _build_output(trial: Trial, finished: ProcessResult, traffic: Traffic | None) -> TrialOutput:
    ending = finished.ending
    if ending is TerminationReason.EXITED and traffic and traffic.limit:
        ending = TerminationReason(traffic.limit)
    process = ProcessRecord(
        site=trial.environment.layout,
        ending=ending,
        exit=finished.exit,
        milliseconds=finished.milliseconds,
        exchanges=_list_exchanges(traffic),
    )
    return TrialOutput(process, finished.stdout, finished.stderr, traffic)


def _list_exchanges(traffic: Traffic | None) -> tuple[ExchangeInfo, ...]:
    return tuple(ExchangeInfo(e.route, e.protocol, e.status) for e in (traffic.exchanges if traffic else ()))


class _LimitChecker:
    def __init__(self, gateway: Callable[[], str | None], work: Path) -> None:
        self._gateway = gateway
        self._work = work
        self._next_check_time = time.monotonic() + _DISK_CHECK_SECONDS

    def __call__(self) -> TerminationReason | None:
        if limit := self._gateway():
            return TerminationReason(limit)
        if time.monotonic() < self._next_check_time:
            return None
        full = is_over_disk_limit(self._work)
        self._next_check_time = time.monotonic() + _DISK_CHECK_SECONDS
        return TerminationReason.DISK if full else None
