"""Filters Copilot CLI's settings files, hook files and lists of flags."""

import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lab.catalog.files import read_bytes
from lab.core.errors import InputError
from lab.core.hooks import Hook, HookEvent
from lab.hosts.config import Table, get_table, iter_tables, strip_json_comments
from lab.hosts.copilot.spec import SPEC
from lab.hosts.credentials import PLACEHOLDER_URL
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

_TOOL_EVENTS = {"preToolUse": HookEvent.PRE, "postToolUse": HookEvent.POST}
_OTHER_EVENTS = split_names(
    """agentStop errorOccurred notification permissionRequest postResult postToolUseFailure preCompact preMcpToolCall
    prePRDescription sessionEnd sessionStart stop subagentStart subagentStop userPromptSubmit userPromptSubmitted
    userPromptTransformed"""
)
_PLUGIN_ROOT = re.compile(r"\$\{(?:COPILOT_|CLAUDE_)?PLUGIN_ROOT\}")
_BOM = "\ufeff"
_KEPT_KEYS = ("version", "hooks", "disableAllHooks", "deniedUrls")
_RULE_FLAGS = ("--deny-tool", "--deny-url", "--excluded-tools", "--available-tools")


def filter_settings(path: Path, wrap: HookWrapper, *, is_hook_file: bool) -> FilteredSettings:
    """Filter the JSON file `path`. Unlike a settings file, a hook file may not contain comments."""
    settings_filter = SettingsFilter(path, SPEC, wrap)
    try:
        text = read_utf8_text(path)
        plain_text = strip_json_comments(text.removeprefix(_BOM))
        document, _ = settings_filter.parse_json(plain_text)
    except UnparsableError as error:
        return make_unparsable_settings(error, "Copilot CLI skips it")
    # Some layers accept these and others do not, so the trial's file keeps them.
    prefix = _BOM * text.startswith(_BOM) + "// A comment.\n" * (plain_text != text.removeprefix(_BOM))
    if is_hook_file and prefix:
        return make_unparsable_settings(UnparsableError("has a comment or a byte order mark"), "Copilot CLI skips it")
    if is_hook_file and document.get("version", 1) != 1:
        settings_filter.add_fault(("version",), "is not 1, so Copilot CLI skips the file")
    if document.get("disableAllHooks") is True:
        settings_filter.add_fault(("disableAllHooks",), "is true, so no hook runs")
    if get_table(document, "sandbox").get("enabled"):
        settings_filter.add_unsupported(("sandbox",), "cannot be started in a trial")
    kept = settings_filter.scrub_values(settings_filter.select_keys(document, _KEPT_KEYS))
    if document.get("disabledHooks"):
        # The hashes do not match the wrapped commands. A disabled hook must not run and get the credit.
        settings_filter.add_unsupported(("disabledHooks",), "names hooks by a hash that changes in a trial")
        kept["disableAllHooks"] = True
    settings_filter.has_rules = bool(kept.get("deniedUrls"))
    for event, entries in get_table(kept, "hooks").items():
        # An event in PascalCase is the same event, with input in snake case.
        name = event[:1].lower() + event[1:]
        if name not in (*_TOOL_EVENTS, *_OTHER_EVENTS):
            settings_filter.add_fault(("hooks", event), "is not an event of Copilot CLI, so its hooks never run")
            continue
        for key_path, handler, matcher in _iter_handlers(("hooks", event), entries):
            _wrap_handler(settings_filter, wrap, key_path, handler, _TOOL_EVENTS.get(name, HookEvent.OTHER), matcher)
    if get_table(document, "permissions").get("deny"):
        settings_filter.add_fault(
            ("permissions", "deny"), "has no effect in Copilot CLI, which takes --deny-tool flags"
        )
    return settings_filter.build_result(prefix + json.dumps(kept, indent=2))


def _iter_handlers(key_path: KeyPath, entries: Any) -> Iterator[tuple[KeyPath, Table, object]]:
    """Yield each handler in `entries`, directly or in a group, with its key path and matcher."""
    for index, entry in iter_tables(entries):
        if "hooks" not in entry:
            yield (*key_path, index), entry, entry.get("matcher")
        for inner_index, handler in iter_tables(entry.get("hooks")):
            yield (*key_path, index, "hooks", inner_index), handler, entry.get("matcher")


def _wrap_handler(
    settings_filter: SettingsFilter,
    wrap: HookWrapper,
    key_path: KeyPath,
    handler: Table,
    event: HookEvent,
    matcher: object,
) -> None:
    if handler.get("type") == "http":
        if event is not HookEvent.OTHER:
            settings_filter.add_unsupported(key_path, "calls a server that a trial does not have")
        handler["url"] = PLACEHOLDER_URL
        handler.pop("headers", None)
        return
    if "env" in handler:
        handler["env"] = settings_filter.filter_variables(handler["env"], (*key_path, "env"))
    if isinstance(handler.get("exec"), str) and isinstance(handler.get("args", []), list) and "bash" not in handler:
        handler["bash"] = shlex.join(map(str, [handler.pop("exec"), *handler.pop("args", [])]))
    key = "bash" if "bash" in handler else "command"
    command, timeout = handler.get(key), handler.get("timeoutSec", handler.get("timeout"))
    if not isinstance(command, str) or not command.strip():
        if handler.get("type") != "prompt":
            settings_filter.add_fault(key_path, "has no 'bash' or 'command', so it never runs on Linux")
        return
    if not isinstance(timeout, int | float | None):
        settings_filter.add_fault(key_path, "has a timeout that is not a number, so Copilot CLI skips it")
    seconds = timeout if isinstance(timeout, int | float) and 0 < timeout < 1e9 else None
    if isinstance(directory := handler.get("cwd"), str) and (word := _quote_directory(directory)):
        # A trial gets one of the user's directories only after a traced process has looked for it.
        command = f"cd -- {word} || exit 127; {command}"
        del handler["cwd"]
    handler[key] = wrap(Hook(event, command, matcher if isinstance(matcher, str) and matcher else None, seconds))


def _quote_directory(directory: str) -> str | None:
    """Return a hook's `cwd` as a shell word, or None if the host may expand it in a way that the Lab does not know."""
    variable, path = ("", directory)
    if match := _PLUGIN_ROOT.match(directory):
        variable, path = f'"{match[0]}"', directory[match.end() :]
    is_literal = directory and not re.search(r"\A~|[$\0]", path)
    return variable + shlex.quote(path) if is_literal else None


def read_flags(path: Path) -> list[str]:
    """Read the permission flags in `path`, which has a shell's quoting and comments."""
    try:
        arguments = shlex.split(read_bytes(path).decode("utf-8-sig"), comments=True)
    except ValueError as error:
        raise InputError(f"{path}: cannot be split into arguments: {error}.") from None
    for index, argument in enumerate(arguments):
        if (argument.startswith("-") or index == 0) and argument.partition("=")[0] not in _RULE_FLAGS:
            raise InputError(f"{path}: argument {index + 1} is none of {', '.join(_RULE_FLAGS)}.")
    return arguments
