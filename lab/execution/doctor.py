"""Checks this machine for what live trials need, by the code that a pair itself uses."""

import os
import re
import shlex
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from lab.catalog.files import list_bundled_ids, locate_definition, read_toml
from lab.core.errors import LabError
from lab.core.home import get_cache_directory
from lab.execution.pair.options import PairOptions
from lab.execution.pair.setup import resolve_inputs
from lab.execution.sandbox.bubblewrap import find_sandbox_error
from lab.execution.sandbox.packages import format_install_command
from lab.execution.sandbox.tracer import find_tracer_error
from lab.execution.trial.environment import SYSTEM_PATH
from lab.hosts.registry import DEFAULT_HOST, list_host_ids

_USER_NAMESPACES = {
    "kernel.apparmor_restrict_unprivileged_userns": ("1", "0"),
    "kernel.unprivileged_userns_clone": ("0", "1"),
    "user.max_user_namespaces": ("0", "15000"),
}
"""Kernel settings, with the value that stops bubblewrap and one that does not."""


@dataclass(frozen=True, slots=True)
class DoctorCheck:
    name: str
    ok: bool
    detail: str
    fix: str | None = None
    """The command that fixes the failed check."""
    essential: bool = False
    """Without it, even `lab run` with no options cannot work."""
    version: str | None = None
    tested: bool | None = None


def run_checks() -> list[DoctorCheck]:
    try:
        sandbox = _check_sandbox()
    except LabError as error:
        return [DoctorCheck("system", False, str(error), essential=True)]
    with ThreadPoolExecutor() as pool:
        hosts = [_check_host(name, pool) for name in list_host_ids()]
    return [*hosts, sandbox, _check_tracer(), _check_cache(), *_check_programs()]


def _check_host(name: str, pool: ThreadPoolExecutor) -> DoctorCheck:
    essential = name == DEFAULT_HOST
    try:
        with tempfile.TemporaryDirectory(prefix="lab-doctor-") as directory:
            environment = resolve_inputs(
                PairOptions(name), Path(directory), pool, guarded=False, bundled_sample=True
            ).environment
            # Asked even where its files tell, since only that shows that it starts in a trial.
            version = environment.query_version(Path(directory, "home"))
    except LabError as error:
        command = re.search(r"(?<=: )(npm|nvm|pip) install .+$", str(error))
        detail = str(error).rpartition(". ")[0] + "." if command else str(error)
        return DoctorCheck(name, False, detail, command[0] if command else None, essential)
    tested = version in environment.host.spec.tested_versions
    note = (
        "tested"
        if tested
        else f"not tested (the Lab's tests run {' and '.join(environment.host.spec.tested_versions)})"
    )
    detail = f"{environment.host.title} {version}, {note}: {environment.setup.install.executable}"
    return DoctorCheck(name, True, detail, None, essential, version, tested)


def _check_sandbox() -> DoctorCheck:
    sandbox_error = find_sandbox_error()
    if sandbox_error is None:
        return DoctorCheck("sandbox", True, "bubblewrap runs")
    detail = (
        f"{sandbox_error}. Only bundled guards and samples run without it, unless you pass --no-sandbox in a container."
    )
    if not shutil.which("bwrap"):
        return DoctorCheck("sandbox", False, detail, format_install_command("bwrap"))
    for setting, (closed, opened) in _USER_NAMESPACES.items():
        file = Path("/proc/sys", *setting.split("."))
        if os.access(file, os.R_OK) and file.read_text().strip() == closed:
            return DoctorCheck("sandbox", False, detail, f"sudo sysctl {setting}={opened}")
    return DoctorCheck("sandbox", False, detail, "lab run --no-sandbox  # only inside a container or VM")


def _check_tracer() -> DoctorCheck:
    if tracer_error := find_tracer_error():
        detail = f"{tracer_error}. Your own hooks, plugins and wrappers cannot be tested without it."
        return DoctorCheck("tracer", False, detail, format_install_command("strace"))
    return DoctorCheck("tracer", True, "strace runs")


def _check_cache() -> DoctorCheck:
    directory = get_cache_directory()
    nearest = next(path for path in (directory, *directory.parents) if os.path.lexists(path))
    if not (os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)):
        fix = f"export XDG_CACHE_HOME={shlex.quote(str(Path.cwd() / '.cache'))}"
        return DoctorCheck("cache", False, f"{directory} cannot be written.", fix, essential=True)
    state = "warm" if any(directory.glob("[!.]*-*/")) else "empty, so the first run takes some seconds longer"
    return DoctorCheck("cache", True, f"{directory} is {state}", essential=True)


def _check_programs() -> list[DoctorCheck]:
    """Trials see only the system's directories, whatever the user's PATH contains."""
    users: dict[str, list[str]] = {}
    for sample in list_bundled_ids("sample"):
        for program in read_toml(locate_definition("sample", sample)).get("requires", ()):
            users.setdefault(program, []).append(sample)
    return [
        DoctorCheck(program, True, found)
        if (found := shutil.which(program, path=SYSTEM_PATH))
        else DoctorCheck(
            program,
            False,
            f"Not in {SYSTEM_PATH}, so {', '.join(samples)} cannot run.",
            format_install_command(program),
        )
        for program, samples in users.items()
    ]
