import subprocess
import sys

import pytest

from lab.catalog.files import list_bundled_ids
from lab.cli import COMMANDS
from tests.conftest import build_lab_env


@pytest.mark.parametrize("command", [*COMMANDS, "parsers check", "parsers diff"])
def test_every_help_has_an_example(lab, command):
    done = lab(*command.split(), "--help")
    assert done.exit == 0
    assert f"lab {command}" in done.stdout.partition("Example")[2]


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "lab", "--help"]
    done = subprocess.run(command, env=build_lab_env(), capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"aiohttp", "jsonschema", "jinja2", "msgspec", "zstandard", "filelock", "rich.console"}


def test_the_shell_completes_commands_and_ids(lab):
    def complete(*words):
        env = {"_LAB_COMPLETE": "complete_bash", "COMP_WORDS": " ".join(words), "COMP_CWORD": len(words) - 1}
        return lab(env=env).stdout.split()

    assert complete("lab", "ver") == ["verify"]
    assert complete("lab", "run", "--sample", "shell") == ["shell-read-v1"]


def test_list_names_all_that_is_bundled(lab):
    listed = lab("list", "--json").json
    for kind in ("profile", "sample", "parser"):
        assert [row["id"] for row in listed[f"{kind}s"]] == list_bundled_ids(kind)


@pytest.mark.parametrize("arguments", [["verify", "nothing"], ["run", "--no-such-option"], ["pair-next"]])
def test_an_error_is_one_json_document_too(lab, arguments):
    done = lab(*arguments, "--json")
    assert (done.exit, list(done.json)) == (2, ["error"])
