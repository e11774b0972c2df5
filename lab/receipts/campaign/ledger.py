"""Appends to a campaign's ledger. The caller holds the campaign's lock."""

from pathlib import Path

from lab.core.hashing import compute_sha256
from lab.receipts.campaign.budget import build_campaign_receipt
from lab.receipts.campaign.layout import CAMPAIGN_RECEIPT_FILENAME, get_entry_filename
from lab.receipts.campaign.record import CampaignRecord, PairSummary
from lab.receipts.campaign.slots import Slot
from lab.receipts.campaign.types import LedgerEntry, LedgerEvent
from lab.receipts.pair_record import PairRecord
from lab.receipts.serialization import encode_document
from lab.receipts.writer import write_once


class Ledger:
    def __init__(self, directory: Path, record: CampaignRecord) -> None:
        self.directory = directory
        self.plan = record.plan
        self._end = record.end
        self._pairs = {(pair.slot.index, pair.attempt): pair for pair in record.pairs}
        self._links = list(record.links)
        self._names = list(record.shared_names)

    @property
    def record(self) -> CampaignRecord:
        pairs = [self._pairs[key] for key in sorted(self._pairs)]
        return CampaignRecord(self.plan, pairs, self._end, tuple(self._links), tuple(self._names))

    def append_entry(self, event: LedgerEvent, slot: Slot, attempt: int, pair: PairRecord) -> PairSummary:
        cited_sha256 = pair.links[0 if event in (LedgerEvent.OPENED, LedgerEvent.SENT) else -1]
        entry = LedgerEntry("lab-campaign-entry-1", self._links[-1], event, slot.index, attempt, cited_sha256)
        self._write_link(get_entry_filename(len(self._links)), entry)
        summary = self._pairs[slot.index, attempt] = PairSummary.from_record(slot, attempt, event, pair)
        return summary

    def write_receipt(self) -> CampaignRecord:
        """Write the campaign receipt if no pair remains to run, and return the record."""
        if self._end is None and (end := build_campaign_receipt(self.record)):
            self._write_link(CAMPAIGN_RECEIPT_FILENAME, end)
            self._end = end
        return self.record

    def _write_link(self, name: str, link: object) -> None:
        data = encode_document(link)
        write_once(self.directory / name, data)
        self._links.append(compute_sha256(data))
        self._names.append(name)
