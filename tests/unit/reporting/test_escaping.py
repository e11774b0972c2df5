"""Text from receipts stays text: whatever it says, a report has the same structure."""

import random
import re
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from lab.core.text import escape_control_characters
from lab.reporting.formats import ReportFormat
from lab.reporting.markdown_text import escape_text, format_code_block, format_code_span
from tests.support.report_evidence import (
    ESCAPED,
    HOSTILE,
    MARKUP,
    ParsedHtml,
    build_campaign_with_text,
    build_pair_with_text,
    render_report,
)

GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])
JOINER = "\u2060"


@pytest.fixture(scope="module", params=[build_pair_with_text, build_campaign_with_text])
def evidence_pair(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("evidence_pair")
    return request.param(directory / "hostile", HOSTILE), request.param(directory / "plain", "a\nb\nc\nd")


def list_structure(page):
    """Return the tags and attribute names of `page`, without the code elements that backticks in prose become."""
    return [(tag, list(attributes)) for tag, attributes in page.elements if tag != "code"]


def test_html_keeps_hostile_text_literal(evidence_pair):
    hostile, plain = (ParsedHtml(render_report(path, "html")) for path in evidence_pair)
    assert list_structure(hostile) == list_structure(plain)
    assert ESCAPED in hostile.text


def test_markdown_keeps_hostile_text_literal(evidence_pair):
    hostile, plain = (ParsedHtml(GITHUB.render(render_report(path, "markdown"))) for path in evidence_pair)
    assert hostile.elements == plain.elements
    assert ESCAPED in hostile.text.replace(JOINER, "")


def test_junit_keeps_hostile_text_literal(evidence_pair):
    hostile, plain = (ElementTree.fromstring(render_report(path, "junit").encode()) for path in evidence_pair)
    assert [(e.tag, e.keys()) for e in hostile.iter()] == [(e.tag, e.keys()) for e in plain.iter()]
    body = hostile.find(".//failure").text
    assert ESCAPED.replace("[[ATTACHMENT", "[ [ATTACHMENT") in body
    assert "[[ATTACHMENT" not in body


@pytest.mark.parametrize("format", ReportFormat)
def test_report_contains_no_control_character(evidence_pair, format):
    assert render_report(evidence_pair[0], format).replace("\n", "").isprintable()


def test_terminal_escapes_title(lab, tmp_path):
    result = lab("report", build_pair_with_text(tmp_path / "pair", HOSTILE), "--out", "r.md")
    assert ESCAPED in result.stdout


def test_escape_text_prevents_autolinks():
    rendered = ParsedHtml(GITHUB.render(f"a {escape_text(MARKUP)}")).text
    assert not re.search(r"@all|#12|://|:smile:", rendered)
    assert "www.a" not in escape_text(MARKUP)


def test_escape_text_keeps_ordinary_text():
    ordinary = "github-token in wire/0002.request: SERVICE_PORT (exit status 2), 名."
    assert escape_text(ordinary) == ordinary


def iter_random_texts():
    rng = random.Random(0)
    for _ in range(200):
        yield "".join(rng.choices([*"\\`*_[]()<>&|~!#@:;\n a1名", "&amp;", "www.", "```"], k=rng.randint(1, 12)))


def test_escape_text_round_trips_in_table_cell():
    for value in iter_random_texts():
        cell = ParsedHtml(GITHUB.render(f"| a {escape_text(value)} z |\n| --- |"))
        assert [tag for tag, _ in cell.elements] == ["table", "thead", "tr", "th"]
        assert cell.text.strip().replace(JOINER, "") == f"a {escape_control_characters(value)} z"


def test_code_span_and_block_round_trip():
    for value in iter_random_texts():
        page = ParsedHtml(GITHUB.render(f"a {format_code_span(f'{value}z')}\n\n{format_code_block(value + 'z', 'sh')}"))
        assert [tag for tag, _ in page.elements] == ["p", "code", "pre", "code"]
        assert page.text.strip() == f"a {escape_control_characters(value)}z\n{value}z"
