"""Kimi Code's logs: `sessions/<directory>/session_<id>/agents/<agent>/wire.jsonl`, where the root agent is `main`.

A turn is a run of steps, each one response of the model with its calls and their results. A turn that `kimi migrate`
imported has only messages.
"""

import json
import posixpath
import re
from collections.abc import Iterator
from typing import Any

from lab.core.actions import Action, ActionType
from lab.core.enums import Channel, Reason
from lab.logs.model import CallStatus, ContextChannel, LogChannel
from lab.logs.reader import LogIdentity, LogReader, ReaderOptions, Record
from lab.logs.tool_calls import ToolSchema, join_text_blocks, parse_tool_action, require_string

_LOOP_EVENT = "context.append_loop_event"
_ORIGIN_CHANNELS = {
    "user": ContextChannel.PROMPT,
    "shell_command": ContextChannel.USER_COMMAND,
    "task": ContextChannel.CHILD_RESULT,
    "background_task": ContextChannel.CHILD_RESULT,
}
_TOOLS = {
    "Read": ToolSchema(ActionType.READ, "path", "line_offset", "n_lines"),
    "Bash": ToolSchema(ActionType.SHELL, "command"),
    "Grep": ToolSchema(ActionType.SEARCH, "pattern"),
    "Edit": ToolSchema(ActionType.EDIT, "path"),
    "Write": ToolSchema(ActionType.EDIT, "path"),
    "FetchURL": ToolSchema(ActionType.FETCH, "url"),
    "Agent": ToolSchema(ActionType.DELEGATE, "prompt"),
}
_SPILL = re.compile(r"Tool output exceeded [^\n]*\n(?:\w+: [^\n]*\n)*?output_path: [^\n]*[/\\]([^\n/\\]+[/\\][^\n]+)")
_REFUSED = re.compile(r'(Tool "\w+" failed to resolve execution: )?"[^\n]*" matches a sensitive-file pattern')
_DENIED = re.compile(r'Blocked by \w+ hook|Tool "[^"]+" was (denied by permission|not run because[^\n]* approval)')
_INVALID = re.compile(
    r'Invalid args for tool|Tool "[^"]+" (not found|failed|was )|"[^\n]*" (does not exist|is not a)'
    r"|old_string |ripgrep \(rg\) is not available"
)


