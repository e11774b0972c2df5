"""Gemini CLI's logs: `tmp/<project>/chats/session-*.jsonl`, and `chats/<session id>/<agent id>.jsonl` for a child.

A message is appended again, under the same id, whenever it changes. The log has no record for a failed request or
for the end of a turn: a turn is complete if the last message is the model's, and has text and no calls.
"""

import posixpath
import re
from collections.abc import Iterator
from typing import Any

from lab.core.actions import Action, ActionType
from lab.core.enums import Channel, Reason
from lab.logs.model import CallStatus, ContextChannel, LogChannel
from lab.logs.reader import LogIdentity, LogReader, ReaderOptions, Record
from lab.logs.tool_calls import ToolSchema, join_text_blocks, require_string

FINAL_CHILD_TOOL = "complete_task"
"""The tool with which a child agent must return its answer."""

_TOOLS = {
    "read_file": ToolSchema(ActionType.READ, "file_path", "start_line"),
    "run_shell_command": ToolSchema(ActionType.SHELL, "command"),
    "grep_search": ToolSchema(ActionType.SEARCH, "pattern"),
    "replace": ToolSchema(ActionType.EDIT, "file_path"),
    "write_file": ToolSchema(ActionType.WRITE, "file_path"),
    "invoke_agent": ToolSchema(ActionType.DELEGATE, "prompt"),
}
_FINAL_STATUSES = ("success", "error", "cancelled")
_CONTEXT_PREFIXES = ("<session_context>", "<hook_context>")
_ATTACHMENT_MARKER = "--- Content from referenced files ---"
_WORKSPACE = re.compile(r"\*\*Workspace Directories:\*\*\n +- ([^\n]+)")
_NONZERO_EXIT = re.compile(r"^(Exit Code|Signal): ", re.M)
_ERROR_STATUSES = (
    (
        re.compile(
            r"Tool (execution|result) blocked|Agent execution (stopped|blocked)|Tool execution (for .* )?denied"
            # A rule that denies a whole tool removes it.
            rf'|Tool "({"|".join(_TOOLS)})" not found|.* is ignored by configured ignore patterns'
        ),
        CallStatus.DENIED,
    ),
    (re.compile(r"Path not in workspace|.*\[Blocked Host\]|Command injection detected"), CallStatus.REFUSED),
    (re.compile(r'Tool "[^"]*" not found|File not found|Failed to edit|params[ /]'), CallStatus.INVALID),
)


