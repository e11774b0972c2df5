import pytest

from lab.catalog.files import list_bundled_ids, locate_definition, read_toml
from lab.catalog.profiles import expand_placeholders, load_profile
from lab.core.errors import InputError
from lab.core.hooks import Hook, HookEvent

HEAD = 'id = "mine"\ntitle = "Mine"\n'
HOOK = '[hosts.dsh]\nhooks = [{event = "post", command = "true", matcher = "bash", timeout = 1.5}]\n'


def load_profile_text(tmp_path, text):
    (tmp_path / "profile.toml").write_bytes(text.encode())
    return load_profile(str(tmp_path))


@pytest.mark.parametrize("id", list_bundled_ids("profile"))
def test_bundled_profile_matches_schema_and_directory_name(id):
    assert read_toml(locate_definition("profile", id), "profile")["id"] == id
    assert load_profile(id).bundled


def test_load_profile_from_path_is_not_bundled(tmp_path):
    profile = load_profile_text(tmp_path, HEAD + HOOK)
    assert profile.get_binding("dsh").hooks == (Hook(HookEvent.POST, "true", "bash", 1.5),)
    assert not profile.bundled


def test_load_profile_accepts_bom_and_crlf(tmp_path):
    assert load_profile_text(tmp_path, "\ufeff" + (HEAD + HOOK).replace("\n", "\r\n")) == load_profile_text(
        tmp_path, HEAD + HOOK
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("failure_text = []\n" + HOOK, "'failure_text' is unknown. Did you mean 'failure_texts'"),
        (HOOK.replace('"post"', '"Post"'), "'hosts.dsh.hooks.0.event': 'Post' is unknown. Did you mean 'post'"),
        (HOOK.replace("matcher", "match"), "'hosts.dsh.hooks.0.match' is unknown. Did you mean 'matcher'"),
        (HOOK.replace("1.5", "0"), "'hosts.dsh.hooks.0.timeout': give a number of seconds above 0"),
        (HOOK.replace("1.5", "nan"), "contains a date, a time, nan or inf"),
        (HOOK.replace("true", "a\\u0000"), "NUL"),
        ("[hosts.dsh]\nrows = [{since = 2020-01-01}]", "contains a date"),
        ("[hosts.dsh]\n", "attaches nothing"),
        ('[hosts.dsh]\nplugin = "profile.tom"', "not a file in the profile's directory. Did you mean 'profile.toml'"),
        ('[hosts.dsh]\nplugin = "/bin/sh"', "outside the profile's directory"),
        ("", "'hosts' is a required property"),
    ],
)
def test_load_profile_names_file_and_invalid_field(tmp_path, text, message):
    with pytest.raises(InputError) as caught:
        load_profile_text(tmp_path, HEAD + text)
    assert str(caught.value).startswith(f"{tmp_path / 'profile.toml'}: ")
    assert message in str(caught.value)


def test_get_binding_lists_supported_hosts(tmp_path):
    with pytest.raises(InputError, match=r"does not support the host 'kimi'.*Valid: dsh"):
        load_profile_text(tmp_path, HEAD + HOOK).get_binding("kimi")


def test_expand_placeholders_keeps_other_braces():
    value = {"{profile}": ["{profile}/a", {"awk": "{print} ${python} {python}"}, 3]}
    assert expand_placeholders(value, str.upper) == {"{profile}": ["PROFILE/a", {"awk": "{print} ${python} PYTHON"}, 3]}
