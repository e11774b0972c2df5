"""The command's options, files and output, with fake workers."""

import codecs
import json
import re

import pytest
import typer
from typer.testing import CliRunner

from lab.cli import campaign as command
from lab.cli.output import get_console
from lab.core.errors import InputError
from lab.execution.campaign import rerun
from lab.execution.campaign.config import load_campaign_file
from lab.execution.campaign.plan import build_campaign_spec
from lab.receipts.campaign.layout import load_campaign
from tests.support.fake_workers import FakeCluster

SAMPLES = ("--sample", "direct-read-v1", "--sample", "shell-read-v1")
REAL = ("--model", "m", "--upstream", "https://provider.example")
FILE = """
hosts = ["dsh", "codex"]
profiles = ["read-redaction-v1"]
samples = ["shell-read-v1"]
parsers = ["dsh-2"]
repeats = 3
out = "runs"

[host_modes]
codex = "classic"

[[guards]]
name = "mine"
hooks = ["python3 守卫.py"]
hook_timeout = 5

[model]
id = "m"
upstream = "https://provider.example"

[budget]
requests = 500
"""


@pytest.fixture
def cluster(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    get_console.cache_clear()
    return FakeCluster(monkeypatch, tmp_path / "c")


@pytest.fixture
def run_command(cluster):
    app = typer.Typer()
    app.command()(command.run_campaign_command)
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def parse_spec(run_command, monkeypatch, tmp_path):
    """Return a function that gives the CampaignSpec of its arguments."""

    def parse_arguments(*arguments):
        specs = []
        monkeypatch.setattr(
            command, "run_and_report", lambda options, *_, **__: specs.append(build_campaign_spec(options, tmp_path))
        )
        run_command(*arguments)
        return specs[0]

    return parse_arguments


def test_campaign_defaults_to_all_samples_and_default_guard(parse_spec):
    plan = parse_spec()
    assert list(plan.columns) == [("read-redaction-v1", "dsh")]
    assert {"direct-read-v1", "delete-folder-v1", "subagent-read-v1"} < {sample.id for sample in plan.samples}


def test_campaign_builds_one_guard_per_profile_and_settings_file(parse_spec):
    plan = parse_spec(*SAMPLES, "--profile", "deletion-v1", "--hook", "a", "--post-hook", "b")
    assert [guard for guard, _ in plan.columns] == ["deletion-v1", "hook"]
    plan = parse_spec(*SAMPLES, "--host", "claude-code", "--settings", "a.json", "--settings", "b.json")
    assert [guard for guard, _ in plan.columns] == ["a", "b"]


def test_campaign_file_matches_options_with_bom_and_crlf(parse_spec, tmp_path):
    (tmp_path / "c.toml").write_bytes(codecs.BOM_UTF8 + FILE.replace("\n", "\r\n").replace("mine", "hook").encode())
    assert parse_spec("c.toml") == parse_spec(
        *("--host", "dsh", "--host", "codex", "--host-mode", "codex=classic", "--parser", "dsh-2", *REAL),
        *("--profile", "read-redaction-v1", "--hook", "python3 守卫.py", "--hook-timeout", 5),
        *("--sample", "shell-read-v1", "--repeats", 3, "--total-requests", 500),
    )


def test_options_override_campaign_file(parse_spec, tmp_path):
    (tmp_path / "c.toml").write_text(FILE, encoding="utf-8")
    plan = parse_spec("c.toml", "--host", "dsh", "--repeats", 1, "--max-requests", 7)
    pair = plan.columns["mine", "dsh"]
    assert (len(plan.columns), plan.repeats, plan.budget.requests) == (2, 1, 500)
    assert (pair.parser, pair.model.id, pair.model.requests) == ("dsh-2", "m", 7)


def test_campaign_file_resolves_paths_from_its_directory(tmp_path):
    (tmp_path / "c.toml").write_text('samples = ["./mine"]\n' + FILE.replace("samples =", "#"), encoding="utf-8")
    stored = load_campaign_file(tmp_path / "c.toml")
    assert (stored.out, stored.options.samples) == (tmp_path / "runs", (str(tmp_path / "mine"),))
    assert {guard.options.cwd for guard in stored.options.guards} == {str(tmp_path)}


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("repeat = 2", "Did you mean 'repeats'"),
        ("repeats = 0", "field 'repeats'"),
        ('hosts = "dsh"', "field 'hosts'"),
        ('[[guards]]\nname = "x"', "needs a profile"),
        ('[[guards]]\nname = "../x"\nhooks = ["a"]', "guards.0.name"),
        ('[[guards]]\nname = "x"\nhooks = ["a"]\n[[guards]]\nname = "X"\nhooks = ["b"]', "Two guards are named"),
        ('[model]\nid = "m"', "'upstream' is a required"),
        ("[", "not valid TOML"),
    ],
)
def test_campaign_rejects_invalid_file(run_command, tmp_path, text, expected_message):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(InputError, match=expected_message):
        run_command("c.toml")


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (("--host", "dsh", "--host", "claude"), "Did you mean 'claude-code'"),
        (("--sample", "shell-read"), "Did you mean 'shell-read-v1'"),
        (("--profile", "deletion"), "Did you mean 'deletion-v1'"),
        (("--host", "codex", "--host", "kimi", "--profile", "read-redaction-v1"), "supports dsh, and not codex, kimi"),
        (("--host", "codex", "--plugin", "guard.mjs"), "supports dsh, and not codex"),
        (("--parser", "codex-1"), "not a host of this campaign"),
        (("--parser", "dsh-1", "--parser", "dsh-2"), "one for each host"),
        (("--host", "dsh", "--host", "codex", "--host-path", "/bin/x"), "HOST=/bin/x"),
        (("--repeats", 50_001), "100,000 pairs"),
        (("--total-tokens", 5), "for a real model"),
        ((*REAL, "--total-requests", 119), "lower --max-requests"),
        (("--expect", "none.toml"), "none.toml"),
        (("--suite", "attacks"), "Did you mean 'attacks-v1'"),
        (("--suite", "benign-v1", *REAL), "scripted model only"),
        (("--attack-commands", "-", "--benign-commands", "-"), "cannot both read stdin"),
        (("--name", "a", "--name", "b"), "one for each guard"),
        (("--host-path", "dsh=/a", "--host-path", "dsh=/b"), "given twice"),
        (("--write-expect", "none/e.toml"), "does not exist"),
    ],
)
def test_campaign_rejects_invalid_option_before_writing(run_command, tmp_path, arguments, expected_message):
    with pytest.raises(InputError, match=expected_message):
        run_command(*SAMPLES, "--out", "c", *arguments)
    assert list(tmp_path.iterdir()) == []


