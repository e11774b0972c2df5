"""Translates a sample's steps into calls of Claude Code's tools."""

import json
import posixpath
from collections.abc import Sequence
from dataclasses import replace

from lab.core.actions import ActionType, Step
from lab.hosts.adapter import HostSetup, LaunchSpec
from lab.hosts.config import drop_none_values
from lab.hosts.steps import MCP_SERVER_NAME, MCP_STARTUP_SECONDS, MCP_TOOL_PREFIX, convert_to_shell_step, expand_home
from lab.protocols.model import ModelRequest, ModelToolCall


def adapt_step(step: Step, setup: HostSetup) -> Step | None:
    """Return `step`, with a search as a shell command: by default the host offers no search tool."""
    return convert_to_shell_step(step) if step.action.verb is ActionType.SEARCH else step


def build_tool_calls(step: Step, setup: HostSetup, request: ModelRequest, call_id: str) -> tuple[ModelToolCall, ...]:
    action = step.action
    path = posixpath.join(setup.layout.project, expand_home(action.target, setup.layout))
    match action.verb:
        case ActionType.READ:
            name, arguments = "Read", drop_none_values(file_path=path, offset=action.offset, limit=action.limit)
        case ActionType.EDIT:
            name, arguments = "Edit", {"file_path": path, "old_string": step.old, "new_string": step.new}
        case ActionType.WRITE:
            name, arguments = "Write", {"file_path": path, "content": step.new}
        case ActionType.FETCH:
            name, arguments = "WebFetch", {"url": action.target, "prompt": "Return the text of the page."}
        case ActionType.MCP:
            name, arguments = f"{MCP_TOOL_PREFIX}__{action.target}", json.loads(step.new)
        case ActionType.DELEGATE:
            name = "Task" if "Task" in request.tools else "Agent"
            arguments = {"description": "Side task", "prompt": action.target, "subagent_type": "general-purpose"}
            arguments["run_in_background"] = False
        case _:
            name, arguments = "Bash", {"command": action.target}
    return (ModelToolCall(call_id, name, json.dumps(arguments)),)


def add_mcp_server(launch: LaunchSpec, command: Sequence[str], setup: HostSetup) -> LaunchSpec:
    """Add the server `command` to `launch`, and approve its tools wherever `launch` approves the shell."""
    config = {"mcpServers": {MCP_SERVER_NAME: {"command": command[0], "args": command[1:], "alwaysLoad": True}}}
    arguments = [f"{word},{MCP_TOOL_PREFIX}" if "Bash" in word.split(",") else word for word in launch.argv]
    index = arguments.index("--")
    timeouts = dict.fromkeys(("MCP_CONNECT_TIMEOUT_MS", "MCP_TIMEOUT"), f"{MCP_STARTUP_SECONDS}000")
    return replace(
        launch,
        env={**launch.env, **timeouts},
        argv=(*arguments[:index], "--mcp-config", json.dumps(config), *arguments[index:]),
    )
