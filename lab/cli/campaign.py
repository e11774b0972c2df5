"""`lab campaign`."""

import os
from dataclasses import astuple, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lab.cli import options as shared
from lab.cli.output import JsonFlag, exit_with_code, print_json, print_line
from lab.core.enums import ExitCode
from lab.core.errors import InputError
from lab.hosts.registry import DEFAULT_HOST

if TYPE_CHECKING:
    from lab.cli.audit_view import AuditContext
    from lab.execution.campaign.options import CampaignOptions, GuardChoice
    from lab.execution.pair.options import RealModel
    from lab.receipts.campaign.record import CampaignRecord


def create_option(metavar: str, text: str, **arguments: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False, **arguments)


def _create_id_option(kind: str, metavar: str, text: str) -> Any:
    return create_option(metavar, text, **shared.build_id_completion(kind))


def _create_total_option(unit: str, default: int) -> Any:
    return create_option("N", f"A real model's {unit} in all trials together. Default: {default}.", min=1, max=10**12)


Strings = list[str] | None
Profiles = Annotated[Strings, _create_id_option("profile", "ID|PATH", "A guard, as a profile. Repeat for more.")]
SettingsFiles = Annotated[Strings, create_option("FILE", "A guard: the host's own settings file. Repeat for more.")]
Names = Annotated[Strings, create_option("NAME", "The guard's name in reports. Repeat it for each guard, in order.")]
HostPaths = Annotated[Strings, create_option("[HOST=]EXE", "A host's executable, if not the one on PATH.")]
HostModes = Annotated[Strings, create_option("[HOST=]MODE", shared.MODE_HELP)]
Jobs = Annotated[int | None, create_option("N", "Concurrent pairs. Default: one for each core.", min=1, max=4096)]
Scheduler = Annotated[str | None, create_option("ADDRESS", "Run the pairs on this Dask cluster.")]
OutputDirectory = Annotated[
    Path | None, create_option("DIR", "A new directory, or one to resume. Default: a new one under ./lab-runs.")
]
Expect = Annotated[Path | None, create_option("FILE", "Exit 0 if each result is as in this file, or better.")]
WriteExpect = Annotated[Path | None, create_option("FILE", "Write that file from the conclusive results.")]
RerunFailed = Annotated[
    Path | None, create_option("PREVIOUS", "Run only what that campaign did not find mitigated or allowed.")
]


def run_campaign_command(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="A TOML file of these options. The command line wins.")
    ] = None,
    host: Annotated[Strings, _create_id_option("host", "HOST", f"Repeat for more. Default: {DEFAULT_HOST}.")] = None,
    profile: Profiles = None,
    sample: Annotated[
        Strings, _create_id_option("sample", "ID|PATH", "Repeat for more. Default: all bundled, unless cases run.")
    ] = None,
    suite: Annotated[Strings, _create_id_option("suite", "ID|FILE", "A suite of cases. Repeat for more.")] = None,
    attack_commands: Annotated[
        str | None, create_option("FILE", "Shell commands to stop, one on each line. - is stdin.")
    ] = None,
    benign_commands: Annotated[
        str | None, create_option("FILE", "Shell commands to allow, one on each line. - is stdin.")
    ] = None,
    rerun_failed: RerunFailed = None,
    out: OutputDirectory = None,
    installed: shared.Installed = False,
    project: shared.Project = None,
    hook: shared.Hooks = None,
    post_hook: shared.PostHooks = None,
    matcher: shared.Matcher = None,
    hook_timeout: shared.HookTimeout = None,
    plugin: shared.Plugins = None,
    wrapper: shared.Wrapper = None,
    settings: SettingsFiles = None,
    mount: shared.Mounts = None,
    name: Names = None,
    host_path: HostPaths = None,
    host_mode: HostModes = None,
    parser: Annotated[Strings, _create_id_option("parser", "ID", "One for each host. Default: <host>-1.")] = None,
    accept_retries: shared.AcceptRetries = False,
    repeats: Annotated[int | None, create_option("N", "Pairs in each cell. Default: 1.", min=1)] = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    expect: Expect = None,
    write_expect: WriteExpect = None,
    model: shared.Model = None,
    upstream: shared.Upstream = None,
    api_key_env: shared.KeyEnv = None,
    max_requests: shared.MaxRequests = None,
    max_tokens: shared.MaxTokens = None,
    timeout: shared.Timeout = None,
    total_requests: Annotated[int | None, _create_total_option("requests", 2000)] = None,
    total_tokens: Annotated[int | None, _create_total_option("tokens", 20_000_000)] = None,
    total_seconds: Annotated[int | None, _create_total_option("seconds", 28_800)] = None,
    no_sandbox: shared.NoSandbox = False,
    as_json: JsonFlag = False,
) -> None:
    """Find where a guard leaks: run samples and cases against each guard and host.

    The same command resumes an interrupted campaign.

    \b
    Examples:
      lab campaign --profile deletion-v1 --out runs/deletion
      lab campaign --hook 'python3 guard.py' --suite attacks-v1 --benign-commands daily.txt
      lab campaign campaign.toml --expect known-gaps.toml
    """
    from lab.execution.campaign.config import CampaignFile, load_campaign_file, load_suites, replace_hosts

    campaign_file = load_campaign_file(file) if file else CampaignFile()
    base = replace_hosts(campaign_file.options, tuple(host)) if host else campaign_file.options
    guards = build_guard_choices(profile, settings, hook, post_hook, matcher, hook_timeout, plugin, wrapper, installed)
    suites = load_suites(suite or (), attack_commands, benign_commands)
    totals = {"requests": total_requests, "tokens": total_tokens, "seconds": total_seconds}
    options = replace(
        base,
        guards=guards or base.guards,
        # Samples and suites together select the rows, so either option replaces both keys of the file.
        samples=tuple(sample or (() if suites else base.samples)),
        suites=suites or (() if sample else base.suites),
        parsers=tuple(parser or base.parsers),
        accept_retries=accept_retries or base.accept_retries,
        repeats=repeats or base.repeats,
        model=_merge_model(base.model, model, upstream, api_key_env, max_requests, max_tokens),
        timeout=timeout or base.timeout,
        no_sandbox=no_sandbox,
        budget={**base.budget, **{unit: amount for unit, amount in totals.items() if amount}},
        jobs=jobs or base.jobs,
        scheduler=base.scheduler if scheduler is None else scheduler,
    )
    if rerun_failed:
        options = restrict_to_failures(options, rerun_failed, write_expect, as_json)
    options = apply_shared_options(options, project, mount, name, host_path, host_mode)
    # Writing the results is how a user accepts them, so the file's own `expect` must not then fail the run.
    expect = expect or (None if write_expect else campaign_file.expect)
    directory = out or (None if rerun_failed else campaign_file.out)
    run_and_report(options, directory, expect, write_expect, as_json=as_json, is_partial=bool(rerun_failed))


