"""The Lab's own Python inside a trial, at a path that says nothing of where it is installed."""

import re
import shlex
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

from lab.core.errors import InputError
from lab.core.sandbox_layout import Mount, SandboxLayout
from lab.execution.sandbox.mount_plan import MountPlan

_VERSION = f"python{sys.version_info.major}.{sys.version_info.minor}"


def plan_python_mounts(layout: SandboxLayout) -> MountPlan:
    """Mount an empty virtual environment, so that a guard imports only the packages that its profile declares."""
    if not layout.sandboxed:
        return MountPlan(files={layout.python: f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -B "$@"\n'})
    executable, prefix = Path(sys.executable).resolve(), Path(sys.base_prefix).resolve()
    if executable.parent.parent != prefix:
        # A virtual environment that was made of copies.
        executable = (prefix / "bin" / _VERSION).resolve()
    base, mounts, libraries = str(executable), [], ""
    if not prefix.is_relative_to("/usr"):
        inner = f"{layout.root}/python"
        base = f"{inner}/bin/{_VERSION}"
        mounts = [Mount(prefix / lib, f"{inner}/{lib}") for lib in ("lib", "lib64") if (prefix / lib).is_dir()]
        mounts.append(Mount(executable, base))
        if sysconfig.get_config_var("Py_ENABLE_SHARED"):
            libraries = f'export LD_LIBRARY_PATH="{inner}/lib${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"\n'
    venv = f"{layout.root}/venv"
    files = {
        layout.python: f'#!/bin/sh\n{libraries}exec {venv}/bin/python -B "$@"\n',
        f"{venv}/pyvenv.cfg": f"home = {Path(base).parent}\n",
    }
    return MountPlan(tuple(mounts), files, links={f"{venv}/bin/python": base})


def find_package_mounts(names: Iterable[str], layout: SandboxLayout) -> tuple[Mount, ...]:
    """Return mounts for the installed distributions `names` and their dependencies."""
    pending = [(name, True) for name in names]
    if not pending:
        return ()
    from importlib.metadata import PackageNotFoundError, distribution

    seen, mounts = set(), {}
    while pending:
        name, required = pending.pop()
        if name in seen:
            continue
        seen.add(name)
        try:
            package = distribution(name)
        except PackageNotFoundError:
            if required:
                raise InputError(f"The profile needs the package '{name}'. Install it beside the Lab.") from None
            continue  # A dependency for another platform.
        for top in {file.parts[0] for file in package.files or ()} - {"..", "__pycache__"}:
            mounts[top] = Mount(
                Path(str(package.locate_file(top))), f"{layout.root}/venv/lib/{_VERSION}/site-packages/{top}"
            )
        needs = (need for need in package.requires or () if "extra" not in need.partition(";")[2])
        pending += [(re.split(r"[^\w.-]", need)[0], False) for need in needs]
    return tuple(mounts[top] for top in sorted(mounts))
