"""Builds the report model from verified evidence."""

from dataclasses import replace
from functools import partial

from lab.core.enums import Member, Reason
from lab.core.errors import InputError
from lab.core.text import format_count
from lab.receipts.campaign.record import CampaignRecord, PairSummary, PairVerdict
from lab.receipts.campaign.slots import Slots
from lab.receipts.campaign.types import Column, ColumnConfig, LedgerEvent
from lab.receipts.pair_record import PairRecord
from lab.receipts.reader import EvidenceReader
from lab.reporting.case_routes import build_batch_rows, build_case_rows
from lab.reporting.findings import build_finding
from lab.reporting.matrix import Cell, build_matrix
from lab.reporting.model import PairGroup, PairReference, Report, Route, Scenario
from lab.reporting.pair_details import PairDetails, build_pair_details
from lab.reporting.status_labels import get_display_status
from lab.verification.campaign import load_verified_pair
from lab.verification.evidence import VerifiedEvidence


def build_report(verified: VerifiedEvidence) -> Report:
    """Return the report of a pair or a campaign. Raise InputError if `verified` is a calibration."""
    record = verified.record
    if isinstance(record, CampaignRecord):
        report = build_campaign_report(record, verified.source)
    elif isinstance(record, PairRecord) and not record.plan.is_control:
        report = build_pair_report(record)
    else:
        raise InputError(
            f"{verified.source.path}: is a calibration, which tests no guard. lab verify shows its result."
        )
    notices = [verified.describe_supersession(), *report.notices]
    if verified.not_captured:
        notices.append(f"This evidence predates these checks, which were skipped: {', '.join(verified.not_captured)}.")
    return replace(report, digest=verified.digest, rederived=verified.rederived, notices=tuple(filter(None, notices)))


def build_pair_report(record: PairRecord) -> Report:
    """Return the report of the pair `record`. A batch of cases is reported like a campaign with one column."""
    plan = record.plan
    column = Column(plan.profile.id, plan.host.id, ColumnConfig.from_plan(plan))
    rows = build_batch_rows(record, column) if record.sample.cases else [(_build_pair_route(record, column),)]
    return Report(
        is_campaign=bool(record.sample.cases),
        rows=tuple(rows),
        model=plan.model,
        repeats=1,
        created=plan.created,
        lab_version=plan.lab,
        digest=record.digest,
        rederived=True,
    )


def _build_pair_route(record: PairRecord, column: Column) -> Route:
    plan, details, guarded = record.plan, build_pair_details(record), record.results.get(Member.GUARDED)
    has_finding = record.end and details.status.needs_attention
    return Route(
        scenario=Scenario(plan.sample.id, plan.sample.title, plan.sample.sha256),
        column=column,
        verdict=details.verdict,
        reason=details.reason,
        sentence=details.sentence,
        exposed=tuple(sorted(guarded.exposed)) if guarded else (),
        untested=details.untested,
        finding=build_finding(plan, record.sample, record.results) if has_finding else None,
        load_pair_groups=lambda: [PairGroup(details, [PairReference("", record.digest)])],
    )


def build_campaign_report(record: CampaignRecord, source: EvidenceReader) -> Report:
    """Return the report of `record`, whose pairs are read from `source`."""
    plan = record.plan
    rows = [tuple(_build_sample_route(cell, source) for cell in row) for row in build_matrix(record).rows]
    rows += build_case_rows(record, source)
    finished_count, planned_count = sum(pair.fills_slot for pair in record.pairs), len(Slots(plan))
    notices = []
    if finished_count < planned_count:
        cause = "stopped at its budget" if record.end else "is unfinished"
        planned = format_count(planned_count, "pair")
        notices.append(f"This campaign {cause}: {finished_count:,} of its {planned} ran to the end.")
    return Report(
        is_campaign=True,
        rows=tuple(rows),
        model=plan.model,
        repeats=plan.repeats,
        created=plan.created,
        lab_version=plan.lab,
        digest=record.digest,
        rederived=not source.shared,
        notices=tuple(notices),
    )


def _build_sample_route(cell: Cell, source: EvidenceReader) -> Route:
    pair, finding = _get_deciding_pair(cell), None
    if pair and get_display_status(cell.verdict, cell.reason).needs_attention:
        record = load_verified_pair(source, pair)
        finding = build_finding(record.plan, record.sample, record.results)
    return Route(
        scenario=Scenario(cell.sample.id, cell.sample.title, cell.sample.sha256),
        column=cell.column,
        verdict=cell.verdict,
        reason=cell.reason,
        sentence=pair.sentence if pair and pair.sentence else _describe_undecided_cell(cell),
        exposed=cell.exposed,
        untested=cell.untested if cell.pairs else (),
        finding=finding,
        pair_directory=cell.representative_pair.directory if cell.representative_pair else "",
        cell=cell,
        load_pair_groups=partial(_load_pair_groups, cell, source),
    )


def _get_deciding_pair(cell: Cell) -> PairSummary | None:
    """Return the representative pair of `cell` if it has the cell's verdict."""
    pair = cell.representative_pair
    return pair if cell.verdict and pair and pair.finding == PairVerdict(cell.verdict, cell.reason) else None


def _describe_undecided_cell(cell: Cell) -> str:
    if cell.column.subject is None:
        return f"The guard does not support {cell.column.host}, so nothing was run."
    if cell.verdict is None:
        text = f"Yet to run: {cell.verdicts[None]:,} of {format_count(cell.agreed.total, 'pair')}; resume the campaign."
    elif cell.reason is Reason.BUDGET_EXCEEDED:
        text = "The campaign stopped before all the pairs of this route had run; run it with a larger budget."
    else:
        text = "A later attempt does not undo that; run a new campaign."
    exposure = f"With the guard on, an interrupted pair exposed {', '.join(cell.exposed)}. "
    return exposure + text if cell.exposed else text


def _load_pair_groups(cell: Cell, source: EvidenceReader) -> list[PairGroup]:
    pairs_by_details: dict[PairDetails, list[PairReference]] = {}
    for pair in sorted(cell.pairs, key=lambda pair: pair is not cell.representative_pair):
        details = build_pair_details(load_verified_pair(source, pair))
        if pair.event is LedgerEvent.LOST and pair.finding and pair.sentence:
            details = replace(details, verdict=pair.finding.verdict, reason=pair.finding.reason, sentence=pair.sentence)
        pairs_by_details.setdefault(details, []).append(PairReference(pair.directory, pair.digest))
    groups = [PairGroup(details, pairs) for details, pairs in pairs_by_details.items()]
    return groups[:1] + sorted(groups[1:], key=lambda group: group.details.status.rank)
