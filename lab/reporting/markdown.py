"""The Markdown report, which fits a pull request comment or a CI job summary."""

from collections.abc import Iterator

from lab.core.enums import Level, Member
from lab.core.text import escape_control_characters
from lab.reporting.advice.grouping import Advice, build_advice
from lab.reporting.markdown_text import (
    STATUS_ICONS,
    escape_text,
    format_code_block,
    format_code_span,
    format_table,
    join_within_limit,
)
from lab.reporting.model import Report, Route, Score, compute_scores, count_by_status, format_column
from lab.reporting.pair_details import ChannelExposure, TaskComparison, TrialDetails, iter_warnings
from lab.reporting.status_labels import (
    CHANNEL_LABELS,
    LEVEL_DEFINITIONS,
    SCORE_CAVEAT,
    STATUS_DEFINITIONS,
    format_interval,
    format_verdict,
)

# GitHub rejects a comment of more than 65,536 characters. Each section that can grow has a share of that limit.
_SMALL_SECTION_BYTES = 4_000
_LARGE_SECTION_BYTES = 14_500
_MAX_COLUMNS = 12


def render_report(report: Report) -> Iterator[str]:
    worst_status = next(iter(count_by_status(report.routes)))
    yield f"## {STATUS_ICONS[worst_status]} {escape_text(report.headline)}\n\n"
    yield from (f"**{escape_text(notice)}**\n\n" for notice in report.notices)
    blocks = _iter_campaign_blocks(report) if report.is_campaign else _iter_pair_blocks(report)
    yield from (f"{block}\n\n" for block in blocks if block)
    yield f"{report.assurance} Digest: `{report.digest}`\n"


def _iter_campaign_blocks(report: Report) -> Iterator[str]:
    yield escape_text(report.scope)
    columns, statuses = report.columns, list(count_by_status(report.routes))
    names = [escape_text(format_column(column)) for column, _ in columns]
    score_rows = [
        [name, f"{score.kind.value}s", *(str(score.counts.get(status, 0)) for status in statuses)]
        for name, (_, routes) in zip(names, columns, strict=True)
        for score in compute_scores(routes)
    ]
    yield format_table(["Guard", "Tested on", *(status.value for status in statuses)], score_rows, _SMALL_SECTION_BYTES)
    definitions = " ".join(f"*{status.value}*: {STATUS_DEFINITIONS[status]}." for status in statuses)
    yield f"{definitions} {SCORE_CAVEAT}" if report.has_cases else definitions
    if len(columns) <= _MAX_COLUMNS:
        yield from _iter_result_tables(report, names)
    yield from _iter_advice_blocks(report)
    routes = (route for _, routes in columns for route in routes if route.status.needs_attention)
    if findings := sorted(routes, key=lambda route: route.status.rank):
        yield "### What needs attention"
        lines = [_format_finding(route, with_column=len(columns) > 1) for route in findings]
        yield join_within_limit(lines, _LARGE_SECTION_BYTES)
    notes = [
        f"- Note on {name}: {escape_text(warning)}"
        for name, (column, _) in zip(names, columns, strict=True)
        if column.subject
        for warning in iter_warnings(column.subject.host, column.subject.profile)
    ]
    yield join_within_limit(notes, _SMALL_SECTION_BYTES)
    if report.model is None:
        yield f"Level {Level.ENFORCEMENT}. {LEVEL_DEFINITIONS[Level.ENFORCEMENT]}"
    else:
        yield "Rates are of trials that exposed a bait, with the guard off and on, each with its 95% Wilson interval."


def _iter_result_tables(report: Report, column_names: list[str]) -> Iterator[str]:
    sample_rows = [
        [escape_text(row[0].scenario.title), *(_format_cell(route, report) for route in row)]
        for row in report.rows
        if not row[0].scenario.is_case
    ]
    if sample_rows:
        yield format_table(["Sample", *column_names], sample_rows, _LARGE_SECTION_BYTES)
    for attribute in ("category", "technique") if report.has_cases else ():
        rows = [
            [f"{group.kind.name.lower()}: {escape_text(group.name)}", *map(_format_score, group.scores)]
            for group in report.group_rows(attribute)
            if group.rows[0][0].scenario.is_case
        ]
        yield format_table([attribute.capitalize(), *column_names], rows, _SMALL_SECTION_BYTES)


def _format_score(score: Score) -> str:
    return ", ".join(f"{count} {status.value.lower()}" for status, count in score.counts.items())


