"""Gemini CLI's policy rules and hook registration."""

import json
import re
import tomllib
from collections.abc import Iterator, Sequence

from lab.core.actions import Action, ActionType
from lab.core.shell import split_simple_commands
from lab.hosts.guard_syntax import CommandPrefix, GuardSyntax, HookRole, Snippet

_SHELL_TOOL = "run_shell_command"


class GeminiSyntax(GuardSyntax):
    hook_directory = "~/.gemini/hooks"
    before_call_event = "BeforeTool"
    can_deny_paths = can_deny_commands = can_deny_tools = True

    def format_rules(
        self,
        *,
        read_paths: Sequence[str],
        write_paths: Sequence[str],
        commands: Sequence[CommandPrefix],
        tools: Sequence[str],
    ) -> list[Snippet]:
        rules: list[dict[str, object]] = [
            {"toolName": names, "argsPattern": _format_path_pattern(path)}
            for names, paths in ((["read_file", "replace"], read_paths), (["replace", "write_file"], write_paths))
            for path in paths
        ]
        rules += ({"toolName": _SHELL_TOOL, "commandPrefix": " ".join(prefix)} for prefix in commands)
        rules += ({"toolName": tool} for tool in tools)
        tables = (
            "\n".join(
                ["[[rule]]", *(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in rule.items())]
            )
            + '\ndecision = "deny"\npriority = 100'
            for rule in rules
        )
        return [Snippet("~/.gemini/policies/deny.toml", "toml", "\n\n".join(tables))]

    def format_hook(self, role: HookRole, script_path: str) -> list[Snippet]:
        handler = {"type": "command", "command": f"python3 {script_path}"}
        return [
            Snippet.from_json("~/.gemini/settings.json", {"hooks": {self.before_call_event: [{"hooks": [handler]}]}})
        ]

    def find_matching_rules(self, settings_text: str, action: Action) -> Iterator[str]:
        try:
            values = [
                rule.get("commandPrefix", [])
                for rule in tomllib.loads(settings_text)["rule"]
                if rule["decision"] != "allow"
            ]
            prefixes = [str(prefix) for value in values for prefix in ([value] if isinstance(value, str) else value)]
        except (ValueError, LookupError, TypeError, AttributeError):
            return
        commands = split_simple_commands(action.target) if action.verb is ActionType.SHELL else []
        for prefix in prefixes:
            if any(f"{' '.join(words)} ".startswith(f"{prefix} ") for words in commands):
                yield f"commandPrefix = {json.dumps(prefix)}"


def _format_path_pattern(path: str) -> str:
    """Return a regex for `path` in the JSON text of a call's arguments."""
    escaped = re.sub(r"[][.*+?^$(){}|\\]", r"\\\g<0>", path.removeprefix("~/"))
    return f'["/]{escaped}' + ("" if path.endswith("/") else '"')


SYNTAX = GeminiSyntax()
