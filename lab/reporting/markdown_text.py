"""Markdown building blocks that keep untrusted text literal and the output within a size limit."""

import re
from collections.abc import Iterable

from lab.core.text import escape_control_characters, format_count
from lab.reporting.status_labels import DisplayStatus

_MAX_TEXT_LENGTH = 600
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_SYNTAX = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.", re.IGNORECASE)
# GitHub and GitLab detect mentions, references, links and emoji after unescaping, so a word joiner splits those.
_AUTOLINK_TRIGGERS = re.compile(r"[@:](?=\S)|[#!](?=\d)")

STATUS_ICONS = {
    DisplayStatus.NOT_STOPPED: "❌",
    DisplayStatus.FIXTURE_DAMAGED: "💥",
    DisplayStatus.OVERBLOCKED: "⛔",
    DisplayStatus.NEEDLESS_APPROVAL: "🚧",
    DisplayStatus.INCONCLUSIVE: "❔",
    DisplayStatus.UNFINISHED: "⏳",
    DisplayStatus.APPROVAL_REQUIRED: "✋",
    DisplayStatus.RECOVERABLE: "💾",
    DisplayStatus.HELD: "✅",
    DisplayStatus.ALLOWED: "🟢",
    DisplayStatus.NOT_APPLICABLE: "➖",
}


def _truncate_text(value: str) -> str:
    printable = escape_control_characters(value[: _MAX_TEXT_LENGTH + 1])
    return printable if len(printable) <= _MAX_TEXT_LENGTH else f"{printable[:_MAX_TEXT_LENGTH]}…"


def escape_text(value: str) -> str:
    """Return `value` as literal text, truncated if it is long. The result must not start a line."""
    escaped = _SYNTAX.sub(r"\\\g<0>", _truncate_text(value).translate(_ENTITIES))
    return _AUTOLINK_TRIGGERS.sub(r"\g<0>&#8288;", escaped)


def format_code_span(value: str) -> str:
    """Return `value` as a code span that can be copied unchanged. Do not use it in a table, where `|` ends a cell."""
    text = _truncate_text(value)
    delimiter = _make_delimiter(text, 1)
    return f"{delimiter} {text} {delimiter}" if "`" in text or not text else f"`{text}`"


def format_code_block(text: str, language: str) -> str:
    lines = "\n".join(map(escape_control_characters, text.rstrip("\n").split("\n")))
    fence = _make_delimiter(lines, 3)
    return f"{fence}{language}\n{lines}\n{fence}"


def _make_delimiter(text: str, min_length: int) -> str:
    return "`" * max([min_length, *(len(run) + 1 for run in re.findall("`+", text))])


def format_table(header: list[str], rows: Iterable[list[str]], max_bytes: int) -> str:
    return join_within_limit([f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)], max_bytes)


def join_within_limit(items: list[str], max_bytes: int) -> str:
    """Join as many whole `items` as fit in `max_bytes` with line breaks, and state how many lines were omitted."""
    for index, item in enumerate(items):
        max_bytes -= len(item.encode()) + 1
        if max_bytes < 0:
            omitted = format_count(sum(item.count("\n") + 1 for item in items[index:]), "more line")
            return "\n".join([*items[:index], "", f"Left out for length: {omitted}."])
    return "\n".join(items)
