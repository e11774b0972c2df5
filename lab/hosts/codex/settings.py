"""Filters the three kinds of file that can hold a guard for Codex: JSON hooks, TOML configuration and rules."""

import ast
import json
import re
import warnings
from collections.abc import Callable
from pathlib import Path

from lab.core.errors import InputError
from lab.hosts.codex.spec import SPEC
from lab.hosts.config import Table, format_toml, get_table, iter_tables
from lab.hosts.settings_filter import (
    FilteredSettings,
    HookWrapper,
    SettingsFilter,
    UnparsableError,
    make_unparsable_settings,
    read_utf8_text,
    split_names,
)

HookSelector = Callable[[str, str, Table, Table], str | None]
"""Takes a hook's event in snake case, `group index:index`, group and handler. Returns why Codex skips it, or None."""

_NO_HOOKS = "Codex runs none of its hooks"
_NO_START = "Codex does not start"
_EVENTS = split_names(
    """Interrupt PermissionRequest PostCompact PostToolUse PreCompact PreToolUse SessionEnd SessionStart Stop
    SubagentStart SubagentStop UserPromptSubmit"""
)
_KEPT_KEYS = (
    "hooks",
    "features",
    "approval_policy",
    "sandbox_mode",
    "sandbox_workspace_write",
    "default_permissions",
    "permissions",
    "shell_environment_policy",
    "allow_login_shell",
    "profile",
    "profiles",
)
_REQUIREMENT_KEYS = split_names(
    """rules allowed_approval_policies allowed_sandbox_modes allowed_permission_profiles allow_managed_hooks_only
    experimental_network"""
)
_KEPT_FEATURES = (
    "hooks",
    "codex_hooks",
    "network_proxy",
    "shell_snapshot",
    "shell_tool",
    "plugins",
    "use_legacy_landlock",
)

_HANDLER = {
    "type": "object",
    "required": ["type"],
    "properties": {
        "type": {"enum": ["command", "mcp_tool", "prompt", "agent"]},
        "command": {"type": "string"},
        "timeout": {"type": ["integer", "null"], "minimum": 0},
        "async": {"type": "boolean"},
    },
    "if": {"required": ["type"], "properties": {"type": {"const": "command"}}},
    "then": {"required": ["command"]},
}
_GROUP = {
    "type": "object",
    "properties": {"matcher": {"type": ["string", "null"]}, "hooks": {"type": "array", "items": _HANDLER}},
}
_HOOKS = {"type": "object", "properties": {event: {"type": "array", "items": _GROUP} for event in _EVENTS}}
_HOOKS_FILE = {"properties": {"hooks": _HOOKS, "description": {"type": ["string", "null"]}}}
_CONFIG_FILE = {
    "properties": {
        "hooks": _HOOKS,
        "notify": {"type": "array"},
        "sandbox_mode": {"enum": ["read-only", "workspace-write", "danger-full-access"]},
        **{key: {"type": "string"} for key in ("model", "model_provider", "model_reasoning_effort", "web_search")},
        **{key: {"type": "integer"} for key in ("model_context_window", "model_auto_compact_token_limit")},
        **{key: {"type": "object"} for key in ("features", "mcp_servers", "model_providers", "projects", "tui")},
    }
}
_HOOK_FIELDS = {*_EVENTS, "hooks", "description", "matcher", "type", "command", "timeout", "async"}


def filter_settings(path: Path, wrap: HookWrapper, selector: HookSelector | None = None) -> FilteredSettings:
    """Filter the file `path`. Without `selector`, every hook that the file does not disable counts as trusted."""
    suffix = path.suffix.lower()
    if suffix not in (".json", ".toml", ".rules"):
        raise InputError(f"--settings: for Codex, give a hooks.json, a config.toml or a .rules file, not {path.name}.")
    settings_filter = SettingsFilter(path, SPEC, wrap)
    try:
        text = read_utf8_text(path)
        if text.startswith("\ufeff") and suffix != ".toml":
            raise UnparsableError("starts with a byte order mark")
        if suffix == ".rules":
            return _filter_rules_file(settings_filter, text)
        if suffix == ".json":
            return _filter_hooks_file(settings_filter, text, selector)
        kept_keys = (*_KEPT_KEYS, *(_REQUIREMENT_KEYS if path.name == "requirements.toml" else ()))
        return _filter_config_file(settings_filter, text, kept_keys, selector)
    except UnparsableError as error:
        return make_unparsable_settings(error, _NO_HOOKS if suffix == ".json" else _NO_START)


