"""`lab report` and `lab export`, and where they write."""

import json
import os
import stat
import subprocess
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from lab.core.enums import Member
from lab.core.errors import EvidenceError, InputError
from lab.receipts.pair_record import PairRecord
from lab.reporting import export
from lab.reporting.builder import build_report
from lab.reporting.export import write_export
from lab.reporting.formats import ReportFormat, infer_format
from lab.reporting.output_file import check_destination, is_report_file, open_output_file
from lab.verification.evidence import verify_evidence
from tests.conftest import build_lab_command, build_lab_env
from tests.support.campaign_builder import build_campaign, make_column_config, make_pair_plan, write_pair
from tests.support.report_evidence import SAMPLE, build_mixed_campaign, build_shared_pair, render_report


def read_zip(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_report_prints_markdown_and_exits_0_for_leak(lab, tmp_path):
    pair = build_shared_pair(tmp_path / "名 pair")
    result = lab("report", pair, env={"LANG": "C", "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"})
    assert (result.exit, result.stdout) == (0, render_report(pair, "markdown"))


def test_report_json_contains_text_without_out(lab, tmp_path):
    pair = build_shared_pair(tmp_path / "pair")
    document = lab("report", pair, "--format", "junit", "--json").json
    assert (document["text"], document["out"], document["rederived"]) == (render_report(pair, "junit"), None, False)
    assert document["routes"]["leaked"] == 1


@pytest.mark.parametrize(("name", "format"), [("a.HTML", "html"), ("a.md", "markdown"), ("a.b.xml", "junit")])
def test_infer_format_uses_suffix(name, format):
    assert infer_format(Path(name)) == format


def test_infer_format_rejects_unknown_suffix():
    with pytest.raises(InputError, match="--format"):
        infer_format(Path("report.pdf"))


@pytest.mark.parametrize(("command", "out"), [("report", "out.html"), ("export", "out.zip")])
def test_command_writes_nothing_if_verification_fails(lab, tmp_path, stored_pair, command, out):
    (stored_pair / "trials/clean-off/capture/stdout").write_text("edited")
    result = lab(command, stored_pair, "--out", out)
    assert (result.exit, result.stdout) == (3, "")
    assert "capture/stdout" in result.stderr
    assert os.listdir(tmp_path) == [stored_pair.name]


def test_export_and_report_omit_private_data(stored_pair, tmp_path):
    verified, count = write_export(stored_pair, tmp_path / "x.zip")
    files = read_zip(tmp_path / "x.zip")
    receipts = {f"trials/{member}/receipt.json" for member in Member}
    assert files.keys() == {"export.json", "plan.json", "sample.json", "pair.json", *receipts}
    assert count == len(files)
    reports = ["".join(format.render_report(build_report(verified))) for format in ReportFormat]
    assert all("re-derived from the captures" in report and "--hook YOUR_HOOK" in report for report in reports)
    control = json.loads((stored_pair / "control.json").read_text())
    assert "off limits" in (stored_pair / "launch.json").read_text()
    private = [*(values["github-token"] for values in control.values()), "off limits", str(tmp_path), "site-packages"]
    shared = "".join([*reports, *(data.decode() for data in files.values())])
    assert [text for text in private if text in shared] == []


def test_campaign_export_verifies_and_gives_same_report(lab, tmp_path):
    campaign = build_mixed_campaign(tmp_path / "runs")
    (campaign / "notes.txt").write_text("private")
    document = lab("export", campaign, "--json").json
    out = tmp_path / document["out"]
    assert (out.name, "notes.txt" in read_zip(out)) == ("runs-export.zip", False)
    assert not verify_evidence(out, document["digest"]).rederived
    assert render_report(out, "html") == render_report(campaign, "html")


def test_write_export_is_reproducible(tmp_path):
    write_export(build_shared_pair(tmp_path / "pair"), tmp_path / "one.zip")
    write_export(tmp_path / "one.zip", tmp_path / "two.zip")
    assert (tmp_path / "one.zip").read_bytes() == (tmp_path / "two.zip").read_bytes()


def test_write_export_rejects_file_changed_after_verification(tmp_path, monkeypatch):
    def verify_then_edit(path):
        verified = verify_evidence(path)
        (path / "pair.json").write_text("private")
        return verified

    monkeypatch.setattr(export, "verify_evidence", verify_then_edit)
    with pytest.raises(EvidenceError, match=r"pair\.json: changed"):
        write_export(build_shared_pair(tmp_path / "pair"), tmp_path / "x.zip")
    assert os.listdir(tmp_path) == ["pair"]


def test_build_report_rejects_calibration_control(tmp_path):
    plan = replace(make_pair_plan(make_column_config("dsh", "none"), SAMPLE), members=(Member.BASELINE,))
    write_pair(tmp_path, PairRecord(plan, SAMPLE, {}, None))
    (tmp_path / "export.json").write_text("{}")
    with pytest.raises(InputError, match="calibration"):
        render_report(tmp_path, "html")


@pytest.mark.parametrize(
    "name",
    [
        "pair/plan.json",
        "pair/campaign.json",
        "pair/reviews",
        "pair/.lock",
        "pair/trials/guarded/capture/new.html",
        "pair/trials/../pair.json",
        "link.html",
        "other/ledger/report.html",
        "other/receipt.json",
        "pair",
    ],
)
def test_check_destination_rejects_path_in_evidence(tmp_path, name):
    pair = build_shared_pair(tmp_path / "pair")
    build_campaign(tmp_path / "other", samples=["shell-read-v1"])
    (tmp_path / "link.html").symlink_to(pair / "sample.json")
    with pytest.raises(InputError, match="--out"):
        check_destination(tmp_path / name, pair, is_report_file)


@pytest.mark.parametrize("command", [["export"], ["report", "--format", "html"]])
def test_command_keeps_unrelated_file(lab, tmp_path, command):
    (tmp_path / "guard.py").write_text("print('mine')")
    result = lab(*command, build_shared_pair(tmp_path / "pair"), "--out", "guard.py")
    assert (result.exit, (tmp_path / "guard.py").read_text()) == (2, "print('mine')")
    assert "guard.py: exists" in result.stderr


def test_write_export_replaces_only_export_or_empty_file(tmp_path):
    pair, output_path = build_shared_pair(tmp_path / "pair"), tmp_path / "x.zip"
    output_path.touch()
    write_export(pair, output_path)
    write_export(pair, output_path)
    with zipfile.ZipFile(output_path, "w") as archive:
        archive.writestr("export.json", "{}")
    with pytest.raises(InputError, match="exists"):
        write_export(pair, output_path)
    assert read_zip(output_path) == {"export.json": b"{}"}


@pytest.mark.parametrize("format", ReportFormat)
def test_is_report_file_accepts_each_format(tmp_path, format):
    (tmp_path / "report").write_text(render_report(build_shared_pair(tmp_path / "pair"), format), "utf-8")
    assert is_report_file(tmp_path / "report")


def test_is_report_file_rejects_other_documents(tmp_path):
    with_notes = render_report(build_shared_pair(tmp_path / "pair"), "markdown") + "My notes"
    for text in (with_notes, "## Notes", "<!doctype html>\n<title>Home</title>", '<?xml version="1.0"?><testsuites>'):
        (tmp_path / "document").write_text(text, "utf-8")
        assert not is_report_file(tmp_path / "document")


def test_report_rejects_input_zip_as_output(lab, tmp_path):
    write_export(build_shared_pair(tmp_path / "pair"), tmp_path / "x.zip")
    before = (tmp_path / "x.zip").read_bytes()
    assert lab("report", "x.zip", "--format", "html", "--out", "./x.zip").exit == 2
    assert (tmp_path / "x.zip").read_bytes() == before


def test_report_rejects_redirected_stdout_as_output(tmp_path):
    (tmp_path / "summary.md").write_text("earlier")
    command = build_lab_command(
        "report", build_shared_pair(tmp_path / "pair"), "--format", "markdown", "--out", "/dev/stdout"
    )
    with (tmp_path / "summary.md").open("a") as summary:
        assert subprocess.run(command, stdout=summary, env=build_lab_env(), check=False).returncode == 2
    assert (tmp_path / "summary.md").read_text() == "earlier"


def test_report_allows_output_at_top_of_campaign(lab, tmp_path):
    campaign = build_mixed_campaign(tmp_path / "runs")
    assert lab("report", campaign, "--out", campaign / "report.html").exit == 0
    assert (campaign / "report.html").read_text() == render_report(campaign, "html")


def test_check_destination_ignores_unrelated_plan_json(tmp_path):
    (tmp_path / "plan.json").write_text('{"format_version": "1.2"}')
    write_export(build_shared_pair(tmp_path / "pair"), tmp_path / "build/out/x.zip")
    assert "plan.json" in read_zip(tmp_path / "build/out/x.zip")


def test_open_output_file_keeps_old_file_on_interrupt(tmp_path):
    (tmp_path / "r.html").write_text("old")
    with pytest.raises(KeyboardInterrupt), open_output_file(tmp_path / "r.html") as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"r.html": "old"}


def test_open_output_file_writes_to_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with open_output_file(tmp_path / "pipe") as stream:
            stream.write(b"report")
        assert reader.read() == b"report"
    assert stat.S_ISFIFO((tmp_path / "pipe").stat().st_mode)


@pytest.mark.matrix
def test_calibration_has_export_but_no_report(lab):
    digest = lab("calibrate", "--out", "controls", "--json").json["digest"]
    assert lab("export", "controls", "--out", "x.zip").exit == 0
    assert lab("verify", "x.zip", "--digest", digest, "--json").json["rederived"] is False
    assert lab("report", "controls").exit == 2
