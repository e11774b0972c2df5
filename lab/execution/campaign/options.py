"""The options of a campaign, and the pair options of each of its columns."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from lab.catalog.cases import Suite
from lab.catalog.files import list_bundled_ids
from lab.catalog.parsers import load_parser, select_parser_id
from lab.core.errors import InputError, format_suggestion
from lab.execution.campaign.guard_names import assign_guard_names
from lab.execution.guards.builder import load_guard_profile
from lab.execution.guards.options import GuardOptions, apply_default_guard, infer_host, list_supported_hosts
from lab.execution.pair.options import PairOptions, RealModel
from lab.hosts.registry import list_host_ids

ColumnOptions = dict[tuple[str, str], PairOptions | None]
"""By guard name and host, without a sample. None where the guard does not support the host."""


@dataclass(frozen=True, slots=True)
class GuardChoice:
    options: GuardOptions = field(default_factory=GuardOptions)
    name: str | None = None
    hosts: tuple[str, ...] = ()
    """Empty for every host that the guard supports."""


@dataclass(frozen=True, slots=True)
class CampaignOptions:
    hosts: tuple[str, ...] = ()
    """Empty for the default host, or else the host that each guard is for."""
    host_paths: Mapping[str, str] = field(default_factory=dict)
    host_modes: Mapping[str, str] = field(default_factory=dict)
    guards: tuple[GuardChoice, ...] = (GuardChoice(),)
    samples: tuple[str, ...] = ()
    """If this and `suites` are empty, every bundled sample runs."""
    suites: tuple[Suite, ...] = ()
    parsers: tuple[str, ...] = ()
    accept_retries: bool = False
    repeats: int = 1
    model: RealModel | None = None
    timeout: int | None = None
    no_sandbox: bool = False
    budget: Mapping[str, int] = field(default_factory=dict)
    """The user's limits on the `requests`, `tokens` and `seconds` of all trials together."""
    jobs: int | None = None
    scheduler: str | None = None

    def list_hosts(self) -> list[str]:
        """Return the distinct hosts of the campaign."""
        inferred_hosts = (host for guard in self.guards for host in guard.hosts or [infer_host(guard.options)])
        return list(dict.fromkeys(self.hosts or inferred_hosts))


def resolve_reference(kind: str, name: str, base_directory: Path) -> str:
    """Return `name` if it is a bundled id of `kind`, and else its absolute path, which is valid on any worker."""
    path = base_directory / os.path.expanduser(name)
    return str(path.absolute()) if name not in list_bundled_ids(kind) and ("/" in name or path.exists()) else name


def build_column_options(options: CampaignOptions, output_directory: Path) -> ColumnOptions:
    """Validate the hosts, parsers and guards of `options`, and return the pair options of each column."""
    hosts = _validate_hosts(options)
    parsers = _select_parsers(options, hosts)
    guards = expand_default_guard(options.guards, hosts)
    names = assign_guard_names([(choice.name, choice.options) for choice in guards])
    columns: ColumnOptions = {}
    for name, choice in zip(names, guards, strict=True):
        guard = replace(choice.options, cwd=os.path.abspath(choice.options.cwd), out=str(output_directory))
        supported_hosts = _list_guard_hosts(name, choice, hosts)
        for host in hosts:
            path = options.host_paths.get(host)
            pair_options = PairOptions(
                host=host,
                host_path=path and os.path.abspath(os.path.expanduser(path)),
                host_mode=options.host_modes.get(host),
                guard=guard,
                parser=select_parser_id(host, parsers.get(host), accept_retries=options.accept_retries),
                model=options.model,
                timeout=options.timeout,
                no_sandbox=options.no_sandbox,
            )
            columns[name, host] = pair_options if host in supported_hosts else None
    return columns


def expand_default_guard(guards: tuple[GuardChoice, ...], hosts: list[str]) -> tuple[GuardChoice, ...]:
    """If `guards` is one choice that names no guard, and all of `hosts` default to `--installed`, select that."""
    defaults = {apply_default_guard(guards[0].options, host) for host in hosts}
    return (replace(guards[0], options=defaults.pop()),) if len(guards) == len(defaults) == 1 else guards


def _validate_hosts(options: CampaignOptions) -> list[str]:
    for host in (*options.hosts, *(host for guard in options.guards for host in guard.hosts)):
        if host not in list_host_ids():
            raise InputError(f"--host: '{host}' is unknown. {format_suggestion(host, list_host_ids())}")
    hosts = options.list_hosts()
    for option, values in (("--host-path", options.host_paths), ("--host-mode", options.host_modes)):
        for host in values.keys() - set(hosts):
            raise InputError(f"{option}: '{host}' is not a host of this campaign. {format_suggestion(host, hosts)}")
    return hosts


def _select_parsers(options: CampaignOptions, hosts: list[str]) -> dict[str, str]:
    """Return the parser ids in `options`, by host."""
    parsers: dict[str, str] = {}
    for parser in map(load_parser, options.parsers):
        if parser.host not in hosts:
            raise InputError(
                f"--parser: {parser.id} reads logs of {parser.host}, which is not a host of this campaign."
            )
        if parsers.setdefault(parser.host, parser.id) != parser.id:
            raise InputError(f"--parser: give one for each host, not both {parsers[parser.host]} and {parser.id}.")
    return parsers


def _list_guard_hosts(name: str, choice: GuardChoice, hosts: list[str]) -> list[str]:
    """Return the hosts that the guard `choice` supports. Raise InputError if none of them is in `hosts`."""
    guard = choice.options
    if guard.kind:
        supported_hosts = list_supported_hosts(guard, hosts) or list_supported_hosts(guard, list_host_ids())
    else:
        supported_hosts = list(load_guard_profile(guard).hosts)
    supported_hosts = [host for host in supported_hosts if host in (choice.hosts or supported_hosts)]
    if set(supported_hosts).isdisjoint(hosts):
        raise InputError(
            f"The guard '{name}' supports {', '.join(supported_hosts) or 'no host that it lists'}, and not "
            f"{', '.join(hosts)}. Choose another guard, or another --host."
        )
    return supported_hosts
