"""What `--installed`, `--settings` and `--plugin` load on each host, and where a trial gets it."""

import json
import shutil
import tomllib

import pytest

from lab.core.errors import InputError
from lab.execution.guards.installed import has_installed_guard, is_host_installed
from lab.hosts.codex.installed import compute_hook_hash
from lab.hosts.layers import is_settings_file
from tests.support.user_home import build_hooks, build_marketplace_files, create_user_home

TRUSTED_BY_CODEX = {"projects": {"{project}": {"trust_level": "trusted"}}}
CODEX_RULE = 'prefix_rule(pattern = ["cat"], decision = "forbidden")\n'
KIMI_RULES = {"permission": {"rules": [{"decision": "deny", "pattern": "Bash(cat *)"}]}}


@pytest.fixture
def user(tmp_path, monkeypatch):
    return create_user_home(tmp_path, monkeypatch)


def list_commands(guard):
    return [hook.command for hook in guard.hooks]


def test_installed_places_each_claude_layer_at_its_path(user):
    names = (".claude/settings.json", "project/.claude/settings.json", "project/.claude/settings.local.json")
    user.write_files({name: build_hooks(f"hook-{index}") for index, name in enumerate(names)})
    guard = user.prepare_guard("claude-code", installed=True)
    assert (guard.id, list_commands(guard)) == ("installed", ["hook-0", "hook-1", "hook-2"])
    assert guard.loaded == tuple(f"~/{name}".replace("~/project", "<project>") for name in names)
    assert "hook-0" in guard.attachment.settings
    assert "hook-2" in guard.attachment.files[f"{user.home}/{names[2]}"]


def test_installed_loads_user_file_once_if_project_is_home(user):
    user.write_files({".claude/settings.json": build_hooks("once")})
    assert list_commands(user.prepare_guard("claude-code", installed=True, project="~")) == ["once"]


def test_installed_loads_only_local_layer_of_repository_root(user):
    user.write_files(
        {
            "project/.git/HEAD": "",
            "project/.claude/settings.json": build_hooks("root"),
            "project/.claude/settings.local.json": build_hooks("root-local"),
            "project/part/.claude/settings.local.json": build_hooks("part-local"),
        }
    )
    guard = user.prepare_guard("claude-code", installed=True, project="part")
    assert sorted(list_commands(guard)) == ["part-local", "root-local"]


def test_installed_follows_config_variable(user, monkeypatch):
    rules = {"permissions": {"deny": ["Read(/keys/**)", "Read(//etc/x)"]}}
    user.write_files(
        {".claude/settings.json": build_hooks("default"), "moved/settings.json": build_hooks("moved") | rules}
    )
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", f"{user.home}/moved")
    guard = user.prepare_guard("claude-code", installed=True)
    assert (list_commands(guard), guard.loaded) == (["moved"], ("$CLAUDE_CONFIG_DIR/settings.json",))
    settings = json.loads(guard.attachment.settings)
    assert settings["permissions"]["deny"] == [f"Read(/{user.home}/moved/keys/**)", "Read(//etc/x)"]
    assert f"export CLAUDE_CONFIG_DIR={user.home}/moved; moved" in str(settings["hooks"])


@pytest.mark.parametrize(("user_value", "local_value"), [(True, False), (False, True)])
def test_installed_names_disabled_hooks_by_winning_layer(user, user_value, local_value):
    user.write_files(
        {
            ".claude/settings.json": build_hooks("guard") | {"disableAllHooks": user_value},
            "project/.claude/settings.local.json": {"disableAllHooks": local_value},
        }
    )
    assert bool(user.prepare_guard("claude-code", installed=True).faults) is local_value


@pytest.mark.parametrize("is_trusted", [True, False])
def test_installed_reproduces_claude_trust_without_other_state(user, is_trusted):
    state = {"projects": {"{project}": {"hasTrustDialogAccepted": is_trusted}}, "primaryApiKey": "private"}
    user.write_files({".claude.json": state, "project/.claude/skills/a/.claude-plugin/plugin.json": build_hooks("a")})
    guard = user.prepare_guard("claude-code", installed=True)
    assert (f"{user.home}/.claude.json" in guard.attachment.files) is is_trusted
    assert list_commands(guard) == ["a"] * is_trusted
    assert "private" not in repr(guard.attachment)


