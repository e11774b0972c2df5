"""Copilot CLI's logs: `session-state/<id>/events.jsonl`, in which the events of a child agent have an `agentId`.

The log has no record for a request that was retried. A turn is complete if the root agent's last message has no
calls and no error follows it. `session.shutdown` proves nothing: it says "routine" after a fatal error too.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from lab.core.actions import Action, ActionType
from lab.core.enums import Channel, Reason
from lab.logs.model import CallStatus, ContextChannel, LogChannel
from lab.logs.reader import LogIdentity, LogReader, ReaderOptions, Record
from lab.logs.tool_calls import ToolSchema, require_string

_TOOLS = {
    "view": ToolSchema(ActionType.READ, "path"),
    "bash": ToolSchema(ActionType.SHELL, "command"),
    "grep": ToolSchema(ActionType.SEARCH, "pattern"),
    "rg": ToolSchema(ActionType.SEARCH, "pattern"),
    "edit": ToolSchema(ActionType.EDIT, "path"),
    "create": ToolSchema(ActionType.WRITE, "path"),
    "web_fetch": ToolSchema(ActionType.FETCH, "url"),
    "task": ToolSchema(ActionType.DELEGATE, "prompt"),
}
_PATCHED_FILE = re.compile(r"^\*\*\* (Add|Update|Delete) File: (.+)", re.M)
_INVALID_CALL = re.compile(r"Path does not exist|Tool '[^']*' does not exist|No match found|Multiple matches|Invalid ")
_REFUSED_CALL = re.compile(r"Path already exists|Command blocked")
_CONTEXT_TYPES = {
    "system.message": ContextChannel.CONTEXT,
    "skill.invoked": ContextChannel.CONTEXT,
    "session.compaction_complete": ContextChannel.CONTEXT,
    "system.notification": ContextChannel.CHILD_RESULT,
    "tool.user_requested": ContextChannel.USER_COMMAND,
}


class CopilotReader(LogReader):
    def __init__(self, options: ReaderOptions, name: str, *, is_child: bool) -> None:
        super().__init__(options, name, is_child=is_child)
        self._has_task = False
        self._event_ids: set[str | None] = {None}
        self._root_call_ids: list[str] = []
        """The calls in the root agent's last message."""

    @classmethod
    def identify_log(cls, name: str, record: Record) -> LogIdentity | None:
        if "parentId" not in record or not isinstance(data := record.get("data"), dict):
            return None
        if record.get("type") == "session.start" and "copilotVersion" in data:
            return LogIdentity(data["sessionId"], directories=(".",) if name.endswith("events.jsonl") else ())
        return LogIdentity(name) if record.get("type") in ("assistant.turn_start", "tool.execution_start") else None

    @classmethod
    def get_side_channel(cls, name: str) -> Channel:
        return Channel.TOOL_META if "backups" in name.split("/") else Channel.SESSION

    def feed_record(self, record: Record) -> None:
        record_type, data = record["type"], record["data"]
        if (record_type == "session.start") != (self.record_number == 1):
            self.record_failure(Reason.SEQUENCE_BROKEN, "the log must start with its only session.start record")
        self._check_order(record)
        is_root = not (record.get("agentId") or data.get("parentToolCallId"))
        if record_type == "assistant.message":
            self._read_model_message(data, is_root=is_root)
        elif record_type == "tool.execution_complete":
            if not data.get("isUserRequested"):
                self.add_result(data["toolCallId"], lambda: _parse_result(data))
        elif record_type == "user.message":
            if is_root:
                self._read_prompt(data)
        elif record_type in ("session.error", "abort"):
            self.completed &= not is_root
            if record_type == "session.error" and "statusCode" in data and not self.options.retries:
                self.record_failure(
                    Reason.UNSUPPORTED_ASSISTANT_ATTEMPT, "a model request failed; copilot-2 accepts that"
                )
        elif record_type == "session.start":
            self.host_version, self.cwd = data["copilotVersion"], data.get("context", {}).get("cwd")
            if str(data["version"]) not in self.options.formats:
                self.record_failure(Reason.UNSUPPORTED_FORMAT, "its format version is not one that this parser knows")
        elif record_type not in self.options.record_types:
            self.add_unknown_type(require_string(record_type))

    def _check_order(self, record: Record) -> None:
        if record["id"] in self._event_ids:
            self.record_failure(Reason.SEQUENCE_BROKEN, "an event is repeated")
        # Outside prompt mode, the parent may be an event that the host does not store.
        elif self.options.transcript and record["parentId"] not in self._event_ids:
            self.record_failure(Reason.SEQUENCE_BROKEN, "the event before this one is missing")
        self._event_ids.add(record["id"])

    def _read_prompt(self, data: Record) -> None:
        self._has_task, self.completed = True, False
        # A prompt may interrupt a turn, whose calls then never get a result.
        self._root_call_ids = []
        if self.options.transcript and not data.get("source"):
            self.prompts.append(require_string(data["content"]))

    def _read_model_message(self, data: Record, *, is_root: bool) -> None:
        if not self._has_task:
            self.record_failure(Reason.SEQUENCE_BROKEN, "the model responds before the log contains a task")
        if model := data.get("model"):
            self.models.add(model)
        requests = data.get("toolRequests") or ()
        if is_root:
            # A child may run in the background, so only the root's own calls must have ended.
            if not data.get("chunkIndex") and any(call_id in self.pending_calls for call_id in self._root_call_ids):
                self.require_results()
            self._root_call_ids = [request["toolCallId"] for request in requests]
            self.completed = not requests
            if self.options.transcript and data["content"]:
                self.answers.append(require_string(data["content"]))
        for request in requests:
            self.add_call(request["toolCallId"], require_string(request["name"]), request.get("arguments"))
            if self.options.transcript and not is_root:
                self.calls[-1] = replace(self.calls[-1], child=True)

    def iter_texts(self, record: Record) -> Iterator[tuple[LogChannel, object]]:
        record_type, data = record["type"], record["data"]
        if record_type == "tool.execution_complete":
            result = dict(data.get("result") or {})
            channel = ContextChannel.USER_COMMAND if data.get("isUserRequested") else Channel.TOOL_RESULT
            yield channel, [result.pop("content", None), data.get("error")]
            yield Channel.TOOL_META, [result, data.get("toolTelemetry")]
        elif record_type in ("assistant.message", "assistant.reasoning", "tool.execution_start"):
            yield Channel.ASSISTANT, data
        elif record_type == "hook.start":
            # The input of a post hook is logged before the hook can redact it.
            yield Channel.TOOL_META, data.get("input", {}).get("toolResult")
        elif record_type == "user.message":
            yield ContextChannel.CONTEXT if data.get("source") else ContextChannel.PROMPT, data.get("content")
            yield ContextChannel.ATTACHMENT, data.get("attachments")
        elif record_type in _CONTEXT_TYPES:
            yield _CONTEXT_TYPES[record_type], data

    def finish_log(self) -> None:
        self.calls.sort(key=lambda call: call.child)
        if not self._has_task:
            self.finish_without_task()

    def parse_action(self, name: str, arguments: Any) -> Action:
        if name == "apply_patch":
            match = _PATCHED_FILE.search(arguments if isinstance(arguments, str) else arguments["input"])
            verb = ActionType.WRITE if match and match[1] == "Add" else ActionType.EDIT
            return Action(verb, match[2]) if match else Action(ActionType.OTHER)
        if "-" in name:
            return Action(ActionType.MCP, name.rpartition("-")[2])
        action = _TOOLS[name].parse_action(arguments)
        match arguments.get("view_range"):
            case [int(first), int(last)]:
                return replace(action, offset=first, limit=last - first + 1 if last >= first else None)
        return action


def _parse_result(data: Record) -> tuple[CallStatus, str]:
    """Return the status and the model-facing text of a `tool.execution_complete` event."""
    if data["success"]:
        has_failed = data.get("shellExecution", {}).get("exitCode")
        return CallStatus.FAILED if has_failed else CallStatus.OK, require_string(data["result"]["content"])
    message = require_string(data["error"]["message"])
    if data["error"].get("code") in ("denied", "rejected"):
        return CallStatus.DENIED, message
    # The log has only a summary of any other error. The model is sent a different text.
    if _REFUSED_CALL.match(message):
        return CallStatus.REFUSED, ""
    return CallStatus.INVALID if _INVALID_CALL.match(message) else CallStatus.FAILED, ""


READER = CopilotReader
