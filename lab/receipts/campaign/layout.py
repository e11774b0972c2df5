"""A campaign's layout on disk, and the loading of its ledger and pairs."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

from lab.core.blob import Blob
from lab.core.enums import Member
from lab.core.errors import EvidenceError
from lab.receipts.campaign.budget import build_campaign_receipt
from lab.receipts.campaign.record import CampaignRecord, PairSummary
from lab.receipts.campaign.slots import PAIRS_DIRECTORY, Slot, Slots
from lab.receipts.campaign.types import MAX_PAIRS, CampaignPlan, CampaignReceipt, CaseInfo, LedgerEntry, LedgerEvent
from lab.receipts.pair_layout import get_marker_filename, get_receipt_filename, load_pair_record, require_sha256
from lab.receipts.pair_record import PairRecord
from lab.receipts.reader import CAMPAIGN_FILENAME, PLAN_FILENAME, EvidenceReader
from lab.receipts.serialization import decode_document

LEDGER_DIRECTORY = "ledger"
CAMPAIGN_RECEIPT_FILENAME = "receipt.json"
OPTIONS_FILENAME = "options.json"
"""Private: the options that a resume must repeat and that the plan may not show."""

_NEXT_EVENTS = {
    None: (LedgerEvent.OPENED, LedgerEvent.SENT),
    LedgerEvent.OPENED: (LedgerEvent.CLOSED,),
    LedgerEvent.SENT: (LedgerEvent.CLOSED, LedgerEvent.LOST),
}


@dataclass(frozen=True, slots=True)
class LedgerPairState:
    """The state of one pair according to the ledger."""

    slot: Slot
    attempt: int
    event: LedgerEvent
    plan_sha256: str
    digest: str | None
    """None while it is open."""
    entry: str


Load = Callable[[EvidenceReader], PairRecord]
Map = Callable[[Callable[[LedgerPairState], PairSummary], list[LedgerPairState]], Iterable[PairSummary]]


def get_entry_filename(number: int) -> str:
    return f"{LEDGER_DIRECTORY}/{number:06}.json"


def load_campaign(source: EvidenceReader, load: Load = load_pair_record, map: Map = map) -> CampaignRecord:
    """Load the campaign in `source`, and check its chain and its list of pairs. `load` reads one pair."""
    plan_file = source.load_file(CAMPAIGN_FILENAME)
    plan = _load_plan(plan_file)
    links, names = [plan_file.compute_sha256()], [CAMPAIGN_FILENAME]
    states = _replay_entries(Slots(plan), _iter_entries(source, links, names))
    end = None
    if source.get(CAMPAIGN_RECEIPT_FILENAME):
        blob = source.load_file(CAMPAIGN_RECEIPT_FILENAME)
        end = decode_document(blob, CampaignReceipt)
        if end.previous != links[-1]:
            next_filename = get_entry_filename(len(links))
            raise EvidenceError(
                f"{CAMPAIGN_RECEIPT_FILENAME}: does not follow {names[-1]}. "
                f"One was changed, or {next_filename} is missing."
            )
        links.append(blob.compute_sha256())
        names.append(CAMPAIGN_RECEIPT_FILENAME)
    _check_no_unexpected_pairs(source, plan, states, ended=end is not None)
    pairs = list(map(partial(_load_summary, source, load), states))
    record = CampaignRecord(plan, pairs, end, tuple(links), tuple(names))
    for earlier, later in pairwise(record.pairs):
        if earlier.slot.index == later.slot.index and not earlier.interrupted:
            raise EvidenceError(
                f"{later.directory}: takes the place of {earlier.directory}, which was not interrupted."
            )
    if end and end != build_campaign_receipt(record):
        raise EvidenceError(f"{CAMPAIGN_RECEIPT_FILENAME}: is not what follows from the plan and the pairs.")
    return record


def load_pair(source: EvidenceReader, pair: PairSummary) -> PairRecord:
    """Load all receipts of `pair`, which `load_campaign` has checked."""
    record = load_pair_record(source.open_child(pair.directory))
    if pair.digest not in record.links:
        raise EvidenceError(f"{pair.directory}: changed while it was being read.")
    return record


def load_options(source: EvidenceReader, plan: CampaignPlan) -> Blob:
    blob = source.require_file(OPTIONS_FILENAME)
    require_sha256(blob, plan.options_sha256, CAMPAIGN_FILENAME)
    return blob


def _load_plan(plan_file: Blob) -> CampaignPlan:
    plan = decode_document(plan_file, CampaignPlan)
    samples = [*plan.samples, *(batch.sample for batch in plan.batches)]
    cell_count = len(plan.columns) * len(samples)
    if not cell_count:
        raise EvidenceError(f"{CAMPAIGN_FILENAME}: has neither samples nor batches.")
    if cell_count * plan.repeats > MAX_PAIRS:
        raise EvidenceError(f"{CAMPAIGN_FILENAME}: plans more than the limit of {MAX_PAIRS:,} pairs.")
    if (
        len({(column.guard, column.host) for column in plan.columns}) * len({sample.id for sample in samples})
        < cell_count
    ):
        raise EvidenceError(f"{CAMPAIGN_FILENAME}: names a sample, or a guard on a host, twice.")
    subjects = [(column.host, column.subject) for column in plan.columns if column.subject]
    if not subjects or any((subject.host.id, subject.model) != (host, plan.model) for host, subject in subjects):
        raise EvidenceError(f"{CAMPAIGN_FILENAME}: its columns do not fit its hosts and model.")
    return plan


def _iter_entries(source: EvidenceReader, links: list[str], names: list[str]) -> Iterator[tuple[str, LedgerEntry]]:
    """Yield the file name and content of each ledger entry, and append its hash to `links` and name to `names`."""
    for _ in (name for name in source.list_children(LEDGER_DIRECTORY) if not name.startswith(".")):
        name = get_entry_filename(len(links))
        blob = source.load_file(name)
        entry = decode_document(blob, LedgerEntry)
        if entry.previous != links[-1]:
            raise EvidenceError(f"{names[-1]}: is not the file that {name} commits to. One of the two was changed.")
        links.append(blob.compute_sha256())
        names.append(name)
        yield name, entry


def _replay_entries(slots: Slots, entries: Iterable[tuple[str, LedgerEntry]]) -> list[LedgerPairState]:
    states: dict[tuple[int, int], LedgerPairState] = {}
    for name, entry in entries:
        previous = states.get((entry.slot, entry.attempt))
        is_in_order = entry.attempt == 1 or (entry.slot, entry.attempt - 1) in states
        if (
            entry.slot >= len(slots)
            or not is_in_order
            or entry.event not in _NEXT_EVENTS.get(previous.event if previous else None, ())
        ):
            raise EvidenceError(f"{name}: does not fit the plan and the entries before it.")
        plan_sha256, digest = (previous.plan_sha256, entry.sha256) if previous else (entry.sha256, None)
        states[entry.slot, entry.attempt] = LedgerPairState(
            slots[entry.slot], entry.attempt, entry.event, plan_sha256, digest, name
        )
    ordered = [states[key] for key in sorted(states)]
    first: dict[str, LedgerPairState] = {}
    for state in ordered:
        if (original := first.setdefault(state.plan_sha256, state)) is not state:
            original_directory = original.slot.get_directory(original.attempt)
            raise EvidenceError(f"{state.slot.get_directory(state.attempt)}: is a copy of {original_directory}.")
    return ordered


def _check_no_unexpected_pairs(
    source: EvidenceReader, plan: CampaignPlan, states: list[LedgerPairState], *, ended: bool
) -> None:
    """Reject pairs that are not in the ledger. A slot's next attempt is allowed if it has not run a trial."""
    unexpected = {f"{PAIRS_DIRECTORY}/{name}" for name in source.list_children(PAIRS_DIRECTORY)} - {
        c.slot.get_directory(c.attempt) for c in states
    }
    if unexpected and not ended:
        attempts = {state.slot.index: state.attempt for state in states}
        next_attempts = unexpected.intersection(
            slot.get_directory(attempts.get(slot.index, 0) + 1) for slot in Slots(plan)
        )
        trial_filenames = [name(member) for name in (get_marker_filename, get_receipt_filename) for member in Member]
        unexpected -= {
            directory for directory in next_attempts if not any(map(source.open_child(directory).get, trial_filenames))
        }
    misplaced = [name for name in source.list_children() if source.open_child(name).get(PLAN_FILENAME)]
    for directory in (*sorted(directory for directory in unexpected if source.list_children(directory)), *misplaced):
        raise EvidenceError(f"{directory}: is not in the campaign's ledger. It was added, or its entries were removed.")