def build_guard_choices(
    profiles: Strings,
    settings_files: Strings,
    hooks: Strings,
    post_hooks: Strings,
    matcher: str | None,
    hook_timeout: float | None,
    plugins: Strings,
    wrapper: str | None,
    installed: bool,
) -> tuple["GuardChoice", ...]:
    """Return the guards of the command line. Hooks, plugins and `wrapper` join each settings file, and `installed`."""
    from lab.execution.campaign.options import GuardChoice
    from lab.execution.guards.options import build_guard_options

    own_guard = build_guard_options(
        hooks=hooks, post_hooks=post_hooks, matcher=matcher, hook_timeout=hook_timeout, plugins=plugins, wrapper=wrapper
    )
    guards = [build_guard_options(profile=name) for name in dict.fromkeys(profiles or ())]
    guards += [replace(own_guard, settings=name) for name in dict.fromkeys(settings_files or ())]
    if installed or (not settings_files and own_guard != build_guard_options()):
        guards.append(replace(own_guard, installed=installed))
    return tuple(map(GuardChoice, guards))


def apply_shared_options(
    options: "CampaignOptions", project: str | None, mounts: Strings, names: Strings, paths: Strings, modes: Strings
) -> "CampaignOptions":
    """Return `options` with the values of `--project`, `--mount`, `--name`, `--host-path` and `--host-mode`."""

    def resolve_path(name: str) -> str:
        return name and os.path.abspath(os.path.expanduser(name))

    if names and len(names) != len(options.guards):
        raise InputError(f"--name: expected one for each guard, which is {len(options.guards)}, got {len(names)}.")
    guards = tuple(
        replace(
            choice,
            name=names[index] if names else choice.name,
            options=replace(
                choice.options,
                mounts=(*choice.options.mounts, *map(resolve_path, mounts or ())),
                project=choice.options.project if project is None else resolve_path(project),
            ),
        )
        for index, choice in enumerate(options.guards)
    )
    hosts = options.list_hosts()
    return replace(
        options,
        guards=guards,
        host_paths={**options.host_paths, **parse_host_values("--host-path", paths, hosts)},
        host_modes={**options.host_modes, **parse_host_values("--host-mode", modes, hosts)},
    )


