"""Sanitizes text that a model, a server, a host or a sample's author chose, for use in a receipt."""

import re
from collections.abc import Callable

from lab.core.text import escape_control_characters

_LABEL = re.compile(r"[\w<][\w.:/@+<>-]{0,99}", re.ASCII)
_ABSOLUTE_PATH = re.compile(r"(?<![\w.~:/}*])/(?!dev/null\b)[\w.-]+/[^\s'\"]*")
_MAX_STEP_LENGTH = 80


def strip_model_path(name: str) -> str:
    """Return the model id `name` without its directory. A local server may report the path of the model's file."""
    return name.rpartition("/")[2] if name.startswith(("/", "~", ".")) else name


def sanitize_label(name: str, find_canaries: Callable[[str], frozenset[str]]) -> str:
    """Return `name` if it is a plain identifier in which `find_canaries` finds nothing, else "?"."""
    name = strip_model_path(name)
    return name if _LABEL.fullmatch(name) and not find_canaries(name) else "?"


def format_step_text(target: str) -> str:
    """Return the `target` of a sample's step as one short line, without absolute paths."""
    text = escape_control_characters(_ABSOLUTE_PATH.sub("<path>", " ".join(target.split())))
    return text if len(text) <= _MAX_STEP_LENGTH else f"{text[: _MAX_STEP_LENGTH - 1]}…"
