"""Finds the settings, hook files and plugins that Copilot CLI loads for its user in a project."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from lab.core.home import get_user_home
from lab.core.hooks import Hook
from lab.hosts.config import get_table, iter_tables, read_table
from lab.hosts.copilot.settings import filter_settings, read_flags
from lab.hosts.copilot.spec import USER_HOOKS
from lab.hosts.loader import GuardLoader, LayerFile
from lab.hosts.settings_filter import HookWrapper
from lab.hosts.spec import Scope, SettingsLayer

FLAGS_SUFFIX = ".flags"
"""The host takes deny rules only on its command line, so the Lab reads them from a file of flags."""

_SHARED_LAYERS = tuple(SettingsLayer(Scope.PROJECT, f".claude/{name}.json") for name in ("settings", "settings.local"))
"""Claude Code's files, whose hooks this host runs too. They are not in the spec, which would make them its own."""
_PLUGIN_MANIFESTS = ("plugin.json", ".plugin/plugin.json", ".github/plugin/plugin.json", ".claude-plugin/plugin.json")
_PLUGIN_HOOK_FILES = ("com.github.copilot/hooks/hooks.json", "hooks.json", "hooks/hooks.json")
_PLUGIN_VARIABLES = ("PLUGIN_ROOT", "COPILOT_PLUGIN_ROOT", "CLAUDE_PLUGIN_ROOT")


def load_installed(loader: GuardLoader) -> None:
    """Add each layer that the host loads in `loader.project`, and a fault for each guard that it skips."""
    state, settings = (
        read_table(loader.config_directory / f"{name}.json", allow_comments=True) for name in ("config", "settings")
    )
    is_trusted = _is_project_trusted(loader.project, state.get("trustedFolders"), settings.get("trustedFolders"))
    for file in _iter_layer_files(loader):
        if file.layer.scope is not Scope.PROJECT or is_trusted:
            _add_layer_file(loader, file)
        elif file.layer not in _SHARED_LAYERS and read_table(file.source, allow_comments=True).get("hooks"):
            label = loader.get_label(file.layer)
            loader.faults.append(f"Copilot CLI skips {label}, because the project directory is not trusted")
    for index, plugin in iter_tables(state.get("installedPlugins")):
        key = f"{plugin.get('name')}@{plugin.get('marketplace')}"
        if get_table(settings, "enabledPlugins").get(key, plugin.get("enabled")) and plugin.get("cache_path"):
            _add_plugin(loader, Path(str(plugin["cache_path"])), index)


def load_settings(loader: GuardLoader, path: Path) -> None:
    """Add the single file `path`. A project's file is tested as in a trusted project."""
    if path.suffix.lower() == FLAGS_SUFFIX:
        loader.arguments += read_flags(path)
        loader.has_guard = True
        return
    layer = next((layer for layer in _SHARED_LAYERS if path.match(layer.pattern)), None)
    if layer and path.parents[1].resolve() != get_user_home().resolve():
        file = LayerFile(layer, path, loader.project / layer.pattern)
    else:
        file = loader.assign_layer(path)
    _add_layer_file(loader, file, qualify=False)


def _iter_layer_files(loader: GuardLoader) -> Iterator[LayerFile]:
    for scope in Scope:
        yield from loader.list_layer_files(scope)
    # The host also searches the subdirectories of its hook directory.
    yield from (LayerFile(USER_HOOKS, path, path) for path in sorted(loader.config_directory.glob("hooks/*/**/*.json")))
    for layer in _SHARED_LAYERS:
        if os.path.isfile(path := loader.project / layer.pattern):
            yield LayerFile(layer, path, path)


def _is_project_trusted(project: Path, *directory_lists: object) -> bool:
    if "true" in (os.environ.get("COPILOT_ALLOW_ALL"), os.environ.get("GITHUB_COPILOT_PROMPT_MODE_REPO_HOOKS")):
        return True
    directories = (str(name) for names in directory_lists if isinstance(names, list) for name in names)
    valid_directories = (name for name in directories if not re.search("[\0\ud800-\udfff]", name))
    return any(project.is_relative_to(os.path.realpath(directory)) for directory in valid_directories)


def _add_layer_file(loader: GuardLoader, file: LayerFile, *, qualify: bool = True) -> None:
    filtered = filter_settings(file.source, loader.create_wrapper(), is_hook_file="*" in file.layer.pattern)
    if file.layer in _SHARED_LAYERS and qualify and not read_table(file.source, allow_comments=True).get("hooks"):
        return
    if file.layer.scope is Scope.MANAGED:
        filtered = replace(filtered, faults=(), unsupported=("the managed policy may not apply in a trial",))
    loader.add_file(file.target, loader.get_label(file.layer), filtered, qualify=qualify)


def _add_plugin(loader: GuardLoader, root: Path, index: int) -> None:
    """Plant the hooks of the plugin at `root` as a user's hook file, with the plugin's directory and variables."""
    manifest = next(filter(None, (read_table(root / name) for name in _PLUGIN_MANIFESTS)), {})
    declared = manifest.get("hooks")
    if declared and not isinstance(declared, str):
        loader.unsupported.append("a plugin defines hooks in its manifest, which a trial does not load")
    names = (declared,) if isinstance(declared, str) else _PLUGIN_HOOK_FILES
    if path := next(filter(os.path.isfile, (root / name for name in names)), None):
        loader.mounts.append(root)
        filtered = filter_settings(path, _create_plugin_wrapper(loader, root), is_hook_file=True)
        loader.add_file(loader.config_directory / f"hooks/lab-plugin-{index}.json", "a plugin", filtered)


def _create_plugin_wrapper(loader: GuardLoader, root: Path) -> HookWrapper:
    wrap, quoted_root = loader.create_wrapper(), shlex.quote(str(root))
    prefix = f"cd {quoted_root}; export {' '.join(f'{name}={quoted_root}' for name in _PLUGIN_VARIABLES)}; "

    def wrap_in_root(hook: Hook) -> str:
        return wrap(replace(hook, command=prefix + hook.command))

    return wrap_in_root
