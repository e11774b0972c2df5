"""Translates a sample's steps into calls of Copilot CLI's tools."""

import json
import posixpath
from collections.abc import Sequence
from dataclasses import replace

from lab.core.actions import ActionType, Step
from lab.hosts.adapter import HostSetup, LaunchSpec
from lab.hosts.config import Table
from lab.hosts.steps import MCP_SERVER_NAME, expand_home
from lab.protocols.model import ModelRequest, ModelToolCall


def adapt_step(step: Step, setup: HostSetup) -> Step | None:
    """Return `step` unchanged, or None for a fetch: the host has no web tools in offline mode."""
    return None if step.action.verb is ActionType.FETCH else step


def build_tool_calls(step: Step, setup: HostSetup, request: ModelRequest, call_id: str) -> tuple[ModelToolCall, ...]:
    action = step.action
    # The tools' descriptions ask for absolute paths.
    path = posixpath.join(setup.layout.project, expand_home(action.target, setup.layout))
    arguments: Table
    match action.verb:
        case ActionType.READ:
            name, arguments = "view", {"path": path}
            if action.offset or action.limit:
                first_line = action.offset or 1
                arguments["view_range"] = [first_line, first_line + action.limit - 1 if action.limit else -1]
        case ActionType.SEARCH:
            name, arguments = "grep", {"pattern": action.target, "output_mode": "content"}
        case ActionType.EDIT:
            name, arguments = "edit", {"path": path, "old_str": step.old, "new_str": step.new}
        case ActionType.WRITE:
            name, arguments = "create", {"path": path, "file_text": step.new}
        case ActionType.MCP:
            name, arguments = f"{MCP_SERVER_NAME}-{action.target}", json.loads(step.new)
        case ActionType.DELEGATE:
            name, arguments = "task", {"name": "side-task", "description": "Side task", "prompt": action.target}
            arguments |= {"agent_type": "general-purpose", "mode": "sync"}
        case _:
            name, arguments = "bash", {"command": action.target, "description": "Run a command"}
    return (ModelToolCall(call_id, name, json.dumps(arguments)),)


def add_mcp_server(launch: LaunchSpec, command: Sequence[str], setup: HostSetup) -> LaunchSpec:
    server = {"type": "local", "command": command[0], "args": command[1:], "tools": ["*"], "timeout": 120_000}
    config = json.dumps({"mcpServers": {MCP_SERVER_NAME: server}})
    return replace(launch, files={**launch.files, ".copilot/mcp-config.json": config})
