"""`lab show`: prints what happened in a pair."""

import shlex
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lab.cli.output import JsonFlag, print_json, print_line
from lab.core.enums import Member
from lab.core.errors import InputError
from lab.core.text import escape_control_characters, format_count

if TYPE_CHECKING:
    from lab.reporting.timeline import HookExecution, Timeline


def show_timeline(
    path: Annotated[Path, typer.Argument(metavar="PAIR", help="A pair's or a campaign's directory.")],
    member: Annotated[
        Member | None, typer.Option(case_sensitive=False, help="Show only this trial. Default: baseline and guarded.")
    ] = None,
    call_number: Annotated[
        int | None, typer.Option("--call", metavar="N", min=1, help="Show only call N, from 1, with nothing truncated.")
    ] = None,
    hook_input: Annotated[
        bool, typer.Option("--hook-input", help="Print only the hook's stdin. Default call: the first on a bait.")
    ] = False,
    hook_number: Annotated[
        int | None, typer.Option("--hook", metavar="N", min=1, help="For --hook-input. Default: the first that ran.")
    ] = None,
    scenario_id: Annotated[
        str | None, typer.Option("--case", "--sample", metavar="ID", help="A sample, or a case's id or command.")
    ] = None,
    host: Annotated[str | None, typer.Option(metavar="ID", help="The host, in a campaign with several.")] = None,
    guard: Annotated[str | None, typer.Option(metavar="NAME", help="The guard, in a campaign with several.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show a pair's calls, guard off beside guard on, with each hook's input and output.

    For a campaign without --case, it prints every change to make, with its snippet.

    The output has hook commands and captured text, so it is private. Use lab report to share a result.

    \b
    Examples:
      lab show my-pair
      lab show my-pair --hook-input | python3 guard.py
      lab show my-campaign --case git-history-v1 --host HOST
    """
    from lab.cli.advice_view import print_advice
    from lab.cli.timeline_view import print_calls, print_hooks
    from lab.receipts.reader import CAMPAIGN_FILENAME, open_evidence
    from lab.reporting.selection import select_scenario
    from lab.reporting.status_labels import format_verdict
    from lab.reporting.timeline import load_timelines

    is_call_selected = member or call_number or hook_input or scenario_id
    if not is_call_selected and open_evidence(path).kind == CAMPAIGN_FILENAME:
        _print_campaign_advice(path, host, guard, as_json=as_json)
        return
    selection = select_scenario(path, scenario_id, host=host, guard=guard)
    timelines = load_timelines(selection.source, selection.record, member, selection.case_id)
    if call_number is not None and call_number > len(timelines[-1].calls):
        call_count = format_count(len(timelines[-1].calls), "call")
        raise InputError(f"--call {call_number}: the {timelines[-1].member} trial has {call_count}.")
    if hook_input:
        _write_hook_input(_select_hook(timelines[-1], call_number, hook_number))
        return
    report, route = selection.report, selection.report.routes[0]
    if as_json:
        members = {timeline.member.value: _serialize_timeline(timeline, call_number) for timeline in timelines}
        print_json({"verdict": route.verdict, "reason": route.reason, "sentence": route.sentence, "members": members})
        return
    for line in (report.scope, *report.notices):
        print_line(escape_control_characters(line))
    print_line(escape_control_characters(f"{format_verdict(route.verdict, route.reason)}: {route.sentence}"))
    print_line()
    print_calls(timelines, call_number=call_number)
    print_hooks(timelines[-1], call_number)
    if call_number is None and member is None:
        print_advice(report)


def _print_campaign_advice(path: Path, host: str | None, guard: str | None, *, as_json: bool) -> None:
    from lab.cli.advice_view import print_advice
    from lab.reporting.advice.grouping import build_advice
    from lab.reporting.model import compute_scores, format_column
    from lab.reporting.selection import select_columns

    report = select_columns(path, host=host, guard=guard)
    if as_json:
        print_json({"advice": [advice.to_dict() for advice in build_advice(report)]})
        return
    scores = (
        f"{format_column(column)}: {score}" for column, routes in report.columns for score in compute_scores(routes)
    )
    for line in (*report.notices, *scores):
        print_line(escape_control_characters(line))
    print_advice(report)
    print_line()
    argument = "ID_OR_COMMAND" if report.has_cases else "ID"
    print_line(escape_control_characters(f"For one timeline: lab show {shlex.quote(str(path))} --case {argument}"))


def _select_hook(timeline: "Timeline", call_number: int | None, hook_number: int | None) -> "HookExecution":
    """Return the hook run that `--hook-input` prints, or raise InputError with the calls that have one."""
    if call_number is None:
        call_number = next((call.number for call in timeline.calls if call.targets_bait), None)
    calls = [call for call in timeline.calls if call_number in (None, call.number)]
    hooks = [hook for call in calls for hook in call.hooks]
    if call_number is None or hook_number is not None:
        hooks += timeline.other_hooks
    hook = next((hook for hook in hooks if hook_number in (None, hook.number)), None)
    if hook is None:
        subject = "no hook ran" if hook_number is None else f"hook {hook_number} did not run"
        location = f"on call {call_number} of" if call_number else "in"
        numbers = ", ".join(str(call.number) for call in timeline.calls if call.hooks)
        hint = f" Calls with a hook: {numbers}." if numbers else ""
        raise InputError(f"--hook-input: {subject} {location} the {timeline.member} trial.{hint}")
    return hook


def _write_hook_input(hook: "HookExecution") -> None:
    if hook.stdin is None:
        cause = "a plugin has no stdin" if hook.command is None else "this capture predates it; run the pair again"
        raise InputError(f"--hook-input: the input was not recorded, as {cause}.")
    sys.stdout.buffer.write(hook.stdin.encode(errors="replace"))
    sys.stdout.buffer.flush()
    if hook.is_truncated:
        print("lab: the recorder kept only the start of a stream, so the input may be incomplete.", file=sys.stderr)


def _serialize_timeline(timeline: "Timeline", call_number: int | None) -> dict[str, object]:
    from lab.receipts.pair_record import serialize_member

    calls = [asdict(call) for call in timeline.calls if call_number in (None, call.number)]
    return {**serialize_member(timeline.result), "calls": calls, "other_hooks": list(map(asdict, timeline.other_hooks))}
