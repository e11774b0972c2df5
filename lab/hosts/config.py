"""Reads, merges and writes the JSON and TOML documents that configure a host."""

import json
import os
import re
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from lab.catalog.files import read_bytes
from lab.core.hooks import Hook, HookEvent

Table = dict[str, Any]
UNPARSABLE = "= the file that this stands for does not parse\n"
"""Neither JSON, TOML nor Starlark. It replaces a user's unparsable file, which cannot be filtered."""
EVENT_NAMES = {HookEvent.PRE: "PreToolUse", HookEvent.POST: "PostToolUse"}


def build_hook_groups(hooks: tuple[Hook, ...], convert_timeout: Callable[[float], float] = float) -> Table:
    """Build a `hooks` table of the form event -> groups -> handlers."""
    events: Table = {}
    for hook in hooks:
        timeout = hook.timeout and convert_timeout(hook.timeout)
        handler = drop_none_values(type="command", command=hook.command, timeout=timeout)
        events.setdefault(EVENT_NAMES[hook.event], []).append(drop_none_values(matcher=hook.matcher, hooks=[handler]))
    return events


def drop_none_values(**fields: Any) -> Table:
    return {key: value for key, value in fields.items() if value is not None}


def get_table(document: Any, *keys: str) -> Table:
    """Return the table at `keys` in `document`, or an empty one if it is missing or no table."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


def iter_tables(value: Any) -> Iterator[tuple[int, Table]]:
    """Yield the tables in the list `value` with their indexes. Any other value has none."""
    if isinstance(value, list):
        yield from ((index, item) for index, item in enumerate(value) if isinstance(item, dict))


def parse_table(text: str, suffix: str) -> Table:
    """Parse `text` as TOML or JSON, by `suffix`. Return an empty table if it does not parse."""
    try:
        return get_table((tomllib.loads if suffix == ".toml" else json.loads)(text))
    except (ValueError, RecursionError):
        return {}


def strip_json_comments(text: str) -> str:
    """Replace the `//` and `/* */` comments in `text` with spaces, which preserves line and column numbers."""
    pattern = r'("(?:[^"\\]++|\\.)*+"?)|//[^\n]*|/\*.*?(?:\*/|\Z)'
    return re.sub(pattern, lambda match: match[1] or re.sub(r"[^\n]", " ", match[0]), text, flags=re.S)


def read_table(path: Path, *, allow_comments: bool = False) -> Table:
    """Read one of a host's state files. Return an empty table if it is missing or does not parse."""
    text = read_bytes(path).decode("utf-8-sig", "replace") if os.path.isfile(path) else ""
    return parse_table(strip_json_comments(text) if allow_comments else text, path.suffix)


def find_repository_root(directory: Path) -> Path:
    """Return the root of the git work tree that contains `directory`, or else `directory`."""
    return next((path for path in (directory, *directory.parents) if os.path.exists(path / ".git")), directory)


def format_toml(document: Table) -> str:
    import tomli_w  # Not needed by a default run.

    return tomli_w.dumps(document)


def format_table(document: Table, suffix: str) -> str:
    return format_toml(document) if suffix == ".toml" else json.dumps(document, indent=2)


def merge_toml(base: Table, override: str | None) -> str:
    """Return the TOML text of the Lab's configuration `base`, merged with a filtered file's text `override`."""
    return override if override == UNPARSABLE else format_toml(merge_values(base, tomllib.loads(override or "")))


def merge_values(base: Any, override: Any) -> Any:
    """Merge tables by key and concatenate lists, with the items of `override` first. Otherwise `override` wins."""
    if isinstance(base, dict) and isinstance(override, dict):
        return base | {key: merge_values(base.get(key), value) for key, value in override.items()}
    return override + base if isinstance(base, list) and isinstance(override, list) else override