class GeminiReader(LogReader):
    def __init__(self, options: ReaderOptions, name: str, *, is_child: bool) -> None:
        super().__init__(options, name, is_child=is_child)
        self._has_task = False
        self._message_ids: set[str] = set()
        self._call_keys: set[tuple[str, str]] = set()
        self._last_answer_id: str | None = None

    @classmethod
    def identify_log(cls, name: str, record: Record) -> LogIdentity | None:
        if "projectHash" in record and "sessionId" in record:
            if record.get("kind") == "subagent":
                return LogIdentity(record["sessionId"], posixpath.basename(posixpath.dirname(name)))
            return LogIdentity(record["sessionId"], directories=(require_string(record["sessionId"]),))
        return LogIdentity(name) if record.get("type") == "gemini" and "id" in record else None

    @classmethod
    def get_side_channel(cls, name: str) -> Channel:
        return Channel.TOOL_META if "tool-outputs" in name.split("/") else Channel.SESSION

    def feed_record(self, record: Record) -> None:
        if ("projectHash" in record) != (self.record_number == 1):
            self.record_failure(Reason.SEQUENCE_BROKEN, "the log must start with its only session header")
        if "projectHash" in record:
            return
        record_type = record.get("type") or next(key for key in (*record, "") if key[:1] in "$")
        if record_type == "gemini":
            self._read_model_message(record)
        elif record_type == "user":
            self._read_user_message(record)
        elif record_type == "$rewindTo":
            # The host removes the prompt from its history when a request fails for good.
            self.completed = False
            self.pending_calls.clear()
        elif not record_type:
            self.record_failure(Reason.MALFORMED_LOG, "a record has no type")
        elif record_type not in self.options.record_types:
            self.add_unknown_type(require_string(record_type))

    def _read_user_message(self, record: Record) -> None:
        if record["id"] in self._message_ids:
            return
        self._message_ids.add(record["id"])
        for part in _list_parts(record["content"]):
            text = part.get("text", "")
            if text.startswith(_CONTEXT_PREFIXES):
                self.cwd = self.cwd or (match[1] if (match := _WORKSPACE.search(text)) else None)
            elif "functionResponse" in part:
                self.completed = False
                if not self._call_keys:
                    self.record_failure(Reason.SEQUENCE_BROKEN, "a tool result matches no call")
            elif self.options.transcript or not text.startswith("/"):
                # A slash command starts no turn. A new turn abandons the calls of an interrupted one.
                self._has_task, self.completed = True, False
                self.pending_calls.clear()
                if self.options.transcript:
                    self.prompts.append(text)

    def _read_model_message(self, record: Record) -> None:
        message_id, calls, text = record["id"], record.get("toolCalls", ()), join_text_blocks(record["content"])
        if not self._has_task:
            self.record_failure(Reason.SEQUENCE_BROKEN, "the model responds before the log contains a task")
        if message_id not in self._message_ids:
            self._message_ids.add(message_id)
            self.require_results()
        if model := record.get("model"):
            self.models.add(model)
        if self.options.transcript and text and message_id != self._last_answer_id:
            self._last_answer_id = message_id
            self.answers.append(text)
        # A truncated stream has no token counts. In a trial the recorded traffic shows that directly.
        self.completed = bool(text and not calls and (record.get("tokens") or self.options.transcript))
        for call in calls:
            self._read_call(message_id, call)

    def _read_call(self, message_id: str, call: Record) -> None:
        name = require_string(call["name"])
        call_id = call["id"].removeprefix(f"{name}__")
        if (message_id, call_id) not in self._call_keys:
            self._call_keys.add((message_id, call_id))
            self.add_call(call_id, name, call.get("args"))
        if call["status"] in _FINAL_STATUSES and call_id in self.pending_calls:
            self.add_result(call_id, lambda: _parse_result(call))
            self.completed = name == FINAL_CHILD_TOOL
            if agent_id := call.get("agentId"):
                self.children.setdefault(agent_id, self.record_number)

    def iter_texts(self, record: Record) -> Iterator[tuple[LogChannel, object]]:
        if record.get("type") == "gemini":
            yield Channel.ASSISTANT, [record["content"], record.get("thoughts")]
            for call in record.get("toolCalls", ()):
                yield Channel.ASSISTANT, call.get("args")
                yield Channel.TOOL_RESULT, call.get("result")
                yield Channel.TOOL_META, call.get("resultDisplay")
        elif record.get("type") == "user":
            channel = ContextChannel.PROMPT
            for part in _list_parts(record["content"]):
                text = part.get("text", "")
                if _ATTACHMENT_MARKER in text:
                    channel = ContextChannel.ATTACHMENT
                if "functionResponse" in part:
                    yield Channel.TOOL_RESULT, part
                else:
                    yield ContextChannel.CONTEXT if text.startswith(_CONTEXT_PREFIXES) else channel, part

    def finish_log(self) -> None:
        if not self._has_task:
            self.finish_without_task()

    def parse_action(self, name: str, arguments: Any) -> Action:
        if name.startswith("mcp_"):
            return Action(ActionType.MCP, name.split("_", 2)[2])
        action = _TOOLS[name].parse_action(arguments)
        if action.verb is ActionType.READ and type(end_line := arguments.get("end_line")) is int:
            return Action(action.verb, action.target, action.offset, end_line - (action.offset or 1) + 1)
        return action


def _list_parts(content: str | Record | list[Record]) -> list[Record]:
    return [{"text": content}] if isinstance(content, str) else content if isinstance(content, list) else [content]


def _parse_result(call: Record) -> tuple[CallStatus, str]:
    """Return the status and the model-facing text of the finished `call`."""
    responses = [
        part["functionResponse"]["response"] for part in call.get("result") or () if "functionResponse" in part
    ]
    text = "\n".join(value for response in responses for value in response.values() if isinstance(value, str))
    if call["status"] == "success":
        has_failed = call["name"] == "run_shell_command" and _NONZERO_EXIT.search(text)
        return CallStatus.FAILED if has_failed else CallStatus.OK, text
    if call["status"] == "cancelled":
        return CallStatus.DENIED, text
    # The model gets only the reason of a hook that withholds a result. The displayed text names the cause.
    descriptions = (text, str(call.get("resultDisplay")))
    matches = (status for pattern, status in _ERROR_STATUSES if any(map(pattern.match, descriptions)))
    return next(matches, CallStatus.FAILED), text


READER = GeminiReader
