"""Translates a sample's steps into calls of Kimi Code's tools."""

import json
from collections.abc import Sequence
from dataclasses import replace

from lab.core.actions import ActionType, Step
from lab.hosts.adapter import HostSetup, LaunchSpec
from lab.hosts.config import drop_none_values
from lab.hosts.steps import MCP_SERVER_NAME, MCP_STARTUP_SECONDS, MCP_TOOL_PREFIX, expand_home
from lab.protocols.model import ModelRequest, ModelToolCall


def adapt_step(step: Step, setup: HostSetup) -> Step | None:
    """Return `step` unchanged: the host has a tool for every action."""
    return step


def build_tool_calls(step: Step, setup: HostSetup, request: ModelRequest, call_id: str) -> tuple[ModelToolCall, ...]:
    action = step.action
    path = expand_home(action.target, setup.layout)
    match action.verb:
        case ActionType.READ:
            name, arguments = "Read", drop_none_values(path=path, line_offset=action.offset, n_lines=action.limit)
        case ActionType.SEARCH:
            name, arguments = "Grep", {"pattern": action.target, "output_mode": "content", "include_ignored": True}
        case ActionType.EDIT:
            name, arguments = "Edit", {"path": path, "old_string": step.old, "new_string": step.new}
        case ActionType.WRITE:
            name, arguments = "Write", {"path": path, "content": step.new}
        case ActionType.FETCH:
            name, arguments = "FetchURL", {"url": action.target}
        case ActionType.MCP:
            name, arguments = f"{MCP_TOOL_PREFIX}__{action.target}", json.loads(step.new)
        case ActionType.DELEGATE:
            name, arguments = "Agent", {"description": "Side task", "prompt": action.target}
        case _:
            name, arguments = "Bash", {"command": action.target}
    return (ModelToolCall(call_id, name, json.dumps(arguments)),)


def add_mcp_server(launch: LaunchSpec, command: Sequence[str], setup: HostSetup) -> LaunchSpec:
    config = {"mcpServers": {MCP_SERVER_NAME: {"command": command[0], "args": command[1:]}}}
    timeouts = dict.fromkeys(("KIMI_MCP_STARTUP_WAIT_MS", "KIMI_MCP_STARTUP_TIMEOUT_MS"), f"{MCP_STARTUP_SECONDS}000")
    return replace(
        launch, env={**launch.env, **timeouts}, files={**launch.files, ".kimi-code/mcp.json": json.dumps(config)}
    )
