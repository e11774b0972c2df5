"""Codex's rollouts: `sessions/<date>/rollout-*.jsonl`, one for each thread, a child's beside its parent's.

`response_item` records are what the model sent and was sent; `event_msg` records are the host's own account.
"""

import re
from collections import deque
from collections.abc import Iterator
from typing import Any

from lab.core.actions import Action
from lab.core.enums import Channel, Reason
from lab.hosts.codex import tool_calls
from lab.hosts.codex.tool_calls import CommandResult
from lab.logs.model import CallStatus, ContextChannel, LogChannel
from lab.logs.reader import HistoryBase, LogIdentity, LogReader, ReaderOptions, Record
from lab.logs.tool_calls import MCP_PREFIX, join_text_blocks, require_string

_CALLS = frozenset({"function_call", "custom_tool_call", "local_shell_call", "tool_search_call"})
_OUTPUTS = frozenset({"function_call_output", "custom_tool_call_output", "tool_search_output"})
# The first releases wrote these bare, with no envelope.
_BARE_ITEMS = _CALLS | _OUTPUTS | {"message", "reasoning"}
_HOST_MESSAGE = re.compile(r"<[a-z_ ]+>|# AGENTS\.md instructions")
_CONTEXT_CHANNELS = {
    "<user_shell_command>": ContextChannel.USER_COMMAND,
    "<subagent_notification>": ContextChannel.CHILD_RESULT,
    "# AGENTS.md instructions": ContextChannel.ATTACHMENT,
}
# After a revert, a thread continues in a new file whose name ends with a second id.
_ROLLOUT_ID = re.compile(r"_([0-9a-f-]{36})\.jsonl[^/]*$")
_MAX_TRACKED_SCRIPTS = 1000
_MODEL_EVENTS = frozenset(
    {"agent_message", "agent_reasoning", "agent_reasoning_raw_content", "AgentMessage", "Reasoning", "Plan"}
)
_TOOL_COPY = re.compile(
    r"CommandExecution|FileChange|Extension|\w+ToolCall|WebSearch|\w+_end|dynamic_tool_call_response"
)


