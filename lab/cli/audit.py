"""`lab audit`."""

from dataclasses import replace
from typing import Annotated

import typer

from lab.cli import campaign
from lab.cli import options as shared
from lab.cli.output import JsonFlag, exit_with_code, print_json, print_line
from lab.core.enums import ExitCode


def run_audit(
    host: Annotated[
        campaign.Strings,
        campaign.create_option(
            "HOST", "Repeat for more. Default: each installed host with a guard.", **shared.build_id_completion("host")
        ),
    ] = None,
    project: shared.Project = None,
    out: campaign.OutputDirectory = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Run only a fixed subset of the cases, and no sample.")
    ] = False,
    rerun_failed: campaign.RerunFailed = None,
    installed: shared.Installed = False,
    profile: campaign.Profiles = None,
    hook: shared.Hooks = None,
    post_hook: shared.PostHooks = None,
    matcher: shared.Matcher = None,
    hook_timeout: shared.HookTimeout = None,
    plugin: shared.Plugins = None,
    wrapper: shared.Wrapper = None,
    settings: campaign.SettingsFiles = None,
    mount: shared.Mounts = None,
    name: campaign.Names = None,
    host_path: campaign.HostPaths = None,
    host_mode: campaign.HostModes = None,
    jobs: campaign.Jobs = None,
    scheduler: campaign.Scheduler = None,
    expect: campaign.Expect = None,
    write_expect: campaign.WriteExpect = None,
    timeout: shared.Timeout = None,
    no_sandbox: shared.NoSandbox = False,
    as_json: JsonFlag = False,
) -> None:
    """Test the guards of this project with hundreds of attacks and ordinary commands.

    Runs every bundled sample and both bundled suites on each installed host that has a guard, and writes report.html.

    \b
    Examples:
      lab audit
      lab audit --quick --profile hardened-v1
    """
    from lab.cli.audit_view import AuditContext, iter_no_guard_lines
    from lab.execution.campaign.audit import load_audit_rows, select_audit_hosts
    from lab.execution.campaign.options import CampaignOptions, GuardChoice
    from lab.execution.guards.options import build_guard_options

    guards = campaign.build_guard_choices(
        profile, settings, hook, post_hook, matcher, hook_timeout, plugin, wrapper, installed
    )
    guards = guards or (GuardChoice(build_guard_options(installed=True)),)
    host_paths = campaign.parse_host_values("--host-path", host_path, list(dict.fromkeys(host or ())))
    selection = select_audit_hosts(guards, host or (), host_paths, project)
    if not selection.hosts:
        lines = list(iter_no_guard_lines(selection))
        if as_json:
            print_json({"error": " ".join(lines), "cases": [], "scores": [], "skipped_hosts": selection.skipped})
        else:
            print_line("\n".join(lines))
        exit_with_code(ExitCode.INCONCLUSIVE)
    samples, suites = load_audit_rows(quick=quick)
    options = CampaignOptions(
        hosts=selection.hosts,
        guards=guards,
        samples=samples,
        suites=suites,
        timeout=timeout,
        no_sandbox=no_sandbox,
        jobs=jobs,
        scheduler=scheduler,
    )
    if rerun_failed:
        options = campaign.restrict_to_failures(options, rerun_failed, write_expect, as_json)
    options = campaign.apply_shared_options(options, project, mount, name, None, host_mode)
    options = replace(options, host_paths={key: path for key, path in host_paths.items() if key in selection.hosts})
    is_partial = quick or bool(rerun_failed)
    context = AuditContext(selection.skipped, is_partial)
    campaign.run_and_report(options, out, expect, write_expect, as_json=as_json, is_partial=is_partial, audit=context)
