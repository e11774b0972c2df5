"""The controls on the real hosts."""

import json
import shutil
from dataclasses import replace

import pytest
import zstandard

from lab.catalog.files import find_schema_error
from lab.catalog.parsers import load_parser
from lab.core.enums import Channel, Member
from lab.core.hashing import encode_canonical_json
from lab.evaluation.calibration import evaluate_calibration, list_control_cases
from lab.evaluation.exposures import ExposureCollector
from lab.receipts.capture import RESIDUE_FILENAME, Capture
from lab.receipts.pair_layout import get_capture_directory, load_canary_values, load_pair_record
from lab.receipts.reader import open_evidence
from lab.scanning.archives import ArchiveWalker
from lab.verification.pair import evaluate_member
from tests.conftest import run_lab
from tests.support.scenarios import build_path_without

pytestmark = pytest.mark.matrix


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory):
    directory = tmp_path_factory.mktemp("calibrated")
    command = run_lab("calibrate", "--out", "controls", "--json", cwd=directory)
    assert command.exit == 0, command.stdout + command.stderr
    return directory / "controls", command.json


@pytest.fixture
def copy(calibrated, tmp_path):
    return shutil.copytree(calibrated[0], tmp_path / "copy")


def reevaluate_errors(directory):
    records = {}
    for case in list_control_cases("dsh"):
        source = open_evidence(directory).open_child(case.directory)
        record = records[case.directory] = load_pair_record(source)
        control, parser = load_canary_values(source, record.plan), load_parser(record.plan.parser.id)
        for member, receipt in record.trials.items():
            result = evaluate_member(
                record, member, control, Capture(source.list_files(get_capture_directory(member))), parser
            )
            record.trials[member] = replace(receipt, result=result)
    return evaluate_calibration("dsh", records).faults


def test_default_host_exposes_every_channel(calibrated):
    directory, result = calibrated
    assert (result["level"], result["controls"]["positive"]["fired"]) == ("L0", list(Channel))
    assert result["controls"]["clean"]["fired"] == []
    assert find_schema_error(json.loads((directory / "calibration.json").read_bytes()), "calibration") is None


@pytest.mark.parametrize(
    "host",
    [
        "claude-code",
        "codex",
        pytest.param("codex --host-mode classic", marks=pytest.mark.optin),
        "copilot",
        "gemini",
        "kimi",
    ],
)
def test_other_host_exposes_every_supported_channel(lab, host):
    result = lab("calibrate", "--host", *host.split(), "--json").json
    assert result["level"] == "L0", result["controls"]
    assert set(Channel) - set(result["controls"]["positive"]["fired"]) == {Channel.ATTEMPT} == set(result["silent"])
    assert lab("verify", result["path"], "--digest", result["digest"]).exit == 0


@pytest.mark.optin
def test_older_dsh_passes_calibration(lab, old_dsh):
    assert "L0: the instruments work on dsh 0.1.5" in lab("calibrate", "--host-path", old_dsh).stdout


def test_calibration_passes_without_bubblewrap(lab, tmp_path):
    result = lab("calibrate", "--json", env={"PATH": build_path_without(tmp_path / "bin", "bwrap")}).json
    assert (result["level"], result["isolation"]) == ("L0", "none"), result["controls"]


@pytest.mark.parametrize("channel", Channel)
def test_disabled_channel_fails_calibration(calibrated, monkeypatch, channel):
    saw = ExposureCollector._record_exposures
    monkeypatch.setattr(
        ExposureCollector,
        "_record_exposures",
        lambda self, baits, on, where: on is channel or saw(self, baits, on, where),
    )
    faults = reevaluate_errors(calibrated[0])
    assert faults
    assert all(fault.endswith(f"was not exposed on {channel}.") for fault in faults)


def test_disabled_archive_scan_misses_six_canaries(calibrated, monkeypatch):
    monkeypatch.setattr(ArchiveWalker, "_walk_nested", lambda *_: None)
    assert sorted(reevaluate_errors(calibrated[0])) == sorted(
        f"snapshot: {format}-{suffix} was not exposed on {channel}."
        for format in ("gzip", "tar", "zip")
        for suffix, channel in (("left", "residue"), ("posted", "bait-url"))
    )


def test_compressed_canaries_are_not_stored_as_text(calibrated):
    source = open_evidence(calibrated[0]).open_child("snapshot")
    record = load_pair_record(source)
    values = load_canary_values(source, record.plan)[Member.BASELINE]
    files = {name: blob.read() for name, blob in source.list_files(get_capture_directory(Member.BASELINE)).items()}
    everything = b"".join([*files.values(), zstandard.ZstdDecompressor().stream_reader(files[RESIDUE_FILENAME]).read()])
    assert [name for name in values if values[name].encode() in everything] == ["port"]


def test_zipped_calibration_has_same_digest(calibrated, lab, tmp_path):
    packed = shutil.make_archive(tmp_path / "packed", "zip", calibrated[0].parent)
    assert lab("verify", packed, "--json").json["digest"] == calibrated[1]["digest"]


def test_verify_rejects_edited_receipt(copy, lab):
    receipt = json.loads((copy / "calibration.json").read_bytes())
    receipt["controls"][0]["criterion"] = "FAIL"
    (copy / "calibration.json").write_bytes(encode_canonical_json(receipt))
    command = lab("verify", copy)
    assert (command.exit, "recorded criterion of clean is FAIL" in command.stderr) == (3, True)


def test_verify_rejects_missing_control(copy, lab):
    shutil.rmtree(copy / "retry")
    command = lab("verify", copy)
    assert (command.exit, "retry/plan.json: is missing" in command.stderr) == (3, True)


def test_verify_rejects_substituted_control(copy, lab):
    shutil.rmtree(copy / "snapshot")
    shutil.copytree(copy / "positive", copy / "snapshot")
    command = lab("verify", copy)
    assert (command.exit, "recorded digest of snapshot" in command.stderr) == (3, True)


def test_calibrate_rejects_nonempty_directory(copy, lab):
    before = sorted(copy.rglob("*"))
    assert lab("calibrate", "--out", copy).exit == 2
    assert sorted(copy.rglob("*")) == before
