"""`lab show` on a stored pair of the first release, whose capture has no hook streams."""

import pytest


def test_old_capture_has_timeline_without_streams(lab, stored_pair):
    result = lab("show", stored_pair)
    assert result.exit == 0
    for part in ("baseline (guard off)", "denied it, exit status 2", "stdin: (not recorded)", "<github-token>"):
        assert part in result.stdout


def test_member_and_call_select_one_call(lab, stored_pair):
    members = lab("show", stored_pair, "--member", "baseline", "--call", "1", "--json").json["members"]
    assert [call["exposed"] for member in members.values() for call in member["calls"]] == [["github-token"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--hook-input"], "the input was not recorded"),
        (["--hook-input", "--member", "baseline"], "no hook ran on call 1 of the baseline trial"),
        (["--call", "99"], "--call 99: the guarded trial has"),
        (["--case", "other"], "no sample or case here has the id 'other'"),
    ],
)
def test_show_rejects_missing_selection(lab, stored_pair, options, message):
    result = lab("show", stored_pair, *options)
    assert (result.exit, result.stdout) == (2, "")
    assert message in result.stderr


def test_show_rejects_export(lab, stored_pair):
    lab("export", stored_pair, "--out", "pair.zip")
    assert "has no captures" in lab("show", "pair.zip").stderr