def _filter_hooks_file(settings_filter: SettingsFilter, text: str, selector: HookSelector | None) -> FilteredSettings:
    document, repeated_keys = settings_filter.parse_json(text)
    for key in filter(_HOOK_FIELDS.__contains__, repeated_keys):
        raise UnparsableError(f"gives '{key}' twice in one object")
    invalid_keys = settings_filter.check_schema(document, _HOOKS_FILE, _NO_HOOKS)
    for key in document:
        if key not in _HOOKS_FILE["properties"]:
            settings_filter.add_fault((key,), f"is not a key of hooks.json, so {_NO_HOOKS}")
            invalid_keys.add(key)
    if selector and not invalid_keys:
        _remove_skipped_hooks(settings_filter, document, selector)
    kept = settings_filter.scrub_values(settings_filter.select_keys(document, ("hooks",), invalid_keys))
    settings_filter.wrap_hooks(kept.get("hooks"), _EVENTS)
    return settings_filter.build_result(json.dumps(kept, indent=2))


def _filter_config_file(
    settings_filter: SettingsFilter, text: str, kept_keys: tuple[str, ...], selector: HookSelector | None
) -> FilteredSettings:
    document = settings_filter.parse_toml(text)
    invalid_keys = settings_filter.check_schema(document, _CONFIG_FILE, _NO_START)
    state = get_table(get_table(document, "hooks").pop("state", None))

    def find_disabled_reason(event: str, position: str, group: Table, handler: Table) -> str | None:
        entries = [get_table(state, key) for key in state if key.endswith(f"/config.toml:{event}:{position}")]
        return "is disabled, so it never runs" if any(entry.get("enabled") is False for entry in entries) else None

    if not invalid_keys:
        _remove_skipped_hooks(settings_filter, document, selector or find_disabled_reason)
    kept = _select_layer_keys(settings_filter, document, kept_keys, invalid_keys)
    if "profile" in kept:
        settings_filter.add_fault(("profile",), f"is no longer supported, so {_NO_START}")
    kept = settings_filter.scrub_values(kept)
    settings_filter.wrap_hooks(kept.get("hooks"), (*_EVENTS, "managed_dir", "windows_managed_dir"))
    has_sandbox = kept.get("sandbox_mode") in ("read-only", "workspace-write")
    restricting_keys = {"default_permissions", "sandbox_workspace_write", *_REQUIREMENT_KEYS}
    settings_filter.has_rules = has_sandbox or bool(kept.keys() & restricting_keys)
    return settings_filter.build_result(format_toml(kept))


def _select_layer_keys(
    settings_filter: SettingsFilter, table: Table, kept_keys: tuple[str, ...], invalid_keys: set[str], *parent: str
) -> Table:
    kept = settings_filter.select_keys(table, kept_keys, invalid_keys, parent)
    if isinstance(features := kept.get("features"), dict):
        kept["features"] = settings_filter.select_keys(features, _KEPT_FEATURES, parent=(*parent, "features"))
        for key in ("hooks", "codex_hooks"):
            if features.get(key) is False:
                settings_filter.add_fault((*parent, "features", key), "is false, so no hook runs")
    if isinstance(policy := kept.get("shell_environment_policy"), dict) and "set" in policy:
        policy["set"] = settings_filter.filter_variables(policy["set"], (*parent, "shell_environment_policy", "set"))
    # Releases that still have profiles take each as a further layer of the same keys.
    if isinstance(profiles := kept.get("profiles"), dict):
        kept["profiles"] = {
            name: _select_layer_keys(settings_filter, profile, kept_keys, set(), *parent, "profiles", name)
            for name, profile in profiles.items()
            if isinstance(profile, dict)
        }
    return kept


def _remove_skipped_hooks(settings_filter: SettingsFilter, document: Table, selector: HookSelector) -> None:
    """Remove from a valid `document` the hooks that Codex skips. A trial's host trusts all that remain."""
    for event in filter(get_table(document, "hooks").__contains__, _EVENTS):
        event_key = re.sub(r"(?<!^)(?=[A-Z])", "_", event).lower()
        for group_index, group in iter_tables(document["hooks"][event]):
            for index, handler in list(iter_tables(group.get("hooks"))):
                if reason := selector(event_key, f"{group_index}:{index}", group, handler):
                    settings_filter.add_fault(("hooks", event, group_index, "hooks", index), reason)
                    group["hooks"] = [other for other in group["hooks"] if other is not handler]


def _filter_rules_file(settings_filter: SettingsFilter, text: str) -> FilteredSettings:
    """Filter rules, which are in Starlark. Its syntax is a subset of Python's."""
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise UnparsableError(f"is not valid Starlark at line {getattr(error, 'lineno', None) or 1}") from None
    restricting_lines = {
        number
        for statement in statements
        if any(isinstance(node, ast.Constant) and node.value in ("forbidden", "prompt") for node in ast.walk(statement))
        for number in range(statement.lineno, (statement.end_lineno or 0) + 1)
    }
    settings_filter.has_rules = bool(restricting_lines)
    scrubbed_lines = (
        settings_filter.scrub_values(line, ("line", number), keep_urls=number in restricting_lines)
        for number, line in enumerate(text.splitlines(keepends=True), 1)
    )
    return settings_filter.build_result("".join(scrubbed_lines))
