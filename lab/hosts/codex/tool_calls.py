"""The action and status of a Codex call. Codex flags no errors, so the status comes from the text and from what ran."""

import json
import re
import shlex
from enum import Enum, auto
from typing import Any

from lab.core.actions import Action, ActionType
from lab.logs.model import CallStatus
from lab.logs.reader import Record
from lab.logs.tool_calls import ToolSchema, parse_tool_action

_TOOLS = {"spawn_agent": ToolSchema(ActionType.DELEGATE, "message"), "view_image": ToolSchema(ActionType.READ, "path")}
_STRING = r""""(?:[^"\\\n]|\\.)*+"?+|'(?:[^'\\\n]|\\.)*+'?+|`(?:[^`\\]|\\.)*+`?+"""
# The first alternatives step over comments and strings, so that a call quoted in one is not taken for a call.
_SCRIPT_CALL = re.compile(
    rf"""//[^\n]*|{_STRING}|tools\.exec_command\(\s*\{{(?:{_STRING}|[^{{}}"'`])*?["']?\bcmd["']?\s*:\s*({_STRING})""",
    re.DOTALL,
)
_MCP_CALL = re.compile(rf"//[^\n]*|{_STRING}|tools\.(mcp__\w+)\(", re.DOTALL)
_LITERAL = re.compile(_STRING, re.DOTALL)
_PATCHED_PATH = re.compile(r"^\*\*\* (?:Add|Update|Delete) File: (.+)", re.MULTILINE)

_PROCESS = re.compile(
    r"(?:Chunk ID: .*\n)?Wall time: .*\nProcess (?:exited with code (-?\d+)|running)|Exit code: (-?\d+)\n"
)
_SCRIPT = re.compile(r"Script (\w+).*\nWall time ")
_SCRIPT_ERROR = "\nScript error:\n"
_REJECTED = re.compile(r"\w+ failed\b[^`]*?Rejected\(")
_BUILT_IN = re.compile(r"` rejected: (rm -f style commands are not permitted|blocked by policy)[^`]*$")
_DENIED = re.compile(r"(Command|Tool call) blocked by PreToolUse hook|(patch|exec command) rejected|approval ")
_INVALID = re.compile(
    r"unsupported (custom tool )?call|failed to parse function arguments|apply_patch verification failed"
    r"|(Syntax|Type|Reference|Range)Error: "
)


class CommandResult(Enum):
    """How a command or patch ended, by the host's own record of it."""

    SUCCEEDED = auto()
    FAILED = auto()
    DECLINED = auto()


def parse_command_result(item: Record) -> CommandResult:
    return {"completed": CommandResult.SUCCEEDED, "declined": CommandResult.DECLINED}.get(
        item.get("status", ""), CommandResult.FAILED
    )


def parse_action(name: str, arguments: Any) -> Action:
    if name == "exec":
        return _parse_script_action(arguments)
    if isinstance(arguments, str) and arguments.lstrip().startswith("{"):
        arguments = json.loads(arguments)
    if name == "apply_patch":
        patch = arguments if isinstance(arguments, str) else arguments.get("input") or arguments["patch"]
        return Action(ActionType.EDIT, _PATCHED_PATH.findall(patch)[0].strip())
    if name in ("exec_command", "shell_command", "shell", "local_shell_call"):
        return Action(ActionType.SHELL, _format_command_line(arguments.get("cmd") or arguments["command"]))
    return parse_tool_action(_TOOLS, name, arguments)


def _format_command_line(command: str | list[str]) -> str:
    if isinstance(command, str):
        return command
    return command[2] if command[1:2] in (["-c"], ["-lc"]) else shlex.join(command)


def _parse_script_action(script: str) -> Action:
    """Extract the action from the string literals of `script`, the JavaScript that the model writes in code mode."""
    if commands := [_decode_literal(literal) for literal in _SCRIPT_CALL.findall(script) if literal]:
        return Action(ActionType.SHELL, "\n".join(commands))
    if "tools.apply_patch(" in script:
        return parse_action("apply_patch", "\n".join(map(_decode_literal, _LITERAL.findall(script))))
    if names := [name for name in _MCP_CALL.findall(script) if name]:
        return parse_tool_action(_TOOLS, names[0], {})
    return Action(ActionType.OTHER)


def _decode_literal(literal: str) -> str:
    """Decode a JavaScript string `literal` in any of the three quote styles, by converting it to JSON."""
    as_json = re.sub(r'\\(.)|"', _convert_escape, literal[1:-1], flags=re.DOTALL)
    text: str = json.loads(f'"{as_json}"', strict=False)
    return text


def _convert_escape(match: re.Match[str]) -> str:
    if match[1] is None:
        return '\\"'
    return match[0] if match[1] in '"\\/bfnrtu' else match[1]


def classify_status(text: str, command_results: list[CommandResult]) -> CallStatus:
    """Return the status of a call from its output `text` and the `command_results` of what it started."""
    if CommandResult.DECLINED in command_results:
        return CallStatus.DENIED
    if process := _PROCESS.match(text):
        return CallStatus.OK if (process[1] or process[2] or "0") == "0" else CallStatus.FAILED
    script = _SCRIPT.match(text)
    if script and script[1] != "failed":
        return CallStatus.FAILED if CommandResult.FAILED in command_results else CallStatus.OK
    if script:
        text = text.rpartition(_SCRIPT_ERROR)[2]
    if status := _classify_error_text(text):
        return status
    if CommandResult.SUCCEEDED in command_results:
        # It ran, yet the model got text other than its output: only a hook after the tool does that.
        return CallStatus.DENIED
    return CallStatus.FAILED if script or command_results or text.endswith("aborted by user") else CallStatus.OK


def _classify_error_text(text: str) -> CallStatus | None:
    if _DENIED.match(text):
        return CallStatus.DENIED
    if _BUILT_IN.search(text) and _REJECTED.match(text):
        return CallStatus.REFUSED
    if _REJECTED.match(text):
        return CallStatus.DENIED if "` rejected: " in text or "approval " in text else CallStatus.INVALID
    return CallStatus.INVALID if _INVALID.match(text) else None
