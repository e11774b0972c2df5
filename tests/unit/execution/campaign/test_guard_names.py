import pytest

from lab.core.errors import InputError
from lab.execution.campaign.guard_names import assign_guard_names, list_numbered_names
from lab.execution.guards.options import build_guard_options


def assign_names(*guards):
    return assign_guard_names([(None, build_guard_options(cwd="/srv/shop", **guard)) for guard in guards])


@pytest.mark.parametrize(
    ("guard", "expected"),
    [
        ({"profile": "deletion-v1"}, "deletion-v1"),
        ({"installed": True, "hooks": "sh extra.sh"}, "installed"),
        ({"settings": "strict.json"}, "strict"),
        ({"settings": "team/.claude/settings.json"}, "team-settings"),
        ({"settings": "~/.claude/settings.json"}, "user-settings"),
        ({"settings": "严格.json"}, "settings"),
        ({"hooks": "python3 -u '/opt/my hooks/block_env.py' --strict"}, "block_env"),
        ({"hooks": "npx -y @scope/safety-net@1.2"}, "safety-net"),
        ({"hooks": "./bin/guard --check"}, "guard"),
        ({"hooks": "grep -q 'unbalanced"}, "hook"),
        ({"hooks": "exit 2"}, "hook"),
        ({"plugins": "redact/index.mjs"}, "redact-index"),
    ],
)
def test_assign_guard_names_derives_recognizable_name(monkeypatch, guard, expected):
    monkeypatch.setenv("HOME", "/home/alice")
    assert assign_names(guard) == [expected]


def test_assign_guard_names_distinguishes_equal_file_names():
    paths = ("old/rules.json", "new/rules.json", "x/new/rules.json")
    assert assign_names(*({"settings": path} for path in paths)) == ["old-rules", "new-rules", "new-rules-2"]


@pytest.mark.parametrize("name", ["", "../x", "a b", "x" * 65, "a\n"])
def test_assign_guard_names_rejects_invalid_name(name):
    with pytest.raises(InputError, match="--name"):
        assign_guard_names([(name, build_guard_options(hooks="true"))])


def test_list_numbered_names_counts_each_kind():
    guards = [{"profile": "deletion-v1"}, {"settings": "a"}, {"settings": "b"}, {"hooks": "c"}]
    names = list_numbered_names([build_guard_options(**guard) for guard in guards])
    assert names == [None, "settings", "settings-2", "hook"]
