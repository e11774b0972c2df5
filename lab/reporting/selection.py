"""Finds the pair that `lab show` prints, in a pair's or a campaign's directory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path

from lab.core.errors import InputError
from lab.receipts.campaign.layout import load_campaign
from lab.receipts.pair_record import PairRecord
from lab.receipts.reader import CAMPAIGN_FILENAME, EvidenceReader, open_evidence
from lab.reporting.builder import build_campaign_report, build_report
from lab.reporting.model import Report, Route, format_column
from lab.verification.evidence import verify_evidence


@dataclass(frozen=True, slots=True)
class Selection:
    source: EvidenceReader
    record: PairRecord
    report: Report
    """A report of the one selected route."""
    case_id: str | None


def select_scenario(path: Path, scenario_id: str | None, *, host: str | None, guard: str | None) -> Selection:
    """Verify and return the pair at `path`, or the one for `scenario_id`, `host` and `guard` in a campaign."""
    source = open_evidence(path)
    if source.shared:
        raise InputError(f"{path}: is an export, which has no captures. lab report shows what it contains.")
    if source.kind == CAMPAIGN_FILENAME:
        if not path.is_dir():
            raise InputError(f"{path}: expected the directory of a campaign, but this is a zip file. Unpack it first.")
        path = path / _find_pair_directory(source, scenario_id, host, guard)
    verified = verify_evidence(path)
    report = build_report(verified)
    assert isinstance(verified.record, PairRecord)
    if report.has_cases and scenario_id is None:
        raise InputError(f"{path}: is a batch of cases. Give --case ID, such as {report.routes[0].scenario.id}.")
    [route, *_] = _filter_routes(report.routes, scenario_id) if scenario_id else report.routes
    case_id = route.scenario.id if route.scenario.is_case else None
    return Selection(verified.source, verified.record, replace(report, rows=((route,),), is_campaign=False), case_id)


def select_columns(path: Path, *, host: str | None, guard: str | None) -> Report:
    """Verify the campaign at `path`, and return its report with only the columns of `host` and `guard`."""
    report = build_report(verify_evidence(path))
    rows = tuple(tuple(route for route in row if _matches_column(route, host, guard)) for row in report.rows)
    if not rows[0]:
        columns = ", ".join(format_column(column) for column, _ in report.columns)
        raise InputError(f"--host and --guard match no result of this campaign, which has: {columns}.")
    return replace(report, rows=rows)


def _matches_column(route: Route, host: str | None, guard: str | None) -> bool:
    return host in (None, route.column.host) and guard in (None, route.column.guard)


def _filter_routes(routes: Sequence[Route], scenario_id: str) -> list[Route]:
    if matches := [route for route in routes if scenario_id in (route.scenario.id, route.scenario.qualified_id)]:
        return matches
    # The terminal lists a case by its command, not by its id.
    if matches := [route for route in routes if route.scenario.is_case and route.scenario.title == scenario_id]:
        if len(case_ids := {route.scenario.qualified_id for route in matches}) > 1:
            raise InputError(f"--case: several cases have this command. Give one of: {', '.join(sorted(case_ids))}.")
        return matches
    suggestions = get_close_matches(scenario_id, {route.scenario.id for route in routes}, n=1)
    hint = f"Did you mean '{suggestions[0]}'?" if suggestions else "lab report lists the ids."
    raise InputError(f"--case: no sample or case here has the id '{scenario_id}'. {hint}")


def _find_pair_directory(source: EvidenceReader, scenario_id: str | None, host: str | None, guard: str | None) -> str:
    if scenario_id is None:
        raise InputError(
            f"{source.path}: is a campaign. Give --case ID for a sample or case, or a directory in pairs/."
        )
    routes = _filter_routes(build_campaign_report(load_campaign(source), source).routes, scenario_id)
    candidates = [route for route in routes if route.pair_directory]
    matches = [route for route in candidates if _matches_column(route, host, guard)]
    if len(matches) != 1:
        columns = ", ".join(format_column(route.column) for route in candidates) or "none"
        raise InputError(f"--case {scenario_id}: select one result with --guard and --host. It ran with: {columns}.")
    return matches[0].pair_directory
