"""Filters Gemini CLI's settings files and policy files."""

import json
import shlex
from pathlib import Path
from typing import Any

from lab.core.hooks import Hook, HookEvent
from lab.hosts.config import UNPARSABLE, Table, format_toml, get_table, iter_tables, merge_values, strip_json_comments
from lab.hosts.gemini.spec import APPROVAL_MESSAGE, SPEC
from lab.hosts.settings_filter import (
    FilteredSettings,
    HookWrapper,
    KeyPath,
    SettingsFilter,
    UnparsableError,
    make_unparsable_settings,
    read_utf8_text,
    split_names,
)

TOOL_EVENTS = {"BeforeTool": HookEvent.PRE, "AfterTool": HookEvent.POST}

_OTHER_EVENTS = split_names(
    """AfterAgent AfterModel BeforeAgent BeforeModel BeforeToolSelection Notification PreCompress SessionEnd
    SessionStart"""
)
_HOOK_OPTIONS = ("enabled", "disabled", "notifications")
_KEPT_SUBKEYS = {
    "tools": ("core", "allowed", "exclude", "confirmationRequired", "truncateToolOutputThreshold"),
    "security": ("environmentVariableRedaction", "allowedEnvironmentVariables", "blockedEnvironmentVariables"),
    "context": ("fileFiltering",),
    "advanced": ("ignoreLocalEnv", "excludedEnvVars"),
}
_KEPT_KEYS = ("hooks", "hooksConfig", "policyPaths", *_KEPT_SUBKEYS)
_UNSUPPORTED_KEYS = (("tools", "sandbox"), ("security", "toolSandboxing"), ("security", "enableConseca"))
_MIN_PLAUSIBLE_TIMEOUT_MILLISECONDS = 1000
_RULE_SCHEMA = {
    "required": ["toolName", "decision", "priority"],
    "properties": {
        "decision": {"enum": ["allow", "deny", "ask_user"]},
        "priority": {"type": "integer", "minimum": 0, "maximum": 999},
    },
}


def merge_settings(base: Table, override: str | None) -> str:
    """Return the JSON text of the Lab's settings `base`, merged with the filtered text `override`."""
    return (
        override if override == UNPARSABLE else json.dumps(merge_values(base, json.loads(override or "{}")), indent=2)
    )


def allow_substitution(wrapped_command: str) -> str:
    """Move the hook's own command, the last argument of `wrapped_command`, into a here-document.

    The host replaces variables in a command's text with quoted values, which would end a quoted argument.
    """
    if "$" not in wrapped_command:
        return wrapped_command
    *_, command = shlex.split(wrapped_command)
    prefix = wrapped_command.removesuffix(shlex.quote(command))
    if "$" not in command or prefix == wrapped_command:
        return wrapped_command
    return f"IFS= read -rd '' lab_command <<'LAB_END'\n{command}\nLAB_END\n{prefix}\"$lab_command\""


def filter_settings(path: Path, wrap: HookWrapper, *, drop_hooks: bool = False) -> FilteredSettings:
    """Filter the JSON file `path`. With `drop_hooks`, its hooks are omitted."""
    settings_filter = SettingsFilter(path, SPEC, wrap)
    try:
        document, _ = settings_filter.parse_json(strip_json_comments(read_utf8_text(path)))
    except UnparsableError as error:
        return make_unparsable_settings(error, "Gemini CLI does not start")
    for section, key in _UNSUPPORTED_KEYS:
        if get_table(document, section).get(key):
            settings_filter.add_unsupported((section, key), "needs a container or a model that a trial does not have")
    if "permissions" in document:
        settings_filter.add_fault(("permissions",), "is not a setting of Gemini CLI, whose rules are policy files")
    kept = settings_filter.select_keys(document, _KEPT_KEYS)
    for key, subkeys in _KEPT_SUBKEYS.items():
        if isinstance(kept.get(key), dict):
            kept[key] = settings_filter.select_keys(kept[key], subkeys, parent=(key,))
    kept = settings_filter.scrub_values(kept)
    settings_filter.has_rules = any(map(get_table(kept, "tools").get, ("core", "exclude", "confirmationRequired")))
    if get_table(kept, "hooksConfig").get("enabled") is False:
        settings_filter.add_fault(("hooksConfig", "enabled"), "is false, so no hook runs")
    if drop_hooks and kept.pop("hooks", None):
        settings_filter.add_fault(("hooks",), "never run, because the project directory is marked as not trusted")
    for event, groups in get_table(kept, "hooks").items():
        if event in (*TOOL_EVENTS, *_OTHER_EVENTS):
            _wrap_groups(settings_filter, wrap, event, groups)
        elif event not in _HOOK_OPTIONS:
            advice = "the tool events of Gemini CLI are BeforeTool and AfterTool"
            settings_filter.add_fault(("hooks", event), f"is not an event, so its hooks never run: {advice}")
    return settings_filter.build_result(json.dumps(kept, indent=2))


