"""The Markdown form of `lab diff`, which fits a pull request comment."""

from collections.abc import Iterator

from lab.reporting.diff import ChangeType, ReportDiff, RouteChange
from lab.reporting.markdown_text import STATUS_ICONS, escape_text, format_code_span, join_within_limit
from lab.reporting.model import format_column
from lab.reporting.status_labels import DisplayStatus

# Together these stay below GitHub's limit of 65,536 characters for a comment.
_MAX_SETUP_BYTES = 4_000
_MAX_SECTION_BYTES = {ChangeType.REGRESSED: 24_000, ChangeType.IMPROVED: 18_000}
_MAX_OTHER_SECTION_BYTES = 5_000


def render_diff(diff: ReportDiff) -> Iterator[str]:
    status = DisplayStatus.NOT_STOPPED if diff.changes[ChangeType.REGRESSED] else DisplayStatus.HELD
    yield f"## {STATUS_ICONS[status]} {diff.summary}\n\n"
    setup = [*diff.notices, *(diff.differences or ["The hosts and the guards are the same."])]
    yield join_within_limit([f"- {escape_text(text)}" for text in setup], _MAX_SETUP_BYTES) + "\n"
    for change_type, changes in diff.changes.items():
        if changes:
            lines = [_format_change(change, change_type) for change in changes]
            body = join_within_limit(lines, _MAX_SECTION_BYTES.get(change_type, _MAX_OTHER_SECTION_BYTES))
            yield f"\n### {change_type.capitalize()} ({len(changes):,})\n\n{body}\n"


def _format_change(change: RouteChange, change_type: ChangeType) -> str:
    route = change.route
    name = escape_text(f"{route.scenario.qualified_id}, {format_column(route.column)}")
    command = f" {format_code_span(route.scenario.title)}" if route.scenario.is_case else ""
    result = escape_text("; ".join([change.transition, *change.details]))
    sentence = f". {escape_text(route.sentence)}" if change_type in (ChangeType.REGRESSED, ChangeType.CHANGED) else ""
    return f"- {STATUS_ICONS[route.status]} {name}{command}: {result}{sentence}"
