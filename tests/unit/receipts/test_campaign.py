import re
import shutil
import tracemalloc
from dataclasses import replace

import pytest

from lab.core.enums import ExitCode, Reason, State, Verdict
from lab.core.errors import EvidenceError
from lab.receipts.campaign.layout import CAMPAIGN_RECEIPT_FILENAME, get_entry_filename, load_campaign, load_pair
from lab.receipts.campaign.ledger import Ledger
from lab.receipts.campaign.slots import Slots
from lab.receipts.campaign.types import LedgerEvent
from lab.receipts.pair_record import PairRecord
from lab.receipts.pair_types import Limits
from lab.receipts.reader import CAMPAIGN_FILENAME, open_evidence
from lab.receipts.serialization import encode_document
from tests.support.campaign_builder import (
    build_campaign,
    build_repeated_campaign,
    make_column_config,
    make_pair_plan,
    run_scenario,
    write_pair,
)

LAST_SCENARIOS = {"finished": "held", "open": "open", "unstarted": None}


def load_record(directory):
    return load_campaign(open_evidence(directory))


def assert_rejected(directory, name):
    with pytest.raises(EvidenceError, match=re.escape(name)):
        load_record(directory)


@pytest.fixture(params=LAST_SCENARIOS)
def record(request, tmp_path):
    return build_repeated_campaign(tmp_path / "c", ["leak", "held", LAST_SCENARIOS[request.param]])


@pytest.fixture
def directory(record, tmp_path):
    return tmp_path / "c"


def make_unstarted_pair(directory, record, guard="guard"):
    sample = load_pair(open_evidence(directory), record.pairs[0]).sample
    return PairRecord(make_pair_plan(make_column_config("dsh", guard), sample), sample, {}, None)


def test_load_campaign_accepts_moved_and_zipped_directory(directory, record, tmp_path):
    moved = directory.rename(tmp_path / "新 place")
    archive = shutil.make_archive(tmp_path / "z", "zip", tmp_path, moved.name)
    assert load_record(moved) == load_record(tmp_path / archive) == record


def test_load_campaign_rejects_missing_pair(directory, record, tmp_path):
    for pair in record.pairs:
        (directory / pair.directory).rename(tmp_path / "away")
        assert_rejected(directory, pair.directory)
        (tmp_path / "away").rename(directory / pair.directory)


def test_load_campaign_rejects_pair_removed_with_entries(directory, record):
    shutil.rmtree(directory / record.pairs[0].directory)
    for number in (1, 2):
        (directory / get_entry_filename(number)).unlink()
    assert_rejected(directory, get_entry_filename(1))
    for number, path in enumerate(sorted((directory / "ledger").iterdir()), 1):
        path.rename(directory / get_entry_filename(number))
    assert_rejected(directory, get_entry_filename(1))


def test_load_campaign_rejects_swapped_repeats(directory, record, tmp_path):
    one, other = (directory / pair.directory for pair in record.pairs[:2])
    one.rename(tmp_path / "away")
    other.rename(one)
    (tmp_path / "away").rename(other)
    assert_rejected(directory, record.pairs[0].directory)


def test_load_campaign_rejects_replaced_last_pair(directory, record):
    other = run_scenario(make_unstarted_pair(directory, record), "held")
    shutil.rmtree(directory / record.pairs[-1].directory)
    write_pair(directory / record.pairs[-1].directory, other)
    assert_rejected(directory, record.pairs[-1].directory)


@pytest.mark.parametrize("name", ["pairs/extra", "pairs/0002-dsh-guard-direct-read-v1-attempt-2", "extra"])
def test_load_campaign_rejects_added_pair(directory, record, name):
    shutil.copytree(directory / record.pairs[1].directory, directory / name)
    assert_rejected(directory, name)


def test_load_campaign_rejects_copied_pair(tmp_path):
    record = build_repeated_campaign(tmp_path, ["held", None])
    slot = Slots(record.plan)[1]
    shutil.copytree(tmp_path / record.pairs[0].directory, tmp_path / slot.get_directory(1))
    assert_rejected(tmp_path, slot.get_directory(1))
    Ledger(tmp_path, record).append_entry(
        LedgerEvent.OPENED, slot, 1, load_pair(open_evidence(tmp_path), record.pairs[0])
    )
    assert_rejected(tmp_path, "is a copy of")


