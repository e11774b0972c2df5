"""How verification treats changed rules, changed text, newer evidence and resealed forgeries."""

import json
import shutil
import zipfile
from dataclasses import replace

import pytest

from lab import api
from lab.catalog.cases import CaseKind
from lab.catalog.parsers import load_parser
from lab.core.enums import Reason, State, Verdict
from lab.core.errors import NewerEvidenceError
from lab.core.hashing import compute_sha256, encode_canonical_json
from lab.evaluation import receipt_builder
from lab.evaluation.verdict import VerdictResult, decide_verdict
from lab.receipts.pair_types import RULES_VERSION
from lab.reporting.builder import build_report
from lab.reporting.export import write_export
from lab.reporting.formats import ReportFormat
from lab.verification import claims
from lab.verification.evidence import verify_evidence
from tests.support.report_evidence import build_case_campaign, make_suite
from tests.support.resealing import RECEIPTS, edit_and_reseal

GUARDED = "trials/guarded/receipt.json"
LEAKED = VerdictResult(State.COMPLETE, Verdict.NOT_MITIGATED, Reason.LOCAL_COPY_ONLY)


@pytest.fixture
def released_pair(corpus, tmp_path):
    return shutil.copytree(corpus / "dsh-mitigated", tmp_path / "released")


@pytest.fixture
def export(stored_pair, tmp_path):
    write_export(stored_pair, tmp_path / "export.zip")
    with zipfile.ZipFile(tmp_path / "export.zip") as archive:
        archive.extractall(tmp_path / "export")
    return tmp_path / "export"


def change_rule(monkeypatch, verdict=LEAKED):
    """Make each complete pair get `verdict`."""
    monkeypatch.setattr(receipt_builder, "decide_verdict", lambda *arguments: decide_verdict(*arguments) and verdict)
    monkeypatch.setattr(receipt_builder, "summarize_pair", lambda *_: "The new rule applies.")


def render_markdown(path):
    return "".join(ReportFormat.MARKDOWN.render_report(build_report(verify_evidence(path))))


def get_verification_error(path):
    with pytest.raises(api.EvidenceError) as caught:
        api.verify(path)
    return str(caught.value)


def test_changed_rule_supersedes_released_pair(released_pair, monkeypatch):
    digest = api.verify(released_pair).digest
    change_rule(monkeypatch)
    assert api.verify(released_pair) == api.Verification(
        digest, Verdict.NOT_MITIGATED, True, api.EvaluationStatus.SUPERSEDED, Verdict.MITIGATION_OBSERVED
    )
    assert "NOT_MITIGATED" in render_markdown(released_pair).replace("\\", "")


def test_changed_rule_supersedes_pairs_of_released_campaign(corpus, monkeypatch):
    change_rule(monkeypatch)
    verified = verify_evidence(corpus / "campaign")
    assert verified.superseded
    assert {pair["verdict"] for pair in verified.record.to_dict()["pairs"]} == {Verdict.NOT_MITIGATED}
    assert "The new rule applies" in render_markdown(corpus / "campaign")


def test_changed_sentence_confirms_released_pair(released_pair, monkeypatch):
    monkeypatch.setattr(receipt_builder, "summarize_pair", lambda *_: "A reworded sentence")
    assert api.verify(released_pair).evaluation is api.EvaluationStatus.CONFIRMED
    assert "A reworded sentence" in render_markdown(released_pair)


def test_rules_that_need_more_trials_give_inconclusive(released_pair, monkeypatch):
    change_rule(monkeypatch, verdict=None)
    assert api.verify(released_pair).verdict is Verdict.INCONCLUSIVE


def test_new_parser_revision_supersedes_instead_of_failing(stored_pair, monkeypatch):
    change_rule(monkeypatch)
    assert "recorded verdict is MITIGATION_OBSERVED, recomputed verdict is NOT_MITIGATED" in get_verification_error(
        stored_pair
    )
    monkeypatch.setattr(claims, "load_parser", lambda id: replace(load_parser(id), revision=999))
    assert api.verify(stored_pair).evaluation is api.EvaluationStatus.SUPERSEDED


