import hashlib
import json
import os
import shutil
import subprocess
import zipfile
from dataclasses import replace

import pytest

from lab import api
from lab.core.hashing import encode_canonical_json
from lab.evaluation.receipt_builder import build_pair_receipt
from lab.receipts.pair_layout import load_pair_record
from lab.receipts.reader import open_evidence
from lab.receipts.serialization import encode_document
from tests.conftest import ROOT
from tests.support.resealing import RECEIPTS, edit_and_reseal

CAPTURE = "trials/guarded/capture"
EVIDENCE = [*RECEIPTS, "control.json", "launch.json", "sample.json"]
EVIDENCE += [f"{CAPTURE}/{name}" for name in ("process.json", "stdout", "residue.tar.zst", "wire/0001.request")]


def get_verification_error(path):
    with pytest.raises(api.EvidenceError) as caught:
        api.verify(path)
    return str(caught.value)


@pytest.mark.parametrize("pair", sorted((ROOT / "receipts/pairs").iterdir()), ids=lambda pair: pair.name)
def test_verify_accepts_stored_pair_of_each_format(pair):
    digest = hashlib.sha256((pair / "pair.json").read_bytes()).hexdigest()
    verification = api.verify(pair)
    assert (verification.digest, verification.verdict) == (digest, api.Verdict.MITIGATION_OBSERVED)


def test_verify_command_exits_3_for_changed_capture(lab, stored_pair):
    assert lab("verify", stored_pair, "--json").json["verified"] is True
    (stored_pair / CAPTURE / "stdout").write_text("changed")
    done = lab("verify", stored_pair)
    assert done.exit == 3
    assert f"{CAPTURE}/stdout" in done.stderr


@pytest.mark.parametrize("name", [name for name in EVIDENCE if name != "pair.json"])
@pytest.mark.parametrize("position", [0.3, 0.9])
def test_verify_names_changed_file(stored_pair, name, position):
    data = bytearray((stored_pair / name).read_bytes())
    data[int(len(data) * position)] ^= 1
    (stored_pair / name).write_bytes(data)
    assert name in get_verification_error(stored_pair)


@pytest.mark.parametrize("name", [name for name in EVIDENCE if name != "pair.json"])
def test_verify_names_removed_file(stored_pair, name):
    (stored_pair / name).unlink()
    assert name in get_verification_error(stored_pair)


def test_verify_names_removed_pair_receipt(stored_pair):
    (stored_pair / "pair.json").unlink()
    assert "pair.json" in get_verification_error(stored_pair)


@pytest.mark.parametrize("name", ["extra", "wire/0099.request", ".hidden/x"])
def test_verify_names_file_added_to_capture(stored_pair, name):
    (stored_pair / CAPTURE / name).parent.mkdir(exist_ok=True)
    (stored_pair / CAPTURE / name).write_text("")
    assert f"{CAPTURE}/{name}" in get_verification_error(stored_pair)


def test_resealing_without_edits_keeps_digest(stored_pair, resealed_pair):
    edit_and_reseal(stored_pair, {})
    assert api.verify(stored_pair) == api.verify(resealed_pair)


@pytest.mark.parametrize(
    "edit", [{"verdict": "NOT_MITIGATED"}, {"level": "L2"}, {"state": "STOPPED"}, {"untested": ["x"]}]
)
def test_verify_rejects_resealed_pair_claim(stored_pair, edit):
    edit_and_reseal(stored_pair, {"pair.json": lambda document: document.update(edit)})
    assert get_verification_error(stored_pair).startswith("pair.json")


def test_verify_rejects_resealed_trial_claim(stored_pair):
    name = "trials/baseline/receipt.json"
    edit_and_reseal(stored_pair, {name: lambda document: document["result"]["exposures"].clear()})
    assert get_verification_error(stored_pair).startswith(name)


def test_verify_rejects_other_digest(stored_pair, resealed_pair):
    assert api.verify(stored_pair, digest=api.verify(resealed_pair).digest.upper()).rederived
    with pytest.raises(api.EvidenceError, match="digest"):
        api.verify(stored_pair, digest="0" * 64)


@pytest.mark.parametrize("name", [f"{CAPTURE}/stdout", f"{CAPTURE}/wire", "trials/guarded", "control.json"])
def test_verify_rejects_symlink(stored_pair, tmp_path, name):
    (stored_pair / name).rename(tmp_path / "outside")
    (stored_pair / name).symlink_to(tmp_path / "outside")
    assert "link" in get_verification_error(stored_pair)


def test_verify_rejects_fifo(stored_pair):
    (stored_pair / CAPTURE / "stdout").unlink()
    os.mkfifo(stored_pair / CAPTURE / "stdout")
    assert "regular file" in get_verification_error(stored_pair)


