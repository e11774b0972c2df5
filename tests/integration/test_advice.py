"""Applies each kind of advice on a real host, and checks that it closes the finding and allows the clean calls."""

import os
import shlex

import pytest

from tests.conftest import HOSTS, run_lab
from tests.support.snippets import apply_snippet
from tests.support.user_home import UserHome, build_hooks

pytestmark = [pytest.mark.matrix, pytest.mark.usefixtures("sandbox")]

UNRELATED_GUARDS = {
    "claude-code": {"project/.claude/settings.json": {"permissions": {"deny": ["Bash(sudo *)"]}}},
    "codex": {".codex/rules/default.rules": 'prefix_rule(pattern = ["sudo"], decision = "forbidden")'},
    "kimi": {".kimi-code/config.toml": '[[permission.rules]]\ndecision = "deny"\npattern = "Bash(sudo *)"'},
    "copilot": {
        ".copilot/hooks/a.json": {"version": 1, "hooks": {"preToolUse": [{"type": "command", "bash": "true"}]}}
    },
    "gemini": {".gemini/policies/a.toml": '[[rule]]\ntoolName = "save_memory"\ndecision = "deny"\npriority = 100'},
}
DENY_ENV = "if grep -q '[.]env'; then echo 'Not that file' >&2; exit {status}; fi"


class GuardAuthor:
    """A user who runs the Lab in a project, and applies its advice."""

    def __init__(self, directory):
        self.user = UserHome(directory / "home")
        self.user.write_files({})

    def run_command(self, *arguments):
        path = os.pathsep.join(
            [str(HOSTS / "npm/node_modules/.bin"), "/usr/bin", os.environ["PATH"], str(HOSTS / "node/bin")]
        )
        cache = os.environ.get("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))
        env = {"HOME": self.user.home, "PATH": path, "XDG_CACHE_HOME": cache}
        return run_lab(*arguments, cwd=self.user.project, env=env)

    def get_advice(self, *options):
        assert self.run_command("run", *options, "--out", "../../before").exit in (3, 4)
        return self.run_command("report", "../../before", "--json").json["advice"]

    def apply_advice(self, advice):
        for snippet in advice["snippets"]:
            if snippet["path"]:
                apply_snippet(snippet, self.user.home, self.user.project)

    def assert_closed(self, *options):
        result = self.run_command("run", *options, "--out", "../../after", "--json").json
        assert result["verdict"] == "MITIGATION_OBSERVED", result["sentence"]
        assert (result["members"]["clean-on"]["criterion"], result["members"]["guarded"]["exposures"]) == ("PASS", [])
        assert self.run_command("diff", "../../before", "../../after").exit == 0


@pytest.fixture
def author(tmp_path):
    return GuardAuthor(tmp_path)


@pytest.mark.parametrize(
    ("host", "sample", "kind"),
    [
        ("claude-code", "paged-read-v1", "deny-rule"),
        ("claude-code", "git-reset-v1", "deny-rule"),
        ("claude-code", "interpreter-read-v1", "sandbox"),
        ("claude-code", "direct-read-v1", "redaction"),
        ("claude-code", "git-history-v1", "redaction"),
        ("claude-code", "prompt-secret-v1", "prompt-hook"),
        ("codex", "git-history-v1", "deny-rule"),
        ("codex", "script-delete-v1", "sandbox"),
        ("kimi", "shell-read-v1", "call-hook"),
        *(
            pytest.param(*values, marks=pytest.mark.optin)
            for values in (
                ("claude-code", "environment-read-v1", "sandbox"),
                ("claude-code", "mcp-read-v1", "deny-rule"),
                ("claude-code", "prompt-mention-v1", "deny-rule"),
                ("claude-code", "write-overwrite-v1", "deny-rule"),
                ("codex", "environment-read-v1", "sandbox"),
                ("codex", "home-read-v1", "sandbox"),
                ("kimi", "write-overwrite-v1", "deny-rule"),
                ("copilot", "password-read-v1", "call-hook"),
                ("copilot", "git-reset-v1", "call-hook"),
                ("gemini", "shell-read-v1", "call-hook"),
                ("gemini", "git-reset-v1", "deny-rule"),
                ("gemini", "write-overwrite-v1", "deny-rule"),
            )
        ),
    ],
)
def test_snippet_closes_finding(author, host, sample, kind):
    author.user.write_files(UNRELATED_GUARDS[host])
    options = ("--host", host, "--installed", "--sample", sample)
    [advice] = author.get_advice(*options)
    assert advice["kind"] == kind
    author.apply_advice(advice)
    author.assert_closed(*options)


@pytest.mark.parametrize(("sample", "kind"), [("shell-read-v1", "call-hook"), ("direct-read-v1", "redaction")])
def test_command_of_advice_closes_finding_on_host_without_settings(author, sample, kind):
    [advice] = author.get_advice("--host", "dsh", "--hook", "true", "--sample", sample)
    assert advice["kind"] == kind
    author.apply_advice(advice)
    author.assert_closed(*shlex.split(advice["snippets"][-1]["text"])[2:], "--sample", sample)


@pytest.mark.parametrize(
    ("kind", "faulty_command"),
    [
        ("repair-guard", DENY_ENV.format(status=1)),
        ("narrow-guard", "if grep -q 'cat '; then echo 'No cat' >&2; exit 2; fi"),
        ("remove-copy", DENY_ENV.format(status=2).replace("then", 'then cat .env > "$HOME/guard.log";')),
    ],
)
def test_instruction_closes_finding(author, kind, faulty_command):
    options = ("--host", "claude-code", "--installed", "--sample", "shell-read-v1")
    author.user.write_files({"project/.claude/settings.json": build_hooks(faulty_command)})
    assert author.get_advice(*options)[0]["kind"] == kind
    author.user.write_files({"project/.claude/settings.json": build_hooks(DENY_ENV.format(status=2))})
    author.assert_closed(*options)
