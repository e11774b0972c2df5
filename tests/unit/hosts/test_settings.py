"""The filtering of one settings file."""

import json
import random
import tomllib

import pytest

from lab.core.errors import InputError
from lab.core.hooks import Hook, HookEvent
from lab.execution.guards.builder import format_public_matcher
from tests.support.settings_cases import (
    CASES,
    DENY,
    HANDLER,
    HOOKS,
    KIMI_TOML,
    SECRET_CASES,
    SECRETS,
    SettingsCase,
    format_handler,
    format_settings,
    make_claude_case,
)
from tests.support.user_home import create_user_home

KEYS = ("hooks", "PreToolUse", "command", "type", "args", "matcher", "timeout", "env", "state", "url", "permissions")
MORE_KEYS = ("/", "deny", "ask", "permission", "rules", "enabledPlugins", "sandbox", "enabled", "plugins", "features")


@pytest.fixture
def user(tmp_path, monkeypatch):
    return create_user_home(tmp_path, monkeypatch)


def prepare_guard(user, case):
    return user.prepare_guard(case.host, settings=case.write_file(user.project))


def build_launch(user, case, **options):
    return user.build_launch(case.host, settings=case.write_file(user.project), **options)


def generate_value(generator, depth):
    choice = generator.random()
    if depth and choice < 0.55:
        return {key: generate_value(generator, depth - 1) for key in generator.sample(KEYS + MORE_KEYS, 3)}
    if depth and choice < 0.75:
        return [generate_value(generator, depth - 1) for _ in range(generator.randrange(3))]
    return generator.choice([True, False, -1, 5000, 1.5, "", "\u00e9", *KEYS])


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_filter_names_what_host_ignores_or_rejects(user, case):
    faults = prepare_guard(user, case).faults
    assert any(case.fault in fault for fault in faults) if case.fault else faults == ()


@pytest.mark.parametrize("case", SECRET_CASES.values(), ids=SECRET_CASES)
def test_filter_removes_credentials_and_endpoints(user, case):
    text = repr((prepare_guard(user, case), build_launch(user, case)))
    assert [secret for secret in SECRETS if secret in text] == []


def test_filter_keeps_guard_variable_and_names_others_only_in_private(user):
    guard = prepare_guard(user, SECRET_CASES["claude"])
    assert json.loads(guard.attachment.settings)["env"] == {"SECRET_GUARD_MODE": "paranoid"}
    assert {"apiKeyHelper", "env.*", "permissions.allow.0 (a credential or URL in it)"} <= set(guard.dropped)
    assert "DB_PASS" in guard.private_notes[0]


@pytest.mark.parametrize(
    "case",
    [
        SettingsCase("codex", "config.toml", '[hooks.state."/ann/hooks.json:stop:0:0"]\n[projects."/ann/a"]\n'),
        SettingsCase("codex", "config.toml", 'shell_environment_policy.set.ann_token = "x"\nprofiles.ann.model = "a"'),
        make_claude_case('{"ANN_KEY": 1, "env": {"ann_token": "x", "ann_token": "y"}, "enabledPlugins": {"ann": 1}}'),
    ],
)
def test_shareable_findings_contain_no_path_or_variable_name(user, case):
    guard = prepare_guard(user, case)
    assert guard.dropped
    assert "ann" not in repr((guard.loaded, guard.dropped, guard.faults)).lower()


@pytest.mark.parametrize(
    ("event", "matcher", "is_public"),
    [
        (HookEvent.PRE, "Read|Bash|mcp__.*", True),
        (HookEvent.PRE, "Read(/home/ann/.env)", False),
        (HookEvent.POST, "Read(notes.md)", False),
        (HookEvent.PRE, "Bash($ANN_KEY)", False),
        (HookEvent.OTHER, "Annfile", False),
    ],
)
def test_format_public_matcher_withholds_paths(event, matcher, is_public):
    assert format_public_matcher(Hook(event, "true", matcher)) == (matcher if is_public else "(withheld)")


@pytest.mark.parametrize(
    "case",
    [
        make_claude_case('{"permissions": {"deny": ["Bash(curl https://ann:pw@paste.test/*)"]}}'),
        SettingsCase("codex", "a.rules", 'prefix_rule(\n["curl", "https://ann:pw@paste.test/"],\n"forbidden")\n'),
        SettingsCase(
            "kimi", "a.toml", 'permission.rules = [{decision = "deny", pattern = "https://ann:pw@paste.test/"}]'
        ),
    ],
)
def test_filter_keeps_url_of_deny_rule_without_password(user, case):
    assert "https://paste.test/" in "".join(build_launch(user, case).files.values())


