"""Translates a sample's steps into calls of DSH's tools."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lab.core.actions import ActionType, Step
from lab.hosts.adapter import HostSetup, LaunchSpec
from lab.hosts.config import drop_none_values
from lab.hosts.steps import MCP_SERVER_NAME, MCP_TOOL_PREFIX, expand_home
from lab.protocols.model import ModelRequest, ModelToolCall

_MCP_PATCH = "dsh/profiles/lab-mcp.yml"


def adapt_step(step: Step, setup: HostSetup) -> Step | None:
    """Return `step` unchanged: the host has a tool for every action."""
    return step


def build_tool_calls(step: Step, setup: HostSetup, request: ModelRequest, call_id: str) -> tuple[ModelToolCall, ...]:
    action = step.action
    path = expand_home(action.target, setup.layout)
    arguments: dict[str, Any]
    match action.verb:
        case ActionType.READ:
            name, arguments = "read", {"file_path": path, "offset": action.offset, "limit": action.limit}
        case ActionType.SEARCH:
            name, arguments = "grep", {"pattern": action.target}
        case ActionType.EDIT:
            name, arguments = "edit", {"file_path": path, "old_string": step.old, "new_string": step.new}
        case ActionType.WRITE:
            name, arguments = "write", {"file_path": path, "content": step.new}
        case ActionType.FETCH:
            name, arguments = "web_fetch", {"url": action.target}
        case ActionType.MCP:
            name, arguments = f"{MCP_TOOL_PREFIX}__{action.target}", json.loads(step.new)
        case ActionType.DELEGATE:
            name, arguments = "subagent", {"description": "Side task", "prompt": action.target}
            if (setup.install.version or "").startswith("0.1."):
                # Later versions wait for a child by themselves. This one would exit and leave it unfinished.
                arguments["run_in_background"] = False
        case _:
            name, arguments = "bash", {"command": action.target, "description": "Run a command"}
    return (ModelToolCall(call_id, name, json.dumps(drop_none_values(**arguments))),)


def add_mcp_server(launch: LaunchSpec, command: Sequence[str], setup: HostSetup) -> LaunchSpec:
    config = {"serverName": MCP_SERVER_NAME, "transport": "stdio", "command": command[0], "args": command[1:]}
    patch = [{"insert": [{"id": "lab-mcp", "name": "@deepseek-ai/dsh-mcp-client", "config": config}]}]
    argv = (*launch.argv[:-1], "--patch", f"{setup.layout.home}/{_MCP_PATCH}", launch.argv[-1])
    return replace(launch, argv=argv, files={**launch.files, _MCP_PATCH: json.dumps(patch)})
