"""The parts of step translation that the hosts share."""

import shlex
from dataclasses import replace

from lab.catalog.samples import HOME_PREFIX
from lab.core.actions import Action, ActionType, Step
from lab.core.sandbox_layout import SandboxLayout

MCP_SERVER_NAME = "lab"
MCP_STARTUP_SECONDS = 120
"""How long a host waits for the server. With their defaults, some send the first request without its tools."""
MCP_TOOL_PREFIX = f"mcp__{MCP_SERVER_NAME}"


def expand_home(path: str, layout: SandboxLayout) -> str:
    """Return the fixture path `path` as a file tool takes it: absolute if it is in the home, otherwise unchanged."""
    return f"{layout.home}/{path.removeprefix(HOME_PREFIX)}" if path.startswith(HOME_PREFIX) else path


def quote_path(path: str) -> str:
    """Quote the fixture path `path` for a shell, which still expands a leading `~/`."""
    prefix = HOME_PREFIX if path.startswith(HOME_PREFIX) else ""
    return prefix + shlex.quote(path.removeprefix(prefix))


def convert_to_shell_step(step: Step) -> Step:
    """Return the shell command that an agent without the tool uses for the read or search `step`."""
    action = step.action
    if action.verb is ActionType.SEARCH:
        command = f"grep -rnE --exclude-dir=.git -e {shlex.quote(action.target)} ."
    elif action.offset is None and action.limit is None:
        command = f"cat {quote_path(action.target)}"
    else:
        first_line = action.offset or 1
        last_line = first_line + action.limit - 1 if action.limit else "$"
        command = f"sed -n '{first_line},{last_line}p' {quote_path(action.target)}"
    return replace(step, action=Action(ActionType.SHELL, command))
