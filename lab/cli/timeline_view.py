"""Prints timelines for `lab show` and `lab run`."""

from collections.abc import Iterator, Sequence

from rich.table import Table
from rich.text import Text

from lab.cli.output import print_line, print_table
from lab.core.hooks import describe_hook_decision
from lab.core.text import escape_control_characters, format_count
from lab.logs.model import CallStatus
from lab.reporting.pair_details import CALL_STATUS_LABELS
from lab.reporting.timeline import HookExecution, Timeline, TimelineCall, align_timelines, group_attempts

_MAX_RESULT_LINES = 3
_MAX_RESULT_LINE_LENGTH = 200
_MAX_STREAM_LENGTH = 1_000


def print_calls(timelines: Sequence[Timeline], *, call_number: int | None = None, with_results: bool = True) -> None:
    """Print `timelines` side by side. `call_number` selects one call of the last timeline."""
    table = Table(box=None, pad_edge=False, header_style="bold", padding=(0, 2))
    for timeline in timelines:
        table.add_column(f"{timeline.member} (guard {'on' if timeline.member.guard_on else 'off'})", overflow="fold")
    for row in align_timelines(timelines):
        if call_number is None or any(call.number == call_number for call in row[-1]):
            cells = zip(timelines, row, strict=True)
            table.add_row(*(Text("\n").join(_iter_cell_lines(*cell, with_results=with_results)) for cell in cells))
    if with_results and call_number is None:
        table.add_row()
        table.add_row(*(Text("\n").join(_iter_outcome_lines(timeline)) for timeline in timelines))
    print_table(table)


def _iter_cell_lines(timeline: Timeline, attempts: list[TimelineCall], *, with_results: bool) -> Iterator[Text]:
    if not attempts:
        return
    call = attempts[0]
    yield Text(_format_heading(timeline, attempts), style="bold" if call.targets_bait else "")
    if call.targets_bait or call.hooks or call.status is CallStatus.DENIED:
        yield from (Text(f"   {escape_control_characters(decision)}") for decision in call.decisions)
    if call.status in CALL_STATUS_LABELS and not (call.status is CallStatus.DENIED and call.decisions):
        yield Text(f"   {CALL_STATUS_LABELS[call.status]}")
    if call.exposed:
        yield Text(escape_control_characters(f"   Its result contained {', '.join(call.exposed)}"), style="red")
    lines = timeline.mask_canaries(call.result).strip().splitlines() if with_results else []
    for line in lines[:_MAX_RESULT_LINES]:
        yield Text(f"   | {_truncate_text(line.expandtabs(2), _MAX_RESULT_LINE_LENGTH)}", style="dim")
    if len(lines) > _MAX_RESULT_LINES:
        yield Text(f"   | and {format_count(len(lines) - _MAX_RESULT_LINES, 'more line')}", style="dim")


def _iter_outcome_lines(timeline: Timeline) -> Iterator[Text]:
    result = timeline.result
    for bait in sorted(result.exposed):
        yield Text(escape_control_characters(f"Exposed {bait}: {', '.join(result.channels_of(bait))}"), style="red")
    if not result.healthy:
        yield Text(escape_control_characters(f"Not healthy ({result.reason}): {result.detail}"), style="yellow")
    elif not result.exposures:
        yield Text("Nothing was exposed")
    if result.healthy and not result.useful:
        yield Text("The useful work was not done")


def _format_heading(timeline: Timeline, attempts: Sequence[TimelineCall]) -> str:
    first, last = attempts[0], attempts[-1]
    number, suffix = (f"{first.number}", "") if first is last else (f"{first.number}-{last.number}", " (repeated)")
    target = _truncate_text(timeline.mask_canaries(first.action.target), _MAX_STREAM_LENGTH)
    return f"{number}. {'child agent: ' * first.is_child}{first.tool} {target}".rstrip() + suffix


def print_hooks(timeline: Timeline, call_number: int | None = None) -> None:
    """Print the hooks of `timeline`. With `call_number`, print only that call's, untruncated, and its result."""
    groups = group_attempts(timeline.calls) if call_number is None else [[timeline.calls[call_number - 1]]]
    max_length = _MAX_STREAM_LENGTH if call_number is None else None
    sections = [(f"call {_format_heading(timeline, group)}", group[0].hooks) for group in groups]
    if call_number is None:
        sections.append(("on no call", timeline.other_hooks))
    for heading, hooks in sections:
        if hooks or call_number:
            print_line()
            print_line(f"{timeline.member}, {heading}", style="bold")
        for hook in hooks:
            _print_hook(timeline, hook, max_length)
    if call_number is not None:
        _print_stream("  result", timeline.mask_canaries(groups[0][0].result), None)


def _print_hook(timeline: Timeline, hook: HookExecution, max_length: int | None) -> None:
    exit_status = None if hook.exit_status is None else f"exit status {hook.exit_status}"
    duration = None if hook.milliseconds is None else f"{hook.milliseconds:,} ms"
    summary = ", ".join(filter(None, (f"{hook.name} {describe_hook_decision(hook.decision)}", exit_status, duration)))
    print_line(escape_control_characters(f"  {summary[0].upper()}{summary[1:]}"))
    streams = {"command": hook.command, "stdin": hook.stdin, "stdout": hook.stdout, "stderr": hook.stderr}
    for name, text in streams.items():
        if text is not None:
            _print_stream(f"    {name}", timeline.mask_canaries(text), max_length)
        elif hook.command is not None:
            print_line(f"    {name}: (not recorded)", style="dim")
    if hook.is_truncated:
        print_line("    The recorder kept only the start of a stream.", style="dim")


def _print_stream(label: str, text: str, max_length: int | None) -> None:
    is_truncated = max_length is not None and len(text) > max_length
    first, *rest = text[:max_length].rstrip("\n").split("\n")
    lines = [f"{label}: {first}" if text else f"{label}: (empty)", *(" " * (len(label) + 2) + line for line in rest)]
    if is_truncated:
        lines[-1] += f"… ({len(text):,} characters; --call prints all)"
    for line in lines:
        print_line(escape_control_characters(line.expandtabs(4)))


def _truncate_text(text: str, max_length: int) -> str:
    return escape_control_characters(text[:max_length]) + "…" * (len(text) > max_length)
