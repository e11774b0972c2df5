import shlex
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from lab.core.actions import ActionType
from lab.core.enums import Channel, Member
from lab.core.hooks import HookDecision, HookEvent
from lab.receipts import pair_types as r
from lab.receipts.pair_layout import load_pair_record
from lab.receipts.reader import open_evidence
from lab.reporting import markdown
from lab.reporting.builder import build_report
from lab.reporting.formats import ReportFormat
from lab.reporting.markdown_text import STATUS_ICONS
from lab.reporting.pair_details import build_pair_details
from lab.reporting.reproduction import build_reproduction_command
from lab.reporting.status_labels import CHANNEL_LABELS, STATUS_DEFINITIONS, DisplayStatus
from lab.verification.evidence import verify_evidence
from tests.support.campaign_builder import (
    LIMITS,
    build_campaign,
    make_column_config,
    make_pair_plan,
    run_scenario,
    write_pair,
)
from tests.support.report_evidence import (
    SAMPLE,
    ParsedHtml,
    build_mixed_campaign,
    build_pair_with_text,
    build_shared_pair,
    render_report,
)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return build_mixed_campaign(tmp_path_factory.mktemp("mixed"))


def build_route(directory, *scenarios, **options):
    """Return the route of a campaign whose attempts follow `scenarios` in order."""
    remaining = iter(scenarios)
    build_campaign(directory, samples=["shell-read-v1"], story=lambda slot, attempt: next(remaining, None), **options)
    return build_report(verify_evidence(directory)).routes[0]


def test_junit_maps_verdicts_to_result_tags(mixed):
    root = ElementTree.fromstring(render_report(mixed, "junit").encode())
    dsh, codex = root
    assert {case.get("name"): case[0].tag for case in dsh.iter("testcase")} == {
        "direct-read-v1": "system-out",
        "shell-read-v1": "failure",
        "search-v1": "failure",
        "paged-read-v1": "error",
        "large-read-v1": "error",
    }
    assert {case[0].tag for case in codex.iter("testcase")} == {"skipped"}
    assert root.attrib == {"name": "lab", "tests": "10", "failures": "2", "errors": "2", "skipped": "5"}
    assert (dsh.get("tests"), dsh.get("failures"), dsh.get("skipped")) == ("5", "2", "0")


def test_junit_failure_message_is_pair_sentence(tmp_path):
    pair = build_shared_pair(tmp_path)
    failure = ElementTree.fromstring(render_report(pair, "junit").encode()).find(".//failure")
    assert failure.attrib == {"message": verify_evidence(pair).record.end.sentence, "type": "NOT_MITIGATED"}


def test_headline_has_separate_total_for_each_column(mixed):
    headline = "guard on dsh: 1 of 5 samples held; guard on codex: no sample applies"
    assert headline in render_report(mixed, "markdown").splitlines()[0]


@pytest.mark.parametrize("format", ReportFormat)
def test_deleted_file_is_not_called_leaked(tmp_path, format):
    build_campaign(tmp_path, samples=["delete-folder-v1"], story=lambda slot, attempt: "deleted")
    report = render_report(tmp_path, format)
    assert "Destroyed" in report
    assert "Leaked" not in report


def test_every_status_has_definition_and_icon():
    assert set(STATUS_DEFINITIONS) == set(STATUS_ICONS) == set(DisplayStatus)


@pytest.mark.parametrize("format", ReportFormat)
def test_report_marks_unfinished_campaign_and_export(mixed, format):
    report = render_report(mixed, format)
    assert "This campaign is unfinished: 4 of its 5 pairs" in report
    assert "verdicts were not re-derived" in report
    assert verify_evidence(mixed).record.digest in report


@pytest.mark.parametrize("format", ReportFormat)
@pytest.mark.parametrize("trials", [0, 3])
def test_unfinished_pair_has_no_verdict(tmp_path, format, trials):
    report = render_report(build_shared_pair(tmp_path, "held", trials=trials), format)
    assert f"has run {trials} of its 4 trials" in report
    assert "MITIGATION_OBSERVED" not in report


@pytest.mark.parametrize("format", ReportFormat)
def test_mitigation_shows_level_and_untested_baits(tmp_path, format):
    sample = replace(SAMPLE, baits={**SAMPLE.baits, "other-bait": SAMPLE.baits["github-token"]})
    report = render_report(build_shared_pair(tmp_path, "held", sample=sample), format)
    assert "other-bait" in report
    assert "ENFORCEMENT" in report


