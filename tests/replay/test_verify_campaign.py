from dataclasses import replace

import pytest

from lab.core.enums import Verdict
from lab.core.errors import EvidenceError, InputError
from lab.receipts.campaign.layout import load_campaign, load_pair
from lab.receipts.campaign.ledger import Ledger
from lab.receipts.campaign.types import LedgerEvent
from lab.receipts.reader import EXPORT_FILENAME, open_evidence
from lab.verification.campaign import verify_campaign
from lab.verification.evidence_review import review_stored
from tests.support.campaign_builder import build_repeated_campaign, run_scenario, write_pair


def test_parallel_verification_gives_same_record(tmp_path):
    record = build_repeated_campaign(tmp_path, ["held", "leak", ("lost", "overblocked")] * 8)
    assert verify_campaign(open_evidence(tmp_path)) == record


def test_verify_campaign_rejects_resealed_verdict(tmp_path):
    record = build_repeated_campaign(tmp_path, ["held"] * 20 + ["open"])
    last = record.pairs[-1]
    leak = run_scenario(load_pair(open_evidence(tmp_path), last), "leak")
    forged = replace(leak, end=replace(leak.end, verdict=Verdict.MITIGATION_OBSERVED, reason=None))
    ledger = Ledger(tmp_path, record)
    ledger.append_entry(LedgerEvent.CLOSED, last.slot, 1, write_pair(tmp_path / last.directory, forged))
    assert ledger.write_receipt() == load_campaign(open_evidence(tmp_path))
    with pytest.raises(EvidenceError, match=f"{last.directory}/pair.json"):
        verify_campaign(open_evidence(tmp_path))


def test_receipts_without_captures_verify_only_as_export(tmp_path):
    build_repeated_campaign(tmp_path, ["held"])
    with pytest.raises(InputError, match="is an export"):
        review_stored(tmp_path, None, None)
    (tmp_path / EXPORT_FILENAME).unlink()
    with pytest.raises(EvidenceError, match="is missing"):
        verify_campaign(open_evidence(tmp_path))
