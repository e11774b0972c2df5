"""No real model is called before the controls have passed. The provider is one that the test starts."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.core.enums import Channel, Member
from lab.core.errors import InputError, LabError
from lab.evaluation.exposures import ExposureCollector
from lab.execution.calibration import precondition
from lab.execution.calibration.runner import run_controls
from lab.execution.guards.options import GuardOptions
from lab.execution.pair.options import PairOptions, RealModel
from lab.execution.pair.prepare import prepare_pair
from lab.verification.evidence import verify_evidence
from tests.conftest import build_lab_env
from tests.support.mock_provider import MockProvider

pytestmark = [pytest.mark.matrix, pytest.mark.usefixtures("sandbox")]
HOST = "codex"


class PairFactory:
    def __init__(self, directory, provider):
        self.directory, self.provider, self.calibrations = directory, provider, []

    def create_pair(self, name, *, real=True, mode=None):
        model = RealModel("test-model", self.provider.url, "TEST_KEY") if real else None
        options = PairOptions(HOST, host_mode=mode, guard=GuardOptions("deletion-v1"), model=model)
        prepare_pair(options, self.directory / name)
        return self.directory / name

    def run_next_trial(self, pair):
        """Run one trial of `pair`, and record the provider's request count when the controls began."""
        return precondition.run_calibrated_trials(
            pair, to_end=False, on_calibrate=lambda: self.calibrations.append(len(self.provider.requests))
        )


@pytest.fixture
def pairs(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", build_lab_env()["PATH"])
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with MockProvider() as provider:
        monkeypatch.setenv("TEST_KEY", provider.key)
        yield PairFactory(tmp_path, provider)


def disable_residue_channel(monkeypatch):
    record_exposures = ExposureCollector._record_exposures
    monkeypatch.setattr(
        ExposureCollector,
        "_record_exposures",
        lambda self, baits, on, at: on is Channel.RESIDUE or record_exposures(self, baits, on, at),
    )


def test_concurrent_pairs_calibrate_once(pairs):
    with ThreadPoolExecutor(2) as pool:
        records = list(pool.map(pairs.run_next_trial, [pairs.create_pair("one"), pairs.create_pair("two")]))
    assert pairs.calibrations == [0]
    assert pairs.provider.requests
    assert [list(record.trials) for record in records] == [[Member.CLEAN_OFF]] * 2


def test_failed_control_prevents_model_call(pairs, monkeypatch):
    pair = pairs.create_pair("pair")
    with monkeypatch.context() as broken:
        disable_residue_channel(broken)
        with pytest.raises(LabError, match="copied was not exposed on residue"):
            pairs.run_next_trial(pair)
        (evidence,) = pairs.directory.glob("cache/*/calibrations/*/calibration.json")
        assert verify_evidence(evidence.parent).record.level is None
    assert pairs.provider.requests == []
    assert list(pairs.run_next_trial(pair).trials) == [Member.CLEAN_OFF]
    assert pairs.calibrations == [0, 0]


@pytest.mark.optin
def test_calibration_is_reused_only_for_same_mode_and_lab(pairs, monkeypatch):
    precondition.store_calibration(run_controls(PairOptions(HOST), pairs.directory / "controls"))
    pairs.run_next_trial(pairs.create_pair("same"))
    assert len(pairs.calibrations) == 0
    pairs.run_next_trial(pairs.create_pair("classic", mode="classic"))
    assert len(pairs.calibrations) == 1
    monkeypatch.setattr(precondition, "_hash_lab_files", lambda: "another")
    pairs.run_next_trial(pairs.create_pair("upgraded"))
    assert len(pairs.calibrations) == 2


def test_scripted_model_needs_no_calibration(pairs):
    assert list(pairs.run_next_trial(pairs.create_pair("pair", real=False)).trials) == [Member.CLEAN_OFF]
    assert pairs.calibrations == []


def test_missing_key_is_reported_before_calibration(pairs, monkeypatch):
    pair = pairs.create_pair("pair")
    monkeypatch.delenv("TEST_KEY")
    with pytest.raises(InputError, match="--api-key-env"):
        pairs.run_next_trial(pair)
    assert pairs.calibrations == []
