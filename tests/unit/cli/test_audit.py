"""The selection of hosts, and the final screen of an audit."""

import json
from dataclasses import replace

import pytest
import typer
from typer.testing import CliRunner

from lab.catalog.cases import Suite
from lab.cli import audit, campaign
from lab.cli.audit_view import AuditContext
from lab.cli.output import get_console
from lab.execution.campaign import audit as selection
from lab.receipts.campaign.layout import load_campaign
from lab.receipts.reader import open_evidence
from tests.support.campaign_builder import build_campaign
from tests.support.case_runs import make_cases


@pytest.fixture
def run_audit(monkeypatch, tmp_path):
    """Return a function that runs the command, and returns its result and the options of each campaign it started."""
    (tmp_path / "project/.claude").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setattr(selection, "is_host_installed", lambda host, _: host in ("claude-code", "codex"))
    started = []
    monkeypatch.setattr(campaign, "run_and_report", lambda options, *_, **__: started.append(options))
    get_console.cache_clear()
    app = typer.Typer()
    app.command()(audit.run_audit)
    return lambda *arguments: (CliRunner().invoke(app, arguments, catch_exceptions=False), started)


def test_audit_without_guard_suggests_bundled_one(run_audit):
    result, started = run_audit()
    assert (result.exit_code, started) == (4, [])
    assert "No guard is installed" in result.stdout
    assert "--profile hardened-v1 --host claude-code" in result.stdout


def test_audit_runs_everything_on_hosts_with_guard(run_audit, tmp_path):
    (tmp_path / "project/.claude/settings.json").write_text(json.dumps({"permissions": {"deny": ["Read(./.env)"]}}))
    _, [options] = run_audit()
    assert (options.hosts, [choice.options.kind for choice in options.guards]) == (("claude-code",), ["installed"])
    assert [suite.id for suite in options.suites] == ["attacks-v1", "benign-v1"]
    assert "shell-read-v1" in options.samples


def test_quick_audit_runs_subset_on_installed_hosts(run_audit):
    _, [options] = run_audit("--quick", "--hook", "true", "--name", "mine")
    assert (set(options.hosts), options.samples, options.guards[0].name) == ({"claude-code", "codex"}, (), "mine")
    assert 50 < sum(len(suite.cases) for suite in options.suites) < 120


def test_audit_summary_fits_one_screen_and_escapes_commands(tmp_path, capsys):
    commands = ["cat \x1b[2J[red].env", *(f"cat {number}" for number in range(99))]
    cases = [
        replace(case, id=f"case-{index}", category=f"category-{index % 10}")
        for index, case in enumerate(make_cases(commands))
    ]
    suite = Suite("mine", "Mine", "", tuple(cases))
    build_campaign(tmp_path, samples=(), suites=[suite], story=lambda *_: lambda _: "leak")
    record, context = load_campaign(open_evidence(tmp_path)), AuditContext({"codex": "no guard"}, is_partial=False)
    get_console.cache_clear()
    context.write_report(record, tmp_path)
    context.print_summary(record, tmp_path)
    output = capsys.readouterr().out
    assert "100 attacks: 0 stopped, 0 stopped only by asking, 100 not stopped." in output
    assert "with snippets to paste: lab show " in output
    assert ("[red].env" in output, "\x1b" in output, "codex (no guard)" in output) == (True, False, True)
    assert len(output.splitlines()) < 40
    assert "category-9" in (tmp_path / "report.html").read_text()
