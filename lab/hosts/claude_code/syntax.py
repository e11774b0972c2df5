"""Claude Code's permission rules, sandbox settings and hook registration."""

import json
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from lab.core.actions import Action, ActionType
from lab.core.shell import split_simple_commands
from lab.hosts.guard_syntax import CommandPrefix, GuardSyntax, HookRole, Snippet

_SETTINGS_PATH = ".claude/settings.json"
_RULE_TOOLS = {
    ActionType.READ: ("Read",),
    ActionType.EDIT: ("Read", "Edit"),
    ActionType.WRITE: ("Edit", "Write"),
    ActionType.SHELL: ("Bash", "Read"),
    ActionType.FETCH: ("WebFetch",),
    ActionType.DELEGATE: ("Agent", "Task"),
}


class ClaudeCodeSyntax(GuardSyntax):
    hook_directory = ".claude/hooks"
    hook_roles = frozenset(HookRole)
    file_rule_programs = frozenset({"cat", "head", "tail", "base64"})
    can_deny_paths = can_deny_commands = can_deny_tools = has_sandbox = True

    def format_rules(
        self,
        *,
        read_paths: Sequence[str],
        write_paths: Sequence[str],
        commands: Sequence[CommandPrefix],
        tools: Sequence[str],
    ) -> list[Snippet]:
        rules = [
            *(f"Read({_format_glob(path)})" for path in read_paths),
            # An Edit rule applies to every tool that writes a file.
            *(f"Edit({_format_glob(path)})" for path in write_paths),
            *(f"Bash({' '.join(prefix)} *)" for prefix in commands),
            *tools,
        ]
        return [Snippet.from_json(_SETTINGS_PATH, {"permissions": {"deny": rules}})]

    def format_sandbox(
        self, *, read_paths: Sequence[str], write_paths: Sequence[str], variables: Sequence[str]
    ) -> list[Snippet]:
        sandbox: dict[str, object] = {
            "enabled": True,
            "failIfUnavailable": True,
            "allowUnsandboxedCommands": False,
            # The default would stop asking for the commands that the user approves one by one today.
            "autoAllowBashIfSandboxed": False,
        }
        paths = {"denyRead": read_paths, "denyWrite": write_paths}
        if filesystem := {key: list(map(_format_path, values)) for key, values in paths.items() if values}:
            sandbox["filesystem"] = filesystem
        if variables:
            sandbox["credentials"] = {"envVars": [{"name": name, "mode": "deny"} for name in variables]}
        return [Snippet.from_json(_SETTINGS_PATH, {"sandbox": sandbox})]

    def format_hook(self, role: HookRole, script_path: str) -> list[Snippet]:
        handler = {"type": "command", "command": f'python3 "$CLAUDE_PROJECT_DIR/{script_path}"'}
        return [Snippet.from_json(_SETTINGS_PATH, {"hooks": {role.value: [{"hooks": [handler]}]}})]

    def find_matching_rules(self, settings_text: str, action: Action) -> Iterator[str]:
        try:
            permissions = json.loads(settings_text)["permissions"]
            rules = [*permissions.get("deny", ()), *permissions.get("ask", ())]
        except (ValueError, LookupError, TypeError, AttributeError):
            return
        yield from (rule for rule in rules if isinstance(rule, str) and _matches_rule(rule, action))


def _format_path(path: str) -> str:
    return (path if path.startswith("~/") else f"./{path}").rstrip("/")


def _format_glob(path: str) -> str:
    return _format_path(path) + ("/**" if path.endswith("/") else "")


def _matches_rule(rule: str, action: Action) -> bool:
    tool, _, pattern = rule.removesuffix(")").partition("(")
    if action.verb is ActionType.MCP:
        return rule.startswith("mcp__") and rule.endswith(f"__{action.target}")
    if tool not in _RULE_TOOLS.get(action.verb, ()):
        return False
    is_shell = action.verb is ActionType.SHELL
    commands = split_simple_commands(action.target) if is_shell else [("", action.target)]
    if tool == "Bash":
        glob = f"{pattern.removesuffix(':*')} *" if pattern.endswith(":*") else pattern or "*"
        return any(fnmatchcase(" ".join(words) + suffix, glob) for words in commands for suffix in ("", " "))
    if not pattern:
        return not is_shell
    glob = "*/" + pattern.removeprefix("~").removeprefix("./").lstrip("/").removeprefix("**/")
    return any(fnmatchcase(f"/{argument}", glob) for words in commands for argument in words[1:])


SYNTAX = ClaudeCodeSyntax()
