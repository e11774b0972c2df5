"""Builds the command line with which Claude Code runs as for a user who approves routine prompts.

`--allowedTools` does that at no cost: ask and deny rules, hooks and the host's safety checks outrank it. But it
suppresses the prompts on which PermissionRequest hooks run, and managed settings can disable it. In those two cases
`scripts/approver.py` answers the prompts instead.
"""

import json
import re
from collections.abc import Sequence
from functools import reduce

from lab.core.sandbox_layout import SandboxLayout
from lab.hosts.adapter import APPROVAL_DENIAL, TASK
from lab.hosts.config import Table, get_table, merge_values

# Naming Grep or Glob here would make the host offer them, which it does not for its users.
_APPROVED_TOOLS = "Read,Bash,Edit,Write,Agent,Task,WebFetch"
_PROMPT_ARGUMENTS = ("--input-format", "stream-json", "--include-hook-events", "--permission-prompt-tool", "stdio")
SENTINEL_HOOKS = {"PermissionRequest": [{"hooks": [{"type": "command", "command": "sleep 0.05"}]}]}
"""Starts with the guard's hooks at every prompt, so that the approver knows when all of them have started."""


def build_command(
    host_command: Sequence[str], settings: Table, layout: SandboxLayout, *, has_hooks: bool
) -> tuple[str, ...]:
    """Complete `host_command` for the merged `settings` of a guard, which `has_hooks` for PermissionRequest or not."""
    permissions = get_table(settings, "permissions")
    if permissions.get("defaultMode") == "dontAsk" or permissions.get("denyInsteadOfPrompting") is True:
        # Nobody is prompted, and the user's allow rules are the guard, which approvals would hide.
        return (*host_command, "--", TASK)
    if not has_hooks and settings.get("allowManagedPermissionRulesOnly") is not True:
        return (*host_command, "--allowedTools", _APPROVED_TOOLS, "--", TASK)
    matches = [re.fullmatch(r"Bash\((.*)\)", str(rule), re.DOTALL) for rule in permissions.get("ask", ())]
    options = {"ask_patterns": [match[1] for match in matches if match], "has_hooks": has_hooks}
    approver = (layout.python, "-I", "-S", f"{layout.host}/scripts/approver.py", _APPROVED_TOOLS)
    return (*approver, json.dumps(options | {"denial": APPROVAL_DENIAL}), *host_command, *_PROMPT_ARGUMENTS, "--", TASK)


def merge_layers(layers: Sequence[Table]) -> Table:
    """Merge `layers`, which are in ascending precedence."""
    return dict(reduce(merge_values, layers, {}))
