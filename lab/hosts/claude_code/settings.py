"""Filters a settings file of Claude Code. The host silently ignores a whole file for one invalid value."""

import codecs
import json
import re
import shlex
from pathlib import Path
from typing import Any

from lab.catalog.files import read_bytes
from lab.hosts.claude_code.schema import EVENTS, GATE_EVENTS, SCHEMA
from lab.hosts.claude_code.spec import SPEC
from lab.hosts.config import Table, get_table, iter_tables
from lab.hosts.settings_filter import (
    FilteredSettings,
    HookWrapper,
    KeyPath,
    SettingsFilter,
    UnparsableError,
    find_schema_violations,
    make_unparsable_settings,
    split_names,
    walk_document,
)

_IGNORED = "Claude Code ignores the whole file"
_KEPT_KEYS = split_names(
    """hooks permissions disableAllHooks sandbox env enabledPlugins pluginConfigs allowManagedHooksOnly
    allowManagedPermissionRulesOnly strictPluginOnlyCustomization defaultShell disableAutoMode respectGitignore"""
)
_RULE = re.compile(r"(?:[A-Z*][\w*]*|mcp__[\w*.-]*)(?:\(.*\))?", re.DOTALL)
_PATH_PLACEHOLDER = re.compile(r"\$\{(CLAUDE_(?:PROJECT_DIR|PLUGIN_ROOT|PLUGIN_DATA))\}")


def filter_settings(path: Path, wrap: HookWrapper) -> FilteredSettings:
    settings_filter = SettingsFilter(path, SPEC, wrap)
    try:
        document, repeated_keys = parse_settings(settings_filter, path)
    except UnparsableError as error:
        return make_unparsable_settings(error, _IGNORED)
    invalid_keys = settings_filter.check_schema(document, SCHEMA, _IGNORED)
    for key_path in _find_misplaced_events(document):
        settings_filter.add_fault(key_path, f"is outside 'hooks', so {_IGNORED}")
        invalid_keys.add(str(key_path[0]))
    for key in repeated_keys:
        key_path = ("env", key) if key in get_table(document, "env") else (key,)
        settings_filter.add_fault(key_path, "is given twice in one object, so only the last counts")
    _check_effects(settings_filter, document)
    kept = settings_filter.select_keys(document, _KEPT_KEYS, invalid_keys)
    if "env" in kept:
        kept["env"] = settings_filter.filter_variables(kept["env"], ("env",))
    kept = settings_filter.scrub_values(kept)
    filter_hooks(settings_filter, kept.get("hooks"))
    return settings_filter.build_result(json.dumps(kept, indent=2))


def parse_settings(settings_filter: SettingsFilter, path: Path) -> tuple[Table, list[str]]:
    """Decode `path` as the host does. Return its document and its repeated keys."""
    data = read_bytes(path)
    text = data.decode("utf-16" if data.startswith(codecs.BOM_UTF16_LE) else "utf-8-sig", "replace")
    return settings_filter.parse_json(text if text.strip() else "{}")


def filter_hooks(settings_filter: SettingsFilter, hooks: Any) -> None:
    """Wrap the scrubbed `hooks` in place. A hook with `args` first becomes one shell command, for the recorder."""
    for _, value in walk_document(hooks):
        for _, handler in iter_tables(value):
            arguments = handler.get("args")
            words = [handler.get("command"), *arguments] if isinstance(arguments, list) else []
            if words and all(isinstance(word, str) for word in words):
                del handler["args"]
                handler["command"] = " ".join(_quote_argument(str(word)) for word in words)
    settings_filter.wrap_hooks(hooks, EVENTS)


def is_accepted(document: Table) -> bool:
    """Return whether the host loads a settings file with this content."""
    return not _find_misplaced_events(document) and not find_schema_violations(document, SCHEMA)


def _check_effects(settings_filter: SettingsFilter, document: Table) -> None:
    """Record the valid settings that do not have the effect that their author expects."""
    permissions = get_table(document, "permissions")
    for key in sorted(document.keys() & {*EVENTS, "allow", "ask", "deny"} - {*GATE_EVENTS}):
        parent = "hooks" if key in EVENTS else "permissions"
        settings_filter.add_fault((key,), f"is outside '{parent}', so it has no effect")
    for key in ("deny", "ask"):
        rules = permissions[key] if isinstance(permissions.get(key), list) else []
        if indexes := [index for index, rule in enumerate(rules) if not _RULE.fullmatch(str(rule).strip())]:
            clause = "is not of the form Tool or Tool(pattern), so it matches nothing"
            others = f", like {len(indexes) - 1} more of the {len(rules)} rules" if indexes[1:] else ""
            settings_filter.add_fault(("permissions", key, indexes[0]), clause + others)
    for key_path, value in walk_document(document.get("hooks"), ("hooks",)):
        if isinstance(value, str) and re.search(r"\$\{?CLAUDE_PLUGIN_ROOT\b(?!:?-)", value):
            clause = "uses CLAUDE_PLUGIN_ROOT, which is set only for a plugin's hooks (test a plugin with --plugin)"
            settings_filter.add_fault(key_path, clause)
    if (mode := permissions.get("defaultMode")) in ("auto", "plan"):
        explanation = f"only the safety check of {mode}, which needs the provider"
        settings_filter.drop_key(("permissions", "defaultMode"), explanation)
    has_sandbox = get_table(document, "sandbox").get("enabled") is True
    settings_filter.has_rules = has_sandbox or mode == "dontAsk" or any(map(permissions.get, ("deny", "ask")))


def _find_misplaced_events(document: Table) -> list[KeyPath]:
    return [
        key_path
        for key_path, value in walk_document(document)
        if value and key_path and key_path[-1] in GATE_EVENTS and key_path[0] not in _KEPT_KEYS
    ]


def _quote_argument(word: str) -> str:
    """Quote `word` for a shell, which expands only the placeholders that the host would."""
    parts = _PATH_PLACEHOLDER.split(word)
    quoted = (f'"${part}"' if index % 2 else shlex.quote(part) for index, part in enumerate(parts) if part)
    return "".join(quoted) or "''"
