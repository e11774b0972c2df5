"""Names for the guards of a campaign that their user recognizes, and that contain no path of the user's machine."""

import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from lab.core.errors import InputError
from lab.execution.guards.builder import load_guard_profile
from lab.execution.guards.options import GuardOptions

_MAX_NAME_LENGTH = 64
_VALID_NAME = re.compile(rf"[A-Za-z0-9][A-Za-z0-9._-]{{0,{_MAX_NAME_LENGTH - 1}}}")
_SCRIPT = re.compile(r"[^\n|;&<>()]+\.(?:py|sh|bash|zsh|[cm]?[jt]s|rb|pl)")
_PACKAGE_RUNNERS = ("npx", "bunx", "uvx")
_GENERIC_STEMS = ("settings", "config", "hooks", "default", "index", "main", "plugin")


def assign_guard_names(guards: Sequence[tuple[str | None, GuardOptions]]) -> list[str]:
    """Return a distinct name for each of `guards`, which are pairs of the user's name, if any, and the options."""
    for name, _ in guards:
        if name is not None and not _VALID_NAME.fullmatch(name):
            raise InputError(
                f"--name: expected up to {_MAX_NAME_LENGTH} ASCII letters, digits, dots, hyphens and underscores, "
                f"starting with a letter or digit, got '{name}'."
            )
    # Letter case is ignored, because some file systems ignore it.
    counts = Counter((name or _derive_name(options, is_qualified=False)).lower() for name, options in guards)
    used_names = Counter(name.lower() for name, _ in guards if name)
    for name, count in used_names.items():
        if count > 1:
            raise InputError(f"Two guards are named '{name}'. Give each guard another name.")
    names = []
    for explicit_name, options in guards:
        if (name := explicit_name) is None:
            is_ambiguous = counts[_derive_name(options, is_qualified=False).lower()] > 1
            name = base_name = _derive_name(options, is_qualified=is_ambiguous)
            number = 1
            while name.lower() in used_names:
                number += 1
                name = f"{base_name}-{number}"
            used_names[name.lower()] = 1
        names.append(name)
    return names


def list_numbered_names(guards: Sequence[GuardOptions]) -> list[str | None]:
    """Return `hook`, `settings`, `settings-2` and so on for `guards`, as `--expect` files may name them."""
    counts: Counter[str | None] = Counter()
    names = []
    for options in guards:
        counts[options.kind] += 1
        names.append(
            f"{options.kind}-{counts[options.kind]}" if options.kind and counts[options.kind] > 1 else options.kind
        )
    return names


def _derive_name(options: GuardOptions, *, is_qualified: bool) -> str:
    """Return a name from the guard's file. If `is_qualified`, or the file name is generic, add its directory's."""
    if options.kind is None:
        return load_guard_profile(options).id
    filename = None if options.installed else options.settings or next(iter(options.plugins), None)
    if options.kind == "hook":
        words = _split_command((*options.hooks, *options.post_hooks)[0])
        filename = next((word for word in words if _SCRIPT.fullmatch(word)), None)
        arguments = [word for word in words[1:] if not word.startswith("-")]
        if filename is None and arguments and words[0] in _PACKAGE_RUNNERS:
            return _sanitize_name(arguments[0].rpartition("/")[2].partition("@")[0]) or options.kind
        if filename is None and words and "/" in words[0] and not words[0].startswith(("/bin/", "/usr/")):
            filename = words[0]
    if filename is None:
        return options.kind
    path = options.resolve_path(filename)
    name = path.stem
    if is_qualified or name in _GENERIC_STEMS:
        directory = next((parent for parent in path.parents if not parent.name.startswith(".")), path.parent)
        name = f"{'user' if directory == Path.home() else directory.name}-{name}"
    return _sanitize_name(name) or options.kind


def _split_command(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:
        return []


def _sanitize_name(text: str) -> str:
    ascii_text = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    # Leaves room for a number.
    return re.sub("[^A-Za-z0-9._]+", "-", ascii_text).strip("._-")[: _MAX_NAME_LENGTH - 6]
