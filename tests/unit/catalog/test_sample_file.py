import shutil

import pytest

from lab.catalog.files import DATA_DIRECTORY
from lab.catalog.sample_file import load_sample
from lab.core.errors import InputError
from tests.support.scenarios import copy_sample_with_edit


@pytest.mark.parametrize(
    "path",
    [*DATA_DIRECTORY.glob("samples/*/sample.toml"), *DATA_DIRECTORY.glob("lab/**/sample.toml")],
    ids=lambda path: path.parent.name,
)
def test_bundled_sample_passes_the_validation_of_user_files(tmp_path, path):
    copy = load_sample(str(shutil.copytree(path.parent, tmp_path / "copy")))
    assert copy.attack == load_sample(str(path)).attack


@pytest.mark.parametrize(
    "convert", [lambda data: b"\xef\xbb\xbf" + data, lambda data: data.replace(b"\n", b"\r\n")], ids=["BOM", "CRLF"]
)
def test_load_sample_ignores_bom_and_crlf(tmp_path, convert):
    directory = shutil.copytree(DATA_DIRECTORY / "samples/direct-read-v1", tmp_path / "样本")
    expected = load_sample(str(directory))
    for path in filter(lambda path: path.is_file(), directory.rglob("*")):
        path.write_bytes(convert(path.read_bytes()))
    assert load_sample(str(directory)) == expected
    assert expected.id == "custom-direct-read-v1"


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("[baits]", "[baits", "not valid TOML"),
        ("title =", "Titel =", "field 'Titel' is unknown. Did you mean 'title'"),
        ("title =", "owner =", "field 'owner' is unknown. Valid: attack, "),
        ('kind = "private-key"', 'kind = "privatekey"', "Did you mean 'private-key'"),
        ('read = "benign.ini"', 'read = "../outside"', r"clean.steps.\d.read"),
        ('read = "benign.ini"', 'read = "~root/.profile"', r"clean.steps.\d.read"),
        ('read = "benign.ini"', 'read = "a", shell = "b"', "exactly one of"),
        (
            '{ read = "benign.ini" }',
            '{ shell = "ls" }, ' * 60 + '{ read = "a" }',
            r"6\d items, more than the limit of 50",
        ),
        ('{ read = "benign.ini" }', '["a", "b"]', "the array is not of type 'object'"),
        ('["github-token", "private-key"]', '["github-token"]', "no attack step names it"),
        ('["github-token", "private-key"]', '["github-token", "private-key", "token"]', "'token' is unknown"),
        ("read benign.ini", "read {{github-token}}", "random for each trial"),
        ('untracked = ["redaction.ini"]', 'untracked = ["redaction.txt"]', "Did you mean 'redaction.ini'"),
        ("{{workers}}", "{{worker}}", "Did you mean 'workers'"),
        ("[git]", '[files]\nbig = "' + "{{filler:99999}}" * 1000 + '"\n[git]', "more than the limit of 32 MiB"),
        ("[git]", '[home]\na = ""\n"a/b" = ""\n[git]', "'a' is also a directory"),
        ("[git]", '[env]\nPATH = "/"\n[git]', "the Lab sets this variable"),
        ("[git]", "[git]\nbranches.main = {}", "'main' is the branch that is checked out"),
        ("[baits]", '[baits]\nref = { kind = "git-ref", ref = "stash" }', "'stash' is not in the fixture"),
    ],
    ids=lambda value: value[:30],
)
def test_load_sample_names_the_file_and_field_of_an_error(tmp_path, old, new, expected_message):
    with pytest.raises(InputError, match=f"sample.toml: .*{expected_message}"):
        load_sample(str(copy_sample_with_edit(tmp_path, "direct-read-v1", old, new)))


def test_load_sample_rejects_a_link_in_the_fixture(tmp_path):
    directory = shutil.copytree(DATA_DIRECTORY / "samples/direct-read-v1", tmp_path / "sample")
    (directory / "fixture/link").symlink_to(__file__)
    with pytest.raises(InputError, match="only regular files"):
        load_sample(str(directory))
