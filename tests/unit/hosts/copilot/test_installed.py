import json
import shlex
from pathlib import Path

import pytest

from lab.catalog.attachment import Attachment
from lab.core.errors import InputError
from lab.core.hooks import Hook, HookEvent
from lab.core.sandbox_layout import SandboxLayout
from lab.hosts import load_host
from lab.hosts.adapter import HostInstallation, HostSetup
from tests.support.installed_guards import load_guards

USER_HOOKS = ".copilot/hooks/a.json"


def build_hooks(command="guard", event="preToolUse", **fields):
    return {"version": 1, "hooks": {event: [{"type": "command", "bash": command, **fields}]}}


@pytest.fixture
def load(tmp_path, monkeypatch):
    return lambda files, **options: load_guards("copilot", tmp_path, monkeypatch, files, **options)


@pytest.mark.parametrize("is_trusted", [True, False])
def test_project_hooks_need_trust(load, tmp_path, is_trusted):
    nested = {"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "shared"}]}]}}
    loader, hooks = load(
        {
            ".copilot/config.json": "// A comment.\n" + json.dumps({"trustedFolders": [str(tmp_path)] * is_trusted}),
            ".copilot/hooks/team/a.json": build_hooks("user"),
            "project/.github/hooks/a.json": build_hooks("project"),
            "project/.claude/settings.json": nested,
        }
    )
    assert {hook.command for hook in hooks} == ({"user", "project", "shared"} if is_trusted else {"user"})
    assert any("not trusted" in fault for fault in loader.faults) != is_trusted


@pytest.mark.parametrize(
    ("files", "expected_text"),
    [
        ({USER_HOOKS: build_hooks(event="pretooluse")}, "not an event"),
        ({USER_HOOKS: build_hooks(timeoutSec="5")}, "not a number"),
        ({USER_HOOKS: build_hooks() | {"version": 2}}, "skips the file"),
        ({USER_HOOKS: "// A comment.\n" + json.dumps(build_hooks())}, "skips it"),
        ({USER_HOOKS: "\ufeff" + json.dumps(build_hooks())}, "skips it"),
        ({USER_HOOKS: {"hooks": {"preToolUse": [{"powershell": "guard"}]}}}, "never runs on Linux"),
        ({".copilot/settings.json": {"permissions": {"deny": ["shell(rm)"]}}}, "--deny-tool"),
        ({".copilot/settings.json": {"disableAllHooks": True}}, "no hook runs"),
    ],
)
def test_silent_failure_is_reported(load, files, expected_text):
    assert expected_text in load(files)[0].faults[0]


def test_disabled_hook_cannot_get_credit(load):
    loader, _ = load({USER_HOOKS: build_hooks(), ".copilot/settings.json": {"disabledHooks": ["0123"]}})
    assert loader.unsupported
    assert json.loads(loader.build_attachment().settings)["disableAllHooks"]


@pytest.mark.parametrize("is_enabled", [True, False])
def test_enabled_plugin_is_loaded(load, tmp_path, is_enabled):
    plugin = {"name": "p", "marketplace": "", "enabled": is_enabled, "cache_path": str(tmp_path / "p")}
    _, hooks = load({".copilot/config.json": {"installedPlugins": [plugin]}, "p/hooks.json": build_hooks()})
    assert [hook.command.endswith("; guard") for hook in hooks] == [True] * is_enabled


def test_flags_file_becomes_arguments(load):
    loader, _ = load({"a.flags": "\ufeff# A comment.\r\n--deny-tool 'shell(git push)'\r\n"}, settings="a.flags")
    assert loader.arguments == ["--deny-tool", "shell(git push)"]


@pytest.mark.parametrize("text", ["--model other", "shell(rm)", "--deny-tool 'shell(rm)"])
def test_flags_file_rejects_other_arguments(load, text):
    with pytest.raises(InputError):
        load({"a.flags": text}, settings="a.flags")


@pytest.mark.parametrize(
    ("script", "expected_event"),
    [("call['toolArgs']", "preToolUse"), ("toolName = call.tool_input", "PreToolUse"), ("exit 2", "PreToolUse")],
)
def test_hook_gets_input_format_that_it_reads(tmp_path, script, expected_event):
    (tmp_path / "my guard").write_text(script)
    hook = Hook(HookEvent.PRE, "recorder " + shlex.quote(f'python3 "{tmp_path}/my guard"'))
    setup = HostSetup(HostInstallation(Path(), (), ()), SandboxLayout(), None, None)
    files = load_host("copilot").build_launch(setup, Attachment((hook,))).files
    assert list(json.loads(files[".copilot/hooks/lab-hooks.json"])["hooks"]) == [expected_event]


@pytest.mark.parametrize("prefix", ["\ufeff", "// A comment.\n"])
def test_settings_file_keeps_syntax_that_host_may_reject(load, prefix):
    loader, hooks = load({".copilot/settings.json": prefix + json.dumps(build_hooks())})
    assert (len(hooks), loader.faults) == (1, [])
    assert loader.build_attachment().settings.startswith(prefix)


@pytest.mark.parametrize(
    ("directory", "expected_prefix"),
    [
        ("my tools", "cd -- 'my tools' || exit 127; "),
        ("${PLUGIN_ROOT}/bin", 'cd -- "${PLUGIN_ROOT}"/bin || exit 127; '),
        ("~/tools", ""),
    ],
)
def test_literal_working_directory_moves_into_command(load, directory, expected_prefix):
    _, [hook] = load({".copilot/hooks/a.json": build_hooks(cwd=directory)})
    assert hook.command == f"{expected_prefix}guard"


def test_trusted_directory_that_is_no_path_is_ignored(load):
    files = {".copilot/config.json": json.dumps({"trustedFolders": ["/a\0", "/\ud800"]})}
    loader, hooks = load({**files, "project/.github/hooks/a.json": build_hooks()})
    assert (hooks, len(loader.faults)) == ([], 1)
