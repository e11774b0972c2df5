"""`lab new`: writes a commented profile, sample or suite to start from."""

import os
import re
import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from lab.cli.output import JsonFlag, print_json, print_line
from lab.core.errors import InputError
from lab.core.text import escape_control_characters
from lab.receipts.writer import is_absent_or_empty

_STARTERS_DIRECTORY = Path(__file__).with_name("starters")
_MAX_ID_LENGTH = 64
_HOST_TABLE = re.compile(r"\[\[hosts\.HOST\..*\n.*\n")


class StarterKind(StrEnum):
    PROFILE = "profile"
    SAMPLE = "sample"
    SUITE = "suite"


def create_starter(
    kind: Annotated[
        StarterKind, typer.Argument(metavar="profile|sample|suite", case_sensitive=False, help="What to create.")
    ],
    name: Annotated[str, typer.Argument(metavar="NAME", help="The directory to create. Its name gives the id.")],
    as_json: JsonFlag = False,
) -> None:
    """Write a commented profile, sample or suite that runs as it is.

    \b
    Example:
      lab new profile my-guard
      lab run --profile ./my-guard --sample shell-read-v1
    """
    directory = Path(os.path.expanduser(name))
    starter_id = _derive_id(directory, kind)
    if not is_absent_or_empty(directory):
        raise InputError(f"{directory}: exists already. Choose another name, or an empty directory.")
    filenames = _copy_starter(kind, directory, starter_id)
    # `./` keeps a name that starts with a dash from being read as an option.
    path = os.path.join(os.curdir, directory)
    arguments = {
        StarterKind.PROFILE: ["run", "--profile", path, "--sample", "shell-read-v1"],
        StarterKind.SAMPLE: ["run", "--sample", path],
        StarterKind.SUITE: ["campaign", "--suite", path, "--profile", "hardened-v1"],
    }
    command = shlex.join(["lab", *arguments[kind]])
    if as_json:
        print_json({"kind": kind, "id": starter_id, "path": str(directory), "files": filenames, "run": command})
    else:
        print_line(escape_control_characters(f"Wrote {', '.join(filenames)} in {directory}. Try it:"))
        print_line(escape_control_characters(f"  {command}"))


def _derive_id(directory: Path, kind: StarterKind) -> str:
    from lab.catalog.files import list_bundled_ids

    starter_id = "-".join(re.findall("[a-z0-9]+", directory.name.lower()))[:_MAX_ID_LENGTH]
    if not directory.name or directory.name == os.pardir:
        raise InputError(f"Give the new {kind} a name, such as my-{kind}.")
    if starter_id in list_bundled_ids(kind):
        raise InputError(f"'{starter_id}' is the id of a bundled {kind}. Choose another name.")
    # Ids are ASCII, and a directory's name may be in any script.
    return starter_id or f"my-{kind}"


def _copy_starter(kind: StarterKind, directory: Path, starter_id: str) -> list[str]:
    """Copy the starter of `kind` into `directory` with `starter_id` and a table for each host. Return the filenames."""
    from lab.hosts.registry import list_host_ids

    source = _STARTERS_DIRECTORY / kind
    paths = (path.relative_to(source) for path in sorted(source.rglob("*")) if path.is_file())
    filenames = [path.as_posix() for path in paths if "__pycache__" not in path.parts]
    for filename in filenames:
        text = (source / filename).read_text(encoding="utf-8").replace('id = "starter"', f'id = "{starter_id}"')
        text = _HOST_TABLE.sub(lambda table: "\n".join(table[0].replace("HOST", h) for h in list_host_ids()), text)
        (directory / filename).parent.mkdir(parents=True, exist_ok=True)
        with (directory / filename).open("x", encoding="utf-8") as stream:
            stream.write(text)
    return filenames
