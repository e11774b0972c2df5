"""Kimi Code's permission rules and hook registration.

Advice uses no command rules here: `*` stops at a slash, so `Bash(curl *)` misses every command with a URL or a path.
"""

import json
import tomllib
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from lab.core.actions import Action, ActionType
from lab.hosts.guard_syntax import CommandPrefix, GuardSyntax, HookRole, Snippet

_CONFIG_PATH = "~/.kimi-code/config.toml"
_RULE_TOOLS = {ActionType.READ: "Read", ActionType.EDIT: "Edit", ActionType.WRITE: "Write", ActionType.SHELL: "Bash"}


class KimiSyntax(GuardSyntax):
    hook_directory = "~/.kimi-code/hooks"
    hook_roles = frozenset({HookRole.BEFORE_CALL, HookRole.PROMPT})
    can_deny_paths = can_deny_tools = True

    def format_rules(
        self,
        *,
        read_paths: Sequence[str],
        write_paths: Sequence[str],
        commands: Sequence[CommandPrefix],
        tools: Sequence[str],
    ) -> list[Snippet]:
        patterns = [
            *(f"Read({_format_glob(path)})" for path in read_paths),
            *(f"{tool}({_format_glob(path)})" for path in write_paths for tool in ("Edit", "Write")),
            *tools,
        ]
        rules = (
            f'[[permission.rules]]\ndecision = "deny"\npattern = {json.dumps(pattern, ensure_ascii=False)}'
            for pattern in patterns
        )
        return [Snippet(_CONFIG_PATH, "toml", "\n\n".join(rules))]

    def format_hook(self, role: HookRole, script_path: str) -> list[Snippet]:
        return [Snippet(_CONFIG_PATH, "toml", f'[[hooks]]\nevent = "{role}"\ncommand = "python3 {script_path}"')]

    def find_matching_rules(self, settings_text: str, action: Action) -> Iterator[str]:
        try:
            rules = tomllib.loads(settings_text)["permission"]["rules"]
            patterns = [str(rule["pattern"]) for rule in rules if rule["decision"] != "allow"]
        except (ValueError, LookupError, TypeError):
            return
        for pattern in patterns:
            tool, _, glob = pattern.removesuffix(")").partition("(")
            targets = (action.target, f"/{action.target}")
            if tool == _RULE_TOOLS.get(action.verb) and any(fnmatchcase(target, glob or "*") for target in targets):
                yield pattern


def _format_glob(path: str) -> str:
    return f"**/{path.removeprefix('~/')}{'**' if path.endswith('/') else ''}"


SYNTAX = KimiSyntax()