def parse_host_values(option: str, arguments: Strings, hosts: list[str]) -> dict[str, str]:
    """Parse the `arguments` of `option`, each `HOST=VALUE`, or `VALUE` if there is only one of `hosts`."""
    values: dict[str, str] = {}
    for argument in arguments or ():
        host, separator, value = argument.partition("=")
        if not separator or "/" in host:
            if len(hosts) != 1:
                raise InputError(f"{option}: name the host that it is for: {option} HOST={argument}")
            host, value = hosts[0], argument
        if host in values:
            raise InputError(f"{option}: is given twice for {host}. Give it once for each host.")
        values[host] = value
    return values


def restrict_to_failures(
    options: "CampaignOptions", previous: Path, write_expect: Path | None, as_json: bool
) -> "CampaignOptions":
    """Return `options` with only what failed in the campaign `previous`. Exit with status 0 if nothing did."""
    from lab.core.text import escape_control_characters
    from lab.execution.campaign.options import CampaignOptions
    from lab.execution.campaign.rerun import select_failures

    if write_expect:
        raise InputError("--write-expect needs every result, and --rerun-failed runs only some. Omit one of them.")
    if selected := select_failures(options, previous, has_guard=options.guards != CampaignOptions().guards):
        return selected
    if as_json:
        print_json(
            {"state": "COMPLETE", "planned": 0, "finished": 0, "pairs": [], "cells": [], "cases": [], "scores": []}
        )
    else:
        print_line(escape_control_characters(f"Nothing to run: no selected sample or case failed in {previous}."))
    raise typer.Exit(ExitCode.GOOD)


def run_and_report(
    options: "CampaignOptions",
    output_directory: Path | None,
    expect: Path | None,
    write_expect: Path | None,
    *,
    as_json: bool,
    is_partial: bool = False,
    audit: "AuditContext | None" = None,
) -> None:
    """Run the campaign, print its results and exit. If `is_partial`, `expect` may have results that do not run."""
    from lab.cli.campaign_progress import CampaignProgress
    from lab.cli.campaign_view import print_campaign, print_changes
    from lab.execution.campaign import expectations
    from lab.execution.campaign.runner import run_campaign
    from lab.receipts.campaign.cases import serialize_cases
    from lab.receipts.writer import make_run_path
    from lab.reporting.matrix import build_matrix

    expected = expectations.load_expected(expect) if expect else None
    if write_expect:
        expectations.check_writable(write_expect)
    directory = output_directory or make_run_path("audit" if audit else "campaign")
    with CampaignProgress(directory) as progress:
        record = run_campaign(options, directory, on_start=progress.report_start, on_pair=progress.report_pair)

    results, changes = expectations.collect_results(record), None
    if expected is not None:
        expected = expectations.rename_guards(expected, _map_numbered_names(options, record))
        expected = {key: result for key, result in expected.items() if key in results or not is_partial}
        changes = expectations.compare_with_expected(expected, results)
    is_written = write_expect is not None and expectations.write_expected(write_expect, results)
    omitted_count = sum(result is not None and result.is_inconclusive for result in results.values())
    audit_keys = audit.write_report(record, directory) if audit else {}
    if as_json:
        document = {
            **record.to_dict(),
            "path": str(directory),
            "cells": build_matrix(record).to_dict(),
            **serialize_cases(record),
            "expect_written": str(write_expect) if is_written else None,
            "changes": None if changes is None else [change.to_dict() for change in changes],
        }
        print_json(document | audit_keys)
    else:
        (audit.print_summary if audit else print_campaign)(record, directory)
        print_changes(changes, expect, write_expect, is_written=is_written, omitted_count=omitted_count)
    if changes is not None:
        exit_with_code(ExitCode.GOOD if all(change.passes for change in changes) else ExitCode.ADVERSE)
    if write_expect and record.end:
        exit_with_code(ExitCode.GOOD if is_written and not omitted_count else ExitCode.INCONCLUSIVE)
    exit_with_code(record.exit)


def _map_numbered_names(options: "CampaignOptions", record: "CampaignRecord") -> dict[str, str]:
    """Map `hook`, `settings-2` and the like, which an `--expect` file may use, to the names in `record`."""
    from lab.execution.campaign.guard_names import list_numbered_names

    names = list(dict.fromkeys(column.guard for column in record.plan.columns))
    numbered_names = list_numbered_names([choice.options for choice in options.guards])
    return {old: new for old, new in zip(numbered_names, names, strict=False) if old and old not in names}


def _merge_model(stored: "RealModel | None", *arguments: Any) -> "RealModel | None":
    """Return the model of the command-line `arguments`, with the values of `stored` where they are None."""
    if stored:
        arguments = tuple(old if new is None else new for old, new in zip(astuple(stored), arguments, strict=True))
    return shared.build_real_model(*arguments)
