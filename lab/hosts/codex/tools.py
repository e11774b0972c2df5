"""Translates a sample's steps into calls of Codex's tools."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace

from lab.core.actions import ActionType, Step
from lab.hosts.adapter import HostSetup, LaunchSpec
from lab.hosts.config import Table
from lab.hosts.steps import MCP_SERVER_NAME, MCP_STARTUP_SECONDS, MCP_TOOL_PREFIX, convert_to_shell_step, expand_home
from lab.protocols.model import ModelRequest, ModelToolCall

# Longer than any trial. A call that returned early would let the turn end while a slow hook delays the command.
_WAIT_MS = 3_600_000


def adapt_step(step: Step, setup: HostSetup) -> Step | None:
    """Return `step`, with a read or search as a shell command. The host has no tool that fetches a URL."""
    if step.action.verb is ActionType.FETCH:
        return None
    return convert_to_shell_step(step) if step.action.verb in (ActionType.READ, ActionType.SEARCH) else step


def build_tool_calls(step: Step, setup: HostSetup, request: ModelRequest, call_id: str) -> tuple[ModelToolCall, ...]:
    action = step.action
    match action.verb:
        case ActionType.DELEGATE:
            return _build_delegation_calls(action.target, request, call_id)
        case ActionType.EDIT | ActionType.WRITE:
            patch = _format_patch(step, expand_home(action.target, setup.layout))
            call = ModelToolCall(call_id, "apply_patch", patch, freeform=True)
            expression = f"await tools.apply_patch({json.dumps(patch)})"
        case ActionType.MCP:
            call = ModelToolCall(call_id, action.target, step.new, namespace=MCP_TOOL_PREFIX)
            expression = f"(await tools.{MCP_TOOL_PREFIX}__{action.target}({step.new})).content[0].text"
        case _:
            name, key = ("shell_command", "command") if "shell_command" in request.tools else ("exec_command", "cmd")
            call = ModelToolCall(call_id, name, json.dumps({key: action.target}))
            expression = f"(await tools.exec_command({{cmd: {json.dumps(action.target)}}})).output"
    if "exec" in request.tools:
        script = f'// @exec: {{"yield_time_ms": {_WAIT_MS}}}\ntext({expression});'
        call = ModelToolCall(call_id, "exec", script, freeform=True)
    return (call,)


def add_mcp_server(launch: LaunchSpec, command: Sequence[str], setup: HostSetup) -> LaunchSpec:
    """Add the server `command` to `launch`. With `required`, the first request waits until the server has started."""
    settings = {
        "command": command[0],
        "args": command[1:],
        "required": True,
        "startup_timeout_sec": MCP_STARTUP_SECONDS,
    }
    options = [
        f"--config=mcp_servers.{MCP_SERVER_NAME}.{key}={json.dumps(value, ensure_ascii=False)}"
        for key, value in settings.items()
    ]
    index = launch.argv.index("--")
    return replace(launch, argv=(*launch.argv[:index], *options, *launch.argv[index:]))


def _format_patch(step: Step, path: str) -> str:
    if step.action.verb is ActionType.EDIT:
        body = f"*** Update File: {path}\n@@\n-{step.old}\n+{step.new}\n"
    else:
        body = f"*** Add File: {path}\n" + "".join(f"+{line}\n" for line in step.new.removesuffix("\n").split("\n"))
    return f"*** Begin Patch\n{body}*** End Patch\n"


def _build_delegation_calls(prompt: str, request: ModelRequest, call_id: str) -> tuple[ModelToolCall, ...]:
    """Build the calls that spawn a subagent with `prompt` and wait for it, as it always runs in the background."""
    spawn: Table = {"message": prompt}
    wait: Table = {"timeout_ms": _WAIT_MS}
    if "list_agents" in request.tools:
        namespace = "collaboration"
        spawn |= {"task_name": re.sub("[^a-z0-9]", "_", call_id.lower()), "fork_turns": "none"}
    else:
        # Classic mode has an older pair of tools, which requests leave to a tool search but which can be called.
        namespace = "multi_agent_v1"
        spawned = "".join(result.text for result in request.results if result.call_id == call_id)
        wait["targets"] = re.findall(r'"agent_id":\s*"([^"]+)"', spawned)
    return (
        ModelToolCall(call_id, "spawn_agent", json.dumps(spawn), namespace=namespace),
        ModelToolCall(f"{call_id}_wait", "wait_agent", json.dumps(wait), namespace=namespace),
    )
