import json
import shlex
import subprocess

import pytest

from lab.hosts.gemini.settings import allow_substitution
from tests.support.installed_guards import load_guards

POLICY = '[[rule]]\ntoolName = "run_shell_command"\ndecision = "deny"\npriority = 100\n'
USER_SETTINGS = ".gemini/settings.json"


def build_settings(command="guard", event="BeforeTool", **fields):
    return {"hooks": {event: [{"hooks": [{"type": "command", "command": command, **fields}]}]}}


@pytest.fixture
def load(tmp_path, monkeypatch):
    return lambda files, **options: load_guards("gemini", tmp_path, monkeypatch, files, **options)


@pytest.mark.parametrize(
    ("levels", "expected_commands"),
    [
        ({}, ["user"]),
        ({"project": "TRUST_FOLDER"}, ["user", "project"]),
        ({"other": "TRUST_PARENT"}, ["user", "project"]),
        ({"other": "TRUST_FOLDER"}, ["user"]),
        ({"": "TRUST_FOLDER", "project": "DO_NOT_TRUST"}, []),
    ],
)
def test_trust_selects_hooks(load, tmp_path, levels, expected_commands):
    loader, hooks = load(
        {
            USER_SETTINGS: build_settings("user"),
            f"project/{USER_SETTINGS}": build_settings("project"),
            ".gemini/trustedFolders.json": {str(tmp_path / name): level for name, level in levels.items()},
        }
    )
    assert [hook.command for hook in hooks] == expected_commands
    assert any("not trusted" in fault for fault in loader.faults) == ("project" not in expected_commands)


@pytest.mark.parametrize(
    ("files", "expected_text"),
    [
        ({USER_SETTINGS: build_settings(timeout=5)}, "milliseconds"),
        ({USER_SETTINGS: build_settings(event="PreToolUse")}, "BeforeTool and AfterTool"),
        ({USER_SETTINGS: build_settings(type="shell")}, "never runs"),
        ({USER_SETTINGS: {"hooksConfig": {"enabled": False}}}, "no hook runs"),
        ({USER_SETTINGS: "{"}, "does not start"),
        ({"project/.gemini/policies/a.toml": POLICY}, "ignores project policies"),
        ({".gemini/policies/a.toml": POLICY.replace("priority = 100", "")}, "ignores the whole file"),
    ],
)
def test_silent_failure_is_reported(load, files, expected_text):
    assert expected_text in load(files)[0].faults[0]


def test_comments_are_allowed_and_credentials_are_dropped(load):
    document = {**build_settings("echo //a"), "mcpServers": {"a": {"env": {"API_KEY": "abcd1234efgh5678"}}}}
    loader, hooks = load({USER_SETTINGS: f"// A comment.\r\n{json.dumps(document)} /* Another. */"})
    assert ([hook.command for hook in hooks], loader.faults) == (["echo //a"], [])
    assert "abcd1234" not in str(loader.files)


def test_hook_keeps_name_by_which_it_is_disabled(load):
    loader, _ = load({USER_SETTINGS: build_settings("guard.sh")})
    assert json.loads(loader.build_attachment().settings)["hooks"]["BeforeTool"][0]["hooks"][0]["name"] == "guard.sh"


def test_rule_for_another_mode_is_unsupported(load):
    assert load({".gemini/policies/a.toml": f'{POLICY}modes = ["default"]'})[0].unsupported


@pytest.mark.parametrize("is_enabled", [True, False])
def test_enabled_extension_is_loaded(load, tmp_path, is_enabled):
    overrides = [] if is_enabled else [f"!{tmp_path}/*"]
    _, hooks = load(
        {
            ".gemini/extensions/e/gemini-extension.json": {"name": "e", "version": "1.0.0"},
            ".gemini/extensions/e/hooks/hooks.json": build_settings("${extensionPath}/guard"),
            ".gemini/extensions/extension-enablement.json": {"e": {"overrides": overrides}},
        }
    )
    assert [hook.command for hook in hooks] == [f"{tmp_path}/.gemini/extensions/e/guard"] * is_enabled


def test_substituted_path_stays_in_hook_command():
    wrapped = allow_substitution("echo " + shlex.quote("sh $GEMINI_PROJECT_DIR/'g'.sh"))
    script = wrapped.replace("$GEMINI_PROJECT_DIR", "'/my  project'")
    assert subprocess.check_output(["bash", "-c", script], text=True).strip() == "sh '/my  project'/'g'.sh"
