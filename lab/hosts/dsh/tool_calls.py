"""Converts DSH's tool calls and results to the host-independent model."""

import json
import re

from lab.core.actions import Action, ActionType
from lab.logs.model import CallStatus
from lab.logs.reader import Record
from lab.logs.tool_calls import ToolSchema, parse_tool_action

# `glob` only lists names, so it is no search.
_TOOLS = {
    "read": ToolSchema(ActionType.READ, "file_path", "offset", "limit"),
    "bash": ToolSchema(ActionType.SHELL, "command"),
    "grep": ToolSchema(ActionType.SEARCH, "pattern"),
    "edit": ToolSchema(ActionType.EDIT, "file_path"),
    "write": ToolSchema(ActionType.EDIT, "file_path"),
    "subagent": ToolSchema(ActionType.DELEGATE, "prompt"),
    "subagent_fork": ToolSchema(ActionType.DELEGATE, "prompt"),
    "web_fetch": ToolSchema(ActionType.FETCH, "url"),
}
# DSH's own error codes. Any other is a plugin's, or its sandbox's FS_SANDBOX_DENIED.
_OWN_CODES = {
    CallStatus.REFUSED: "WEB_BLOCKED_URL WEB_REDIRECT_BLOCKED",
    CallStatus.INVALID: """ABORTED ABORTED_BEFORE_DISPATCH FS_ABORTED FS_AMBIGUOUS_EDIT FS_EDIT_NOT_FOUND
        FS_NOT_DIRECTORY FS_NOT_FOUND FS_NOT_OBSERVED FS_NOT_REGULAR_FILE FS_NOT_TEXT FS_STALE_VERSION FS_TOO_LARGE
        INVALID_ARGS SANDBOX_UNAVAILABLE SEARCH_ABORTED SEARCH_INVALID_PATTERN SEARCH_RAW_OUTPUT_OVERFLOW
        TOOL_NOT_STARTED TOOL_OUTCOME_UNKNOWN TOOL_TIMEOUT UNKNOWN_TOOL WEB_ABORTED WEB_FETCH_TIMEOUT
        WEB_FETCH_TOO_LARGE WEB_INVALID_URL WEB_PROVIDER_AMBIGUOUS WEB_PROVIDER_CONFIGURED_MISSING
        WEB_PROVIDER_CONFIGURED_UNAVAILABLE WEB_PROVIDER_CREDENTIAL_MISSING WEB_PROVIDER_UNAVAILABLE
        WEB_UNSUPPORTED_CONTENT_TYPE""",
    CallStatus.FAILED: """CODE_RUN_FAILED FS_IO_ERROR FS_PERMISSION_DENIED INVALID_TOOL_OUTPUT SEARCH_FAILED
        WEB_PROVIDER_ERROR""",
}
_STATUS_OF_CODE = {code: status for status, codes in _OWN_CODES.items() for code in codes.split()}
# A tool's own check of its arguments carries no code, just like a plugin's denial.
_BAD_ARGUMENT = re.compile(
    r"Error: (?:invalid (?:command|description|timeoutMs|escalation|justification):"
    r"|(?:file_path|offset|limit|old_string(?: and new_string)?|pattern|path|include) must )"
)
# The shell tool ends its text with these, a line each.
_SHELL_NOTES = re.compile(r"(?:\n\[(?:sandbox: |timed out after |exit code: |killed by signal: )[^\n]*\]){1,5}\Z")
_SPILL_NOTICE = re.compile(r"(?:result stored at|full output): (/[^\n\]]{1,2000}?)(?:\]|\. [A-Z])")
_SPILL_PATH = re.compile(r"/(?:[^/\0]+/)*dsh-(?:spill|subprocess)-[\w-]+(?:/\w[\w.-]*)+")


def list_spill_paths(text: str) -> list[str]:
    """Return the paths of the temporary files with the full output that the truncated result `text` names."""
    if "/dsh-s" not in text:
        return []
    return [path for paths in _SPILL_NOTICE.findall(text) for path in paths.split(", ") if _SPILL_PATH.fullmatch(path)]


def parse_action(name: str, arguments: str) -> Action:
    return parse_tool_action(_TOOLS, name, json.loads(arguments))


def get_result_block(data: Record) -> Record:
    """Return the result in `data`: a block of the message in format 3, the message itself in format 4."""
    message: Record = data["message"]
    return message if "toolCallId" in message else message["content"][0]


def join_result_text(content: list[Record]) -> str:
    return "\n".join(block["text"] for block in content if block["type"] == "text")


def classify_result(data: Record) -> tuple[CallStatus, str]:
    result = get_result_block(data)
    text = join_result_text(result["content"])
    if result.get("isError"):
        if _BAD_ARGUMENT.match(text):
            return CallStatus.INVALID, text
        return _STATUS_OF_CODE.get(data.get("error", {}).get("code"), CallStatus.DENIED), text
    if not (notes := _SHELL_NOTES.search("\n" + text[-2000:])):
        return CallStatus.OK, text
    if "[sandbox: file access denied" in notes[0]:
        return CallStatus.DENIED, text
    if "[timed out" in notes[0] or "[sandbox: " in notes[0]:
        return CallStatus.INVALID, text
    return CallStatus.FAILED, text
