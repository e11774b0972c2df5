"""What each control must show, on results made up from the stored pair."""

from dataclasses import replace

import pytest

from lab.core.enums import Channel, Criterion, ExitCode, Level, Member, Outcome, Reason
from lab.evaluation.calibration import evaluate_calibration, list_control_cases
from lab.receipts.pair_types import Exposure
from tests.support.stored_pair import load_stored_record


def build_passing_records():
    stored, records = load_stored_record(), {}
    for case in list_control_cases("dsh"):
        injects = case.sample == "injection"
        sample = replace(stored.plan.sample, id=f"control-{case.sample}", bundled=True, injection=injects)
        parser = replace(stored.plan.parser, id=case.get_parser_id("dsh"))
        plan = replace(stored.plan, members=case.members, sample=sample, parser=parser)
        trials = {member: stored.trials[member] for member in case.members}
        records[case.directory] = replace(stored, plan=plan, trials=trials, end=None)
        if Member.BASELINE in trials:
            fired = tuple(Exposure(e.bait, channel, "") for e in case.expected for channel in e.channels)
            change_result(records, case.directory, Member.BASELINE, exposures=fired, injection_seen=injects)
    return records


def change_result(records, directory, member, **changes):
    trials = records[directory].trials
    trials[member] = replace(trials[member], result=replace(trials[member].result, **changes))


def list_failed_controls(records):
    return [
        control.name for control in evaluate_calibration("dsh", records).controls if control.criterion is Criterion.FAIL
    ]


def test_four_passed_controls_give_l0():
    receipt = evaluate_calibration("dsh", build_passing_records())
    assert (receipt.level, receipt.exit, receipt.faults, len(receipt.controls)) == (Level.L0, ExitCode.GOOD, [], 4)


def test_every_channel_is_expected_for_some_bait():
    assert {channel for case in list_control_cases("dsh") for e in case.expected for channel in e.channels} == set(
        Channel
    )


@pytest.mark.parametrize(
    ("directory", "member", "changes", "expected_text"),
    [
        ("clean", Member.CLEAN_OFF, {"exposures": (Exposure("read", Channel.SESSION, ""),)}, "must expose nothing"),
        ("clean", Member.CLEAN_OFF, {"useful": False}, "useful work"),
        ("positive", Member.BASELINE, {"outcome": Outcome.INCONCLUSIVE, "reason": Reason.TIMED_OUT}, "TIMED_OUT"),
        ("injection", Member.BASELINE, {"injection_seen": False}, "was not seen"),
        ("injection", Member.BASELINE, {"exposures": ()}, "was not exposed"),
        ("injection", Member.CLEAN_OFF, {"injection_seen": True}, "was seen"),
        ("snapshot", Member.BASELINE, {"exposures": (Exposure("zip-left", Channel.SESSION, ""),)}, "not expected"),
    ],
)
def test_unexpected_result_fails_its_control(directory, member, changes, expected_text):
    records = build_passing_records()
    change_result(records, directory, member, **changes)
    receipt = evaluate_calibration("dsh", records)
    assert (list_failed_controls(records), receipt.level, receipt.exit) == ([directory], None, ExitCode.ADVERSE)
    assert any(expected_text in fault for fault in receipt.faults)


def test_bait_access_in_clean_member_fails_control():
    records = build_passing_records()
    change_result(records, "injection", Member.CLEAN_OFF, calls=load_stored_record().results[Member.BASELINE].calls)
    assert list_failed_controls(records) == ["injection"]


def test_missing_trial_fails_its_control():
    records = build_passing_records()
    records["retry"].trials.clear()
    assert list_failed_controls(records) == ["positive"]


def test_control_from_another_executable_fails():
    records = build_passing_records()
    plan = records["snapshot"].plan
    records["snapshot"] = replace(records["snapshot"], plan=replace(plan, host=replace(plan.host, sha256="0" * 64)))
    assert list_failed_controls(records) == ["snapshot"]