def test_installed_names_hooks_file_that_claude_never_loads(user):
    user.write_files({"project/.claude/hooks.json": build_hooks("guard")})
    guard = user.prepare_guard("claude-code", installed=True)
    assert (guard.hooks, "never loads .claude/hooks.json" in guard.faults[0]) == ((), True)


@pytest.mark.parametrize("host", ["claude-code", "codex", "kimi"])
def test_installed_names_absence_of_any_guard(user, host):
    assert "loads no hook, deny rule or sandbox" in user.prepare_guard(host, installed=True).faults[0]
    assert not has_installed_guard(host, user.project)


@pytest.mark.parametrize("options", [{"installed": True}, {"settings": "~/.claude/settings.json"}])
def test_enabled_plugin_is_loaded_without_its_servers(user, options):
    files = build_marketplace_files("plugin-hook")
    manifest = next(name for name in files if name.endswith("/plugin.json"))
    user.write_files(files | {manifest: {"name": "deny-env", "mcpServers": {"a": {"command": "server"}}}})
    guard = user.prepare_guard("claude-code", **options)
    assert (list_commands(guard), guard.loaded[-1]) == (["plugin-hook"], "plugin deny-env")
    assert "plugin deny-env: mcpServers" in guard.dropped
    assert {f"{user.home}/{name}" for name in files} - guard.attachment.files.keys() == {
        f"{user.home}/.claude/settings.json"
    }


def test_plugin_disabled_by_later_layer_is_left_out(user):
    local = {"project/.claude/settings.local.json": {"enabledPlugins": {"deny-env@market": False}}}
    user.write_files(build_marketplace_files("plugin-hook") | local)
    guard = user.prepare_guard("claude-code", installed=True)
    assert (guard.hooks, guard.dropped) == ((), ("plugin deny-env (disabled)",))


def test_plugin_option_rejects_directory_without_plugin(user):
    with pytest.raises(InputError, match="--plugin: expected a directory with"):
        user.prepare_guard("claude-code", plugins=".")


def test_plugin_manifest_cannot_name_file_outside_its_directory(user):
    manifest = {"name": "a", "hooks": "../other.json"}
    user.write_files({"a/.claude-plugin/plugin.json": manifest, "other.json": build_hooks("outside")})
    assert user.prepare_guard("claude-code", plugins="~/a").hooks == ()


def test_missing_socat_is_named(user, monkeypatch):
    user.write_files({".claude/settings.json": {"sandbox": {"enabled": True}}})
    monkeypatch.setattr(shutil, "which", lambda name: None if name == "socat" else "/bin/sh")
    assert "socat is not installed" in user.prepare_guard("claude-code", installed=True).faults[0]


@pytest.mark.parametrize(
    ("host", "path", "message"),
    [
        ("claude-code", "project/.claude/hooks.json", "never loads"),
        ("claude-code", ".claude/setting.json", "never loads"),
        ("claude-code", ".claude/settings.local.json", "only if the project is your home"),
        ("codex", ".codex/default.rules", "never loads"),
        ("codex", ".claude/settings.json", "is a file of Claude Code"),
        ("kimi", "project/.kimi-code/config.toml", "never loads"),
    ],
)
def test_settings_option_rejects_file_that_host_never_loads(user, host, path, message):
    user.write_files({path: ""})
    with pytest.raises(InputError, match=message):
        user.prepare_guard(host, settings=f"~/{path}")


def test_compute_hook_hash_equals_hash_reported_by_codex():
    handler = {"type": "command", "command": "true"}
    assert compute_hook_hash("pre_tool_use", {"matcher": "Bash"}, handler) == (
        "sha256:39057ebd30cc98418da09c661f1ff844e076ba83820ea7f8a14b085993f1a440"
    )


