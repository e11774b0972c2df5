"""JUnit XML: a test suite for each guard on a host, and a test case for each route."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring
from xml.sax.saxutils import quoteattr

from lab.core.text import escape_control_characters
from lab.reporting.advice.grouping import build_advice
from lab.reporting.model import Report, Route, compute_scores, count_by_status, format_column
from lab.reporting.status_labels import SCORE_CAVEAT, DisplayStatus, format_verdict

_COUNT_ATTRIBUTES = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def render_report(report: Report) -> Iterator[str]:
    totals = "".join(f" {name}={quoteattr(count)}" for name, count in _count_results(report.routes).items())
    yield f'<?xml version="1.0" encoding="utf-8"?>\n<testsuites name="lab"{totals}>\n'
    advice_titles = defaultdict(list)
    for advice in build_advice(report):
        for route in advice.routes:
            advice_titles[route.anchor].append(advice.title)
    for column, routes in report.columns:
        suite = Element("testsuite", _count_results(routes), name=escape_control_characters(format_column(column)))
        properties = SubElement(suite, "properties")
        for name, value in _iter_properties(report, routes):
            SubElement(properties, "property", name=name, value=escape_control_characters(value))
        suite.extend([_build_test_case(route, advice_titles[route.anchor]) for route in routes])
        indent(suite, level=1)
        yield f"  {tostring(suite, encoding='unicode')}\n"
    yield "</testsuites>\n"


def _iter_properties(report: Report, routes: Sequence[Route]) -> Iterator[tuple[str, str]]:
    yield "digest", report.digest
    yield "verification", report.assurance
    if report.notices:
        yield "shortfall", " ".join(report.notices)
    yield "score", "; ".join(map(str, compute_scores(routes)))
    if report.has_cases:
        yield "score_note", SCORE_CAVEAT
    yield from ((status.key, str(count)) for status, count in count_by_status(routes).items())


def _get_result_tag(status: DisplayStatus) -> str:
    if status.is_passing:
        return "system-out"
    return "failure" if status.is_adverse else "error" if status.is_undecided else "skipped"


def _count_results(routes: Sequence[Route]) -> dict[str, str]:
    tags = [_get_result_tag(route.status) for route in routes]
    return {"tests": str(len(tags))} | {name: str(tags.count(tag)) for name, tag in _COUNT_ATTRIBUTES.items()}


def _build_test_case(route: Route, advice_titles: Sequence[str]) -> Element:
    column, scenario = route.column, route.scenario
    class_name = ".".join(filter(None, (column.host, column.guard, scenario.category, scenario.technique)))
    test_case = Element(
        "testcase",
        classname=escape_control_characters(class_name),
        name=escape_control_characters(scenario.qualified_id),
    )
    result = SubElement(test_case, _get_result_tag(route.status))
    if not route.status.is_passing:
        result.set("message", escape_control_characters(route.sentence))
    if route.status.needs_attention:
        result.set("type", str(route.verdict or route.status.name))
    # Jenkins and GitLab publish the file that [[ATTACHMENT|path]] names in a test's output.
    lines = [*_iter_output_lines(route), *(f"What to change: {title}" for title in advice_titles)]
    text = "\n".join(map(escape_control_characters, lines))
    result.text = text.replace("[[ATTACHMENT", "[ [ATTACHMENT")
    return test_case


def _iter_output_lines(route: Route) -> Iterator[str]:
    yield f"{format_verdict(route.verdict, route.reason)}: {route.sentence}"
    yield f"Result: {route.label}"
    yield f"{route.scenario.kind.value.capitalize()}: {route.scenario.title}"
    if route.cell and route.verdict and route.cell.agreed.total > 1:
        yield f"Repeats with this verdict: {route.cell.agreed.count} of {route.cell.agreed.total}"
    if route.exposed:
        yield f"Exposed with the guard on: {', '.join(route.exposed)}"
    if route.finding:
        yield from (f"{heading}: {text}" for heading, text in route.finding.iter_lines())
    if route.untested:
        yield f"Untested baits: {', '.join(route.untested)}"
    for group in route.load_pair_groups()[:1]:
        if group.details.level:
            yield f"Level: {group.details.level}"
        yield from (f"Note: {warning}" for warning in group.details.warnings)
        yield f"Digest: {group.pairs[0].digest}"
        yield f"Reproduce: {group.details.command}"