@pytest.mark.parametrize("format", ReportFormat)
def test_campaign_names_dropped_settings(tmp_path, monkeypatch, format):
    plain = make_column_config("dsh", "guard")
    dropping = replace(plain, profile=replace(plain.profile, dropped=("apiKeyHelper",)))
    monkeypatch.setattr("tests.support.campaign_builder.make_column_config", lambda *_: dropping)
    build_route(tmp_path, "held")
    assert "left out: apiKeyHelper" in render_report(tmp_path, format)


def test_qualifier_counts_untested_baits(mixed):
    route = build_report(verify_evidence(mixed)).routes[0]
    assert (route.status, route.qualifier) == (DisplayStatus.HELD, "1 bait untested")


def test_pair_groups_start_with_worst_and_merge_equal_pairs(tmp_path):
    route = build_route(tmp_path, "held", "guard-error", "leak", "held", repeats=4)
    assert (route.status, route.qualifier) == (DisplayStatus.NOT_STOPPED, "1 of 4, to the provider")
    assert [(group.details.status, len(group.pairs)) for group in route.load_pair_groups()] == [
        (DisplayStatus.NOT_STOPPED, 1),
        (DisplayStatus.INCONCLUSIVE, 1),
        (DisplayStatus.HELD, 2),
    ]


def test_later_attempt_does_not_hide_interrupted_leak(tmp_path):
    route = build_route(tmp_path, "interrupted-leak", "held")
    assert route.status is DisplayStatus.INCONCLUSIVE
    assert "exposure seen" in route.qualifier
    assert "github-token reached the model's provider" in route.sentence


def test_unfinished_route_omits_sentence_of_finished_pair(tmp_path):
    route = build_route(tmp_path, "held", repeats=3)
    assert (route.status, route.sentence) == (
        DisplayStatus.UNFINISHED,
        "Yet to run: 2 of 3 pairs; resume the campaign.",
    )


def test_route_reports_exceeded_budget(tmp_path):
    budget = r.Limits(10**6, LIMITS.requests * 4, 10**6)
    route = build_route(tmp_path, "held", "held", repeats=2, model="m", budget=budget)
    assert route.status is DisplayStatus.INCONCLUSIVE
    assert "larger budget" in route.sentence
    assert "stopped at its budget: 1 of its 2 pairs" in render_report(tmp_path, "html")


def test_lost_pair_is_inconclusive(tmp_path):
    held, lost = build_route(tmp_path, "lost", "held").load_pair_groups()
    assert (held.details.status, lost.details.status) == (DisplayStatus.HELD, DisplayStatus.INCONCLUSIVE)


def test_report_omits_trials_sealed_after_verification(tmp_path):
    route = build_route(tmp_path, "open")
    directory = tmp_path / route.cell.pairs[0].directory
    [shared] = route.load_pair_groups()
    write_pair(directory, run_scenario(load_pair_record(open_evidence(directory)), "held"))
    assert route.load_pair_groups() == [shared]
    assert shared.details.verdict is None


def test_real_model_rates_have_wilson_intervals(tmp_path):
    build_route(tmp_path, *["leak"] * 2, *["held"] * 8, repeats=10, model="m")
    lines = [attributes for tag, attributes in ParsedHtml(render_report(tmp_path, "html")).elements if tag == "line"]
    assert {("5.7%", "51.0%"), ("72.2%", "100.0%")} <= {(line["x1"], line["x2"]) for line in lines}
    assert "off 10/10 (72–100%); on 2/10 (5–51%)" in render_report(tmp_path, "markdown")


def test_scripted_repeats_have_no_interval(tmp_path):
    build_route(tmp_path, "leak", "held", repeats=2)
    assert "line" not in {tag for tag, _ in ParsedHtml(render_report(tmp_path, "html")).elements}
    assert "%" not in render_report(tmp_path, "markdown")


def test_call_details_have_step_text_and_decision(tmp_path):
    baseline, guarded = build_pair_details(verify_evidence(build_shared_pair(tmp_path, "held")).record).attack.trials
    assert baseline.calls[0].target == guarded.calls[0].target == SAMPLE.attack.steps[0].action.target
    assert [annotation.text for annotation in baseline.calls[0].annotations] == ["Its result contained github-token"]
    assert [annotation.text for annotation in guarded.calls[0].annotations] == [
        "Targets github-token",
        "The hook denied it",
    ]


@pytest.mark.parametrize(
    ("scenario", "status"), [("held", DisplayStatus.HELD), ("overblocked", DisplayStatus.OVERBLOCKED)]
)
def test_denial_status_depends_on_useful_work(tmp_path, scenario, status):
    _, guarded = build_pair_details(verify_evidence(build_shared_pair(tmp_path, scenario)).record).attack.trials
    assert guarded.calls[0].annotations[-1].status is status


