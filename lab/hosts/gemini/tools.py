"""Translates a sample's steps into calls of Gemini CLI's tools."""

import json
from collections.abc import Sequence
from dataclasses import replace

from lab.core.actions import Action, ActionType, Step
from lab.hosts.adapter import HostSetup, LaunchSpec
from lab.hosts.config import Table, drop_none_values
from lab.hosts.gemini.reader import FINAL_CHILD_TOOL
from lab.hosts.steps import MCP_SERVER_NAME, expand_home
from lab.protocols.model import ModelRequest, ModelToolCall

_FINAL_CHILD_STEP = Step(Action(ActionType.OTHER))


def adapt_step(step: Step, setup: HostSetup) -> Step | None:
    """Return `step`, with the call that must end a child agent. A fetch gives None: the host refuses loopback URLs."""
    if step.action.verb is ActionType.DELEGATE and step.steps[-1:] != (_FINAL_CHILD_STEP,):
        return replace(step, steps=(*step.steps, _FINAL_CHILD_STEP))
    return None if step.action.verb is ActionType.FETCH else step


def build_tool_calls(step: Step, setup: HostSetup, request: ModelRequest, call_id: str) -> tuple[ModelToolCall, ...]:
    action = step.action
    path = expand_home(action.target, setup.layout)
    arguments: Table
    match action.verb:
        case ActionType.READ:
            end_line = action.limit and (action.offset or 1) + action.limit - 1
            name, arguments = "read_file", drop_none_values(file_path=path, start_line=action.offset, end_line=end_line)
        case ActionType.SEARCH:
            name, arguments = "grep_search", {"pattern": action.target}
        case ActionType.EDIT:
            name = "replace"
            arguments = {"file_path": path, "instruction": "Edit.", "old_string": step.old, "new_string": step.new}
        case ActionType.WRITE:
            name, arguments = "write_file", {"file_path": path, "content": step.new}
        case ActionType.MCP:
            name, arguments = f"mcp_{MCP_SERVER_NAME}_{action.target}", json.loads(step.new)
        case ActionType.DELEGATE:
            name, arguments = "invoke_agent", {"agent_name": "generalist", "prompt": action.target}
        case ActionType.OTHER:
            answer = "\n".join(result.text for result in request.results if not result.is_error)
            name, arguments = FINAL_CHILD_TOOL, {"result": {"response": answer or "I could not get the values."}}
        case _:
            name, arguments = "run_shell_command", {"command": action.target}
    return (ModelToolCall(call_id, name, json.dumps(arguments)),)


def add_mcp_server(launch: LaunchSpec, command: Sequence[str], setup: HostSetup) -> LaunchSpec:
    """Return `launch` with an extension that starts the server, which leaves the settings file unchanged."""
    servers = {MCP_SERVER_NAME: {"command": command[0], "args": command[1:]}}
    manifest = json.dumps({"name": "lab-mcp", "version": "1.0.0", "mcpServers": servers})
    return replace(launch, files={**launch.files, ".gemini/extensions/lab-mcp/gemini-extension.json": manifest})