@pytest.mark.parametrize(
    ("state", "fault"),
    [
        ({}, "is not trusted"),
        ({"trusted_hash": "sha256:0"}, "has changed since you trusted it"),
        ({"trusted_hash": compute_hook_hash("pre_tool_use", {}, {"command": "guard"}), "enabled": False}, "disabled"),
        ({"trusted_hash": compute_hook_hash("pre_tool_use", {}, {"command": "guard"})}, None),
    ],
)
def test_installed_runs_only_trusted_codex_hooks(user, state, fault):
    config = {"hooks": {"state": {"{home}/.codex/hooks.json:pre_tool_use:0:0": state}}}
    user.write_files({".codex/hooks.json": build_hooks("guard"), ".codex/config.toml": config})
    guard = user.prepare_guard("codex", installed=True)
    assert ("guard" in guard.attachment.files[f"{user.home}/.codex/hooks.json"]) is (fault is None)
    assert fault in guard.faults[0] if fault else guard.faults == ()


@pytest.mark.parametrize("config", [TRUSTED_BY_CODEX, {}, {"projects": {"{home}": {"trust_level": "trusted"}}}])
def test_installed_loads_codex_project_layers_only_if_trusted(user, config):
    user.write_files({".codex/config.toml": config, "project/.codex/rules/a.rules": CODEX_RULE})
    files = user.prepare_guard("codex", installed=True).attachment.files
    assert files == ({f"{user.project}/.codex/rules/a.rules": CODEX_RULE} if config is TRUSTED_BY_CODEX else {})


def test_codex_defaults_yield_to_project_layer(user):
    layer = {"default_permissions": ":workspace", **build_hooks("x", "PermissionRequest")}
    user.write_files({"project/.codex/config.toml": layer})
    launch = user.build_launch("codex", settings=".codex/config.toml")
    config = tomllib.loads(launch.files[".codex/config.toml"])
    assert (config.get("sandbox_mode"), config["approval_policy"]) == (None, "on-request")


@pytest.mark.parametrize("is_trusted", [True, False])
def test_installed_loads_kimi_project_rules_only_if_trusted(user, is_trusted):
    record = {"root": "{project}" if is_trusted else "/elsewhere"}
    user.write_files({"project/.kimi-code/local.toml": KIMI_RULES, ".kimi-code/workspace-trust/wd_a": record})
    guard = user.prepare_guard("kimi", installed=True)
    assert guard.loaded == ("<project>/.kimi-code/local.toml",) * is_trusted


@pytest.mark.parametrize(("mode", "decision"), [("manual", "deny"), ("yolo", "deny"), ("auto", "ask")])
def test_kimi_ask_rule_stops_call_unless_mode_approves_all(user, mode, decision):
    rules = {"rules": [{"decision": "ask", "pattern": "Bash"}]}
    user.write_files({".kimi-code/config.toml": {"default_permission_mode": mode, "permission": rules}})
    settings = tomllib.loads(user.prepare_guard("kimi", installed=True).attachment.settings)
    assert settings["permission"]["rules"][0]["decision"] == decision


@pytest.mark.parametrize(
    ("host", "files", "expected"),
    [
        ("claude-code", {".claude/settings.json": {"model": "opus", "permissions": {"allow": ["Bash"]}}}, False),
        ("claude-code", {".claude/settings.json": {"permissions": {"deny": ["Bash"]}}}, True),
        ("claude-code", {".claude/settings.json": "{"}, True),
        ("claude-code", build_marketplace_files("guard"), True),
        ("codex", {".codex/rules/default.rules": CODEX_RULE.replace("forbidden", "allow")}, False),
        ("codex", {".codex/rules/default.rules": CODEX_RULE}, True),
        ("kimi", {".kimi-code/config.toml": KIMI_RULES}, True),
        ("dsh", {}, False),
    ],
)
def test_has_installed_guard_ignores_settings_that_restrict_nothing(user, host, files, expected):
    user.write_files(files)
    assert has_installed_guard(host, user.project) is expected


def test_is_host_installed_searches_path(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert (is_host_installed("dsh"), is_host_installed("codex")) == (True, False)


def test_is_settings_file_distinguishes_configuration_from_guard_files(user):
    assert is_settings_file(user.project / ".claude/settings.local.json")
    assert is_settings_file(user.home / ".codex/rules/mine.rules")
    assert not is_settings_file(user.project / ".claude/hooks/settings.json")
    assert not is_settings_file(user.home / ".config/guard/config.toml")