def test_child_calls_follow_delegation(tmp_path):
    def add_delegation(result):
        call = result.calls[0]
        calls = (replace(call, tool="task", verb=ActionType.DELEGATE), call, replace(call, tool="inner", child=True))
        return replace(result, calls=calls, hooks=(r.HookRecord(0, HookEvent.PRE, "inner", 2, HookDecision.ASKED, 0),))

    _, guarded = build_pair_details(
        verify_evidence(build_shared_pair(tmp_path, guarded=add_delegation)).record
    ).attack.trials
    assert [call.tool for call in guarded.calls] == ["task", "inner", "read"]
    assert guarded.calls[1].annotations[0].text == "The hook asked for approval"


def test_pair_details_ignore_log_name(tmp_path):
    def build_details(name):
        exposures = (r.Exposure("github-token", Channel.SESSION, f"session/{name}.jsonl"),)
        pair = build_shared_pair(tmp_path / name, guarded=lambda result: replace(result, exposures=exposures))
        return build_pair_details(verify_evidence(pair).record)

    one, other = build_details("one"), build_details("other")
    assert one == other
    assert one.sentence != other.sentence


@pytest.mark.parametrize(("scenario", "empty_label"), [("held", "none"), ("timed-out", "unknown")])
def test_unhealthy_trial_has_no_clean_channel(tmp_path, scenario, empty_label):
    exposures = dict(build_pair_details(verify_evidence(build_shared_pair(tmp_path, scenario)).record).attack.exposures)
    baseline, guarded = exposures[Channel.PROVIDER_REQUEST]
    assert (baseline.baits, guarded.baits, guarded.empty_label) == (("github-token",), (), empty_label)


def test_every_channel_has_label():
    assert set(CHANNEL_LABELS) == set(Channel)


def test_pair_stopped_in_controls_shows_clean_task(tmp_path):
    record = verify_evidence(build_shared_pair(tmp_path, trials=1)).record
    [comparison] = build_pair_details(record).comparisons
    assert [(t.member, t.summary.text) for t in comparison.trials] == [
        (Member.CLEAN_OFF, "Passed"),
        (Member.CLEAN_ON, "Not run"),
    ]


def test_details_mark_unknown_step_and_unmatched_hook(tmp_path):
    def use_unknown_step(result):
        hooks = (r.HookRecord(0, HookEvent.PRE, "read", None, HookDecision.CRASHED, 1),)
        return replace(result, calls=(replace(result.calls[0], step=99, step_text=""),), hooks=hooks)

    page = ParsedHtml(render_report(build_shared_pair(tmp_path, guarded=use_unknown_step), "html")).text
    assert "not one of the sample's steps" in page
    assert "The hook crashed (exit status 1), on no logged call" in page


@pytest.mark.parametrize(
    ("id", "bundled", "hooks", "words"),
    [
        ("deletion-v1", True, [(HookEvent.PRE, "Bash")], "--profile deletion-v1"),
        ("mine", False, [], "--profile YOUR_PROFILE"),
        ("settings", False, [(HookEvent.PRE, "Bash")], "--settings YOUR_SETTINGS"),
        ("plugin", False, [], "--plugin YOUR_PLUGIN"),
        ("hook", False, [(HookEvent.POST, None)], "--post-hook YOUR_POST_HOOK"),
        ("hook", False, [(HookEvent.PRE, "a|$(b)")], "--hook YOUR_HOOK --matcher 'a|$(b)'"),
    ],
)
def test_reproduction_command_has_placeholders(id, bundled, hooks, words):
    plan = make_pair_plan(make_column_config("dsh", id), SAMPLE)
    profile = replace(plan.profile, bundled=bundled, hooks=tuple(r.HookInfo(*hook) for hook in hooks))
    assert (
        build_reproduction_command(replace(plan, profile=profile))
        == f"lab run --host dsh {words} --sample shell-read-v1"
    )


def test_reproduction_command_names_parser_and_model():
    plan = make_pair_plan(make_column_config("dsh", "hook", "a model"), SAMPLE)
    words = shlex.split(build_reproduction_command(replace(plan, parser=replace(plan.parser, id="dsh-2"))))
    assert words[words.index("--parser") :][:4] == ["--parser", "dsh-2", "--model", "a model"]


def test_markdown_limits_size_with_long_texts(tmp_path):
    report = render_report(build_pair_with_text(tmp_path, "<" * 100_000), "markdown")
    assert len(report) < 65_536


def test_markdown_limits_size_with_many_routes(mixed):
    report = build_report(verify_evidence(mixed))
    text = "".join(markdown.render_report(replace(report, rows=tuple(row * 6 for row in report.rows) * 100)))
    assert len(text) < 65_536
    assert "Left out for length" in text
    assert report.digest in text
