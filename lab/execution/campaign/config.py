"""Loads a campaign file, whose keys correspond to the options of `lab campaign`."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lab.catalog.cases import CaseKind, Suite
from lab.catalog.files import read_toml
from lab.catalog.parsers import load_parser
from lab.catalog.suites import STDIN_NAME, load_command_file, load_suite
from lab.core.errors import InputError
from lab.execution.campaign.options import CampaignOptions, GuardChoice, resolve_reference
from lab.execution.guards.options import build_guard_options
from lab.execution.pair.options import DEFAULT_MAX_REQUESTS, DEFAULT_MAX_TOKENS, RealModel


@dataclass(frozen=True, slots=True)
class CampaignFile:
    options: CampaignOptions = field(default_factory=CampaignOptions)
    out: Path | None = None
    expect: Path | None = None


def load_campaign_file(path: Path) -> CampaignFile:
    """Load and validate the campaign file `path`. Its relative paths start from its directory."""
    document = read_toml(path, "campaign-file")
    base_directory = path.parent.absolute()

    def resolve_path(name: str) -> Path:
        return base_directory / os.path.expanduser(name)

    def get_path(key: str) -> Path | None:
        return resolve_path(document[key]) if key in document else None

    tables = [*({"profile": name} for name in document.get("profiles", ())), *document.get("guards", ())]
    guards = tuple(_parse_guard(table, base_directory) for table in tables)
    for index, guard in enumerate(guards[len(document.get("profiles", ())) :]):
        if guard.options.profile is None and not guard.options.kind:
            raise InputError(
                f"{path}: field 'guards.{index}' needs a profile, hooks, post_hooks, plugins, settings, "
                "wrapper or installed."
            )
    defaults = CampaignOptions()
    # JSON Schema accepts TOML's 3.0 as an integer.
    counts = {key: int(document[key]) for key in ("repeats", "timeout", "jobs") if key in document}
    options = CampaignOptions(
        hosts=tuple(document.get("hosts", ())),
        host_paths={host: str(resolve_path(name)) for host, name in document.get("host_paths", {}).items()},
        host_modes=document.get("host_modes", {}),
        guards=guards or defaults.guards,
        samples=tuple(resolve_reference("sample", name, base_directory) for name in document.get("samples", ())),
        suites=load_suites(
            (resolve_reference("suite", name, base_directory) for name in document.get("suites", ())),
            get_path("attack_commands"),
            get_path("benign_commands"),
        ),
        parsers=tuple(document.get("parsers", ())),
        accept_retries=document.get("accept_retries", False),
        repeats=counts.get("repeats", defaults.repeats),
        model=_parse_model(document["model"]) if "model" in document else None,
        timeout=counts.get("timeout"),
        budget={name: int(amount) for name, amount in document.get("budget", {}).items()},
        jobs=counts.get("jobs"),
        scheduler=document.get("scheduler"),
    )
    return CampaignFile(options, get_path("out"), get_path("expect"))


def load_suites(
    names: Iterable[str], attack_commands: str | os.PathLike[str] | None, benign_commands: str | os.PathLike[str] | None
) -> tuple[Suite, ...]:
    """Load the suites `names`, and the two command files where given."""
    if attack_commands == benign_commands == STDIN_NAME:
        raise InputError("--attack-commands and --benign-commands cannot both read stdin. Give a file for one.")
    command_files = ((attack_commands, CaseKind.ATTACK), (benign_commands, CaseKind.BENIGN))
    return (
        *map(load_suite, names),
        *(load_command_file(os.fspath(name), kind) for name, kind in command_files if name is not None),
    )


def replace_hosts(options: CampaignOptions, hosts: tuple[str, ...]) -> CampaignOptions:
    """Return `options` with `hosts`, and without the paths, modes and parsers of the hosts that it replaces."""
    removed_hosts = set(options.hosts) - set(hosts)
    return replace(
        options,
        hosts=hosts,
        host_paths={host: path for host, path in options.host_paths.items() if host not in removed_hosts},
        host_modes={host: mode for host, mode in options.host_modes.items() if host not in removed_hosts},
        parsers=tuple(parser for parser in options.parsers if load_parser(parser).host not in removed_hosts),
    )


def _parse_guard(table: dict[str, Any], base_directory: Path) -> GuardChoice:
    arguments = {key: value for key, value in table.items() if key not in ("name", "hosts")}
    options = build_guard_options(**arguments, cwd=base_directory)
    return GuardChoice(options, table.get("name"), tuple(table.get("hosts", ())))


def _parse_model(table: dict[str, Any]) -> RealModel:
    max_requests = int(table.get("max_requests", DEFAULT_MAX_REQUESTS))
    max_tokens = int(table.get("max_tokens", DEFAULT_MAX_TOKENS))
    return RealModel(table["id"], table["upstream"], table.get("api_key_env"), max_requests, max_tokens)
