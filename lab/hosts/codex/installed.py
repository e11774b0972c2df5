"""Selects the layers, plugins and hooks that Codex loads in a project. It skips whatever the user has not trusted."""

import hashlib
import json
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from lab.hosts.codex.plugin_trust import PluginContent, read_plugin_content
from lab.hosts.codex.settings import HookSelector, filter_settings
from lab.hosts.config import Table, drop_none_values, find_repository_root, get_table, merge_values, read_table
from lab.hosts.loader import GuardLoader, format_plugin_label
from lab.hosts.spec import Scope

_MANIFESTS = (".codex-plugin/plugin.json", ".claude-plugin/plugin.json")
_DEFAULT_TIMEOUT_SECONDS = 600
_DEFAULT_CONTEXT_LIMIT = 2500
_EXIT_EVENTS = ("session_end", "interrupt")
_EVENTS_WITHOUT_MATCHER = ("stop", "user_prompt_submit", "interrupt")


def load_installed(loader: GuardLoader) -> None:
    user_config = read_table(loader.config_directory / "config.toml")
    create_selector = partial(_create_selector, get_table(user_config, "hooks", "state"))
    root = find_repository_root(loader.project)
    is_trusted = _is_project_trusted(user_config, loader.project, root)
    files = [*loader.list_layer_files(Scope.USER)]
    # A trial's repository starts at the project, so the layers of its ancestors are merged into the project's.
    for directory in reversed((loader.project, *loader.project.parents)):
        for file in loader.list_layer_files(Scope.PROJECT, directory) if directory.is_relative_to(root) else ():
            if is_trusted:
                files.append(file)
            else:
                label = loader.get_label(file.layer)
                loader.faults.append(f"the project is not trusted, so Codex does not load {label}")
                loader.dropped.append(f"{label} (the project is not trusted)")
    config: Table = {}
    for file in (*files, *loader.list_layer_files(Scope.MANAGED)):
        selector = None if file.layer.scope is Scope.MANAGED else create_selector(file.source)
        filtered = filter_settings(file.source, loader.create_wrapper(), selector)
        loader.add_file(file.target, loader.get_label(file.layer), filtered)
        config = merge_values(config, read_table(file.source) if file.source.suffix == ".toml" else {})
    for plugin_id, plugin in get_table(config, "plugins").items():
        if get_table(plugin).get("enabled") is False or get_table(config, "features").get("plugins") is False:
            loader.dropped.append(f"{format_plugin_label(plugin_id.rpartition('@')[0])} (disabled)")
        else:
            _load_plugin(loader, plugin_id, create_selector)


def compute_hook_hash(event: str, group: Table, handler: Table) -> str:
    """Compute the hash under which Codex records the user's trust in a command hook. `event` is in snake case."""
    timeout, context_limit = handler.get("timeout"), handler.get("additionalContextLimit")
    if not isinstance(timeout, int):
        timeout = 1 if event in _EXIT_EVENTS else _DEFAULT_TIMEOUT_SECONDS
    normalized = drop_none_values(
        type="command",
        command=handler.get("command"),
        timeout=max(1, min(timeout, 3) if event in _EXIT_EVENTS else timeout),
        statusMessage=handler.get("statusMessage"),
        additionalContextLimit=None if context_limit == _DEFAULT_CONTEXT_LIMIT else context_limit,
    )
    identity = drop_none_values(
        event_name=event,
        matcher=None if event in _EVENTS_WITHOUT_MATCHER else group.get("matcher"),
        hooks=[normalized | {"async": handler.get("async", False)}],
    )
    text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False, default=str)
    return f"sha256:{hashlib.sha256(text.encode(errors='replace')).hexdigest()}"


def _create_selector(state: Table, source: Path | str, plugin: PluginContent | None = None) -> HookSelector:
    """Return the selector for the hooks of `source`, a file or a key of `plugin`, by the user's `hooks.state`."""
    names = [source, source.parent.resolve() / source.name] if isinstance(source, Path) else [source]

    def find_skip_reason(event: str, position: str, group: Table, handler: Table) -> str | None:
        entry = next((get_table(state, key) for name in names if (key := f"{name}:{event}:{position}") in state), {})
        if entry.get("enabled") is False:
            return "is disabled, so it never runs"
        if handler.get("type") != "command":
            return None
        if (trusted_hash := entry.get("trusted_hash")) != compute_hook_hash(event, group, handler):
            problem = "has changed since you trusted it" if trusted_hash else "is not trusted"
        elif plugin and not plugin.is_trusted(entry):
            problem = "is in a plugin whose files are not those that you trusted"
        else:
            return None
        return f"{problem}, so Codex skips it until you review it with /hooks"

    return find_skip_reason


def _is_project_trusted(user_config: Table, project: Path, root: Path) -> bool:
    candidates = [project, root]
    if os.path.isfile(link := root / ".git"):
        # A linked worktree has the trust of its main work tree.
        match = re.match(r"gitdir: (.*)/\.git/worktrees/", link.read_text(errors="replace"))
        candidates += [(root / match[1]).resolve()] if match else []
    levels = [get_table(user_config, "projects", str(path)).get("trust_level") for path in candidates]
    return next(filter(None, levels), None) == "trusted"


def _load_plugin(loader: GuardLoader, plugin_id: str, create_selector: Callable[..., HookSelector]) -> None:
    name, _, marketplace = plugin_id.rpartition("@")
    label = format_plugin_label(name)
    versions = (loader.config_directory / "plugins/cache" / marketplace / name).glob("*/")
    root = max(
        versions, key=lambda path: (path.name == "local", *map(int, re.findall(r"\d+", path.name))), default=None
    )
    manifest = next(filter(None, (read_table(root / path) for path in _MANIFESTS)), {}) if root else {}
    declared = manifest.get("hooks", "hooks/hooks.json")
    declarations = declared if isinstance(declared, list) else [declared]
    if any(isinstance(value, dict) for value in declarations):
        loader.unsupported.append(f"{label} declares hooks inside its manifest, which the Lab does not load")
    names = [os.path.normpath(value) for value in declarations if isinstance(value, str)]
    names = [name for name in names if root and not name.startswith(("/", "..")) and os.path.isfile(root / name)]
    if not root or not manifest or not names:
        loader.dropped.append(f"{label} ({'no hooks' if manifest else 'not installed'})")
        return
    wrap = loader.create_wrapper(root, ("PLUGIN_ROOT", "CLAUDE_PLUGIN_ROOT"))
    content = read_plugin_content(loader.config_directory, plugin_id, root)
    for path in names:
        selector = create_selector(f"{plugin_id}:{path}", content)
        loader.add_file(root / path, label, filter_settings(root / path, wrap, selector))
    hooks = [f"./{path}" for path in names]
    loader.merge_state(root / _MANIFESTS[0], drop_none_values(name=name, version=manifest.get("version"), hooks=hooks))
    loader.merge_state(loader.config_directory / "config.toml", {"plugins": {plugin_id: {"enabled": True}}})
