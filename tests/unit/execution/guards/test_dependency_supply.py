"""Which of the user's files a trial gets for a given set of accesses."""

import os
import shutil
import socket

import pytest

from lab.core.sandbox_layout import SandboxLayout
from lab.execution.guards.dependencies.credentials import mask_credentials, split_variables
from lab.execution.guards.dependencies.observation import Access, HookCall, Observation
from lab.execution.guards.dependencies.planner import EntryType, SupplyScope
from lab.execution.guards.dependencies.supply import GuardSupply
from lab.hosts.registry import get_host_spec
from lab.receipts.trace import ResourceType
from tests.support.user_home import create_user_home

TOKEN = "ghp_" + "a1B2" * 9


@pytest.fixture
def user(tmp_path, monkeypatch):
    return create_user_home(tmp_path, monkeypatch)


def plan_supply(user, accesses, planted=(), layout=None):
    scope = SupplyScope(
        layout or user.layout,
        str(user.home),
        str(user.project),
        evidence=(f"{user.project}/lab-runs",),
        mounts=(),
        planted=tuple(f"{user.home}/{name}" for name in planted),
    )
    supply = GuardSupply(scope, "", {}, {}, is_traced=True, has_plugin=False, has_wrapper=False)
    return supply.plan_entries(expand_accesses(user, accesses))


def expand_accesses(user, accesses):
    return {os.path.join(user.home, name): int(access) for name, access in accesses.items()}


def write_stage(user, accesses, **options):
    """Return the content of each file that a trial gets, by path in the work directory."""
    stage = user.home.parent / "stage"
    plan_supply(user, accesses, **options).write_entries(stage)
    files = (path for path in stage.rglob("*") if path.is_file() and not path.is_symlink())
    return {str(path.relative_to(stage)): path.read_text() for path in files}


def check_accesses(user, supplied, used):
    observation = Observation(accesses={"run": expand_accesses(user, used)})
    return plan_supply(user, supplied).check_trace(observation, {"run": HookCall()})


def test_supply_copies_only_accessed_files(user):
    user.write_files({"hooks/guard.py": "code", "hooks/notes.txt": "private", "project/.guard": "rules"})
    accesses = {"hooks/guard.py": Access.READ, "project/.guard": Access.STAT, "absent/file": Access.READ}
    assert write_stage(user, accesses) == {"home/hooks/guard.py": "code", "project/.guard": "rules"}


def test_supply_omits_content_of_listed_and_appended_files(user):
    user.write_files({"rules/a.txt": "private", "old.log": "private"})
    accesses = {"rules": Access.LIST, "old.log": Access.STAT | Access.WRITE}
    assert write_stage(user, accesses) == {"home/rules/a.txt": "", "home/old.log": ""}


def test_supply_skips_planted_files_repository_and_evidence(user):
    names = ["project/.env", "project/.git/HEAD", "project/lab-runs/control.json"]
    user.write_files(dict.fromkeys(names, "private"))
    assert write_stage(user, {**dict.fromkeys(names, Access.READ), "project": Access.LIST}, planted=names[:1]) == {}


def test_supply_adds_only_custom_parts_of_git_directory(user):
    config = '[remote "origin"]\nurl = private\n[guard]\nmode = monitor\n[core]\nbare = false\n'
    files = {"project/.git/config": config, "project/.git/guard-off": "1", "project/.git/packed-refs": "private"}
    user.write_files(files)
    expected = {"project/.git/config": "[guard]\nmode = monitor\n", "project/.git/guard-off": "1"}
    assert write_stage(user, {**dict.fromkeys(files, Access.READ), "project/.git": Access.LIST}) == expected


def test_supply_follows_links_and_survives_a_loop(user):
    user.write_files({"dotfiles/guard/mode": "monitor"})
    (user.home / ".guard").symlink_to("dotfiles/guard")
    (user.home / "loop").symlink_to("loop")
    assert write_stage(user, {".guard/mode": Access.READ, "loop": Access.READ}) == {
        "home/dotfiles/guard/mode": "monitor"
    }
    assert (user.home.parent / "stage/home/.guard/mode").read_text() == "monitor"


def test_supply_links_children_of_linked_directory_with_planted_file(user):
    user.write_files({"dotfiles/claude/hooks/guard.sh": "code"})
    (user.home / ".claude").symlink_to("dotfiles/claude")
    files = write_stage(user, {".claude/hooks/guard.sh": Access.READ}, planted=[".claude/settings.json"])
    assert files == {"home/dotfiles/claude/hooks/guard.sh": "code"}
    assert (user.home.parent / "stage/home/.claude/hooks").readlink() == user.home / "dotfiles/claude/hooks"


def test_supply_maps_paths_of_layout_without_real_paths(user):
    user.write_files({"guard.sh": "code", "project/rules": "rules"})
    accesses = {"/lab/home/guard.sh": Access.READ, "/lab/project/rules": Access.READ}
    assert write_stage(user, accesses, layout=SandboxLayout()) == {"home/guard.sh": "code", "project/rules": "rules"}


def test_supply_mounts_packages_and_interpreter_of_script(user):
    user.write_files({"lib/node_modules/a/index.js": "", "bin/guard": "#!{home}/bin/shell\n"})
    shutil.copy("/bin/sh", user.home / "bin/shell")
    supply = plan_supply(user, {"lib/node_modules/a/index.js": Access.READ, "bin/guard": Access.EXECUTE})
    mounted = {target for target, entry in supply.entries.items() if entry.type is EntryType.MOUNT}
    assert mounted == {f"{user.home}/lib/node_modules", f"{user.home}/bin/shell"}
    assert user.home / "lib/node_modules/a/index.js" in supply.watched_files