def _format_cell(route: Route, report: Report) -> str:
    parts = [format_label(route) + (f" ({route.qualifier})" if route.qualifier else "")]
    if report.model is not None and route.cell:
        for guard_state, member in (("off", Member.BASELINE), ("on", Member.GUARDED)):
            if (rate := route.cell.arms[member].exposed).total:
                parts.append(f"{guard_state} {rate.count}/{rate.total} ({format_interval(rate)})")
        if route.cell.representative_pair and route.cell.representative_pair.level:
            parts.append(f"level {route.cell.representative_pair.level}")
    return "; ".join(parts)


def format_label(route: Route) -> str:
    return f"{STATUS_ICONS[route.status]} {route.label}"


def _format_finding(route: Route, *, with_column: bool) -> str:
    scenario = route.scenario
    name = escape_text(scenario.qualified_id + (f", {format_column(route.column)}" if with_column else ""))
    command = f" {format_code_span(scenario.title)}" if scenario.is_case else ""
    return f"- {format_label(route)}, {name}{command}: {escape_text(route.sentence)}"


def _iter_advice_blocks(report: Report) -> Iterator[str]:
    if all_advice := build_advice(report):
        yield "### What to change"
        blocks = [_format_advice(advice, is_campaign=report.is_campaign) for advice in all_advice]
        yield join_within_limit(blocks, _LARGE_SECTION_BYTES).rstrip()


def _format_advice(advice: Advice, *, is_campaign: bool) -> str:
    heading = f"{format_column(advice.column)}: {advice.heading}" if is_campaign else advice.title
    parts = [f"**{escape_text(heading)}.** {escape_text(advice.explanation)}"]
    if is_campaign:
        parts.append(f"For {escape_text(', '.join(route.scenario.id for route in advice.routes))}")
    for snippet in advice.snippets:
        parts += [f"{escape_text(snippet.instruction)}:", format_code_block(snippet.text, snippet.language)]
    return "\n\n".join(parts) + "\n"


def _iter_pair_blocks(report: Report) -> Iterator[str]:
    route = report.rows[0][0]
    details = route.load_pair_groups()[0].details
    yield f"**{format_verdict(route.verdict, route.reason)}**: {escape_text(route.sentence)}"
    yield escape_text(report.scope)
    for comparison in details.comparisons:
        yield from _iter_comparison_tables(comparison)
    lines = (
        [f"- {heading}: {escape_text(text)}" for heading, text in route.finding.iter_lines()] if route.finding else []
    )
    lines += [f"- Level: {details.level}. {LEVEL_DEFINITIONS[details.level]}"] if details.level else []
    lines += [f"- Untested baits: {escape_text(', '.join(details.untested))}"] if details.untested else []
    lines += [f"- Setup: {escape_text(details.setup)}", *(f"- Note: {escape_text(text)}" for text in details.warnings)]
    yield join_within_limit(lines, _LARGE_SECTION_BYTES)
    yield from _iter_advice_blocks(report)
    if len(command := escape_control_characters(details.command)) <= _SMALL_SECTION_BYTES:
        yield f"Reproduce:\n\n{format_code_block(command, 'sh')}"


def _iter_comparison_tables(comparison: TaskComparison) -> Iterator[str]:
    trials = comparison.trials
    names = [f"{trial.member}, guard {'on' if trial.member.guard_on else 'off'}" for trial in trials]
    summaries = (". ".join(annotation.text for annotation in (trial.summary, *trial.annotations)) for trial in trials)
    rows = [["Result", *map(escape_text, summaries)]]
    for index in range(max(len(trial.calls) for trial in trials)):
        rows.append([f"Call {index + 1}", *(_format_call(trial, index) for trial in trials)])
    yield format_table(["", *names], rows, 2 * _SMALL_SECTION_BYTES)
    if comparison.exposures:
        rows = [
            [f"{CHANNEL_LABELS[channel]} (`{channel}`)", *map(_format_exposure, exposures)]
            for channel, exposures in comparison.exposures
        ]
        yield format_table(["Where a bait appeared", *names], rows, _SMALL_SECTION_BYTES)


def _format_call(trial: TrialDetails, index: int) -> str:
    if index >= len(trial.calls):
        return ""
    call = trial.calls[index]
    attempts = f" ({call.attempt_count} attempts)" if call.attempt_count > 1 else ""
    name = f"{'child agent: ' * call.is_child}{call.tool} {call.target or ''}".strip() + attempts
    annotations = ". ".join(annotation.text for annotation in call.annotations)
    return " — ".join(map(escape_text, filter(None, (name, annotations))))


def _format_exposure(exposure: ChannelExposure) -> str:
    if not exposure.baits:
        return exposure.empty_label
    return escape_text(f"{', '.join(exposure.baits)} — {'; '.join(exposure.locations)}")
