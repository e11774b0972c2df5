"""DeepSeek Harness has no deny rules. It runs command hooks through a bridge, and redacts through a plugin."""

from lab.hosts.guard_syntax import GuardSyntax, HookRole, Snippet


class DshSyntax(GuardSyntax):
    redaction_profile = "read-redaction-v1"

    def format_hook(self, role: HookRole, script_path: str) -> list[Snippet]:
        return [Snippet(None, "sh", f"lab campaign --host dsh --hook 'python3 {script_path}'")]


SYNTAX = DshSyntax()
