"""Verifies a stored campaign, pair by pair and on every core."""

from functools import partial

from lab.core.errors import EvidenceError
from lab.core.parallel import map_in_parallel
from lab.receipts.campaign.layout import load_campaign, load_options, load_pair
from lab.receipts.campaign.record import CampaignRecord, PairSummary
from lab.receipts.pair_record import END_LINK, PairRecord
from lab.receipts.reader import EvidenceReader
from lab.verification.pair import verify_pair

map_over_pairs = partial(map_in_parallel, batch=8)


def verify_campaign(source: EvidenceReader) -> CampaignRecord:
    """Return the campaign in `source`, with each pair as the current rules evaluate it."""
    record = load_campaign(source, verify_pair, map_over_pairs)
    if not source.shared:
        load_options(source, record.plan)
    return record


def load_verified_pair(source: EvidenceReader, pair: PairSummary) -> PairRecord:
    """Return the record from which `verify_campaign` made the summary `pair`."""
    if pair.is_reevaluated:
        record = verify_pair(source.open_child(pair.directory))
        if pair.digest not in record.links:
            raise EvidenceError(f"{pair.directory}: changed while it was being read.")
    else:
        record = load_pair(source, pair)
    if record.digest == pair.digest:
        return record
    # A running campaign has sealed more of the pair since it was verified.
    hashes = {link: sha256 for link, sha256 in record.stored_hashes.items() if link != END_LINK}
    return PairRecord(
        record.plan, record.sample, {member: record.trials[member] for member in pair.trials}, None, hashes
    )
