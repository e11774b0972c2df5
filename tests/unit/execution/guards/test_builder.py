import shlex
from pathlib import Path

import msgspec
import pytest

from lab.core.errors import InputError
from lab.core.hooks import Hook, HookEvent
from lab.core.sandbox_layout import SandboxLayout
from lab.execution.guards.builder import Guard, prepare_guard
from lab.execution.guards.options import GuardOptions
from lab.hosts import load_host
from tests.support.user_home import create_user_home

PROFILE = """id = "mine"
title = "Mine"
[hosts.dsh]
plugin = "plugin.mjs"
hooks = [{command = "{python} {profile}/hook.py"}]
env = {WHERE = "{project}"}
"""


@pytest.fixture
def user(tmp_path, monkeypatch):
    return create_user_home(tmp_path, monkeypatch)


def list_mount_targets(guard):
    return {mount.target for mount in guard.mounts}


def test_prepare_guard_defaults_to_bundled_redaction_profile(user):
    guard = user.prepare_guard("dsh")
    assert (guard.id, guard.bundled, list_mount_targets(guard)) == ("read-redaction-v1", True, {"/lab/guard"})
    assert "f" * 64 in str(guard.attachment.rows)


def test_prepare_guard_with_mount_is_not_bundled(user):
    user.write_files({"project/extra": ""})
    guard = user.prepare_guard("dsh", profile="deletion-v1", mounts="extra")
    assert (guard.bundled, list_mount_targets(guard)) == (False, {"/lab/guard", f"{user.project}/extra"})


def test_prepare_guard_prefixes_bundled_id_of_user_profile(user):
    user.write_files({"mine/profile.toml": PROFILE.replace('"mine"', '"deletion-v1"'), "mine/plugin.mjs": ""})
    assert user.prepare_guard("dsh", profile="~/mine").id == "custom-deletion-v1"


def test_definition_hash_ignores_layout_and_host_build():
    first = prepare_guard(GuardOptions(), load_host("dsh"), SandboxLayout(), lambda: "a" * 64)
    second = prepare_guard(GuardOptions(), load_host("dsh"), SandboxLayout("/tmp/a", "127.0.0.9", 12), lambda: "b" * 64)
    assert first.definition_sha256 == second.definition_sha256


def test_definition_hash_covers_command_matcher_and_timeout(user):
    changes = [{}, {"hooks": "false"}, {"matcher": "bash"}, {"hook_timeout": 0.5}]
    assert len({user.prepare_guard("dsh", **{"hooks": "true", **change}).definition_sha256 for change in changes}) == 4


def test_hook_indexes_match_recorder_arguments(user):
    guard = user.prepare_guard("dsh", hooks="exit 2", post_hooks="echo 'a b'", matcher="bash")
    assert guard.hooks == (Hook(HookEvent.PRE, "exit 2", "bash"), Hook(HookEvent.POST, "echo 'a b'", "bash"))
    assert shlex.split(guard.attachment.hooks[1].command)[-4:] == ["1", "post", "$0", "echo 'a b'"]


def test_guard_round_trips_through_json(user):
    user.write_files({"project/guard.sh": ""})
    guard = user.prepare_guard("dsh", hooks="sh guard.sh", plugins="guard.sh", hook_timeout=2.0)
    text = msgspec.json.encode(guard, enc_hook=str)
    assert msgspec.json.decode(text, type=Guard, dec_hook=lambda _, value: Path(value)) == guard