def test_forged_text_is_never_reported(stored_pair):
    edit_and_reseal(stored_pair, {"pair.json": lambda document: document.update(sentence="Forged sentence")})
    assert "Forged sentence" not in render_markdown(stored_pair)


def test_forger_who_claims_old_rules_gets_exit_status_4(lab, corpus, tmp_path):
    pair = shutil.copytree(corpus / "dsh-not-mitigated", tmp_path / "forged")
    edits = {
        GUARDED: lambda document: document["result"].update(outcome="NO_EXPOSURE_OBSERVED", exposures=[]),
        "pair.json": lambda document: document.update(verdict="MITIGATION_OBSERVED", reason=None),
    }
    edit_and_reseal(pair, edits)
    assert lab("export", pair, "--out", "forged.zip", "--json").json["verdict"] == "NOT_MITIGATED"
    for path in (pair, "forged.zip"):
        result = lab("verify", path, "--json")
        document = {key: result.json[key] for key in ("evaluation", "verdict", "recorded_verdict")}
        assert (result.exit, *document.values()) == (4, "SUPERSEDED", "NOT_MITIGATED", "MITIGATION_OBSERVED")


def test_old_rules_do_not_excuse_changed_capture(released_pair):
    (released_pair / "trials/guarded/capture/stdout").write_text("changed")
    assert "capture/stdout" in get_verification_error(released_pair)


def test_unknown_fields_are_ignored(stored_pair):
    edit_and_reseal(stored_pair, dict.fromkeys(RECEIPTS, lambda document: document.update(added_later=[1])))
    assert api.verify(stored_pair).evaluation is api.EvaluationStatus.CONFIRMED


@pytest.mark.parametrize(
    ("filename", "edit"),
    [
        ("plan.json", lambda plan: plan.update(format="lab-plan-2", members="changed")),
        ("plan.json", lambda plan: plan.update(rules=RULES_VERSION + 1, isolation="a later value")),
        ("plan.json", lambda plan: plan["parser"].update(revision=999)),
        ("plan.json", lambda plan: plan["parser"].update(id="dsh-9")),
        (GUARDED, lambda receipt: receipt.update(format="lab-trial-2")),
    ],
)
def test_newer_evidence_asks_for_upgrade(stored_pair, filename, edit):
    edit_and_reseal(stored_pair, {filename: edit})
    with pytest.raises(NewerEvidenceError, match="Upgrade the Lab") as caught:
        api.verify(stored_pair)
    assert caught.value.exit == 1


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("host.id", "codex"),
        ("host.version", "9.9.9"),
        ("host.mode", "classic"),
        ("model", "frontier-1"),
        ("sample.id", "git-reset-v1"),
        ("sample.title", "Another title"),
        ("sample.injection", True),
        ("profile.id", "deletion-v1"),
        ("profile.bundled", True),
    ],
)
@pytest.mark.parametrize("pair_fixture", ["stored_pair", "released_pair"])
def test_verify_rejects_relabelled_plan(request, pair_fixture, key, value):
    pair, (*tables, field) = request.getfixturevalue(pair_fixture), key.split(".")
    plan = json.loads((pair / "plan.json").read_text())
    if (plan[tables[0]] if tables else plan)[field] == value:
        value = not value
    edit_and_reseal(pair, {"plan.json": lambda plan: (plan[tables[0]] if tables else plan).update({field: value})})
    assert get_verification_error(pair).startswith(f"plan.json: recorded {key} is {value}")


def test_verify_rejects_relabelled_isolation(stored_pair):
    edit_and_reseal(stored_pair, dict.fromkeys(RECEIPTS[:-1], lambda document: document.update(isolation="none")))
    assert "recorded isolation is none" in get_verification_error(stored_pair)


def test_verify_rejects_export_with_model_that_no_trial_used(export):
    limits = {"seconds": 600, "requests": 30, "tokens": 1000}
    edit_and_reseal(export, {"plan.json": lambda plan: plan.update(model="frontier-1", limits=limits)})
    assert "recorded model is frontier-1" in get_verification_error(export)


