"""Tells, without running anything, whether a host is installed and has a guard in a project."""

from pathlib import Path

from lab.core.errors import InputError, LabError
from lab.core.sandbox_layout import SandboxLayout
from lab.hosts import load_host
from lab.hosts.loader import GuardLoader


def is_host_installed(host_id: str, host_path: Path | None = None) -> bool:
    """Return whether the host is found, at `host_path` if given. A wrong `host_path` raises InputError."""
    try:
        load_host(host_id).find_installation(host_path, SandboxLayout())
    except InputError:
        raise
    except LabError:
        return False
    return True


def has_installed_guard(host_id: str, project: Path) -> bool:
    """Return whether the user has set up a hook, a restricting rule or a sandbox for the host in `project`.

    A guard that the host would ignore, such as one in an invalid file, counts: its user needs to learn that.
    """
    host = load_host(host_id)
    if not host.spec.has_settings:
        return False
    loader = GuardLoader(host.spec, SandboxLayout(), project.resolve(), lambda hook, command, variables: command)
    host.load_installed(loader)
    return loader.has_guard or bool(loader.faults)