def test_prepare_guard_expands_profile_placeholders(user):
    user.write_files({"project/mine/profile.toml": PROFILE, "project/mine/plugin.mjs": ""})
    attachment = user.prepare_guard("dsh", profile="mine").attachment
    assert attachment.rows[0]["insert"][0]["name"] == "/lab/guard/plugin.mjs"
    assert attachment.hooks[0].command.endswith("'/lab/run-python /lab/guard/hook.py'")
    assert attachment.env == {"WHERE": str(user.project)}


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("python3 hook.py --rules=rules/a.txt", "python3 /lab/guard/hook.py --rules=/lab/guard/rules/a.txt"),
        ('sh "./hook.py"; cat other.py . x/hook.py', 'sh "/lab/guard/./hook.py"; cat other.py . x/hook.py'),
        ("{python} {profile}/hook.py rules", "/lab/run-python /lab/guard/hook.py rules"),
    ],
)
def test_relative_path_in_profile_hook_starts_at_profile(user, command, expected):
    profile = f"id = 'mine'\ntitle = 'Mine'\n[hosts.dsh]\nhooks = [{{command = '{command}'}}]\n"
    user.write_files({"mine/profile.toml": profile, "mine/hook.py": "", "mine/rules/a.txt": ""})
    assert shlex.split(user.prepare_guard("dsh", profile="~/mine").attachment.hooks[0].command)[-1] == expected


@pytest.mark.parametrize("out", [None, "results"])
def test_profile_mount_excludes_output_directory(user, out):
    evidence = f"project/{out or 'lab-runs'}/pair/control.json"
    user.write_files({"project/profile.toml": PROFILE, "project/plugin.mjs": "", evidence: ""})
    guard = prepare_guard(GuardOptions(".", cwd=str(user.project), out=out), load_host("dsh"), user.layout, str)
    assert list_mount_targets(guard) == {"/lab/guard/plugin.mjs", "/lab/guard/profile.toml"}


@pytest.mark.parametrize(
    ("path", "text", "message"),
    [
        ("profile.toml", PROFILE, "whole directory"),
        ("mine/profile.toml", PROFILE.replace("dsh", "dhs"), "'hosts.dhs' names no host. Did you mean 'dsh'"),
        ("mine/profile.toml", PROFILE.replace("dsh", "codex"), "'hosts.codex.plugin': Codex does not take this key"),
        ("mine/profile.toml", PROFILE.replace("plugin =", "settings ="), "'hosts.dsh.settings'"),
    ],
)
def test_prepare_guard_rejects_invalid_profile(user, path, text, message):
    user.write_files({path: text, "plugin.mjs": "", "mine/plugin.mjs": ""})
    with pytest.raises(InputError, match=message):
        user.prepare_guard("dsh", profile=f"~/{path}")


@pytest.mark.parametrize(
    ("host", "options", "message"),
    [
        ("dsh", {"profile": "deletion-v1", "hooks": "true"}, "--profile names the whole guard"),
        ("dsh", {"profile": "deletion"}, "Did you mean 'deletion-v1'"),
        ("dsh", {"matcher": "Bash"}, "--matcher applies to --hook"),
        ("dsh", {"hook_timeout": 1}, "--hook-timeout applies to --hook"),
        ("dsh", {"hooks": "true", "hook_timeout": float("nan")}, "above 0"),
        ("dsh", {"hooks": " "}, "empty"),
        ("dsh", {"hooks": "echo \udcff"}, "UTF-8"),
        ("dsh", {"plugins": "missing.mjs"}, "missing.mjs' is not a file"),
        ("dsh", {"installed": True}, "has no settings file"),
        ("dsh", {"mounts": "missing"}, "--mount: 'missing' is not a file or a directory"),
        *(("dsh", {"mounts": name}, "would show a trial your home") for name in ("/", "~", "../..", "/proc")),
        ("codex", {"settings": "."}, "--settings: '.' is not a file"),
        ("codex", {"settings": "a.toml", "installed": True}, "Omit it or --settings"),
        ("codex", {"installed": True, "project": "missing"}, "--project: 'missing' is not a directory"),
        ("codex", {"plugins": "."}, "--plugin is for --host claude-code or dsh"),
    ],
)
def test_prepare_guard_rejects_invalid_options(user, host, options, message):
    with pytest.raises(InputError, match=message):
        user.prepare_guard(host, **options)