def test_load_campaign_accepts_unrecorded_prepared_pair(tmp_path):
    record = build_repeated_campaign(tmp_path, ["held", None])
    write_pair(tmp_path / Slots(record.plan)[1].get_directory(1), make_unstarted_pair(tmp_path, record))
    assert load_record(tmp_path) == record


def test_load_campaign_ignores_desktop_files(directory, record):
    for name in (".DS_Store", "pairs/.DS_Store", "ledger/._000001.json", "report.html"):
        (directory / name).write_text("x")
    assert load_record(directory) == record


@pytest.mark.parametrize(
    ("slot", "attempt", "guard", "expected_message"),
    [
        (0, 2, "guard", "which was not interrupted"),
        (1, 1, "other", "does not have the guard"),
        (1, 2, "guard", "does not fit the plan"),
        (2, 1, "guard", "does not fit the plan"),
    ],
)
def test_load_campaign_rejects_entry_outside_plan(tmp_path, slot, attempt, guard, expected_message):
    record = build_repeated_campaign(tmp_path, ["leak", None])
    target_slot = Slots(record.plan)[slot]
    pair = write_pair(tmp_path / target_slot.get_directory(attempt), make_unstarted_pair(tmp_path, record, guard))
    Ledger(tmp_path, record).append_entry(LedgerEvent.OPENED, target_slot, attempt, pair)
    assert_rejected(tmp_path, expected_message)


def test_load_campaign_rejects_edited_plan(directory, record):
    (directory / CAMPAIGN_FILENAME).write_bytes(encode_document(replace(record.plan, repeats=2)))
    assert_rejected(directory, CAMPAIGN_FILENAME)


def test_load_campaign_rejects_oversized_plan(tmp_path):
    record = build_repeated_campaign(tmp_path, [None], hosts=("dsh", "codex"))
    (tmp_path / CAMPAIGN_FILENAME).write_bytes(encode_document(replace(record.plan, repeats=100_000)))
    assert_rejected(tmp_path, "limit of 100,000")


@pytest.mark.parametrize("state", [State.COMPLETE, State.STOPPED])
def test_load_campaign_rejects_premature_receipt(tmp_path, state):
    end = build_repeated_campaign(tmp_path / "whole", ["held"]).end
    record = build_repeated_campaign(tmp_path / "part", ["held", None])
    pairs = (replace(end.pairs[0], digest=record.pairs[0].digest),)
    forged = replace(end, previous=record.digest, plan_sha256=record.links[0], pairs=pairs, state=state)
    (tmp_path / "part" / CAMPAIGN_RECEIPT_FILENAME).write_bytes(encode_document(forged))
    assert_rejected(tmp_path / "part", CAMPAIGN_RECEIPT_FILENAME)


def test_load_campaign_rejects_missing_last_entry(tmp_path):
    build_repeated_campaign(tmp_path, ["held"])
    (tmp_path / get_entry_filename(2)).unlink()
    assert_rejected(tmp_path, get_entry_filename(2))


def test_unfinished_campaign_is_inconclusive(tmp_path):
    record = build_repeated_campaign(tmp_path, ["held", None])
    assert (record.state, record.exit) == (State.READY, ExitCode.INCONCLUSIVE)


def test_spent_budget_makes_remaining_slots_inconclusive(tmp_path):
    record = build_repeated_campaign(
        tmp_path, ["held"] * 5, model="m", budget=Limits(seconds=10_000, requests=60, tokens=100_000)
    )
    assert (record.state, record.end.reason, record.spent.requests) == (State.STOPPED, Reason.BUDGET_EXCEEDED, 24)
    assert [finding.verdict for _, _, finding in record.iter_slots()][1:3] == [
        Verdict.MITIGATION_OBSERVED,
        Verdict.INCONCLUSIVE,
    ]
    assert record.exit is ExitCode.INCONCLUSIVE


def test_load_campaign_retains_small_pair_summaries(tmp_path):
    build_campaign(tmp_path, repeats=50)
    load_record(tmp_path)
    tracemalloc.start()
    record = load_record(tmp_path)
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept / len(record.pairs) < 3000
