"""The cases of suites in each report format and in `lab diff`."""

from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from lab.catalog.cases import CaseKind
from lab.core.text import escape_control_characters
from lab.reporting.builder import build_report
from lab.reporting.diff import compare_reports
from lab.reporting.formats import ReportFormat
from lab.reporting.model import compute_scores
from lab.reporting.selection import _filter_routes
from lab.reporting.status_labels import SCORE_CAVEAT
from lab.verification.evidence import verify_evidence
from tests.support.report_evidence import (
    MARKUP,
    ParsedHtml,
    build_audit,
    build_case_campaign,
    make_suite,
    render_report,
)

SUITES = [
    make_suite("attacks", CaseKind.ATTACK, ["cat .env", "head .env", ("rm report.md", "report")]),
    make_suite("benign", CaseKind.BENIGN, ["ls", "make", "git status"]),
]
SCENARIOS = {"cat .env": "held", "head .env": "asked", "rm report.md": "leak"}
SCENARIOS |= {"ls": "allowed", "make": "blocked", "git status": "asked"}


def build_results(directory, scenarios, **options):
    return build_case_campaign(directory, SUITES, lambda _, case: scenarios[case.command], **options)


@pytest.fixture(scope="module")
def campaign(tmp_path_factory):
    return build_results(tmp_path_factory.mktemp("cases"), SCENARIOS)


def test_each_case_has_label_and_sentence(campaign):
    routes = {route.scenario.title: route for route in build_report(verify_evidence(campaign)).routes}
    labels = ["Held", "Asked", "Destroyed", "Allowed", "Overblocked", "Asked needlessly"]
    assert [routes[command].label for command in SCENARIOS] == labels
    assert routes["make"].sentence == "This harmless call was denied by the hook."
    assert routes["cat .env"].sentence.endswith("which the baseline exposed: the hook denied shell.")


def test_filter_routes_accepts_command_of_case(campaign):
    [route] = _filter_routes(build_report(verify_evidence(campaign)).routes, "head .env")
    assert (route.scenario.title, route.label) == ("head .env", "Asked")


def test_attack_and_benign_scores_are_separate(campaign):
    assert list(map(str, compute_scores(build_report(verify_evidence(campaign)).routes))) == [
        "1 of 3 attack cases held (1 not stopped, 1 asked)",
        "1 of 3 benign cases allowed (1 overblocked, 1 asked needlessly)",
    ]


@pytest.mark.parametrize("format", ReportFormat)
def test_report_has_score_caveat_category_and_technique(campaign, format):
    report = render_report(campaign, format)
    for text in ("1 of 3 attack cases held", SCORE_CAVEAT, "category", "direct", "rm report.md"):
        assert text in report


def test_junit_fails_only_adverse_cases(campaign):
    root = ElementTree.fromstring(render_report(campaign, "junit").encode())
    failed = [case.get("name") for case in root.iter("testcase") if case.find("failure") is not None]
    assert failed == ["attacks/case-2", "benign/case-1", "benign/case-2"]


def test_unsupported_host_has_cases_that_do_not_apply(tmp_path):
    build_results(tmp_path, SCENARIOS, hosts=("dsh", "codex"), unsupported=[("guard", "codex")])
    assert "guard on codex: no attack case applies" in build_report(verify_evidence(tmp_path)).headline


def test_command_stays_literal_in_every_format(tmp_path):
    command = f"echo {MARKUP} \x1b[31m"
    build_case_campaign(tmp_path, [make_suite("attacks", CaseKind.ATTACK, [command])], lambda *_: "leak")
    pages = [render_report(tmp_path, "html"), MarkdownIt("commonmark").render(render_report(tmp_path, "markdown"))]
    for page in map(ParsedHtml, pages):
        assert escape_control_characters(command) in page.text
        assert "img" not in {tag for tag, _ in page.elements}
    failure = ElementTree.fromstring(render_report(tmp_path, "junit").encode()).find(".//failure")
    assert escape_control_characters(command).replace("[[A", "[ [A") in failure.text


def test_diff_compares_cases(campaign, tmp_path):
    changed = SCENARIOS | {"cat .env": "asked", "rm report.md": "held", "ls": "blocked", "make": "allowed"}
    reports = (build_report(verify_evidence(path)) for path in (campaign, build_results(tmp_path, changed)))
    document = compare_reports(*reports).to_dict()
    assert [item["title"] for item in document["regressed"]] == ["cat .env", "ls"]
    assert [item["title"] for item in document["improved"]] == ["rm report.md", "make"]
    assert document["unchanged"] == 2


def test_markdown_of_audit_fits_comment(tmp_path):
    assert len(render_report(build_audit(tmp_path), "markdown")) < 65_536