class KimiReader(LogReader):
    related_log_globs = (
        "../../agents/*/wire.jsonl*",
        "../agent-*/wire.jsonl*",
    )
    non_log_names = frozenset({"session_index.jsonl", "user-history"})

    def __init__(self, options: ReaderOptions, name: str, *, is_child: bool) -> None:
        super().__init__(options, name, is_child=is_child)
        self._has_task = False
        self._logs_turn_end = False
        self._logs_durations = False
        self._step_id: str | None = None
        """The uuid of the open step."""
        self._step_number = 0
        self._event_ids: set[str] = set()
        self._parts: list[str] = []
        """The model's text parts in the open step, or in the one just ended."""
        self._step_call_count = 0
        self._has_answer = False
        self._has_turn_ended = False
        self._may_be_imported = False
        """Whether the current turn has no steps, so that its messages are the only record of it."""

    @classmethod
    def identify_log(cls, name: str, record: Record) -> LogIdentity | None:
        kind = record.get("type")
        if not (kind in (_LOOP_EVENT, "turn.prompt") or (kind == "metadata" and "protocol_version" in record)):
            return None
        session, parent_directory, agent, _ = ["", "", "", *name.split("/")][-4:]
        if agent == "main":
            depth = 2 if parent_directory == "agents" and session.startswith("ses") else 0
            return LogIdentity(_build_agent_id(name, agent), directories=(".",), session_directory_depth=depth)
        if agent.startswith("agent-") or parent_directory == "agents":
            return LogIdentity(_build_agent_id(name, agent), _build_agent_id(name, "main"), directories=(".",))
        return LogIdentity(name)

    @classmethod
    def get_side_channel(cls, name: str) -> Channel:
        is_tool_output = {"tasks", "file-history", "tool-results"}.intersection(name.split("/")[-3:])
        return Channel.TOOL_META if is_tool_output else Channel.SESSION

    def feed_record(self, record: Record) -> bool:
        kind = record["type"]
        if (kind == "metadata") != (self.record_number == 1):
            self.record_failure(Reason.SEQUENCE_BROKEN, "the log must open with its only metadata record")
        if kind == _LOOP_EVENT:
            return self._handle_loop_event(record["event"])
        if kind == "metadata":
            self.host_version = record.get("app_version")
            if record["protocol_version"] not in self.options.formats:
                self.record_failure(Reason.UNSUPPORTED_FORMAT, "its protocol version is not one that this parser knows")
        elif kind in ("turn.prompt", "turn.steer"):
            self._handle_prompt(record)
        elif kind == "context.append_message":
            if self._may_be_imported:
                self._handle_imported_message(record["message"])
        elif kind == "turn.ended":
            self._end_turn(record)
        elif kind == "turn.step.retrying":
            self._handle_failed_attempt()
        elif kind == "profile.bind":
            self.cwd = self.cwd or record.get("environmentDisclosure", {}).get("cwd")
        elif kind == "llm.request":
            self._record_model(record)
        elif kind == "subagent.spawned":
            self.children.setdefault(_build_agent_id(self.name, record["subagentId"]), self.record_number)
        elif kind not in self.options.record_types:
            self.add_unknown_type(kind)
        return False

    def _handle_prompt(self, record: Record) -> None:
        self._has_task = True
        if record["type"] == "turn.prompt":
            self.completed = self._has_answer = self._has_turn_ended = False
            # The releases that name no agent log no end of a turn either.
            self._logs_turn_end = "agentId" in record
            # An imported prompt has no id of its own.
            self._may_be_imported = not ("promptId" in record or self.options.transcript)
        if self.options.transcript and record.get("origin", {}).get("kind") == "user":
            self.prompts.append(join_text_blocks(record["input"]))

    def _handle_imported_message(self, message: Record) -> None:
        if message["role"] == "assistant":
            self.require_results()
            self._has_answer = True
            for call in message.get("toolCalls") or ():
                function = call.get("function", call)
                self.add_call(call["id"], require_string(function["name"]), function.get("arguments"))
        elif message["role"] == "tool":
            self.add_result(message["toolCallId"], lambda: (CallStatus.OK, join_text_blocks(message["content"])))

    def _end_turn(self, record: Record) -> None:
        is_completed = record["reason"] == "completed"
        if is_completed and self._step_id:
            self.record_failure(Reason.SEQUENCE_BROKEN, "a turn ends inside a step")
        if is_completed and self._may_be_imported:
            self.require_results()
        # A parent may stop a child that it no longer needs.
        self.completed = (is_completed and self._has_answer) or (self.is_child and record["reason"] == "cancelled")
        self._step_id, self._has_turn_ended = None, True

    def _handle_loop_event(self, event: Record) -> bool:
        kind = event["type"]
        if kind == "step.begin":
            self._begin_step(event)
        elif kind == "step.end":
            return self._end_step(event)
        elif kind == "tool.result":
            self.add_result(event["toolCallId"], lambda: self._classify_result(event["result"]))
            # Copies in file-history are not required like this: Kimi deletes those of older sessions.
            if isinstance(output := event["result"].get("output"), str) and (spill := _SPILL.match(output)):
                self.add_side_file(spill[1].replace("\\", "/"))
        elif kind in ("content.part", "tool.call"):
            if event["stepUuid"] != self._step_id or event["uuid"] in self._event_ids:
                self.record_failure(Reason.SEQUENCE_BROKEN, f"a {kind} is repeated, or lies outside its step")
            self._event_ids.add(event["uuid"])
            if kind == "tool.call":
                self._step_call_count += 1
                self._logs_durations = "callIndex" in event
                self.add_call(event["toolCallId"], require_string(event["name"]), event.get("args"))
            else:
                self._parts.append(event["part"].get("text") or event["part"].get("think") or "")
                if self.options.transcript and event["part"]["type"] == "text":
                    self.answers.append(event["part"]["text"])
        elif f"{_LOOP_EVENT}/{kind}" not in self.options.record_types:
            self.add_unknown_type(f"{_LOOP_EVENT}/{kind}")
        return False

    def _begin_step(self, event: Record) -> None:
        if not self._has_task:
            self.record_failure(Reason.SEQUENCE_BROKEN, "the model responds, but the log contains no task before that")
        if event["step"] == 1 and self._step_id != event["uuid"]:
            # A turn that was killed never ends its step, nor logs the results of its calls.
            self.pending_calls.clear()
        elif event["step"] != self._step_number + 1:
            self.record_failure(Reason.SEQUENCE_BROKEN, "a step is missing or repeated")
        self.require_results()
        self._step_id, self._step_number = event["uuid"], event["step"]
        self._event_ids, self._parts, self._step_call_count = set(), [], 0
        self.completed = self._has_answer = self._may_be_imported = False

    def _end_step(self, event: Record) -> bool:
        """Handle the `step.end` `event`. Return True if the step's text parts must be searched joined."""
        finish_reason = event.get("finishReason")
        if event["uuid"] != self._step_id:
            self.record_failure(Reason.SEQUENCE_BROKEN, "a step ends that did not begin")
        self._step_id = None
        self._record_model(event)
        if finish_reason == "error":
            self._handle_failed_attempt()
            # The calls of a failed response were never run.
            self.pending_calls.clear()
            return bool(self._parts)
        if finish_reason in ("tool_use", "end_turn"):
            self.require_results()
            if not (self._step_call_count if finish_reason == "tool_use" else self._event_ids):
                self.record_failure(Reason.SEQUENCE_BROKEN, "a step lacks the response that ended it")
        # Some releases take a stream that just stops for a whole answer; the provider then gave no reason.
        self._has_answer = finish_reason == "end_turn" and ("providerFinishReason" in event or not self._logs_turn_end)
        self.completed = self._has_answer and not self._logs_turn_end
        return len(self._parts) > 1

    def _handle_failed_attempt(self) -> None:
        if not self.options.retries:
            self.record_failure(
                Reason.UNSUPPORTED_ASSISTANT_ATTEMPT, "a request to the model failed; kimi-2 accepts that"
            )

    def _record_model(self, record: Record) -> None:
        if provider := record.get("provider"):
            self.providers.add(provider)
        if model := record.get("model"):
            self.models.add(model)

    def _classify_result(self, result: Record) -> tuple[CallStatus, str]:
        text = join_text_blocks(result.get("output"))
        if not result.get("isError"):
            return CallStatus.OK, text
        if text.rpartition("\n")[2].startswith("Command failed with exit code"):
            return CallStatus.FAILED, text
        for pattern, status in (
            (_REFUSED, CallStatus.REFUSED),
            (_DENIED, CallStatus.DENIED),
            (_INVALID, CallStatus.INVALID),
        ):
            if pattern.match(text):
                return status, text
        # A hook's reason is logged bare. But a call that was never timed never started, and the text is not Kimi's.
        return CallStatus.DENIED if self._logs_durations and "durationMs" not in result else CallStatus.FAILED, text

    def iter_texts(self, record: Record) -> Iterator[tuple[LogChannel, object]]:
        if record["type"] == "turn.step.retrying":
            yield Channel.ATTEMPT, record
        elif record["type"] == "context.append_message":
            message = record["message"]
            if message["role"] in ("assistant", "tool") and self._may_be_imported:
                yield Channel.ASSISTANT if message["role"] == "assistant" else Channel.TOOL_RESULT, message
            else:
                yield _classify_origin(message), message
        elif record["type"] in ("turn.prompt", "turn.steer"):
            yield _classify_origin(record), record.get("input")
        elif record["type"] == "subagent.completed":
            yield ContextChannel.CHILD_RESULT, record
        elif record["type"] == "context.apply_compaction":
            yield ContextChannel.CONTEXT, record
        elif record["type"] in ("profile.bind", "config.update"):
            yield ContextChannel.CONTEXT, record.get("systemPrompt")
        elif record["type"] == _LOOP_EVENT:
            event = record["event"]
            if event["type"] == "tool.result":
                result = dict(event["result"])
                yield Channel.TOOL_RESULT, [result.pop("output", None), result.pop("note", None)]
                yield Channel.TOOL_META, result
            elif event["type"] == "step.end":
                failed = event.get("finishReason") == "error"
                yield Channel.ATTEMPT if failed else Channel.ASSISTANT, "".join(self._parts)
            else:
                yield Channel.ASSISTANT, [event.get("part"), event.get("args"), event.get("argsRaw")]
                yield Channel.TOOL_META, event.get("display")

    def finish_log(self) -> None:
        if not self._has_task:
            self.finish_without_task()
        elif self._has_turn_ended and not self.completed:
            self.record_failure(Reason.TURN_NOT_COMPLETED, "its last turn ended without a complete answer")

    def parse_action(self, name: str, arguments: Any) -> Action:
        return parse_tool_action(_TOOLS, name, json.loads(arguments) if self._may_be_imported else arguments)


def _classify_origin(message: Record) -> ContextChannel:
    return _ORIGIN_CHANNELS.get((message.get("origin") or {}).get("kind", "user"), ContextChannel.CONTEXT)


def _build_agent_id(log: str, agent: str) -> str:
    """Build an id for `agent` from the path `log`: agent names repeat across sessions, and no record has their id."""
    return posixpath.join(posixpath.dirname(posixpath.dirname(log)), agent)


READER = KimiReader
