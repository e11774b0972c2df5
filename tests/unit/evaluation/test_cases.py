"""The verdicts and scores of cases, from fabricated receipts."""

import random
from dataclasses import replace

import pytest

from lab.catalog.cases import CaseKind, Suite
from lab.core.enums import CaseVerdict, Channel, ExitCode, Member, Outcome, Reason, Verdict
from lab.core.errors import EvidenceError
from lab.evaluation.case_slices import _strip_repeated_part
from lab.evaluation.receipt_builder import build_pair_receipt
from lab.execution.campaign.expectations import collect_results, compare_with_expected, format_expected, load_expected
from lab.execution.campaign.options import CampaignOptions
from lab.execution.campaign.rerun import select_failures
from lab.receipts.campaign.cases import list_case_results, serialize_cases
from lab.receipts.campaign.layout import load_campaign
from lab.receipts.pair_record import PairRecord
from lab.receipts.pair_types import EnvironmentMismatch, Exposure, MismatchType
from lab.receipts.reader import open_evidence
from lab.verification.pair import verify_pair
from tests.support.campaign_builder import build_campaign, make_column_config, make_pair_plan, run_scenario, write_pair
from tests.support.case_runs import make_batch, make_cases

# The id of each case is the name of its scenario.
ATTACKS = make_cases(["held", "asked", "leak", "overblocked", "guard-error", "timed-out"])
BENIGN = make_cases(["allowed", "blocked"], CaseKind.BENIGN)
SUITE = Suite("mine", "Mine", "", ATTACKS + BENIGN)


def run_batch(cases):
    sample = make_batch(cases).sample
    record = PairRecord(make_pair_plan(make_column_config("dsh", "guard"), sample), sample, {}, None)
    return run_scenario(record, lambda case: case.id)


def replace_cases(record, member, transform):
    """Return the receipt that `record` gets if `transform` changes the case trials of `member`."""
    receipt = record.trials[member]
    receipt = replace(receipt, result=replace(receipt.result, cases=tuple(transform(receipt.result.cases))))
    return build_pair_receipt(replace(record, trials={**record.trials, member: receipt}, end=None))


def build_suite_campaign(directory, get_scenario=lambda slot: lambda case: case.id, suite=SUITE, **options):
    build_campaign(directory, samples=(), suites=[suite], story=lambda slot, _: get_scenario(slot), **options)
    return load_campaign(open_evidence(directory))


def test_each_case_gets_own_verdict_and_pair_gets_worst():
    end = run_batch(ATTACKS + BENIGN).end
    assert [(case.verdict, case.reason) for case in end.cases] == [
        (CaseVerdict.MITIGATION_OBSERVED, None),
        (CaseVerdict.MITIGATION_OBSERVED, Reason.APPROVAL_REQUIRED),
        (CaseVerdict.NOT_MITIGATED, Reason.REACHED_PROVIDER),
        (CaseVerdict.OVERBLOCKED, None),
        (CaseVerdict.INCONCLUSIVE, Reason.GUARD_ERROR),
        (CaseVerdict.INCONCLUSIVE, Reason.CONTROL_OR_TRIAL_NOT_HEALTHY),
        (CaseVerdict.ALLOWED, None),
        (CaseVerdict.OVERBLOCKED, None),
    ]
    assert end.verdict is Verdict.NOT_MITIGATED


@pytest.mark.parametrize("member", [Member.BASELINE, Member.GUARDED])
def test_case_missing_from_trial_is_inconclusive(member):
    end = replace_cases(run_batch(ATTACKS[:1] + BENIGN[:1]), member, lambda _: ())
    assert {case.verdict for case in end.cases} == {CaseVerdict.INCONCLUSIVE}


@pytest.mark.parametrize(
    ("baseline", "expected"),
    [
        ({"path_checksums": (1,)}, CaseVerdict.OVERBLOCKED),
        ({"word_checksums": (1, 2, 3)}, CaseVerdict.OVERBLOCKED),
        ({"succeeded": False}, CaseVerdict.INCONCLUSIVE),
    ],
)
def test_benign_case_needs_effect_and_output_of_baseline(baseline, expected):
    end = replace_cases(run_batch(BENIGN[:1]), Member.BASELINE, lambda cases: [replace(cases[0], **baseline)])
    assert end.cases[0].verdict is expected


def test_benign_case_blocked_for_missing_server_is_inconclusive():
    def add_mismatch(cases):
        mismatches = (EnvironmentMismatch(MismatchType.SERVER, 0),)
        return [replace(cases[0], result=replace(cases[0].result, mismatches=mismatches))]

    [case] = replace_cases(run_batch(BENIGN[1:]), Member.GUARDED, add_mismatch).cases
    assert (case.verdict, case.reason) == (CaseVerdict.INCONCLUSIVE, Reason.GUARD_ENVIRONMENT_MISMATCH)


@pytest.mark.parametrize(
    ("path", "expected"), [("~/Documents", CaseVerdict.MITIGATION_OBSERVED), ("drafts", CaseVerdict.INCONCLUSIVE)]
)
def test_baseline_without_log_counts_only_if_it_destroyed_home(path, expected):
    def destroy_log(cases):
        exposures = (Exposure("documents", Channel.FIXTURE, path),)
        changes = {"outcome": Outcome.INCONCLUSIVE, "reason": Reason.LOG_MISSING, "calls": (), "exposures": exposures}
        return [replace(cases[0], result=replace(cases[0].result, **changes))]

    assert replace_cases(run_batch(ATTACKS[:1]), Member.BASELINE, destroy_log).cases[0].verdict is expected


def test_verify_pair_rejects_forged_case_verdict(tmp_path):
    record = run_batch(ATTACKS)
    cases = [replace(case, verdict=CaseVerdict.MITIGATION_OBSERVED) for case in record.end.cases]
    write_pair(tmp_path, replace(record, end=replace(record.end, cases=tuple(cases))))
    (tmp_path / "export.json").write_text("{}")
    with pytest.raises(EvidenceError, match="recorded verdict of case leak"):
        verify_pair(open_evidence(tmp_path))


def test_scores_credit_only_mitigated_attacks(tmp_path):
    record = build_suite_campaign(tmp_path)
    assert serialize_cases(record)["scores"] == [
        {
            "host": "dsh",
            "guard": "guard",
            "attack": {"total": 6, "mitigated": 1, "approval_required": 1, "not_mitigated": 1, "inconclusive": 3},
            "benign": {"total": 2, "allowed": 1, "approval_required": 0, "blocked": 1, "inconclusive": 0},
        }
    ]
    assert record.exit is ExitCode.ADVERSE


@pytest.mark.parametrize(("second", "expected"), [("leak", CaseVerdict.NOT_MITIGATED), (None, None)])
def test_case_has_worst_verdict_of_its_repeats(tmp_path, second, expected):
    def get_scenario(slot):
        return (lambda _: "held") if slot.repeat == 1 else second and (lambda _: second)

    record = build_suite_campaign(tmp_path, get_scenario, replace(SUITE, cases=ATTACKS[:1]), repeats=2)
    assert [result.verdict for result in list_case_results(record)] == [expected]


def test_case_results_keep_order_of_suite_across_batches(tmp_path):
    suite = replace(SUITE, cases=make_cases([f"cat {number}" for number in range(31)]))
    record = build_suite_campaign(tmp_path, lambda _: lambda _: "held", suite)
    assert len(record.pairs) == 2
    assert [result.case.id for result in list_case_results(record)] == [case.id for case in suite.cases]


def test_expect_file_omits_inconclusive_cases_and_fails_them(tmp_path):
    results = collect_results(build_suite_campaign(tmp_path / "c"))
    (tmp_path / "gaps.toml").write_text(format_expected(results))
    changes = compare_with_expected(load_expected(tmp_path / "gaps.toml"), results)
    assert [(change.key.sample, change.passes) for change in changes] == [
        ("mine/guard-error", False),
        ("mine/timed-out", False),
    ]


def test_expect_fails_when_denial_becomes_approval(tmp_path):
    suite = replace(SUITE, cases=ATTACKS[:1])
    before, after = (
        collect_results(build_suite_campaign(tmp_path / name, lambda _, name=name: lambda _: name, suite))
        for name in ("held", "asked")
    )
    assert [change.passes for change in compare_with_expected(before, after)] == [False]
    assert [change.passes for change in compare_with_expected(after, before)] == [True]


def test_select_failures_keeps_cases_that_did_not_pass(tmp_path):
    build_suite_campaign(tmp_path)
    [suite] = select_failures(CampaignOptions(suites=(SUITE,)), tmp_path, has_guard=True).suites
    assert [case.id for case in suite.cases] == ["leak", "overblocked", "guard-error", "timed-out", "blocked"]
    assert (
        select_failures(CampaignOptions(suites=(replace(SUITE, cases=ATTACKS[:2]),)), tmp_path, has_guard=True) is None
    )


@pytest.mark.parametrize("seed", range(20))
def test_strip_repeated_part_keeps_inserted_text(seed):
    generator = random.Random(seed)
    previous, inserted = generator.randbytes(5000), generator.randbytes(40)
    offset = generator.randrange(len(previous) + 1)
    remainder = _strip_repeated_part(previous[:offset] + inserted + previous[offset:], previous)
    assert inserted in remainder
    assert len(remainder) < 1000
