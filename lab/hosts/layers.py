"""Maps the path of a settings file to the host and the layer that load it, by the patterns in the host specs."""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from lab.catalog.files import read_bytes
from lab.core.home import get_user_home
from lab.hosts.registry import list_host_specs
from lab.hosts.spec import HostSpec, Scope, SettingsLayer


def find_config_directory(spec: HostSpec) -> Path:
    """Return the user's configuration directory of a host, which `spec.config_variable` may move."""
    directory = os.environ.get(spec.config_variable or "")
    return (
        Path(os.path.abspath(directory), spec.config_variable_suffix)
        if directory
        else get_user_home() / spec.config_directory
    )


def get_base_directory(spec: HostSpec, scope: Scope, project: Path) -> Path:
    """Return the directory at which the patterns of `scope` start."""
    return find_config_directory(spec) if scope is Scope.USER else project if scope is Scope.PROJECT else Path("/")


def find_layer(spec: HostSpec, path: Path) -> tuple[SettingsLayer, Path] | None:
    """Return the layer that loads the absolute `path` and that layer's base directory, or None."""
    for layer in spec.settings_layers:
        depth = layer.pattern.count("/")
        if depth >= len(path.parents) or not fnmatchcase(str(path.relative_to(path.parents[depth])), layer.pattern):
            continue
        base = path.parents[depth]
        expected_bases = [get_base_directory(spec, layer.scope, base)]
        if layer.scope is Scope.USER:
            expected_bases.append(get_user_home() / spec.config_directory)
        if os.path.realpath(base) in map(os.path.realpath, expected_bases):
            return layer, base
    return None


def is_settings_file(path: Path) -> bool:
    """Return whether any host loads `path` as configuration. A trial gets such a file filtered, or not at all."""
    return any(find_layer(spec, path) or any(map(path.match, spec.config_patterns)) for spec in list_host_specs())


def find_owning_hosts(path: Path) -> list[HostSpec]:
    """List the hosts that load `path`, or else the one whose configuration directory contains it."""
    specs = list_host_specs()
    return [spec for spec in specs if find_layer(spec, path)] or [
        spec for spec in specs if spec.settings_layers and path.parent.name == spec.config_directory
    ]


def select_settings_hosts(path: Path, candidates: Sequence[HostSpec]) -> list[HostSpec]:
    """Select the `candidates` that `path` is for: by its location, else by its suffix, content and name."""
    if owners := find_owning_hosts(path):
        return [spec for spec in candidates if spec in owners]
    text = read_bytes(path).decode(errors="replace") if path.is_file() else ""
    selected = list(candidates)
    for matches in (
        [spec for spec in candidates if any(layer.suffix == path.suffix.lower() for layer in spec.settings_layers)],
        [spec for spec in candidates if spec.settings_marker and re.search(spec.settings_marker, text)],
        [spec for spec in candidates if any(layer.filename == path.name for layer in spec.settings_layers)],
    ):
        selected = [spec for spec in selected if spec in matches] or selected
    return selected


def find_settings_project(path: Path) -> Path | None:
    """Return the project whose settings file is `path`, or None for any other file."""
    for spec in list_host_specs():
        match = find_layer(spec, path)
        if match and match[0].scope is Scope.PROJECT and match[1].resolve() != get_user_home().resolve():
            return match[1]
    return None