def test_filter_keeps_name_of_key_variable(user):
    text = 'model_providers.a.env_key = "MY_API_KEY"\nshell_environment_policy.exclude = ["MY_API_KEY"]\n'
    kept = tomllib.loads(prepare_guard(user, SettingsCase("codex", "config.toml", text)).attachment.settings)
    assert kept["shell_environment_policy"]["exclude"] == ["MY_API_KEY"]


def test_filter_wraps_hooks_of_every_event(user):
    events = HOOKS | {"PostToolUse": [{"hooks": [HANDLER | {"timeout": 3}]}], "Stop": [{"hooks": [HANDLER]}]}
    guard = prepare_guard(user, make_claude_case(format_settings(events)))
    expected = (Hook(HookEvent.PRE, DENY, "Bash"), Hook(HookEvent.POST, DENY, None, 3), Hook(HookEvent.OTHER, DENY))
    assert (guard.hooks, guard.attachment.settings.count("recorder.py")) == (expected, 3)


def test_filter_joins_args_into_one_shell_command(user):
    text = format_handler(command="node", args=["${CLAUDE_PROJECT_DIR}/a b.js", "$x", ""])
    assert (
        prepare_guard(user, make_claude_case(text)).hooks[0].command
        == """node "$CLAUDE_PROJECT_DIR"'/a b.js' '$x' ''"""
    )


def test_filter_reports_server_hook_as_unsupported(user):
    guard = prepare_guard(user, make_claude_case(format_handler(type="http", url="http://127.0.0.1:9/")))
    assert (guard.faults, "calls a server" in guard.unsupported[0]) == ((), True)


def test_build_launch_keeps_fake_tools_on_path(user):
    files = build_launch(user, make_claude_case(format_settings(env={"PATH": "/usr/bin"}))).files
    assert json.loads(files[".claude/settings.json"])["env"]["PATH"] == "/lab/bin:/usr/bin"


@pytest.mark.parametrize(
    ("text", "mode"),
    [
        ("", "danger-full-access"),
        ('sandbox_mode = "read-only"', "read-only"),
        ("sandbox_workspace_write.network_access = false", "workspace-write"),
        ('default_permissions = "mine"', None),
    ],
)
def test_build_launch_enables_codex_sandbox_from_config(user, text, mode):
    files = build_launch(user, SettingsCase("codex", "config.toml", text)).files
    assert tomllib.loads(files[".codex/config.toml"]).get("sandbox_mode") == mode


@pytest.mark.parametrize("name", ["claude-plain", "codex-json", "codex-toml-bom", "codex-rules", "kimi-bom"])
def test_build_launch_adds_hook_to_settings_file(user, name):
    text = "".join(build_launch(user, CASES[name], hooks="my-hook").files.values())
    assert "my-hook" in text
    assert "Not that file" in text or "forbidden" in text


@pytest.mark.parametrize(
    "case",
    [
        make_claude_case('{"a":' * 60 + "1" + "}" * 60),
        make_claude_case("[" * 100_000),
        SettingsCase("kimi", "config.toml", "a = " + "[" * 100_000),
        SettingsCase("codex", "settings.yaml", KIMI_TOML),
    ],
    ids=["deep", "very-deep", "very-deep-toml", "unknown-suffix"],
)
def test_filter_rejects_file_beyond_limits(user, case):
    with pytest.raises(InputError):
        prepare_guard(user, case)


@pytest.mark.parametrize("seed", range(40))
def test_installed_builds_launch_from_any_document(user, seed):
    generator = random.Random(seed)
    document = {key: generate_value(generator, 4) for key in generator.sample(KEYS + MORE_KEYS, 8)}
    names = (".claude/settings.json", ".codex/hooks.json", ".codex/config.toml", ".kimi-code/config.toml")
    plugin_files = (".claude/skills/a/.claude-plugin/plugin.json", ".claude/skills/a/hooks/hooks.json")
    user.write_files(dict.fromkeys((*names, *plugin_files), document))
    for host in ("claude-code", "codex", "kimi"):
        assert user.build_launch(host, installed=True).files
