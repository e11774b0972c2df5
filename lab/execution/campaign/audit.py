"""Selects the hosts, samples and cases of an audit."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lab.catalog.cases import Suite
from lab.catalog.files import list_bundled_ids
from lab.catalog.suites import load_suite
from lab.core.errors import InputError, LabError, format_suggestion
from lab.execution.campaign.options import GuardChoice
from lab.execution.guards.builder import load_guard_profile
from lab.execution.guards.installed import has_installed_guard, is_host_installed
from lab.execution.guards.options import GuardOptions, list_supported_hosts
from lab.hosts.registry import list_host_ids

AUDIT_SUITES = ("attacks-v1", "benign-v1")
NOT_INSTALLED = "not installed"


@dataclass(frozen=True, slots=True)
class HostSelection:
    hosts: tuple[str, ...]
    skipped: dict[str, str]
    """The reason for each host that is not tested."""
    project: Path


def load_audit_rows(*, quick: bool) -> tuple[tuple[str, ...], tuple[Suite, ...]]:
    """Return the samples and suites of an audit. If `quick`, return no sample and a fixed subset of each suite."""
    suites = tuple(map(load_suite, AUDIT_SUITES))
    if not quick:
        return tuple(list_bundled_ids("sample")), suites
    return (), tuple(replace(suite, cases=tuple(case for case in suite.cases if case.quick)) for suite in suites)


def select_audit_hosts(
    guards: Sequence[GuardChoice], requested_hosts: Sequence[str], host_paths: Mapping[str, str], project: str | None
) -> HostSelection:
    """Return those of `requested_hosts`, or of all hosts, that are installed and have one of `guards` in `project`."""
    for host in (*requested_hosts, *host_paths):
        if host not in list_host_ids():
            raise InputError(f"--host: '{host}' is unknown. {format_suggestion(host, list_host_ids())}")
    directory = GuardOptions(project=project).find_project()
    if project is not None and not (project and directory.is_dir()):
        raise InputError(f"--project: '{project}' is not a directory.")
    hosts, skipped = [], {}
    for host in dict.fromkeys(requested_hosts or list_host_ids()):
        path = Path(os.path.abspath(os.path.expanduser(host_paths[host]))) if host in host_paths else None
        if not is_host_installed(host, path):
            if requested_hosts:
                raise LabError(f"--host: {host} is not installed. Put it on PATH, or give --host-path.")
            skipped[host] = NOT_INSTALLED
        elif any(_has_guard(choice.options, host, directory) for choice in guards):
            hosts.append(host)
        else:
            skipped[host] = "no guard"
    return HostSelection(tuple(hosts), skipped, directory)


def _has_guard(options: GuardOptions, host: str, project: Path) -> bool:
    if not options.kind:
        return host in load_guard_profile(options).hosts
    if not list_supported_hosts(options, [host]):
        return False
    is_installed_only = options.installed and not (
        options.hooks or options.post_hooks or options.plugins or options.wrapper
    )
    return not is_installed_only or has_installed_guard(host, project)