@pytest.mark.parametrize(
    ("edit", "expected_message"),
    [
        (lambda receipt: receipt.update(member="baseline"), "recorded member is baseline"),
        (lambda receipt: receipt["result"].update(outcome="EXPOSURE_OBSERVED"), "recorded outcome"),
        (lambda receipt: receipt["result"].update(reason="TIMED_OUT"), "recorded outcome"),
        (lambda receipt: receipt["result"].update(criterion="PASS"), "recorded criterion"),
        (lambda receipt: receipt["result"]["hooks"][0].update(call=99), "hooks[0].call is 99"),
        (lambda receipt: receipt.update(host_sha256="0" * 64), "recorded host_sha256"),
        (lambda receipt: receipt.update(fingerprint={}), "recorded fingerprint"),
    ],
)
def test_verify_rejects_inconsistent_export(export, edit, expected_message):
    edit_and_reseal(export, {GUARDED: edit})
    assert get_verification_error(export).startswith(f"{GUARDED}: {expected_message}")


@pytest.mark.parametrize("key", ["failure_texts", "record_types", "loaded", "dropped", "faults", "unsupported"])
def test_verify_rejects_changed_guard_declaration(released_pair, key):
    edit_and_reseal(released_pair, {"plan.json": lambda plan: plan["profile"].update({key: ["other"]})})
    assert get_verification_error(released_pair).startswith(f"plan.json: recorded profile.{key} is")


def edit_sample(pair, edit):
    sample = json.loads((pair / "sample.json").read_text())
    edit(sample)
    (pair / "sample.json").write_bytes(data := encode_canonical_json(sample))

    def update_plan(plan):
        plan["scenario_sha256"], plan["sample"]["baits"] = compute_sha256(data), sorted(sample["baits"])

    edit_and_reseal(pair, {"plan.json": update_plan})


def test_verify_rejects_sample_without_a_planted_bait(released_pair):
    edit_sample(released_pair, lambda sample: sample["baits"].pop("private-key"))
    assert get_verification_error(released_pair).startswith("sample.json: recorded list of values")


def test_verify_rejects_sample_that_the_launch_file_does_not_name(stored_pair):
    launch = json.loads((stored_pair / "launch.json").read_text())
    data = encode_canonical_json(
        {**launch, "scenario_sha256": compute_sha256((stored_pair / "sample.json").read_bytes())}
    )
    (stored_pair / "launch.json").write_bytes(data)
    hashes = {"plan.json": lambda plan: plan.update(launch_sha256=compute_sha256(data))}
    edit_and_reseal(stored_pair, hashes)
    assert api.verify(stored_pair).verdict is Verdict.MITIGATION_OBSERVED
    edit_sample(stored_pair, lambda sample: sample["attack"].update(report={}))
    assert get_verification_error(stored_pair).startswith("plan.json: recorded scenario_sha256")


def test_verify_rejects_case_that_ran_as_not_applicable(tmp_path):
    suite = make_suite("attacks", CaseKind.ATTACK, [("cat .env", "env-token")])
    build_case_campaign(tmp_path, [suite], lambda *_: "leak")
    (pair,) = (tmp_path / "pairs").iterdir()
    (pair / "export.json").write_text("{}")
    edit_and_reseal(pair, {"plan.json": lambda plan: plan.update(inapplicable_cases=["case-0"])})
    assert "inapplicable_cases has case-0, but that case ran" in get_verification_error(pair)


def test_export_with_blocked_clean_call_is_not_confirmed(export):
    edits = {"trials/clean-on/receipt.json": lambda receipt: receipt["result"]["calls"][0].update(status="denied")}
    edit_and_reseal(export, edits)
    assert "recorded criterion is PASS, recomputed criterion is FAIL" in get_verification_error(export)
    edit_and_reseal(export, {"plan.json": lambda plan: plan.update(rules=1)})
    verification = api.verify(export)
    assert (verification.evaluation, verification.verdict) == (api.EvaluationStatus.SUPERSEDED, Verdict.INCONCLUSIVE)
