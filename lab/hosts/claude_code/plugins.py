"""Reproduces the Claude Code plugins that have hooks: their manifests, hook files and installation records."""

import json
import os
import re
from pathlib import Path
from typing import Any

from lab.core.errors import InputError
from lab.hosts.claude_code.settings import filter_hooks, parse_settings
from lab.hosts.claude_code.spec import SPEC
from lab.hosts.config import Table, get_table, iter_tables, read_table
from lab.hosts.loader import GuardLoader, format_plugin_label
from lab.hosts.settings_filter import HookWrapper, SettingsFilter, UnparsableError, make_unparsable_settings

_MANIFEST = ".claude-plugin/plugin.json"
_MARKETPLACE = ".claude-plugin/marketplace.json"
_DEFAULT_HOOKS = "hooks/hooks.json"
_INSTALLED = "plugins/installed_plugins.json"
_KNOWN_MARKETPLACES = "plugins/known_marketplaces.json"
# These start servers, or need plugins that a trial does not have.
_DROPPED_KEYS = ("mcpServers", "lspServers", "monitors", "channels", "dependencies", "headers", "headersHelper")


def load_plugin_directory(loader: GuardLoader, path: Path) -> None:
    """Add the plugin of `--plugin`, which the host loads by `--plugin-dir`."""
    if not any(os.path.isfile(path / name) for name in (_MANIFEST, _DEFAULT_HOOKS)):
        raise InputError(f"--plugin: expected a directory with {_MANIFEST} or {_DEFAULT_HOOKS}, got {path}.")
    root = path.resolve()
    label = format_plugin_label(read_table(root / _MANIFEST).get("name"))
    if _add_plugin(loader, root, label):
        loader.arguments += ["--plugin-dir", loader.get_trial_path(root)]
    else:
        loader.faults.append(f"{label} has no hooks")


def load_skill_plugins(loader: GuardLoader, settings: Table, *, is_trusted: bool) -> None:
    """Add the plugins that the host loads from the user's skills directory, and from a trusted project's."""
    for base, is_loaded in ((loader.config_directory, True), (loader.project / ".claude", is_trusted)):
        for manifest in sorted(base.glob(f"skills/[!.]*/{_MANIFEST}")):
            name = read_table(manifest).get("name")
            label = format_plugin_label(name)
            if not is_loaded:
                loader.dropped.append(f"{label} (the project is not trusted)")
            elif get_table(settings, "enabledPlugins").get(f"{name}@skills-dir") is False:
                loader.dropped.append(f"{label} (disabled)")
            else:
                _add_plugin(loader, manifest.parent.parent, label)


def load_enabled_plugins(loader: GuardLoader, settings: Table) -> None:
    """Add each marketplace plugin that the merged `settings` enable, with the records by which the host finds it."""
    directory = loader.config_directory
    installed = get_table(read_table(directory / _INSTALLED), "plugins")
    known_marketplaces = read_table(directory / _KNOWN_MARKETPLACES)
    for plugin_id, is_enabled in get_table(settings, "enabledPlugins").items():
        name, _, marketplace_name = plugin_id.rpartition("@")
        label = format_plugin_label(name)
        if marketplace_name in ("builtin", "skills-dir", "inline"):
            continue
        if not is_enabled:
            loader.dropped.append(f"{label} (disabled)")
            continue
        marketplace = get_table(known_marketplaces, marketplace_name)
        location = Path(str(marketplace.get("installLocation", os.devnull)))
        catalog_path = location if os.path.isfile(location) else location / _MARKETPLACE
        catalog = read_table(catalog_path)
        entry = next((entry for _, entry in iter_tables(catalog.get("plugins")) if entry.get("name") == name), None)
        record = _select_record(installed.get(plugin_id), loader.project)
        root = entry and _find_root(marketplace, catalog, entry, record)
        if not entry or not root or not os.path.isdir(root):
            loader.faults.append(f"{label} is enabled but not installed, so its hooks never run")
            continue
        if not _add_plugin(loader, root, label, entry):
            continue
        source = {key: _map_source(loader, key, value) for key, value in get_table(marketplace, "source").items()}
        marketplace = marketplace | {"source": source, "installLocation": loader.get_trial_path(location)}
        loader.merge_state(directory / _KNOWN_MARKETPLACES, {marketplace_name: marketplace})
        header = {"name": catalog.get("name"), "owner": {"name": "owner"}, "metadata": get_table(catalog, "metadata")}
        loader.merge_state(catalog_path, header | {"plugins": [entry]})
        if record:
            # `entryDeclarations` has an unfiltered copy of the entry's hooks. The host writes it again.
            record = {key: value for key, value in record.items() if key not in ("entryDeclarations", "projectPath")}
            record |= {"scope": "user", "installPath": loader.get_trial_path(Path(record["installPath"]))}
            loader.merge_state(directory / _INSTALLED, {"version": 2, "plugins": {plugin_id: [record]}})