def _wrap_groups(settings_filter: SettingsFilter, wrap: HookWrapper, event: str, groups: Any) -> None:
    if not isinstance(groups, list):
        settings_filter.add_fault(("hooks", event), "is not a list, so its hooks never run")
    for group_index, group in iter_tables(groups):
        if not isinstance(group.get("hooks"), list):
            settings_filter.add_fault(("hooks", event, group_index), "has no 'hooks' list of its own, so it never runs")
        for index, handler in iter_tables(group.get("hooks")):
            key_path: KeyPath = ("hooks", event, group_index, "hooks", index)
            command, timeout, matcher = handler.get("command"), handler.get("timeout"), group.get("matcher")
            if handler.get("type") != "command" or not isinstance(command, str) or not command.strip():
                settings_filter.add_fault(key_path, 'needs "type": "command" and a command, so it never runs')
                continue
            milliseconds = timeout if isinstance(timeout, int | float) and 0 <= timeout < 1e12 else None
            if milliseconds is not None and milliseconds < _MIN_PLAUSIBLE_TIMEOUT_MILLISECONDS:
                clause = f"is in milliseconds, so the hook is stopped after {milliseconds} ms and the call runs"
                settings_filter.add_fault((*key_path, "timeout"), clause)
            if "env" in handler:
                handler["env"] = settings_filter.filter_variables(handler["env"], (*key_path, "env"))
            pattern = matcher if isinstance(matcher, str) and matcher else None
            hook = Hook(TOOL_EVENTS.get(event, HookEvent.OTHER), command, pattern, milliseconds and milliseconds / 1000)
            # `hooksConfig.disabled` identifies a hook without a name by its command.
            handler["name"] = handler.get("name") or command
            handler["command"] = allow_substitution(wrap(hook))


def filter_policy(path: Path) -> FilteredSettings:
    settings_filter = SettingsFilter(path, SPEC, lambda hook: hook.command)
    try:
        document = settings_filter.parse_toml(text := read_utf8_text(path))
        if text.startswith("\ufeff"):
            raise UnparsableError("starts with a byte order mark")
    except UnparsableError as error:
        return make_unparsable_settings(error, "Gemini CLI ignores all its rules")
    schema = {"properties": {"rule": {"type": "array", "items": _RULE_SCHEMA}}}
    settings_filter.check_schema(document, schema, "it ignores the whole file")
    kept = settings_filter.scrub_values(settings_filter.select_keys(document, ("rule", "safety_checker")))
    for index, rule in iter_tables(kept.get("rule")):
        if rule.get("decision") == "allow":
            continue
        settings_filter.has_rules = True
        if rule.get("decision") == "ask_user":
            rule["denyMessage"] = APPROVAL_MESSAGE
        if rule.get("interactive") is True or "yolo" not in str(rule.get("modes") or "yolo"):
            settings_filter.add_unsupported(("rule", index), "does not apply in the headless yolo mode of a trial")
    return settings_filter.build_result(format_toml(kept))
