"""The HTML report: one self-contained page, whose Content Security Policy allows only its own style and script."""

import base64
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from lab.core.enums import Level, Member
from lab.core.text import escape_control_characters, format_count
from lab.reporting import status_labels
from lab.reporting.advice.grouping import build_advice
from lab.reporting.model import Report, compute_scores, count_by_status, format_column

_TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
_CODE_SPAN = re.compile(r"`([^`\n]+)`")


def render_report(report: Report) -> Iterator[str]:
    style, script = ((_TEMPLATE_DIRECTORY / name).read_text("utf-8") for name in ("page.css", "page.js"))
    policy = (
        f"default-src 'none'; style-src {_compute_policy_hash(style)}; script-src {_compute_policy_hash(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    template = _create_environment().get_template("campaign.html" if report.is_campaign else "pair.html")
    advice_by_column, advice_by_route = defaultdict(list), defaultdict(list)
    for advice in build_advice(report):
        advice_by_column[advice.column].append(advice)
        for route in advice.routes:
            advice_by_route[route.anchor].append(advice)
    return template.generate(
        report=report,
        advice_by_column=dict(advice_by_column),
        advice_by_route=dict(advice_by_route),
        policy=Markup(policy),
        style=Markup(style),
        script=Markup(script),
    )


@cache
def _create_environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATE_DIRECTORY),
        autoescape=True,
        finalize=_escape_value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(
        labels=status_labels,
        Level=Level,
        Member=Member,
        compute_scores=compute_scores,
        count_by_status=count_by_status,
        format_column=format_column,
        format_count=format_count,
        split_code_spans=_CODE_SPAN.split,
    )
    environment.filters["percent"] = "{:.1%}".format
    return environment


def _escape_value(value: object) -> object:
    """Escape the control characters in `value`, which HTML escaping leaves free to reorder or hide nearby text."""
    return escape_control_characters(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _compute_policy_hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