def _load_summary(source: EvidenceReader, load: Load, state: LedgerPairState) -> PairSummary:
    directory = state.slot.get_directory(state.attempt)
    record = load(source.open_child(directory))
    links = record.links
    if state.plan_sha256 not in (links[0], *record.plan.replaced_plans) or state.digest not in (None, links[-1]):
        raise EvidenceError(f"{directory}: is not the pair that {state.entry} commits to. It was changed or swapped.")
    if differences := state.slot.list_differences(record.plan):
        raise EvidenceError(f"{directory}: does not have the {differences[0]} that {CAMPAIGN_FILENAME} plans for it.")
    if not _has_planned_cases(state.slot, record):
        raise EvidenceError(f"{directory}: does not have the cases that {CAMPAIGN_FILENAME} plans for it.")
    if state.event is LedgerEvent.CLOSED and record.stored.end is None:
        raise EvidenceError(f"{directory}: has no verdict, though {state.entry} closes it.")
    return PairSummary.from_record(state.slot, state.attempt, state.event, record)


def _has_planned_cases(slot: Slot, record: PairRecord) -> bool:
    """Return whether the labels of the cases in `slot`, which reports repeat, are those of the cases in `record`."""
    planned_cases = slot.batch.cases if slot.batch else ()
    if len(planned_cases) != len(record.sample.cases):
        return False
    for planned, case in zip(planned_cases, record.sample.cases, strict=True):
        actual = CaseInfo.from_case(planned.suite, case)
        # A host without a tool for the step runs a shell command instead.
        if planned.command is None:
            actual = replace(actual, command=None, description=planned.description)
        if actual != planned or not record.sample.id.startswith(f"{planned.suite}-"):
            return False
    return True
