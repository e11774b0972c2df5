"""Finds the host and the guard, decides on isolation, warms the caches and asks the host for its configuration."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from lab.core.errors import InputError, LabError, format_suggestion
from lab.core.hashing import compute_sha256, hash_document
from lab.core.sandbox_layout import SandboxLayout
from lab.execution.guards.builder import Guard, prepare_guard
from lab.execution.guards.dependencies.discovery import create_supply
from lab.execution.pair.options import PairOptions
from lab.execution.sandbox.bubblewrap import (
    INSTALL_HINT,
    create_unsandboxed_layout,
    create_user_layout,
    find_sandbox_error,
)
from lab.execution.sandbox.packages import format_install_command
from lab.execution.sandbox.python import find_package_mounts
from lab.execution.sandbox.tracer import find_tracer_error
from lab.execution.trial.cache_warmup import warm_caches
from lab.execution.trial.environment import TrialEnvironment
from lab.execution.trial.file_state import hash_file
from lab.execution.trial.fingerprint import FileSnapshot
from lab.execution.trial.hash_prefetch import expand_host_path
from lab.hosts import load_host
from lab.hosts.adapter import HostAdapter, HostSetup
from lab.receipts.pair_types import Isolation


@dataclass(frozen=True, slots=True)
class ResolvedInputs:
    """Validated inputs. Nothing has been run or written for `environment` yet."""

    environment: TrialEnvironment
    isolation: Isolation
    host_sha256: Future[str]


@dataclass(frozen=True, slots=True)
class PreparedEnvironment:
    environment: TrialEnvironment
    snapshot: FileSnapshot
    composed: dict[bool, str]
    """The hash of the host's composed configuration, keyed by whether the guard is on."""

    @property
    def guard_sha256(self) -> str:
        guard, supply = self.environment.guard, self.environment.supply
        return hash_document(
            [guard.definition_sha256, self.snapshot.hashes["guard"], *([supply.core_sha256] if supply else [])]
        )


def resolve_inputs(
    options: PairOptions, output_directory: Path, pool: ThreadPoolExecutor, *, guarded: bool, bundled_sample: bool
) -> ResolvedInputs:
    host = load_host(options.host)
    sandbox_error = find_sandbox_error()
    if sandbox_error and options.batch and not bundled_sample:
        raise LabError(
            f"Your own cases can name any path, so they run only in the sandbox, even with --no-sandbox, and "
            f"{sandbox_error}. {INSTALL_HINT}"
        )
    layout = SandboxLayout()
    if sandbox_error:
        layout = create_unsandboxed_layout()
    elif guarded and not options.guard.is_bundled:
        layout = create_user_layout(options.guard.find_project())
    install = host.find_installation(expand_host_path(options.host_path), layout)
    hashing = pool.submit(hash_file, install.executable)
    setup = HostSetup(install, layout, _select_mode(options, host), options.model.id if options.model else None)
    guard, guard_options = Guard(), replace(options.guard, out=options.guard.out or str(output_directory.absolute()))
    if guarded:
        guard = prepare_guard(guard_options, host, layout, hashing.result)
    isolation = Isolation.BUBBLEWRAP
    if sandbox_error and guard.bundled and bundled_sample and not options.model:
        isolation = Isolation.NONE
    elif sandbox_error and options.no_sandbox:
        isolation = Isolation.DECLARED
    elif sandbox_error:
        raise LabError(
            f"A real model or your own guard or sample needs a sandbox, and {sandbox_error}. {INSTALL_HINT} "
            "If the Lab is already inside a container or VM, say so with --no-sandbox."
        )
    environment = TrialEnvironment(host.id, setup, guard, find_package_mounts(guard.packages, layout))
    supply = None if guard.bundled else create_supply(environment, guard_options)
    if supply and supply.is_traced and (tracer_error := find_tracer_error()):
        raise LabError(
            f"Your own guard is traced, to find the files that it uses, and {tracer_error}. "
            f"Install it with: {format_install_command('strace')}"
        )
    return ResolvedInputs(replace(environment, supply=supply), isolation, hashing)


def prepare_environment(
    inputs: ResolvedInputs, scratch_directory: Path, pool: ThreadPoolExecutor
) -> PreparedEnvironment:
    environment = inputs.environment
    # With no sandbox there is one root, so commands take turns.
    dumps = {
        on: pool.submit(_hash_host_configuration, environment, scratch_directory / str(on), on)
        for on in (False, True)
        if environment.layout.sandboxed
    }
    inputs.host_sha256.result()
    snapshot = FileSnapshot.create_snapshot(environment)
    environment = warm_caches(environment, snapshot, scratch_directory / "warm")
    composed = {
        on: dumps[on].result() if dumps else _hash_host_configuration(environment, scratch_directory, on)
        for on in (False, True)
    }
    return PreparedEnvironment(environment, snapshot, composed)


def _select_mode(options: PairOptions, host: HostAdapter) -> str | None:
    if options.host_mode is not None and options.host_mode not in host.spec.modes:
        suggestion = format_suggestion(options.host_mode, host.spec.modes)
        raise InputError(f"--host-mode: {host.id} has no '{options.host_mode}'. {suggestion}")
    return options.host_mode or next(iter(host.spec.modes), None)


def _hash_host_configuration(environment: TrialEnvironment, scratch_directory: Path, guard_on: bool) -> str:
    arguments = environment.host.get_dump_arguments(environment.setup)
    if arguments is None:
        return hash_document(None)
    result = environment.run_command(arguments, scratch_directory, guard_on=guard_on)
    if result.exit:
        error = InputError if guard_on else LabError
        guard = "on" if guard_on else "off"
        raise error(
            f"{environment.host.title}, asked for its configuration with the guard {guard}, {result.format_failure()}"
        )
    dump = result.stdout.decode(errors="backslashreplace")
    return compute_sha256(environment.host.normalize_config_dump(dump, environment.guard.attachment).encode())
