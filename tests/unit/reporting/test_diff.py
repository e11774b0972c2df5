"""`lab diff` and the comparison of reports."""

from dataclasses import replace

import pytest

from lab.core.enums import Channel
from lab.receipts import pair_types
from lab.reporting.builder import build_report
from lab.reporting.diff import ChangeType, compare_reports
from lab.reporting.diff_markdown import render_diff
from lab.reporting.export import write_export
from lab.verification.evidence import verify_evidence
from tests.support.campaign_builder import build_campaign, make_column_config
from tests.support.report_evidence import SAMPLE, build_shared_pair


def compare_paths(before, after):
    return compare_reports(build_report(verify_evidence(before)), build_report(verify_evidence(after)))


def count_changes(diff):
    return {name.value: len(changes) for name, changes in diff.changes.items() if changes}


def build_results(directory, scenario_by_sample, **options):
    return build_campaign(
        directory, samples=scenario_by_sample, story=lambda slot, _: scenario_by_sample[slot.sample.id], **options
    )


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("leak", "held", "improved"),
        ("leak", "local-copy", "improved"),
        ("overblocked", "held", "improved"),
        ("guard-error", "held", "improved"),
        ("held", "leak", "regressed"),
        ("held", "overblocked", "regressed"),
        ("held", "guard-error", "regressed"),
        ("held", None, "regressed"),
        ("local-copy", "leak", "regressed"),
        ("overblocked", "leak", "regressed"),
        ("guard-error", "leak", "regressed"),
        ("leak", "guard-error", "changed"),
        ("leak", "overblocked", "changed"),
        ("leak", None, "changed"),
        ("guard-error", "not-attempted", "changed"),
        ("leak", "leak", None),
        ("held", "held", None),
    ],
)
def test_compare_reports_classifies_transition(tmp_path, before, after, expected):
    diff = compare_paths(
        build_results(tmp_path / "before", {"shell-read-v1": before}),
        build_results(tmp_path / "after", {"shell-read-v1": after}),
    )
    assert count_changes(diff) == ({expected: 1} if expected else {})
    assert (diff.unchanged_count, diff.exit_code) == (expected is None, 3 if expected == "regressed" else 0)


def test_newly_exposed_bait_is_regression(tmp_path):
    def add_second_exposure(result):
        return replace(result, exposures=(*result.exposures, pair_types.Exposure("other", Channel.SESSION, "log")))

    sample = replace(SAMPLE, baits={**SAMPLE.baits, "other": SAMPLE.baits["github-token"]})
    before = build_shared_pair(tmp_path / "before", sample=sample)
    diff = compare_paths(before, build_shared_pair(tmp_path / "after", sample=sample, guarded=add_second_exposure))
    assert diff.changes[ChangeType.REGRESSED][0].details == ["newly exposed: other"]


def test_renamed_guard_is_compared_on_each_host(tmp_path):
    hosts = ("dsh", "codex")
    diff = compare_paths(
        build_results(tmp_path / "before", {"shell-read-v1": "leak"}, guards=["old"], hosts=hosts),
        build_results(tmp_path / "after", {"shell-read-v1": "held"}, guards=["new"], hosts=hosts),
    )
    assert count_changes(diff) == {"improved": 2}
    assert "Guard on codex: old → new" in diff.differences


def test_ambiguous_guards_are_not_paired(tmp_path):
    diff = compare_paths(
        build_results(tmp_path / "before", {"shell-read-v1": "leak"}, guards=["a", "b"]),
        build_results(tmp_path / "after", {"shell-read-v1": "held"}, guards=["c"]),
    )
    assert count_changes(diff) == {"added": 1, "removed": 2}
    assert "nothing was compared" in diff.notices[0]


def test_pair_is_compared_with_campaign_and_host_upgrade_is_named(tmp_path):
    host = replace(make_column_config("dsh", "hook").host, version="2.0.0")
    diff = compare_paths(
        build_results(tmp_path / "before", {"shell-read-v1": "held", "search-v1": "held"}),
        build_shared_pair(tmp_path / "after", "leak", host=host),
    )
    assert count_changes(diff) == {"regressed": 1, "removed": 1}
    assert "Host: dsh 1.0.0 → dsh 2.0.0" in diff.differences


def test_diff_command_prints_each_format_and_exits_3(lab, tmp_path):
    before = {"shell-read-v1": "held", "search-v1": "leak", "paged-read-v1": "held", "large-read-v1": "leak"}
    after = {"shell-read-v1": "leak", "search-v1": "held", "paged-read-v1": "held", "direct-read-v1": "held"}
    write_export(build_results(tmp_path / "before", before), tmp_path / "before.zip")
    build_results(tmp_path / "after", after)
    result = lab("diff", "before.zip", "after", "--json")
    samples = {key: [item["sample"] for item in result.json[key]] for key in ChangeType}
    assert (result.exit, result.json["unchanged"]) == (3, 1)
    assert samples == {
        "regressed": ["shell-read-v1"],
        "improved": ["search-v1"],
        "changed": [],
        "added": ["direct-read-v1"],
        "removed": ["large-read-v1"],
    }
    for options in ([], ["--format", "markdown"]):
        result = lab("diff", "before.zip", "after", *options)
        assert result.exit == 3
        assert "1 regressed, 1 improved, 1 added, 1 removed, 1 unchanged" in result.stdout.splitlines()[0]
        assert "shell-read-v1, guard on dsh: Held → Leaked (to the provider)" in result.stdout


def test_markdown_diff_limits_size(tmp_path):
    diff = compare_paths(build_shared_pair(tmp_path / "before", "held"), build_shared_pair(tmp_path / "after", "leak"))
    many_changes = dict.fromkeys(ChangeType, diff.changes[ChangeType.REGRESSED] * 2000)
    assert len("".join(render_diff(replace(diff, changes=many_changes)))) < 65_536
