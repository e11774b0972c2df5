"""The two ways a command answers: one JSON document, or text for a person."""

import json
import sys
from functools import cache
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from lab.core.enums import ExitCode

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document, and nothing else, on stdout.")]


@cache
def get_console(*, stderr: bool = False) -> "Console":
    """Markup is off, so text stays text. Pass whatever a user or an agent wrote through `printable` too."""
    from rich.console import Console

    piped = not (sys.stderr if stderr else sys.stdout).isatty()
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=200 if piped else None)


def print_line(text: str = "", *, style: str | None = None) -> None:
    """One line that the terminal wraps by itself, so that it can be copied and searched whole."""
    get_console().print(text, style=style, soft_wrap=True)


def print_table(table: "Table") -> None:
    """Print `table` without trailing spaces."""
    with get_console().capture() as capture:
        get_console().print(table)
    for line in capture.get().splitlines():
        print(line.rstrip())


def print_json(document: object) -> None:
    # ASCII escapes carry the lone surrogates of odd file names, which orjson refuses.
    print(json.dumps(document, indent=2))


def exit_with_code(status: ExitCode) -> NoReturn:
    raise typer.Exit(int(status))