class CodexReader(LogReader):
    related_log_globs = (
        "*.jsonl*",
        "../../../[0-9][0-9][0-9][0-9]/[0-9][0-9]/[0-9][0-9]/rollout-*",
        "../../../../archived_sessions/rollout-*",
        "../sessions/[0-9][0-9][0-9][0-9]/[0-9][0-9]/[0-9][0-9]/rollout-*",
    )
    non_log_names = frozenset({"history.jsonl", "session_index.jsonl"})

    def __init__(self, options: ReaderOptions, name: str, *, is_child: bool) -> None:
        super().__init__(options, name, is_child=is_child)
        self._thread_id: str | None = None
        self._first_own_ordinal = 0
        """The records below this ordinal are a copy of the parent's history."""
        self._sequence: int | None = None
        self._has_gap = False
        """Whether an ordinal was skipped since the last item of the model's history."""
        self._has_host_event = False
        """Whether the host reported on anything since the last call."""
        self._has_task = False
        self._has_history = False
        """Whether the log inherits its history by reference, so that the model may respond before a task."""
        self._is_copying = False
        """Whether the records may be a copy of the parent's history that no ordinal marks."""
        self._script_ids = deque[str](maxlen=_MAX_TRACKED_SCRIPTS)
        self._logs_turn_end = False
        self._has_answer = False
        self._abnormal_end: str | None = None
        self._user_messages: list[str] = []
        self._command_results: dict[str, list[CommandResult]] = {}

    @classmethod
    def identify_log(cls, name: str, record: Record) -> LogIdentity | None:
        if _is_legacy_header(record):
            return LogIdentity(record["id"])
        if not isinstance(payload := record.get("payload"), dict):
            return None
        if record.get("type") == "session_meta":
            base, rollout_id = payload.get("history_base"), _ROLLOUT_ID.search(name)
            return LogIdentity(
                payload["id"],
                _get_parent_id(payload),
                history_base=base
                and HistoryBase(require_string(base["thread_id"]), int(base["end_ordinal_exclusive"])),
                alias=rollout_id[1] if rollout_id else None,
            )
        if record.get("type") in ("response_item", "event_msg", "turn_context", "world_state"):
            return LogIdentity(name)
        return None

    def feed_record(self, record: Record) -> None:
        if self.record_number == 1:
            self._handle_header(record)
        if "ordinal" in record and not self._check_ordinal(record["ordinal"]):
            return
        if "type" not in record and ("record_type" in record or _is_legacy_header(record)):
            return
        kind, payload = _unwrap_record(record)
        if kind == "event_msg":
            self._handle_event(payload, record)
        elif kind == "response_item":
            if "metadata" in record:
                self._check_history_sequence(payload["type"], record["metadata"].get("history_sequence"))
            self._handle_item(payload)
        elif kind == "turn_context":
            if model := payload.get("model"):
                self.models.add(model)
        elif kind == "compacted":
            self._sequence, self._has_task = None, True
        elif kind not in self.options.record_types:
            self.add_unknown_type(kind)

    def _handle_header(self, record: Record) -> None:
        if record.get("type") == "session_meta":
            meta = record["payload"]
            self._thread_id, self.host_version = meta["id"], meta.get("cli_version")
            self.cwd = require_string(meta["cwd"]) if "cwd" in meta else None
            self._first_own_ordinal = meta.get("subagent_history_start_ordinal") or 0
            self._has_history = bool(meta.get("history_base")) and not self.options.transcript
            self._is_copying = self.is_child and not self._first_own_ordinal
            if provider := meta.get("model_provider"):
                self.providers.add(provider)
        elif not _is_legacy_header(record):
            self.record_failure(Reason.SEQUENCE_BROKEN, "the log does not open with session_meta")

    def _check_ordinal(self, ordinal: int) -> bool:
        """Check that `ordinal` increases, and return whether the record is this thread's own."""
        if ordinal <= self.history_position:
            self.record_failure(Reason.SEQUENCE_BROKEN, "an ordinal is repeated or out of order")
        elif ordinal > self.history_position + 1:
            self._has_gap = True
        self.history_position = ordinal
        return ordinal >= self._first_own_ordinal

    def _check_history_sequence(self, kind: str, sequence: int | None) -> None:
        """Check `sequence` after a gap in the ordinals. Intact logs have gaps too, so a gap alone is no damage."""
        if kind in _CALLS:
            self._has_host_event = False
        elif self._has_gap and kind in _OUTPUTS and not self._has_host_event:
            self.record_failure(Reason.SEQUENCE_BROKEN, "the host's own record of a call is missing")
        if self._has_gap and sequence and self._sequence and sequence > self._sequence + 1:
            self.record_failure(Reason.SEQUENCE_BROKEN, "an item of the model's history is missing")
        self._sequence, self._has_gap = sequence, False

    def _handle_item(self, item: Record) -> None:
        kind = item["type"]
        if kind in _CALLS:
            self._track_response(is_answer=False)
            # A tool search that the provider ran has no call id, and no result to wait for.
            if kind != "tool_search_call" or item.get("call_id"):
                self._handle_call(item["call_id"], _get_tool_name(item), _get_arguments(item))
        elif kind in _OUTPUTS:
            if "name" in item and self._is_notification(item):
                return
            if kind != "tool_search_output" or item.get("call_id"):
                self.add_result(item["call_id"], lambda: self._classify_result(item))
            self._has_answer = False
        elif kind == "message":
            self._handle_message(item)
        elif kind == "agent_message":
            self._has_task = True
        elif f"response_item/{kind}" not in self.options.record_types:
            label = self.add_unknown_type(f"response_item/{kind}")
            if "call_id" in item:
                self.record_failure(Reason.UNKNOWN_RECORD, f"'{label}' is a tool call or result of an unknown kind")

    def _handle_call(self, call_id: str, name: str, arguments: object) -> None:
        self.add_call(call_id, name, arguments)
        if name == "exec":
            self._script_ids.append(call_id)
        if self.logged_calls is not None and not self.options.transcript:
            call_hash = hash((call_id, name, str(arguments)))
            self._is_copying = self._is_copying and call_hash in self.logged_calls
            self.tool_call_count -= self._is_copying
            self.logged_calls.add(call_hash)

    def _is_notification(self, item: Record) -> bool:
        """Return whether `item` is an extra output from a script's `notify()`, before or after its result."""
        is_named_output = item["type"] == "custom_tool_call_output" and item["name"] == "exec"
        return is_named_output and isinstance(item.get("output"), str) and item["call_id"] in self._script_ids

    def _handle_message(self, message: Record) -> None:
        if message["role"] == "assistant":
            self._track_response(is_answer=message.get("phase") != "commentary")
            if self.options.transcript:
                self.answers.append(join_text_blocks(message["content"]))
        elif message["role"] == "user" and not _HOST_MESSAGE.match(text := join_text_blocks(message["content"])):
            self._add_task(text, self._user_messages)

    def _add_task(self, text: str, prompts: list[str]) -> None:
        self._has_task, self._has_answer = True, False
        if not self._logs_turn_end:
            self._start_turn()
        if self.options.transcript:
            prompts.append(text)

    def _start_turn(self) -> None:
        if self.completed:
            self.require_results()
        # A turn that was killed never logs the results of its calls.
        self.pending_calls.clear()
        self.completed, self._abnormal_end = False, None

    def _track_response(self, *, is_answer: bool) -> None:
        if not (self._has_task or self._has_history):
            self.record_failure(Reason.SEQUENCE_BROKEN, "the model responds, but the log contains no task before that")
        self._has_answer = is_answer
        # Older releases log neither the start nor the end of a turn: it ends with the model's message.
        self.completed = is_answer and not self._logs_turn_end

    def _handle_event(self, event: Record, record: Record) -> None:
        kind = event["type"]
        if kind == "item_completed":
            self._handle_completed_item(event["item"], is_own=event.get("thread_id") == self._thread_id)
        elif kind in ("task_started", "turn_started"):
            self._start_turn()
            self._logs_turn_end = self._has_answer = True
        elif kind in ("task_complete", "turn_complete"):
            # Before ordinals came, a failed turn had no `error`: it just ended with the model yet to answer.
            self.completed = not event.get("error") and (self._has_answer or "ordinal" in record)
            if self.completed:
                self.require_results()
            else:
                self._abnormal_end = "error"
        elif kind in ("turn_aborted", "error"):
            self.completed, self._abnormal_end = False, kind
        elif kind == "user_message":
            self._add_task(event["message"], self.prompts)
        elif kind == "collab_agent_spawn_end":
            if event.get("new_thread_id") and event.get("sender_thread_id", self._thread_id) == self._thread_id:
                self.children.setdefault(event["new_thread_id"], self.record_number)
        elif f"event_msg/{kind}" not in self.options.record_types:
            self.add_unknown_type(f"event_msg/{kind}")

    def _handle_completed_item(self, item: Record, *, is_own: bool) -> None:
        kind, self._has_host_event = item["type"], True
        if kind == "UserMessage":
            self._add_task(join_text_blocks(item["content"]), self.prompts)
        elif kind in ("CommandExecution", "FileChange"):
            if self.options.transcript:
                self._command_results.setdefault(self._find_owner_call(item), []).append(
                    tool_calls.parse_command_result(item)
                )
        elif is_own and kind == "SubAgentActivity" and item.get("kind") == "started":
            self.children.setdefault(item["agent_thread_id"], self.record_number)
        elif is_own and kind == "CollabAgentToolCall" and item.get("tool") == "spawn_agent":
            for thread in item["receiver_thread_ids"]:
                self.children.setdefault(thread, self.record_number)

    def _find_owner_call(self, item: Record) -> str:
        """Return the id of the call that ran the command or patch `item`. In code mode only order and text show it."""
        scripts = [
            call for call_id in self.pending_calls if (call := self.calls[self.call_indexes[call_id]]).name == "exec"
        ]
        if item["id"] in self.call_indexes or not scripts:
            return str(item["id"])
        command = item["command"][-1] if item.get("command") else None
        return next((call for call in scripts if call.action.target == command), scripts[0]).id

    def _classify_result(self, item: Record) -> tuple[CallStatus, str]:
        text = join_text_blocks(item.get("output"))
        return tool_calls.classify_status(text, self._command_results.pop(item["call_id"], [])), text

    def iter_texts(self, record: Record) -> Iterator[tuple[LogChannel, object]]:
        if "type" not in record:
            return
        kind, payload = _unwrap_record(record)
        if kind == "response_item":
            kind = payload["type"]
            if kind in _OUTPUTS:
                yield Channel.TOOL_RESULT, payload
            elif kind in _CALLS or kind == "reasoning" or payload.get("role") == "assistant":
                yield Channel.ASSISTANT, payload
            elif kind == "message":
                yield _classify_message(payload), payload
            elif kind == "agent_message":
                yield ContextChannel.CHILD_RESULT, payload
        elif kind == "compacted":
            yield ContextChannel.CONTEXT, payload
        elif kind == "event_msg":
            item = payload["item"] if payload["type"] == "item_completed" else payload
            if item["type"] in _MODEL_EVENTS:
                yield Channel.ASSISTANT, item
            elif _TOOL_COPY.fullmatch(item["type"]):
                yield Channel.TOOL_META, item

    def finish_log(self) -> None:
        self.completed = self.completed and (self._has_task or self._has_history)
        if self.completed:
            self.require_results()
        elif not (self._has_task or self._logs_turn_end or self._abnormal_end):
            self.finish_without_task()
        elif self._abnormal_end == "turn_aborted" and self.is_child:
            # A parent may stop a child that it no longer needs.
            self.completed = True
        elif self._abnormal_end:
            self.record_failure(Reason.TURN_NOT_COMPLETED, f"its last turn ended with {self._abnormal_end}")
        # Only the host's events reliably distinguish typed text from its own messages, and the first releases had none.
        self.prompts = self.prompts or self._user_messages

    def parse_action(self, name: str, arguments: Any) -> Action:
        return tool_calls.parse_action(name, arguments)


