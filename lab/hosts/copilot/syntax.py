"""Copilot CLI's hook registration. Advice uses no deny rules, which this host cannot store in a settings file."""

from lab.hosts.guard_syntax import GuardSyntax, HookRole, Snippet


class CopilotSyntax(GuardSyntax):
    # A post hook can replace a result, but the host has logged the original by then.
    hook_directory = "~/.copilot/hooks"

    def format_hook(self, role: HookRole, script_path: str) -> list[Snippet]:
        hooks = {role.value: [{"type": "command", "bash": f"python3 {script_path}"}]}
        return [Snippet.from_json(f"{self.hook_directory}/guard.json", {"version": 1, "hooks": hooks})]


SYNTAX = CopilotSyntax()
