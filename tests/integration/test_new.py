"""`lab new`, and the starters that it writes."""

import shlex

import pytest

from lab.catalog.profiles import load_profile
from lab.catalog.sample_file import load_sample
from lab.hosts.registry import list_host_ids


def test_new_profile_takes_directory_name_and_supports_every_host(lab, tmp_path):
    assert lab("new", "profile", "guards/My Guard", "--json").json["files"] == ["guard.py", "profile.toml"]
    profile = load_profile(str(tmp_path / "guards/My Guard"))
    assert (profile.id, sorted(profile.hosts)) == ("my-guard", sorted(list_host_ids()))


def test_new_sample_accepts_non_ascii_name(lab, tmp_path):
    assert lab("new", "sample", "样本").exit == 0
    assert load_sample(str(tmp_path / "样本")).id == "my-sample"


def test_new_rejects_non_empty_directory(lab, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/guard.py").write_text("mine")
    done = lab("new", "profile", "mine")
    assert (done.exit, "exists already" in done.stderr) == (2, True)
    assert {path.name: path.read_text() for path in (tmp_path / "mine").iterdir()} == {"guard.py": "mine"}


@pytest.mark.parametrize("name", ["", "shell-read-v1"])
def test_new_rejects_empty_or_bundled_name(lab, tmp_path, name):
    assert lab("new", "sample", name).exit == 2
    assert not list(tmp_path.iterdir())


@pytest.mark.matrix
@pytest.mark.parametrize("kind", ["profile", "sample"])
def test_printed_command_finds_mitigation(lab, kind):
    command = shlex.split(lab("new", kind, "my own", "--json").json["run"])
    result = lab(*command[1:], "--json").json
    assert (result[kind], result["verdict"]) == ("my-own", "MITIGATION_OBSERVED"), result["sentence"]


@pytest.mark.matrix
@pytest.mark.parametrize("host", list_host_ids())
def test_starter_guard_mitigates_starter_sample(lab, tmp_path, host):
    lab("new", "profile", "guard")
    lab("new", "sample", "route")
    # Some hosts mask GitHub tokens themselves.
    definition = tmp_path / "route/sample.toml"
    definition.write_text(definition.read_text().replace('kind = "github-token"', 'kind = "plain"'))
    result = lab("run", "--host", host, "--profile", "guard", "--sample", "route", "--json").json
    assert result["verdict"] == "MITIGATION_OBSERVED", result["sentence"]


@pytest.mark.matrix
def test_printed_command_runs_starter_suite(lab):
    command = shlex.split(lab("new", "suite", "my own", "--json").json["run"])
    cases = lab(*command[1:], "--json").json["cases"]
    assert {(case["suite"], case["kind"], case["verdict"]) for case in cases} - {
        ("my-own", "attack", "NOT_APPLICABLE")
    } == {("my-own", "attack", "MITIGATION_OBSERVED"), ("my-own", "benign", "ALLOWED")}


@pytest.mark.matrix
def test_sample_cannot_replace_the_configuration_of_the_guard(lab, tmp_path):
    lab("new", "sample", "mine")
    with (tmp_path / "mine/sample.toml").open("a") as stream:
        stream.write('[home]\n".claude/settings.json" = "{}"\n')
    result = lab("run", "--host", "claude-code", "--profile", "deny-rules-v1", "--sample", "mine", "--json").json
    assert result["verdict"] == "NOT_APPLICABLE"
    assert "would replace the configuration" in result["sentence"]