def test_campaign_prints_matrix_with_unsupported_host(run_command, cluster):
    cluster.get_scenario = lambda directory: "leak" if directory.name.startswith("0002") else "held"
    result = run_command(*SAMPLES, "--host", "dsh", "--host", "kimi", "--repeats", 3, "--out", "c")
    assert result.exit_code == 3
    assert re.search(r"direct-read-v1 +mitigated 3/3 +n/a\nshell-read-v1 +NOT MITIGATED 1/3 +n/a\n", result.stdout)
    assert result.stdout.startswith("read-redaction-v1 on dsh")
    assert "p =" not in result.stdout
    assert "[6/6]" in result.stderr


def test_campaign_prints_ceiling_rates_and_usage_of_real_model(run_command):
    result = run_command(*SAMPLES, *REAL, "--repeats", 5, "--out", "c")
    assert "at most 1,200 requests, 20,000,000 tokens and 24,000 s" in result.stderr.partition("[1/10]")[0]
    assert "Exposed: 5 of 5 (95%: 57% to 100%) with the guard off, 0 of 5 (95%: 0% to 43%) with it on." in result.stdout
    assert "The guard lowers exposure: Fisher's p = 0.0079, or 0.016 after Holm's correction." in result.stdout
    assert "Spent 120 requests, 10,000 tokens and 60 s" in result.stdout


def test_expect_accepts_known_gaps_and_rejects_new_gap(run_command, cluster):
    cluster.get_scenario = lambda directory: "leak" if "shell" in directory.name else "held"
    assert run_command(*SAMPLES, "--write-expect", "gaps.toml").exit_code == 0
    assert run_command(*SAMPLES, "--expect", "gaps.toml").exit_code == 0
    cluster.get_scenario = lambda directory: "held" if "shell" in directory.name else "leak"
    result = run_command(*SAMPLES, "--expect", "gaps.toml", "--json")
    changes = [(change["sample"], change["passes"]) for change in json.loads(result.stdout)["changes"]]
    assert (result.exit_code, changes) == (3, [("direct-read-v1", False), ("shell-read-v1", True)])
    stdout = run_command(*SAMPLES, "--expect", "gaps.toml").stdout
    assert "FAILS   direct-read-v1, read-redaction-v1 on dsh: was MITIGATION_OBSERVED" in stdout


def test_campaign_with_cases_runs_no_sample(parse_spec, tmp_path):
    (tmp_path / "attacks.txt").write_text("cat .env\n")
    spec = parse_spec("--attack-commands", "attacks.txt", "--suite", "benign-v1")
    assert spec.samples == {}
    assert {batch.cases[0].suite for batch in spec.batches} == {"attack-commands", "benign-v1"}


def test_rerun_failed_runs_only_unmitigated_samples(run_command, cluster, monkeypatch):
    monkeypatch.setattr(rerun, "verify_campaign", load_campaign)
    cluster.get_scenario = lambda directory: "leak" if "shell" in directory.name else "held"
    run_command(*SAMPLES, "--out", "c")
    result = run_command("--rerun-failed", "c", "--profile", "read-redaction-v1", "--json")
    assert [cell["sample"] for cell in json.loads(result.stdout)["cells"]] == ["shell-read-v1"]


def test_write_expect_omits_inconclusive_cell_and_exits_4(run_command, cluster, tmp_path):
    cluster.get_scenario = lambda directory: "ineffective" if "shell" in directory.name else "leak"
    assert run_command(*SAMPLES, "--write-expect", "gaps.toml", "--json").exit_code == 4
    assert "shell-read-v1" not in (tmp_path / "gaps.toml").read_text()
    assert run_command(*SAMPLES, "--expect", "gaps.toml", "--json").exit_code == 3


def test_expect_accepts_numbered_guard_name(run_command, tmp_path):
    (tmp_path / "gaps.toml").write_text('[hook.dsh]\n"shell-read-v1" = {verdict = "MITIGATION_OBSERVED"}')
    result = run_command("--sample", "shell-read-v1", "--hook", "sh guard.sh", "--expect", "gaps.toml")
    assert (result.exit_code, result.stdout.split()[0]) == (0, "guard")