def _select_record(records: Any, project: Path) -> Table | None:
    """Select the installation for `project`, or else the user's. Version 1 of the file has one record, not a list."""
    usable = [
        record
        for _, record in iter_tables([records] if isinstance(records, dict) else records)
        if isinstance(record.get("installPath"), str) and project.is_relative_to(str(record.get("projectPath", "/")))
    ]
    return max(usable, key=lambda record: len(str(record.get("projectPath", ""))), default=None)


def _find_root(marketplace: Table, catalog: Table, entry: Table, record: Table | None) -> Path | None:
    """Return the directory from which the host loads a plugin. It reads a local marketplace in place."""
    source = entry.get("source")
    is_local = get_table(marketplace, "source").get("source") == "directory"
    if isinstance(source, str) and (is_local or not record):
        prefix = "" if source.startswith(".") else str(get_table(catalog, "metadata").get("pluginRoot", ""))
        return Path(os.path.normpath(Path(marketplace["installLocation"], prefix, source)))
    return Path(record["installPath"]) if record else None


def _map_source(loader: GuardLoader, key: str, value: Any) -> Any:
    if key == "path" and isinstance(value, str) and os.path.isabs(value):
        return loader.get_trial_path(Path(value))
    return {} if key == "headers" else re.sub(r"(?<=://)[^/]*@|\?.*", "", value) if isinstance(value, str) else value


def _add_plugin(loader: GuardLoader, root: Path, label: str, entry: Table | None = None) -> bool:
    """Add the plugin at `root`, and filter its marketplace `entry` in place. Return False if it has no hooks."""
    declared = [*_list_values(read_table(root / _MANIFEST).get("hooks")), *_list_values((entry or {}).get("hooks"))]
    names = [_DEFAULT_HOOKS, *(value for value in declared if isinstance(value, str))]
    paths = dict.fromkeys(Path(os.path.normpath(root / name)) for name in names)
    hook_files = [path for path in paths if path.is_relative_to(root) and os.path.isfile(path)]
    if not (hook_files or declared):
        loader.dropped.append(f"{label} (no hooks)")
        return False
    wrap = loader.create_wrapper(root, ("CLAUDE_PLUGIN_ROOT",))
    for path in filter(os.path.isfile, (root / _MANIFEST, *hook_files)):
        settings_filter = SettingsFilter(path, SPEC, wrap)
        try:
            document = _filter_declarations(settings_filter, parse_settings(settings_filter, path)[0])
            filtered = settings_filter.build_result(json.dumps(document, indent=2))
        except UnparsableError as error:
            filtered = make_unparsable_settings(error, "its hooks never run")
        loader.add_file(path, label, filtered)
    if entry:
        _filter_entry(loader, entry, label, wrap)
    return True


def _filter_entry(loader: GuardLoader, entry: Table, label: str, wrap: HookWrapper) -> None:
    settings_filter = SettingsFilter(Path(_MARKETPLACE), SPEC, wrap)
    filtered_entry = _filter_declarations(settings_filter, entry)
    entry.clear()
    entry.update(filtered_entry)
    loader.add_findings(label, settings_filter.build_result(""))


def _filter_declarations(settings_filter: SettingsFilter, document: Table) -> Table:
    """Filter a manifest, a hook file or a marketplace entry. Each may have `hooks`."""
    if document.get("modules"):
        settings_filter.add_unsupported(("modules",), "runs inside the host, where the Lab cannot supply its files")
    kept = settings_filter.select_keys(document, document.keys() - {*_DROPPED_KEYS, "modules"}, check_spelling=False)
    kept = settings_filter.scrub_values(kept, report=False)
    for hooks in _list_values(kept.get("hooks")):
        filter_hooks(settings_filter, get_table(hooks, "hooks") or get_table(hooks))
    return dict(kept)


def _list_values(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []
