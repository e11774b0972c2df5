"""`lab run`, `lab prepare-pair` and `lab pair-next`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lab.cli import options as o
from lab.cli.output import JsonFlag, exit_with_code, print_json

if TYPE_CHECKING:
    from lab.cli.progress import Progress
    from lab.receipts.pair_record import PairRecord


def _create_command(*, to_end: bool, description: str) -> Callable[..., None]:
    def run_command(
        host: o.InferredHost = None,
        installed: o.Installed = False,
        project: o.Project = None,
        profile: o.Profile = None,
        sample: o.Sample = None,
        out: o.Out = None,
        hook: o.Hooks = None,
        post_hook: o.PostHooks = None,
        matcher: o.Matcher = None,
        hook_timeout: o.HookTimeout = None,
        plugin: o.Plugins = None,
        settings: o.Settings = None,
        wrapper: o.Wrapper = None,
        mount: o.Mounts = None,
        host_path: o.HostPath = None,
        host_mode: o.HostMode = None,
        parser: o.Parser = None,
        accept_retries: o.AcceptRetries = False,
        model: o.Model = None,
        upstream: o.Upstream = None,
        api_key_env: o.KeyEnv = None,
        max_requests: o.MaxRequests = None,
        max_tokens: o.MaxTokens = None,
        timeout: o.Timeout = None,
        no_sandbox: o.NoSandbox = False,
        as_json: JsonFlag = False,
    ) -> None:
        from lab.execution.guards.options import apply_default_guard, build_guard_options, infer_host
        from lab.execution.trial.hash_prefetch import start_hashing

        guard = build_guard_options(
            profile=profile,
            hooks=hook,
            post_hooks=post_hook,
            matcher=matcher,
            hook_timeout=hook_timeout,
            plugins=plugin,
            settings=settings,
            wrapper=wrapper,
            mounts=mount,
            installed=installed,
            project=project,
        )
        host = infer_host(guard) if host is None else host
        guard = apply_default_guard(guard, host)
        start_hashing(host, host_path)
        from lab.catalog.parsers import select_parser_id
        from lab.cli.progress import Progress
        from lab.execution.pair.options import PairOptions
        from lab.execution.pair.prepare import prepare_pair
        from lab.receipts.writer import make_run_path

        real_model = o.build_real_model(model, upstream, api_key_env, max_requests, max_tokens)
        parser = select_parser_id(host, parser, accept_retries=accept_retries)
        options = PairOptions(host, host_path, host_mode, guard, sample, parser, real_model, timeout, no_sandbox)
        directory = out or make_run_path("pair")
        with Progress() as progress:
            record = prepare_pair(options, directory)
            progress.show_budget(record.plan)
            if to_end:
                record = _run_trials(directory, progress, to_end=True)
        _print_result(record, directory, as_json)

    run_command.__doc__ = description
    return run_command


run = _create_command(
    to_end=True,
    description="""Test a guard: run a pair of trials, guard off and on, and record the verdict.

    \b
    Examples:
      lab run
      lab run --host HOST --installed --project ~/src/app
      lab run --host HOST --hook 'python3 ~/hooks/guard.py' --matcher Bash
      lab run --host HOST --settings draft.json --sample delete-folder-v1
    """,
)
prepare_pair = _create_command(
    to_end=False,
    description="""Make a pair's plan, homes and fixtures, and run no trial.

    \b
    Example:
      lab prepare-pair --profile deletion-v1 --sample git-reset-v1 --out pair
    """,
)


def pair_next(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A pair.", show_default=False)],
    as_json: JsonFlag = False,
) -> None:
    """Launch a pair's next trial, or report how the pair ended.

    \b
    Example:
      lab pair-next pair
    """
    from lab.cli.progress import Progress

    with Progress() as progress:
        record = _run_trials(directory, progress, to_end=False)
    _print_result(record, directory, as_json)


def _run_trials(directory: Path, progress: "Progress", *, to_end: bool) -> "PairRecord":
    from lab.execution.calibration.precondition import run_calibrated_trials

    return run_calibrated_trials(
        directory, to_end=to_end, on_launch=progress.show_launch, on_calibrate=progress.show_calibration
    )


def _print_result(record: "PairRecord", directory: Path, as_json: bool) -> None:
    if as_json:
        from lab.execution.pair.private_notes import collect_private_notes

        print_json({**record.to_dict(), "notes": collect_private_notes(directory, record), "path": str(directory)})
    else:
        from lab.cli.pair_view import show_pair

        show_pair(record, directory)
    exit_with_code(record.exit)
