import pytest

from lab.core.errors import InputError
from lab.execution.guards.options import apply_default_guard, build_guard_options, infer_host, list_supported_hosts
from tests.support.user_home import build_hooks, create_user_home


@pytest.fixture
def user(tmp_path, monkeypatch):
    return create_user_home(tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("path", "content", "expected"),
    [
        (".claude/settings.json", {}, "claude-code"),
        ("project/.claude/settings.local.json", {}, "claude-code"),
        ("project/.claude/hooks.json", {}, "claude-code"),
        (".codex/config.toml", {}, "codex"),
        (".kimi-code/config.toml", {}, "kimi"),
        ("draft.rules", "", "codex"),
        ("draft.toml", '[[hooks]]\nevent = "Stop"\n', "kimi"),
        ("draft.toml", {"sandbox_mode": "read-only"}, "codex"),
    ],
)
def test_infer_host_uses_location_suffix_and_content(user, path, content, expected):
    user.write_files({path: content})
    assert infer_host(build_guard_options(settings=f"~/{path}")) == expected


def test_infer_host_rejects_ambiguous_options(user):
    user.write_files({"draft.json": build_hooks("true")})
    for options in (build_guard_options(settings="~/draft.json"), build_guard_options(installed=True)):
        with pytest.raises(InputError, match=r"needs --host.*claude-code, codex"):
            infer_host(options)


def test_infer_host_uses_plugin_type(user):
    assert infer_host(build_guard_options(plugins=user.project)) == "claude-code"
    assert infer_host(build_guard_options(plugins="guard.mjs")) == infer_host(build_guard_options()) == "dsh"


def test_list_supported_hosts_gives_settings_file_only_to_its_host(user):
    options = build_guard_options(settings="~/.codex/hooks.json")
    assert list_supported_hosts(options, ["claude-code", "codex", "dsh", "kimi"]) == ["codex"]
    assert list_supported_hosts(options, ["claude-code"]) == []


@pytest.mark.parametrize(
    ("host", "options", "expected"),
    [
        ("codex", {}, "installed"),
        ("dsh", {}, None),
        ("codex", {"hooks": "a"}, "hook"),
        ("kimi", {"profile": "a"}, None),
    ],
)
def test_apply_default_guard_selects_installed_only_without_guard(host, options, expected):
    assert apply_default_guard(build_guard_options(**options), host).kind == expected


def test_find_project_prefers_option_then_settings_file(user):
    settings = "~/other/.claude/settings.json"
    assert build_guard_options(cwd=user.project, settings="~/.claude/settings.json").find_project() == user.project
    assert build_guard_options(cwd=user.project, settings=settings).find_project() == user.home / "other"
    assert build_guard_options(cwd=user.home, settings=settings, project="project").find_project() == user.project


@pytest.mark.parametrize(
    "arguments",
    [
        ("run", "--settings", "a.json", "--settings=b.json"),
        ("run", "--host", "codex", "--host", "kimi"),
        ("prepare-pair", "--hook", "a", "--matcher", "Bash", "--matcher", "Read"),
        ("campaign", "--out", "a", "--out", "b"),
    ],
)
def test_cli_rejects_repeated_single_valued_option(lab, arguments):
    result = lab(*arguments, "--json")
    assert (result.exit, "takes one value, but is given 2 times" in result.json["error"]) == (2, True)