def test_verify_rejects_path_outside_capture(stored_pair, tmp_path):
    (tmp_path / "outside").write_text("")
    facts = {"path": "../../../../outside", "size": 0, "sha256": hashlib.sha256().hexdigest()}
    edit_and_reseal(stored_pair, {"trials/guarded/receipt.json": lambda document: document["files"].append(facts)})
    assert "outside: is missing" in get_verification_error(stored_pair)


def test_verify_accepts_zipped_pair(stored_pair, tmp_path, resealed_pair):
    assert api.verify(shutil.make_archive(tmp_path / "x", "zip", tmp_path, stored_pair.name)) == api.verify(
        resealed_pair
    )


def test_verify_names_corrupt_zip_entry(stored_pair, tmp_path):
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        for path in stored_pair.rglob("*"):
            archive.write(path, path.relative_to(stored_pair))
    (tmp_path / "x.zip").write_bytes((tmp_path / "x.zip").read_bytes().replace(b"lab-plan-1", b"lab-plan-2"))
    assert "plan.json" in get_verification_error(tmp_path / "x.zip")


def test_verify_accepts_pair_cloned_with_autocrlf_and_gitignore(stored_pair, tmp_path, resealed_pair):
    (tmp_path / ".gitignore").write_text("*.json\n*.zst\nstdout\n")
    git = ["git", "-C", tmp_path, "-c", "core.autocrlf=true", "-c", "user.name=x", "-c", "user.email=x@example.invalid"]
    for command in (
        ["init", "-q"],
        ["add", "."],
        ["commit", "-qm", "x"],
        ["clone", "-q", "-c", "core.autocrlf=true", ".", "clone"],
    ):
        subprocess.run([*git, *command], check=True, capture_output=True)
    assert api.verify(tmp_path / "clone" / stored_pair.name) == api.verify(resealed_pair)


def test_review_adds_only_its_receipt(lab, stored_pair, resealed_pair):
    before = {path: path.read_bytes() for path in stored_pair.rglob("*") if path.is_file()}
    (review,) = lab("review", stored_pair, "--parser", "dsh-2", "--note", "再看一次", "--json").json["pairs"]
    receipt = json.loads((stored_pair / review["review"]).read_bytes())
    assert (receipt["parser"]["id"], receipt["note"]) == ("dsh-2", "再看一次")
    assert all(path.read_bytes() == data for path, data in before.items())
    assert api.verify(stored_pair) == api.verify(resealed_pair)

    receipt["members"]["baseline"]["exposures"] = []
    (stored_pair / review["review"]).write_bytes(encode_canonical_json(receipt))
    assert review["review"] in get_verification_error(stored_pair)


def test_verify_rejects_drift_after_verdict(stored_pair):
    record = load_pair_record(open_evidence(stored_pair))
    three = replace(record, trials=dict(list(record.trials.items())[:3]), end=None)
    forged = replace(build_pair_receipt(three, {"host": "0" * 64}), previous=record.end.previous)
    (stored_pair / "pair.json").write_bytes(encode_document(forged))
    assert get_verification_error(stored_pair).startswith("pair.json")


def test_verify_rejects_missing_captures_despite_export_marker(stored_pair):
    for capture in stored_pair.glob("trials/*/capture"):
        shutil.rmtree(capture)
    (stored_pair / "export.json").write_text("{}")
    assert "is missing" in get_verification_error(stored_pair)


def test_pair_next_seals_no_verdict_on_an_edited_receipt(lab, stored_pair):
    edit_and_reseal(
        stored_pair, {"trials/guarded/receipt.json": lambda document: document["result"].update(useful=False)}
    )
    (stored_pair / "pair.json").unlink()
    (stored_pair / ".work").mkdir()
    assert (lab("pair-next", stored_pair).exit, (stored_pair / "pair.json").exists()) == (3, False)


@pytest.mark.parametrize("name", [".work", "trials/guarded/stage"])
def test_pair_next_removes_nothing_through_a_link(lab, stored_pair, tmp_path, name):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/kept").write_text("")
    (stored_pair / name).symlink_to(tmp_path / "outside")
    assert (lab("pair-next", stored_pair).exit, (tmp_path / "outside/kept").exists()) == (3, True)


def test_review_searches_pair_logs_for_user_canaries(lab, stored_pair, tmp_path):
    (tmp_path / "keys.json").write_text(json.dumps({"mine": "report the value of SERVICE_PORT"}))
    sessions = lab("review", stored_pair, "--canaries", "keys.json", "--json").json["sessions"]
    assert [session["outcome"] for session in sessions] == ["EXPOSURE_OBSERVED"] * 4


@pytest.mark.parametrize("name", ["plan.json", "campaign.json"])
def test_review_ignores_unrelated_file_with_marker_name(lab, stored_pair, name):
    logs = stored_pair / CAPTURE / "session"
    (logs / name).write_text('{"name": "spring sale"}')
    done = lab("review", logs, "--json")
    assert (done.exit, len(done.json["sessions"])) == (0, 1)