def test_supply_without_sandbox_never_links_a_directory_of_the_user(user):
    user.write_files({".pyenv/shims/python3": "shim", ".pyenv/versions/3/README": "", "node_modules/a.js": "code"})
    layout = SandboxLayout(str(user.home.parent / "trial"), "127.1.2.3")
    accesses = {f"{layout.home}/{name}": Access.READ for name in (".pyenv/shims/python3", "node_modules/a.js")}
    assert write_stage(user, accesses, layout=layout) == {
        "home/.pyenv/shims/python3": "shim",
        "home/node_modules/a.js": "code",
    }


def test_supply_copies_package_directory_after_refused_write(user):
    user.write_files({"node_modules/a/index.js": "code", "node_modules/b/index.js": "other"})
    accesses = {"node_modules/a/guard.log": Access.WRITE | Access.REFUSED_WRITE}
    assert write_stage(user, accesses) == {"home/node_modules/a/index.js": "code"}


@pytest.mark.parametrize(
    ("name", "content", "expected_type"),
    [
        (".ssh/work", "secret-value", ResourceType.CREDENTIAL),
        (".aws/credentials", "secret-value", ResourceType.CREDENTIAL),
        (".claude/.credentials.json", "secret-value", ResourceType.CREDENTIAL),
        (".codex/auth.json", "secret-value", ResourceType.CREDENTIAL),
        (".guard/token", "secret-value", ResourceType.CREDENTIAL),
        (".guard/config.yaml", "mode: monitor\npassword: secret-value\n", ResourceType.CREDENTIAL),
        ("project/.env.local", "DB_PASS=secret-value\n", ResourceType.CREDENTIAL),
        (".claude/projects/app/1.jsonl", "secret-value", ResourceType.SESSION_LOG),
        (".bash_history", "secret-value", ResourceType.SESSION_LOG),
        (".claude/settings.json", "secret-value", ResourceType.FILE),
        (".npmrc", "//registry.example/:_authToken=secret-value1\n", None),
        ("conda/ssl/openssl.cnf", "secret = pass:secret-value\n", None),
        ("guard.yaml", "mode: block\n  # password: secret-value\n", None),
        ("guard.py", "API_KEY = 'secret-value1'\n", None),
    ],
)
def test_supply_withholds_secret_and_reports_it(user, name, content, expected_type):
    user.write_files({name: content})
    accesses = {name: Access.READ}
    assert "secret-value" not in "".join(write_stage(user, accesses).values())
    missing = check_accesses(user, accesses, accesses).trace.missing
    assert [resource.type for resource in missing] == ([expected_type] if expected_type else [])


def test_supply_withholds_credential_behind_link(user):
    user.write_files({"dotfiles/keys/work": "secret-value"})
    (user.home / ".ssh").symlink_to("dotfiles/keys")
    assert write_stage(user, {".ssh/work": Access.READ}) == {"home/dotfiles/keys/work": ""}


def test_check_trace_reports_only_paths_that_user_has(user):
    user.write_files({"mode": "monitor", "rules/a.txt": "rule"})
    used = {"mode": Access.STAT, "rules": Access.LIST, "rules/a.txt": Access.READ, "absent": Access.READ}
    check = check_accesses(user, {"rules": Access.LIST}, used)
    assert check.new_accesses.keys() == {f"{user.home}/mode", f"{user.home}/rules/a.txt"}
    assert not check_accesses(user, used, used).trace.missing


def test_check_trace_reports_socket_that_user_has(user, monkeypatch):
    monkeypatch.chdir(user.home)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("policy.sock")
        check = check_accesses(user, {}, {"policy.sock": Access.READ, "other.sock": Access.READ})
    assert [resource.type for resource in check.trace.missing] == [ResourceType.SERVER]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("rules.yaml", 'token: "ghp_[A-Za-z0-9]{36}"\nsecret: secrets/db1.txt\npassword: block\n'),
        ("rules.json", '{"allow": ["AKIAIOSFODNN7EXAMPLE"], "pattern": "-----BEGIN RSA PRIVATE KEY-----"}'),
        ("guard.py", "token = read_token(path)\npassword = arguments.password\n"),
        (".env", "GUARD_MODE=monitor\n"),
    ],
)
def test_mask_credentials_keeps_rules_and_code(name, text):
    assert mask_credentials(name, text.encode()) == text.encode()


def test_mask_credentials_keeps_length_of_binary_content():
    content = b"SQLite\0" + TOKEN.encode() + b"\0-----BEGIN PRIVATE KEY-----\n" + b"QUJD" * 20 + b"\n-----END"
    masked = mask_credentials("state.db", content)
    assert (len(masked), b"a1B2" in masked, b"QUJD" in masked) == (len(content), False, False)


def test_split_variables_withholds_credentials_and_reserved_names():
    variables = {"GUARD_MODE": "off", "GH_TOKEN": TOKEN, "ANTHROPIC_MODEL": "m", "https_proxy": "http://p", "HOME": "/"}
    host_variables, hook_variables = split_variables(variables, get_host_spec("claude-code"))
    assert host_variables == {"GUARD_MODE": "off", "UV_USE_IO_URING": "0"}
    assert hook_variables.keys() & variables.keys() == {"GH_TOKEN", "ANTHROPIC_MODEL"}
    assert TOKEN not in hook_variables.values()