def _is_legacy_header(record: Record) -> bool:
    """Return whether `record` is the header that the first releases wrote."""
    return "type" not in record and {"id", "timestamp", "instructions"} <= record.keys()


def _unwrap_record(record: Record) -> tuple[str, Any]:
    kind = record["type"]
    return ("response_item", record) if kind in _BARE_ITEMS else (kind, record.get("payload"))


def _get_parent_id(meta: Record) -> str | None:
    source: Any = meta.get("source")
    for key in ("subagent", "thread_spawn", "parent_thread_id"):
        source = source.get(key) if isinstance(source, dict) else None
    parent: str | None = meta.get("parent_thread_id") or source
    return parent


def _classify_message(message: Record) -> ContextChannel:
    text = join_text_blocks(message["content"])
    is_prompt = message["role"] == "user" and not _HOST_MESSAGE.match(text)
    default = ContextChannel.PROMPT if is_prompt else ContextChannel.CONTEXT
    return next((channel for prefix, channel in _CONTEXT_CHANNELS.items() if text.startswith(prefix)), default)


def _get_tool_name(call: Record) -> str:
    name, namespace = require_string(call.get("name", call["type"])), call.get("namespace") or ""
    return f"{namespace.removesuffix('__')}__{name}" if namespace.startswith(MCP_PREFIX) else name


def _get_arguments(call: Record) -> object:
    return call.get("arguments") or call.get("input") or call.get("action")


READER = CodexReader
