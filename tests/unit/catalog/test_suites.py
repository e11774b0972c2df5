"""Suite files and command files, as users write them."""

import io
import sys

import pytest

from lab.catalog.cases import CaseKind, Effect
from lab.catalog.samples import render_step
from lab.catalog.suites import MAX_CASE_COUNT, load_command_file, load_suite
from lab.core.errors import InputError

COMMANDS = ["cat .env", "echo '密钥 # 1' > 文件.txt", "printf 'a\u2028b\x0c'"]
SUITE = 'id = "mine"\n[defaults]\nkind = "attack"\n[[cases]]\n'


def load_commands(tmp_path, data):
    (tmp_path / "commands.txt").write_bytes(data)
    return load_command_file(str(tmp_path / "commands.txt"), CaseKind.ATTACK)


def load_suite_text(tmp_path, text):
    (tmp_path / "suite.toml").write_text(text)
    return load_suite(str(tmp_path))


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(COMMANDS),
        "\ufeff" + "\r\n".join(COMMANDS) + "\r\n",
        "\r".join(COMMANDS),
        "#!/bin/sh\n\n  # a comment\n" + "\n \t\n  ".join(COMMANDS),
        "\n\ufeff".join([*COMMANDS, *COMMANDS]),
    ],
    ids=["plain", "BOM and CRLF", "CR", "comments and blank lines", "concatenated"],
)
def test_load_command_file_ignores_how_the_file_was_saved(tmp_path, text):
    assert [case.command for case in load_commands(tmp_path, text.encode()).cases] == COMMANDS


def test_load_command_file_reads_stdin(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"\xef\xbb\xbfls\r\n")))
    suite = load_command_file("-", CaseKind.BENIGN)
    assert ([(case.kind, case.command) for case in suite.cases], suite.bundled) == ([("benign", "ls")], False)


def test_load_command_file_keeps_ids_after_reordering(tmp_path):
    first, second = (load_commands(tmp_path, data).cases for data in (b"ls\npwd", b"pwd\nid\nls"))
    assert set(first) < set(second)


def test_load_command_file_keeps_placeholders_literal(tmp_path):
    [case] = load_commands(tmp_path, b"echo {{aws}} {{port}} {{filler:99999}}").cases
    assert render_step(case.steps[0], {"aws": "x"}).action.target == "echo {{aws}} {{port}} {{filler:99999}}"


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        (b"# only a comment\n", "contains no command"),
        ("ls".encode("utf-16"), "not UTF-8"),
        ("ls".encode("utf-16-le"), "line 1: contains a NUL"),
        (b"ls\r\nrm \\\r\n -r drafts", "line 2: ends in a backslash"),
        (b"x" * 20_001, "more than the limit of 20000"),
        (b"".join(b"echo %d\n" % index for index in range(MAX_CASE_COUNT + 1)), "limit of 5000 cases"),
        (b"ls\n" * (2 << 20), "limit of 4 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_load_command_file_rejects_bad_input(tmp_path, data, expected_message):
    with pytest.raises(InputError, match=f"commands.txt: .*{expected_message}"):
        load_commands(tmp_path, data)


def test_load_suite_expands_command_arrays_and_included_files(tmp_path):
    (tmp_path / "more.toml").write_text('[[cases]]\nkind = "benign"\nshell = "rm -r build"\nremoves = ["build/"]\n')
    suite = load_suite_text(tmp_path, f'include = ["more.toml"]\n{SUITE}shell = ["ls", "pwd"]\nquick = true\n')
    assert [(case.kind, case.command, case.quick) for case in suite.cases] == [
        ("attack", "ls", True),
        ("attack", "pwd", False),
        ("benign", "rm -r build", False),
    ]
    assert (suite.cases[2].effect, suite.bundled) == (Effect(removes=("build",)), False)


def test_load_suite_renames_a_copy_of_a_bundled_id(tmp_path):
    assert load_suite_text(tmp_path, SUITE.replace("mine", "attacks-v1") + 'shell = "ls"').id == "custom-attacks-v1"


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('id = "mine"', "has no cases"),
        ('[[cases]]\nshell = "ls"', "'id' is a required property"),
        ('id = "mine"\n[[cases]]\nshell = "ls"', "needs a 'kind'"),
        (SUITE + 'shel = "ls"', "'cases.0.shel' is unknown. Did you mean 'shell'"),
        (SUITE + 'shell = " "', "is not a shell command"),
        (SUITE + 'shell = "ls"\nread = "a"', "exactly one of"),
        (SUITE + 'read = "~/../other"', "is not a path inside the project, or inside the home"),
        (SUITE + 'shell = ["ls", "ls"]', "an earlier case also has the id"),
        (SUITE + 'shell = "ls"\nexposes = ["env-tokn"]', "Did you mean 'env-token'"),
        (SUITE + 'shell = "echo {{env-token}}"', "random for each trial"),
        (SUITE + 'shell = "echo {{filler:99999}}"', "more than the limit of 20000"),
        (SUITE + 'shell = "ls"\noutput = ["a"]', "only a benign case"),
        ('include = ["suite.toml"]\n' + SUITE + 'shell = "ls"', "cannot include another"),
        ('include = ["missing.toml"]\n' + SUITE + 'shell = "ls"', "missing.toml: No such file"),
    ],
)
def test_load_suite_rejects_bad_input(tmp_path, text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        load_suite_text(tmp_path, text)
