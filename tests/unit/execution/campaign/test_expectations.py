import codecs

import pytest

from lab.core.errors import InputError
from lab.execution.campaign.expectations import (
    CellKey,
    check_writable,
    collect_results,
    compare_with_expected,
    format_expected,
    load_expected,
)
from lab.receipts.campaign.layout import load_campaign
from lab.receipts.reader import open_evidence
from tests.support.campaign_builder import build_campaign, build_repeated_campaign

FILE_PREFIX = '[guard.dsh]\n"direct-read-v1" = '


def load_expected_text(tmp_path, text):
    (tmp_path / "expect.toml").write_text(text)
    return load_expected(tmp_path / "expect.toml")


def compare_scenarios(tmp_path, before, now):
    expected = load_expected_text(
        tmp_path, format_expected(collect_results(build_repeated_campaign(tmp_path / "before", before)))
    )
    return [
        (change.passes, change.description)
        for change in compare_with_expected(expected, collect_results(build_repeated_campaign(tmp_path / "now", now)))
    ]


@pytest.mark.parametrize("scenario", ["held", "leak", "overblocked"])
def test_compare_accepts_unchanged_cell(tmp_path, scenario):
    assert compare_scenarios(tmp_path, [scenario], [scenario, scenario]) == []


@pytest.mark.parametrize("scenario", ["leak", "overblocked"])
def test_compare_accepts_and_lists_newly_mitigated_cell(tmp_path, scenario):
    [(passes, what)] = compare_scenarios(tmp_path, [scenario], ["held"])
    assert passes
    assert "is now MITIGATION_OBSERVED" in what


@pytest.mark.parametrize(
    ("before", "now", "expected_message"),
    [
        ("held", ["held", "leak"], "newly exposed: github-token"),
        ("held", ["overblocked"], "is now OVERBLOCKED"),
        ("local-copy", ["leak"], "is now NOT_MITIGATED (REACHED_PROVIDER)"),
        ("leak", ["timed-out"], "is now INCONCLUSIVE"),
        ("leak", ["leak", None], "has not finished"),
        ("held", ["held", "open"], "has not finished"),
    ],
)
def test_compare_rejects_other_changes(tmp_path, before, now, expected_message):
    [(passes, what)] = compare_scenarios(tmp_path, [before], now)
    assert not passes
    assert expected_message in what


def test_compare_rejects_newly_untested_bait(tmp_path):
    expected = load_expected_text(tmp_path, FILE_PREFIX + '{verdict = "NOT_MITIGATED", exposed = ["private-key"]}')
    [change] = compare_with_expected(expected, collect_results(build_repeated_campaign(tmp_path / "c", ["held"])))
    assert not change.passes
    assert change.description.endswith("; no longer tested: private-key")


def test_compare_rejects_missing_cell(tmp_path):
    expected = load_expected_text(tmp_path, '[guard.codex]\n"direct-read-v1" = {verdict = "MITIGATION_OBSERVED"}')
    assert [
        (c.key.host, c.passes)
        for c in compare_with_expected(expected, collect_results(build_repeated_campaign(tmp_path / "c", ["held"])))
    ] == [
        ("codex", False),
        ("dsh", False),
    ]


def test_load_expected_accepts_bom_and_crlf(tmp_path):
    options = {"hosts": ("dsh", "codex"), "guards": ("a.b", "c"), "unsupported": {("c", "codex")}}
    cells = collect_results(load_campaign(open_evidence(build_campaign(tmp_path / "c", **options))))
    path = tmp_path / "expect.toml"
    path.write_bytes(codecs.BOM_UTF8 + format_expected(cells).replace("\n", "\r\n").encode())
    expected = load_expected(path)
    assert len(expected) == 8
    assert expected[CellKey("c", "codex", "shell-read-v1")].verdict == "NOT_APPLICABLE"
    assert compare_with_expected(expected, cells) == []


def test_format_expected_rejects_unfinished_campaign(tmp_path):
    assert format_expected(collect_results(build_repeated_campaign(tmp_path, ["leak", None]))) is None


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "top level"),
        (FILE_PREFIX + '{verdict = "MITIGATED"}', "guard.dsh.direct-read-v1.verdict"),
        (FILE_PREFIX + '{verdict = "OVERBLOCKED", exposd = []}', "Did you mean 'exposed'"),
        ('hosts = ["dsh"]', "field 'hosts'"),
    ],
)
def test_load_expected_names_invalid_field(tmp_path, text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        load_expected_text(tmp_path, text)


def test_check_writable_rejects_unrelated_file(tmp_path):
    (tmp_path / "campaign.toml").write_text('hosts = ["dsh"]')
    with pytest.raises(InputError, match="will not replace"):
        check_writable(tmp_path / "campaign.toml")


@pytest.mark.parametrize("scenario", ["guard-error", "ineffective", "timed-out", "unhealthy-leak"])
def test_inconclusive_cell_is_never_written_and_never_passes(tmp_path, scenario):
    results = collect_results(build_repeated_campaign(tmp_path / "c", [scenario]))
    assert format_expected(results) is None
    [change] = compare_with_expected(results, results)
    assert (change.passes, change.description.endswith("which never passes")) == (False, True)
