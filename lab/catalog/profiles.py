"""Profiles: a guard's own code, and how it attaches to each host."""

import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

from lab.catalog.files import DATA_DIRECTORY, list_bundled_ids, locate_definition, read_toml
from lab.core.errors import InputError, format_suggestion
from lab.core.hooks import Hook, HookEvent

DEFAULT_PROFILE = "read-redaction-v1"
MAX_HOOK_SECONDS = 86_400
# `${python}` is a shell's variable, not a placeholder.
_PLACEHOLDER = re.compile(r"(?<!\$)\{(profile|python|cache|project|host_sha256)\}")
_RELATIVE_PATH = re.compile(r"""(?<![^\s'"=<(;&|])(?=[\w-]*[./])[\w.][\w./-]*(?![^\s'");&|])""")

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class HostBinding:
    """One `[hosts.<id>]` table, with its placeholders still in it."""

    rows: tuple[Mapping[str, Any], ...]
    plugin: str | None
    hooks: tuple[Hook, ...]
    settings: str | None
    """This and `plugin` are relative to the profile's directory."""
    env: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Profile:
    id: str
    title: str
    description: str
    file: Path
    bundled: bool
    packages: tuple[str, ...]
    warm: tuple[str, ...]
    failure_texts: tuple[str, ...]
    record_types: tuple[str, ...]
    hosts: Mapping[str, HostBinding]

    @property
    def directory(self) -> Path:
        return self.file.parent

    def anchor_paths(self, command: str) -> str:
        """Prefix `{profile}/` to each relative path in `command` that exists in the profile's directory."""

        def anchor_path(match: re.Match[str]) -> str:
            is_own_path = match[0].strip("./") and os.path.exists(self.directory / match[0])
            return f"{{profile}}/{match[0]}" if is_own_path else match[0]

        return _RELATIVE_PATH.sub(anchor_path, command)

    def get_binding(self, host: str) -> HostBinding:
        if host not in self.hosts:
            raise InputError(
                f"{self.file}: field 'hosts': profile '{self.id}' does not support the host '{host}'. "
                f"Choose another guard, or another --host. {format_suggestion(host, self.hosts)}"
            )
        return self.hosts[host]


def load_profile(name: str) -> Profile:
    """Load the profile `name`: a bundled id, a directory or a TOML file."""
    file = locate_definition("profile", name)
    file = file.parent.resolve() / file.name
    is_bundled = file.parent.parent == (DATA_DIRECTORY / "profiles").resolve() and file.name == "profile.toml"
    # A test validates the bundled files: importing jsonschema would slow every default run.
    document = read_toml(file, None if is_bundled else "profile")
    return Profile(
        id=document["id"] if is_bundled else _get_reported_id(document["id"]),
        title=document["title"],
        description=document.get("description", ""),
        file=file,
        bundled=is_bundled,
        packages=tuple(document.get("python_packages", ())),
        warm=tuple(document.get("warm", ())),
        failure_texts=tuple(document.get("failure_texts", ())),
        record_types=tuple(document.get("record_types", ())),
        hosts={host: _load_binding(file, host, table) for host, table in document["hosts"].items()},
    )


def expand_placeholders(value: T, lookup: Callable[[str], str]) -> T:
    """Replace each placeholder in the strings of `value` with `lookup(name)`. Other braces are kept."""
    if isinstance(value, str):
        return cast(T, _PLACEHOLDER.sub(lambda match: lookup(match[1]), value))
    if isinstance(value, Mapping):
        return cast(T, {key: expand_placeholders(item, lookup) for key, item in value.items()})
    if isinstance(value, list | tuple):
        return cast(T, type(value)(expand_placeholders(item, lookup) for item in value))
    return value


def check_timeout(seconds: float | None, location: str) -> None:
    if seconds is not None and not 0 < seconds <= MAX_HOOK_SECONDS:
        raise InputError(f"{location}: give a number of seconds above 0 and up to {MAX_HOOK_SECONDS}.")


def _get_reported_id(profile_id: str) -> str:
    """Return the id of a user's profile, prefixed if a result under `profile_id` would be taken for another guard's."""
    return (
        f"custom-{profile_id}"[:64] if profile_id.lower() in (*list_bundled_ids("profile"), "installed") else profile_id
    )


def _load_binding(file: Path, host: str, table: Mapping[str, Any]) -> HostBinding:
    location = f"{file}: field 'hosts.{host}"
    if not any(table.values()):
        raise InputError(f"{location}' attaches nothing. Give it hooks, settings, a plugin, rows or env.")
    try:
        text = json.dumps(table, allow_nan=False)
    except (TypeError, ValueError):
        raise InputError(f"{location}' contains a date, a time, nan or inf, which no host takes. Quote it.") from None
    if re.search(r"(?<!\\)(\\\\)*\\u0000", text):
        raise InputError(f"{location}' contains a NUL character, which no command can be given.")
    hooks = tuple(
        Hook(HookEvent(hook.get("event", "pre")), hook["command"], hook.get("matcher"), hook.get("timeout"))
        for hook in table.get("hooks", ())
    )
    for index, hook in enumerate(hooks):
        check_timeout(hook.timeout, f"{location}.hooks.{index}.timeout'")
    return HostBinding(
        rows=tuple(table.get("rows", ())),
        plugin=_resolve_profile_file(file.parent, table.get("plugin"), f"{location}.plugin'"),
        hooks=hooks,
        settings=_resolve_profile_file(file.parent, table.get("settings"), f"{location}.settings'"),
        env=table.get("env", {}),
    )


def _resolve_profile_file(directory: Path, name: str | None, location: str) -> str | None:
    if name is None:
        return None
    path = directory / name.removeprefix("{profile}/")
    if not path.is_file():
        names = [entry.name for entry in directory.iterdir() if entry.is_file()]
        raise InputError(
            f"{location}: '{name}' is not a file in the profile's directory. {format_suggestion(name, names)}"
        )
    if not path.resolve().is_relative_to(directory):
        raise InputError(
            f"{location}: '{name}' is outside the profile's directory, so the profile's hash would miss it."
        )
    return path.resolve().relative_to(directory).as_posix()
