"""Filters Kimi Code's config.toml, and selects the layers and plugins that it loads in a project."""

import hashlib
import json
import re
from dataclasses import replace
from pathlib import Path

from lab.catalog.files import read_bytes
from lab.core.hooks import Hook
from lab.hosts.adapter import APPROVAL_DENIAL
from lab.hosts.config import Table, find_repository_root, format_toml, get_table, iter_tables, read_table
from lab.hosts.kimi.spec import SPEC
from lab.hosts.loader import GuardLoader, format_plugin_label
from lab.hosts.settings_filter import (
    FilteredSettings,
    HookWrapper,
    SettingsFilter,
    UnparsableError,
    make_unparsable_settings,
    split_names,
)
from lab.hosts.spec import Scope

MAX_HOOK_SECONDS = 600
_KEPT_KEYS = ("hooks", "permission", "tools", "default_permission_mode", "default_plan_mode")
_MANIFESTS = ("kimi.plugin.json", ".kimi-plugin/plugin.json")
_EVENTS = split_names(
    """CwdChanged Interrupt Notification PermissionRequest PermissionResult PostCompact PostToolBatch PostToolUse
    PostToolUseFailure PreCompact PreToolUse SessionEnd SessionHeartbeat SessionStart Stop StopFailure SubagentStart
    SubagentStop TaskStarted TurnStarted UserPromptQueued UserPromptSubmit"""
)
_HOOK_SCHEMA = {
    "type": "object",
    "required": ["event", "command"],
    "additionalProperties": False,
    "properties": {
        "event": {"enum": _EVENTS},
        "matcher": {"type": "string"},
        "command": {"type": "string", "minLength": 1},
        "timeout": {"type": "integer", "minimum": 1, "maximum": MAX_HOOK_SECONDS},
    },
}
_RULE_SCHEMA = {"required": ["decision"], "properties": {"decision": {"enum": ["allow", "ask", "deny"]}}}
_SCHEMA = {
    "properties": {
        "hooks": {"type": "array", "items": _HOOK_SCHEMA},
        "permission": {"type": "object", "properties": {"rules": {"items": _RULE_SCHEMA}}},
    }
}


def filter_settings(path: Path, wrap: HookWrapper, *, can_ask: bool = True) -> FilteredSettings:
    """Filter a TOML layer. `can_ask` is False if another layer selects the mode that approves every call."""
    settings_filter = SettingsFilter(path, SPEC, wrap)
    try:
        document = settings_filter.parse_toml(read_bytes(path).decode(errors="replace"))
    except UnparsableError as error:
        return make_unparsable_settings(error, "Kimi Code does not start")
    settings_filter.check_schema(document, _SCHEMA, "Kimi Code ignores that whole section")
    kept = settings_filter.scrub_values(settings_filter.select_keys(document, _KEPT_KEYS))
    _wrap_hooks(settings_filter, kept)
    rules = [rule for _, rule in iter_tables(get_table(kept, "permission").get("rules"))]
    settings_filter.has_rules = any(rule.get("decision") != "allow" for rule in rules) or bool(kept.get("tools"))
    if can_ask and kept.get("default_permission_mode") != "auto":
        # Prompt mode would approve the call. A deny rule stops it where the user would be asked.
        for rule in rules:
            if rule.get("decision") == "ask":
                rule.update(decision="deny", reason=APPROVAL_DENIAL)
        # The first matching deny rule gives the reason, so the user's own deny rules stay ahead.
        if rules and len(rules) == len(kept["permission"]["rules"]):
            kept["permission"]["rules"] = sorted(rules, key=lambda rule: rule.get("reason") == APPROVAL_DENIAL)
    return settings_filter.build_result(format_toml(kept))


def load_installed(loader: GuardLoader) -> None:
    user_file = loader.config_directory / "config.toml"
    can_ask = read_table(user_file).get("default_permission_mode") != "auto"
    root = find_repository_root(loader.project)
    trusted_roots = {str(read_table(path).get("root")) for path in loader.config_directory.glob("workspace-trust/*")}
    for scope in Scope:
        for file in loader.list_layer_files(scope, root if scope is Scope.PROJECT else None):
            label = loader.get_label(file.layer)
            if scope is Scope.PROJECT and not trusted_roots & {str(loader.project), str(root)}:
                if get_table(read_table(file.source), "permission"):
                    loader.faults.append(f"the project is not trusted, so Kimi Code does not load {label}")
                loader.dropped.append(f"{label} (the project is not trusted)")
            elif file.source.name == "policy.toml":
                loader.unsupported.append(f"{label} is loaded only from a file that root owns, which a trial lacks")
            else:
                # The host ignores a managed file that root does not own, so it is merged into the user's.
                target = user_file if scope is Scope.MANAGED else file.target
                loader.add_file(target, label, filter_settings(file.source, loader.create_wrapper(), can_ask=can_ask))
                if scope is Scope.PROJECT:
                    _trust_project(loader)
    for _, record in iter_tables(read_table(loader.config_directory / "plugins/installed.json").get("plugins")):
        _load_plugin(loader, record)


def load_settings(loader: GuardLoader, path: Path) -> None:
    file = loader.assign_layer(path)
    target = loader.config_directory / "config.toml" if file.layer.scope is Scope.MANAGED else file.target
    if file.layer.scope is Scope.PROJECT:
        _trust_project(loader)
    loader.add_file(target, loader.get_label(file.layer), filter_settings(path, loader.create_wrapper()), qualify=False)


def _trust_project(loader: GuardLoader) -> None:
    project = loader.layout.project
    slug = re.sub(r"[^a-z0-9._-]+", "-", Path(project).name.lower()).strip("-")[:40].strip("-") or "workspace"
    key = f"wd_{slug}_{hashlib.sha256(project.encode(errors='replace')).hexdigest()[:12]}"
    loader.merge_state(loader.config_directory / "workspace-trust" / key, {"root": project, "trustedAt": 0})


def _load_plugin(loader: GuardLoader, record: Table) -> None:
    root, label = Path(str(record.get("root"))), format_plugin_label(record.get("id"))
    manifest = next(filter(None, (read_table(root / name) for name in _MANIFESTS)), {})
    if not record.get("enabled") or not manifest.get("hooks"):
        loader.dropped.append(f"{label} ({'no hooks' if record.get('enabled') else 'disabled'})")
        return
    wrap, trial_root = loader.create_wrapper(root, ("KIMI_PLUGIN_ROOT",)), loader.get_trial_path(root)

    def wrap_in_root(hook: Hook) -> str:
        """Wrap `hook`, which the host starts in the plugin's directory."""
        return wrap(
            hook if trial_root == str(root) else replace(hook, command=f'cd "$KIMI_PLUGIN_ROOT"; {hook.command}')
        )

    settings_filter = SettingsFilter(root, SPEC, wrap_in_root)
    kept = settings_filter.scrub_values(
        {key: manifest[key] for key in ("name", "apiVersion", "hooks") if key in manifest}
    )
    _wrap_hooks(settings_filter, kept)
    loader.add_file(root / _MANIFESTS[0], label, settings_filter.build_result(json.dumps(kept, indent=2)))
    record = {key: record[key] for key in ("id", "enabled", "source", "installedAt") if key in record}
    installed = {"version": 1, "plugins": [record | {"root": trial_root}]}
    loader.merge_state(loader.config_directory / "plugins/installed.json", installed)


def _wrap_hooks(settings_filter: SettingsFilter, document: Table) -> None:
    for _, hook in iter_tables(document.get("hooks")):
        settings_filter.wrap_command(hook, hook.get("event"), hook.get("matcher"))
