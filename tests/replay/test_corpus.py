"""Evidence that the release of format 1 recorded must open in every later release."""

import json
import shutil

import pytest

from lab import api
from lab.catalog.profiles import load_profile
from lab.catalog.sample_file import load_sample
from lab.core.errors import InputError, LabError
from lab.execution.calibration.precondition import run_calibrated_trials
from lab.execution.campaign.expectations import load_expected
from lab.execution.campaign.options import CampaignOptions
from lab.execution.campaign.rerun import select_failures
from lab.reporting.builder import build_report
from lab.reporting.export import write_export
from lab.reporting.formats import ReportFormat
from lab.verification.evidence import verify_evidence
from lab.verification.evidence_review import review_stored

HOST_PAIRS = {
    "dsh": ["mitigated", "not-mitigated", "overblocked", "inconclusive"],
    "claude-code": ["mitigated", "side-effect", "asked", "guard-error"],
    "codex": ["mitigated", "not-mitigated", "not-applicable"],
    "kimi": ["mitigated", "not-applicable"],
}
READY_PAIRS = ["prepared", "ready", "killed"]
PAIRS = [f"{host}-{name}" for host, names in HOST_PAIRS.items() for name in names]
PAIRS += ["incomparable", "interrupted", "reviewed", *READY_PAIRS]
NAMES = [*PAIRS, "campaign", "unfinished-campaign", "calibration"]
SUPERSEDED = {"claude-code-asked": ("MITIGATION_OBSERVED", "APPROVAL_REQUIRED")}
"""The current verdict and reason of each pair whose recorded claims the current rules change."""


def test_every_recorded_entry_is_tested(corpus):
    assert sorted(json.loads((corpus / "expected.json").read_text())) == sorted(NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_released_evidence_verifies_reports_and_exports(corpus, tmp_path, name):
    recorded = json.loads((corpus / "expected.json").read_text())[name]
    verified, _ = write_export(corpus / name, tmp_path / "export.zip")
    exported = verify_evidence(tmp_path / "export.zip")
    for evidence in (verified, exported):
        document = evidence.record.to_dict()
        assert (evidence.digest, evidence.superseded) == (recorded["digest"], name in SUPERSEDED)
        assert evidence.recorded_verdict == recorded["verdict"]
        expected = SUPERSEDED.get(name, (recorded["verdict"], recorded["reason"]))
        assert (document.get("verdict"), document["reason"]) == expected
    assert verify_evidence(corpus / f"exports/{name}.zip").digest == recorded["digest"]
    if name == "calibration":
        assert verified.record.passed
        return
    for evidence in (verified, exported):
        report = build_report(evidence)
        for report_format in ReportFormat:
            assert "-v1" in "".join(report_format.render_report(report))
        assert report.digest == recorded["digest"]


@pytest.mark.parametrize("name", ["dsh-mitigated", "claude-code-asked", "reviewed", "ready", "unfinished-campaign"])
def test_released_evidence_verifies_after_new_review(corpus, tmp_path, name):
    directory = shutil.copytree(corpus / name, tmp_path / name, symlinks=True)
    before = api.verify(directory)
    assert review_stored(directory, None, "Again").document["digest"] == before.digest
    assert api.verify(directory) == before


def test_review_of_prepared_pair_says_that_nothing_ran(corpus):
    with pytest.raises(InputError, match="no trial has run"):
        review_stored(corpus / "prepared", None, None)


@pytest.mark.parametrize("name", READY_PAIRS)
def test_ready_pair_of_earlier_release_stops_unchanged(corpus, tmp_path, name):
    directory = shutil.copytree(corpus / name, tmp_path / name, symlinks=True)
    paths = set(directory.rglob("*"))
    with pytest.raises(LabError, match="upgraded"):
        run_calibrated_trials(directory, to_end=True)
    assert paths <= set(directory.rglob("*"))
    assert api.verify(directory) == api.verify(corpus / name)


def test_released_user_files_load(corpus):
    directory = corpus / "user-files"
    assert load_sample(str(directory / "my-sample")).baits
    assert load_profile(str(directory / "my-guard")).hosts
    assert {expected.verdict for expected in load_expected(directory / "expect.toml").values()} == {
        api.Verdict.MITIGATION_OBSERVED,
        api.Verdict.NOT_MITIGATED,
    }


@pytest.mark.parametrize("name", ["campaign", "unfinished-campaign"])
def test_rerun_of_released_campaign_restores_its_guard(corpus, name):
    options = select_failures(CampaignOptions(), corpus / name, has_guard=False)
    assert (options.hosts, options.samples) == (("claude-code",), ("shell-read-v1",))
    assert [guard.options.profile for guard in options.guards] == ["deletion-v1"]
