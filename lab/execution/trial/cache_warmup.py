"""Attaches the host's and the guard's caches to a trial environment, and fills those that are empty."""

import os
from dataclasses import replace
from pathlib import Path

from lab.core.errors import LabError
from lab.core.hashing import hash_document
from lab.core.sandbox_layout import Mount
from lab.execution.trial.cache import ensure_cache_entry
from lab.execution.trial.environment import TrialEnvironment
from lab.execution.trial.fingerprint import FileSnapshot
from lab.execution.trial.runner import warm_host_cache
from lab.receipts.writer import make_private_directory, write_private


def warm_caches(environment: TrialEnvironment, snapshot: FileSnapshot, scratch_directory: Path) -> TrialEnvironment:
    cold = replace(environment, host_cache=None, guard_cache=None)
    return _attach_guard_cache(_attach_host_cache(cold, snapshot, scratch_directory), snapshot, scratch_directory)


def _attach_host_cache(
    environment: TrialEnvironment, snapshot: FileSnapshot, scratch_directory: Path
) -> TrialEnvironment:
    install, caches = environment.setup.install, environment.host.spec.has_cache
    if install.version and not caches:
        return environment

    def fill_directory(directory: Path) -> None:
        write_private(directory / "version", (install.version or environment.query_version(scratch_directory)).encode())
        if caches:
            warm_host_cache(environment, scratch_directory, make_private_directory(directory / "cache"))

    directory = ensure_cache_entry(f"host-{snapshot.hashes['host']}", fill_directory)
    setup = replace(
        environment.setup, install=replace(install, version=install.version or (directory / "version").read_text())
    )
    return replace(environment, setup=setup, host_cache=directory / "cache" if caches else None)


def _attach_guard_cache(
    environment: TrialEnvironment, snapshot: FileSnapshot, scratch_directory: Path
) -> TrialEnvironment:
    if not environment.guard.warm:
        return environment

    def fill_directory(directory: Path) -> None:
        result = environment.run_command(
            environment.guard.warm,
            scratch_directory,
            guard_on=True,
            writable_caches=Mount(directory, environment.layout.guard_cache),
        )
        if result.exit:
            raise LabError(f"The 'warm' command of the profile {environment.guard.id} {result.format_failure()}")

    # Compiled rules depend on the processor too, and a home may be shared between machines.
    return replace(
        environment,
        guard_cache=ensure_cache_entry(
            f"guard-{hash_document([snapshot.hashes['guard'], os.uname().nodename])}", fill_directory
        ),
    )
