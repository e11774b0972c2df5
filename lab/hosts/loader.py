"""Collects the settings layers and plugins of one guard, each filtered and mapped to its path in a trial."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lab.catalog.attachment import Attachment
from lab.core.errors import InputError
from lab.core.home import get_user_home
from lab.core.hooks import Hook
from lab.core.sandbox_layout import SandboxLayout
from lab.hosts.config import UNPARSABLE, Table, format_table, merge_values, parse_table
from lab.hosts.credentials import is_credential
from lab.hosts.layers import find_config_directory, find_layer, find_owning_hosts, get_base_directory
from lab.hosts.settings_filter import FilteredSettings, HookWrapper
from lab.hosts.spec import HostSpec, Scope, SettingsLayer


@dataclass(frozen=True, slots=True)
class LayerFile:
    layer: SettingsLayer
    source: Path
    """The file to read."""
    target: Path
    """The path on the user's machine from which the host loads this layer."""


@dataclass(slots=True)
class GuardLoader:
    """A trial's host always uses its default configuration directory, so files from a moved one are mapped there."""

    spec: HostSpec
    layout: SandboxLayout
    project: Path
    wrap_hook: Callable[[Hook, str, Mapping[str, str]], str]
    """Takes a hook, the command to run for it and the variables that the host gives it. Returns the new command."""
    files: dict[str, str] = field(default_factory=dict)
    """The text of each file to plant, by absolute path in the trial."""
    partial_files: list[str] = field(default_factory=list)
    """The paths in `files` that lack a key which may be a guard's own."""
    rows: list[Mapping[str, Any]] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)
    mounts: list[Path] = field(default_factory=list)
    """Files and directories that the host process itself needs at their real paths."""
    mirrors: dict[Path, str] = field(default_factory=dict)
    """The guard's files in each of these directories also appear at the given path in the trial."""
    loaded: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    unsupported: list[str] = field(default_factory=list)
    private_notes: list[str] = field(default_factory=list)
    has_guard: bool = False

    @property
    def config_directory(self) -> Path:
        return find_config_directory(self.spec)

    def list_layer_files(self, scope: Scope, directory: Path | None = None) -> Iterator[LayerFile]:
        """Yield the existing files of `scope`. `directory` replaces the project as the source directory."""
        base = get_base_directory(self.spec, scope, self.project)
        for layer in self.spec.settings_layers:
            for source in sorted((directory or base).glob(layer.pattern)) if layer.scope is scope else ():
                # In the home directory, a project layer may be the user layer's own file.
                is_user_file = scope is Scope.PROJECT and (find_layer(self.spec, source) or [layer])[0] != layer
                if os.path.isfile(source) and not is_user_file:
                    yield LayerFile(layer, source, base / source.relative_to(directory or base))

    def assign_layer(self, path: Path) -> LayerFile:
        """Choose the layer of the single file `path`: by its location, else by its name, else by its suffix."""
        spec = self.spec
        if match := find_layer(spec, path):
            layer, base = match
            if layer.scope is Scope.PROJECT and base.resolve() == get_user_home().resolve() != self.project:
                raise InputError(f"--settings: {spec.title} loads {path} only if the project is your home directory.")
            return LayerFile(layer, path, get_base_directory(spec, layer.scope, self.project) / path.relative_to(base))
        owners = find_owning_hosts(path)
        if owners and spec not in owners:
            raise InputError(f"--settings: {path} is a file of {owners[0].title}. {spec.title} never loads it.")
        if owners and not any(map(path.match, spec.config_patterns)):
            labels = ", ".join(self.get_label(layer) for layer in spec.settings_layers if layer.scope != Scope.MANAGED)
            raise InputError(
                f"--settings: {spec.title} never loads {path}, so nothing in it protects you. It loads {labels}. "
                f"To test a draft, keep it outside {spec.config_directory}."
            )
        layers = [layer for layer in spec.settings_layers if layer.scope is not Scope.MANAGED or self.layout.sandboxed]
        by_name = [layer for layer in layers if layer.filename == path.name]
        layer = (by_name or [layer for layer in layers if layer.suffix == path.suffix.lower()] or layers)[0]
        base = get_base_directory(spec, layer.scope, self.project)
        return LayerFile(layer, path, base / layer.pattern.replace("*", "default"))

    def get_label(self, layer: SettingsLayer) -> str:
        """Return the shareable name of `layer`, which contains no path of the user's."""
        is_moved = self.config_directory != get_user_home() / self.spec.config_directory
        user_base = f"${self.spec.config_variable}" if is_moved else f"~/{self.spec.config_directory}"
        bases = {Scope.USER: user_base, Scope.PROJECT: "<project>", Scope.MANAGED: ""}
        return f"{bases[layer.scope]}/{layer.pattern}"

    def get_trial_path(self, path: Path) -> str:
        """Map a `path` on the user's machine to its path in a trial."""
        bases = {
            self.project: self.layout.project,
            get_user_home(): self.layout.home,
            self.config_directory: f"{self.layout.home}/{self.spec.config_directory}",
        }
        base = max(filter(path.is_relative_to, bases), key=lambda base: len(base.parts), default=None)
        return str(path if base is None else bases[base] / path.relative_to(base))

    def create_wrapper(self, plugin_root: Path | None = None, root_variables: tuple[str, ...] = ()) -> HookWrapper:
        """Return the wrapper for the hooks of a settings file, or of the plugin at `plugin_root`.

        Where the trial's host has another path than the user's, the hook still gets the user's: in the host's
        configuration variable, and in the `root_variables` that name `plugin_root`.
        """
        variables = dict.fromkeys(root_variables, str(plugin_root))
        exported = dict(variables) if plugin_root and self.get_trial_path(plugin_root) != str(plugin_root) else {}
        if self.spec.config_variable and os.environ.get(self.spec.config_variable):
            exported[self.spec.config_variable] = os.path.abspath(os.environ[self.spec.config_variable])

        def wrap_command(hook: Hook) -> str:
            self.has_guard = True
            command = hook.command
            for name in exported.keys() & variables:
                command = command.replace(f"${{{name}}}", exported[name])
            exports = "".join(f"export {name}={shlex.quote(value)}; " for name, value in exported.items())
            return self.wrap_hook(hook, exports + command, variables)

        return wrap_command

    def add_file(self, target: Path, label: str, filtered: FilteredSettings, *, qualify: bool = True) -> None:
        """Plant `filtered` for the user's path `target`. A second file for one path is merged into the first."""
        path, text = self.get_trial_path(target), filtered.text
        if filtered.lacks_custom_keys:
            self.partial_files.append(path)
        earlier_text = self.files.get(path, UNPARSABLE)
        if earlier_text == UNPARSABLE:
            self.files[path] = text
        elif target.suffix in (".json", ".toml"):
            self.merge_state(target, parse_table(text, target.suffix))
        else:
            self.files[path] = f"{earlier_text}\n{text}"
        self.add_findings(label, filtered, qualify=qualify)

    def merge_state(self, target: Path, document: Table) -> None:
        """Merge `document` into the JSON or TOML file that is planted for the user's path `target`."""
        path = self.get_trial_path(target)
        if (text := self.files.get(path, "")) != UNPARSABLE:
            self.files[path] = format_table(merge_values(parse_table(text, target.suffix), document), target.suffix)

    def add_findings(self, label: str, filtered: FilteredSettings, *, qualify: bool = True) -> None:
        """Record what filtering found. With `qualify`, each finding is prefixed with `label`."""
        self.loaded.append(label)
        self.has_guard |= filtered.has_rules
        self.dropped += [f"{label}: {key}" if qualify else key for key in filtered.dropped]
        self.faults += [f"in {label}, {fault}" if qualify else fault for fault in filtered.faults]
        self.unsupported += [f"in {label}, {part}" if qualify else part for part in filtered.unsupported]
        if filtered.dropped_variables:
            self.private_notes.append(f"Variables left out of {label}: {', '.join(filtered.dropped_variables)}.")

    def build_attachment(self) -> Attachment:
        files = dict(self.files)
        settings = files.pop(f"{self.layout.home}/{self.spec.settings_file}", None)
        return Attachment(rows=tuple(self.rows), settings=settings, files=files, arguments=tuple(self.arguments))


def format_plugin_label(name: object) -> str:
    """Return the shareable name of a plugin."""
    is_plain = isinstance(name, str) and re.fullmatch(r"[\w.-]{1,64}", name) and not is_credential("", name)
    return f"plugin {name}" if is_plain else "an unnamed plugin"
