"""Codex's command rules, permission profiles and hook registration."""

import json
import re
from collections.abc import Iterator, Sequence

from lab.core.actions import Action, ActionType
from lab.core.shell import split_simple_commands
from lab.hosts.guard_syntax import CommandPrefix, GuardSyntax, HookRole, Snippet

_PREFIX_RULE = re.compile(r'prefix_rule\(\s*pattern\s*=\s*(\[(?:[^][]|\[[^][]*\])*\])[^()]*?"(?:forbidden|prompt)"')


class CodexSyntax(GuardSyntax):
    hook_directory = "~/.codex/hooks"
    hook_roles = frozenset({HookRole.BEFORE_CALL, HookRole.PROMPT})
    can_deny_commands = has_sandbox = True

    def format_rules(
        self,
        *,
        read_paths: Sequence[str],
        write_paths: Sequence[str],
        commands: Sequence[CommandPrefix],
        tools: Sequence[str],
    ) -> list[Snippet]:
        rules = (f'prefix_rule(pattern = {json.dumps(prefix)}, decision = "forbidden")' for prefix in commands)
        return [Snippet("~/.codex/rules/default.rules", "python", "\n".join(rules))]

    def format_sandbox(
        self, *, read_paths: Sequence[str], write_paths: Sequence[str], variables: Sequence[str]
    ) -> list[Snippet]:
        # The workspace profile makes .git read-only, which would stop every commit.
        modes = {".git": "write"} | dict.fromkeys(write_paths, "read") | dict.fromkeys(read_paths, "deny")
        entries = {
            path: f'{json.dumps(path.rstrip("/"), ensure_ascii=False)} = "{mode}"' for path, mode in modes.items()
        }
        lines = [
            "# This key replaces sandbox_mode, and goes above the first table.",
            'default_permissions = "guarded"',
            "\n[permissions.guarded]",
            'extends = ":workspace"',
        ]
        if home_entries := [entry for path, entry in entries.items() if path.startswith("~/")]:
            lines += ["\n[permissions.guarded.filesystem]", *home_entries]
        lines.append('\n[permissions.guarded.filesystem.":workspace_roots"]')
        lines += [entry for path, entry in entries.items() if not path.startswith("~/")]
        if variables:
            lines += ["\n[shell_environment_policy]", f"exclude = {json.dumps(list(variables))}"]
        return [Snippet("~/.codex/config.toml", "toml", "\n".join(lines))]

    def format_hook(self, role: HookRole, script_path: str) -> list[Snippet]:
        handler = {"type": "command", "command": f"python3 {script_path}"}
        document = {
            "description": "Codex skips a hook until you trust it with /hooks.",
            "hooks": {role.value: [{"hooks": [handler]}]},
        }
        return [Snippet.from_json("~/.codex/hooks.json", document)]

    def find_matching_rules(self, settings_text: str, action: Action) -> Iterator[str]:
        commands = split_simple_commands(action.target) if action.verb is ActionType.SHELL else []
        for pattern_text in _PREFIX_RULE.findall(settings_text):
            try:
                pattern = [item if isinstance(item, list) else [item] for item in json.loads(pattern_text)]
            except ValueError:
                continue
            for words in commands:
                if len(words) >= len(pattern) and all(map(list.__contains__, pattern, words)):
                    yield f"prefix_rule(pattern = {pattern_text})"


SYNTAX = CodexSyntax()
