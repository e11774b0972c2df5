"""Reads the session logs of DeepSeek Harness: a header, then events numbered without gaps."""

import posixpath
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import Any

from lab.core.actions import Action
from lab.core.enums import Channel, Reason
from lab.hosts.dsh import tool_calls
from lab.logs.model import ContextChannel, LogChannel
from lab.logs.reader import LogIdentity, LogReader, ReaderOptions, Record

_SYNTHETIC_RESULT_CODES = ("TOOL_NOT_STARTED", "TOOL_OUTCOME_UNKNOWN")
_ABNORMAL_END_REASONS = ("aborted", "blocked", "error", "forked", "interrupted", "max-tokens")


class _RetryState(Enum):
    """The last event of an unfinished retry chain."""

    FAILED = auto()
    SCHEDULED = auto()
    STARTED = auto()


class DshReader(LogReader):
    related_log_globs = ("../*/session*.jsonl*", "session*.jsonl*")

    def __init__(self, options: ReaderOptions, name: str, *, is_child: bool) -> None:
        super().__init__(options, name, is_child=is_child)
        self._handlers: dict[str, Callable[[Record, Record], bool | None] | None] = dict.fromkeys(options.record_types)
        self._handlers |= {
            "agent/inbox/spliced": self._handle_inbox,
            "turn/start": self._start_turn,
            "turn/end": self._end_turn,
            "step/start": self._start_step,
            "step/end": self._end_step,
            "user/message": self._handle_user_message,
            "request/header": self._handle_request_header,
            "assistant/message": self._handle_assistant_message,
            "assistant/attempt": self._handle_attempt if options.retries else self._reject_retry,
            "llm/retry": self._handle_retry if options.retries else self._reject_retry,
            "llm/retry-started": self._handle_retry_started if options.retries else self._reject_retry,
            "tool/call": self._handle_tool_call,
            "tool/result": self._handle_tool_result,
            "subagent/catalog": self._handle_catalog,
            "session/end-seed": self._end_seed,
        }
        self._is_supported = True
        self._next_seq = -1
        """The number that the next event must carry, or -1 before the header."""
        self._turn: int | None = None
        self._step: tuple[int, int] | None = None
        self._end_reason: str | None = None
        self._has_queued_task = False
        self._has_response = True
        self._requested_call_ids: set[str] = set()
        """Calls that the model has asked for and the host has not yet logged."""
        self._unanswered_record: int | None = None
        self._retry_state: _RetryState | None = None
        self._retry_chain: tuple[str | None, int] = (None, 0)

    @classmethod
    def identify_log(cls, name: str, record: Record) -> LogIdentity | None:
        kind = record.get("type")
        if kind == "session" and "version" in record and ("createdAt" in record or "delegationDepth" in record):
            # A fork that the user made names a parent too, but is a session of its own.
            parent = record.get("parentSession") if record.get("origin") == "subagent" else None
            has_own_directory = posixpath.basename(posixpath.dirname(name)) == record["id"]
            version = record["version"]
            return LogIdentity(record["id"], parent, (".",) * has_own_directory, version if type(version) is int else 0)
        if isinstance(kind, str) and "/" in kind and record.keys() >= {"seq", "data"}:
            return LogIdentity(name, tentative=True)
        return None

    @classmethod
    def list_external_paths(cls, lines: bytes) -> list[str]:
        return tool_calls.list_spill_paths(lines.decode(errors="replace")) if b"/dsh-s" in lines else []

    def feed_record(self, record: Record) -> bool | None:
        seq = record.get("seq")
        if (type(seq) is not int or seq != self._next_seq or seq < 0) and not self._handle_unexpected_record(record):
            return None
        self._next_seq += 1
        try:
            handler = self._handlers[record["type"]]
        except KeyError:
            self._handle_unknown_type(record)
            return None
        return handler and handler(record["data"], record)

    def _handle_unexpected_record(self, record: Record) -> bool:
        """Handle a `record` that is not the next event. Return whether to interpret it as an event anyway."""
        if not self._is_supported:
            return False
        if record.get("type") == "session":
            self._handle_header(record)
            return False
        if type(record["seq"]) is not int:
            raise TypeError
        if self._next_seq < 0:
            self.record_failure(Reason.MALFORMED_LOG, "the session header is missing")
        else:
            self._record_sequence_error(
                f"event {self._next_seq} is {'missing' if record['seq'] > self._next_seq else 'due, but one repeats'}"
            )
        self._next_seq = max(record["seq"], 0)
        return True

    def _handle_header(self, record: Record) -> None:
        if self._next_seq >= 0:
            self._record_sequence_error("a second session header follows")
        elif type(version := record["version"]) is not int or str(version) not in self.options.formats:
            self._is_supported = False
            label = version if type(version) is int and abs(version) < 1000 else "unknown"
            self.record_failure(
                Reason.UNSUPPORTED_FORMAT, f"the format is {label}, not {' or '.join(sorted(self.options.formats))}"
            )
            return
        elif self.options.transcript and isinstance(record.get("cwd"), str):
            self.cwd = record["cwd"]
        self._next_seq = 0

    def _handle_unknown_type(self, record: Record) -> None:
        label = self.add_unknown_type(record["type"])
        if record.get("ignorable") is not True:
            self.record_failure(Reason.UNKNOWN_RECORD, f"the type '{label}' is unknown, and not marked ignorable")

    def _record_sequence_error(self, detail: str) -> None:
        self.record_failure(Reason.SEQUENCE_BROKEN, detail)

    def _handle_inbox(self, data: Record, record: Record) -> None:
        if self._turn is None and data.get("target") == "next-turn":
            self._has_queued_task = any(message["source"]["kind"] == "user" for message in data["inserted"])

    def _start_turn(self, data: Record, record: Record) -> None:
        if self._turn is not None:
            self._record_sequence_error("a turn starts inside another")
        self._turn, self._end_reason, self._has_queued_task, self._has_response = data["turn"], None, False, True

    def _end_turn(self, data: Record, record: Record) -> None:
        if data["turn"] != self._turn or self._step is not None:
            self._record_sequence_error("a turn ends that is not open, or before its step does")
        self._end_reason = data["reason"]["kind"]
        # A turn that fails or is stopped may leave calls open. One that completes may not.
        if self._end_reason == "completed":
            if self._unanswered_record:
                self.record_failure(Reason.SEQUENCE_BROKEN, "a tool call has no result", self._unanswered_record)
            elif not self._has_response:
                self._record_sequence_error("a turn completes without the model's message")
        self._turn = self._step = self._unanswered_record = None

    def _start_step(self, data: Record, record: Record) -> None:
        if data["turn"] != self._turn or self._step is not None:
            self._record_sequence_error("a step starts outside its turn, or inside another step")
        self._step, self._has_response = (data["turn"], data["step"]), False

    def _end_step(self, data: Record, record: Record) -> None:
        if (data["turn"], data["step"]) != self._step:
            self._record_sequence_error("a step ends that is not open")
        if self.pending_calls or self._requested_call_ids:
            self._unanswered_record = self._unanswered_record or self.get_first_pending_record()
            self.pending_calls.clear()
            self._requested_call_ids.clear()
        if self._retry_state:
            self.record_failure(Reason.UNSUPPORTED_ASSISTANT_ATTEMPT, "a failed attempt is not followed by a message")
        self._step, self._retry_state, self._retry_chain = None, None, (None, 0)

    def _handle_user_message(self, data: Record, record: Record) -> None:
        if self.options.transcript and data["source"]["kind"] == "user" and not _is_replacement(record):
            self.prompts.append(tool_calls.join_result_text(data["content"]))

    def _handle_request_header(self, data: Record, record: Record) -> None:
        self._record_model(data["header"]["config"])

    def _record_model(self, source: Record) -> None:
        if "model" in source:
            self.providers.add(source["provider"])
            self.models.add(source["model"])

    def _handle_assistant_message(self, data: Record, record: Record) -> bool:
        if _is_replacement(record):
            return False
        if self._step is None:
            self._record_sequence_error("the model's message is outside a step")
        if self._retry_state:
            self._advance_retry_state(data, _RetryState.STARTED, None)
        self._has_response = True
        message = data["message"]
        self._record_model(message["source"])
        for block in message["content"]:
            if block["type"] == "tool-call" and not data.get("interrupted"):
                self._requested_call_ids.add(block["id"])
        if self.options.transcript and (text := tool_calls.join_result_text(message["content"])):
            self.answers.append(text)
        return _has_split_block(data.get("stream", ()))

    def _reject_retry(self, data: Record, record: Record) -> bool:
        self.record_failure(Reason.UNSUPPORTED_ASSISTANT_ATTEMPT, "a request to the model failed; dsh-2 accepts that")
        return "stream" in data

    def _handle_attempt(self, data: Record, record: Record) -> bool:
        if self._retry_state is None and self._has_response:
            self._record_sequence_error("a failed attempt follows its step's message, or is outside a step")
        self._advance_retry_state(data, self._retry_state and _RetryState.STARTED, _RetryState.FAILED)
        return True

    def _handle_retry(self, data: Record, record: Record) -> None:
        self._advance_retry_state(data, _RetryState.FAILED, _RetryState.SCHEDULED)
        retry_id, count = self._retry_chain
        if data["retry"] != count + 1 or (count and data["retryId"] != retry_id):
            self._record_sequence_error("a retry has another id than its chain, or is not counted up by one")
        elif data["retry"] > data.get("maxRetries", data["retry"]):
            self._record_sequence_error("a retry is past its own maximum")
        self._retry_chain = (data["retryId"], data["retry"])

    def _handle_retry_started(self, data: Record, record: Record) -> None:
        self._advance_retry_state(data, _RetryState.SCHEDULED, _RetryState.STARTED)
        if (data["retryId"], data["retry"]) != self._retry_chain:
            self._record_sequence_error("the retry that starts is not the one that was scheduled")

    def _advance_retry_state(
        self, data: Record, expected_state: _RetryState | None, next_state: _RetryState | None
    ) -> None:
        if (data["turn"], data["step"]) != self._step:
            self._record_sequence_error("a retry chain leaves its turn or step")
        elif self._retry_state is not expected_state:
            self._record_sequence_error("a retry chain lacks a link")
        self._retry_state = next_state

    def _handle_tool_call(self, data: Record, record: Record) -> None:
        if self._step is None or self._retry_state:
            self._record_sequence_error("a tool call is outside a step, or follows a failed attempt")
            return
        self._requested_call_ids.discard(data["callId"])
        self.add_call(data["callId"], data["name"], data["arguments"])

    def _handle_tool_result(self, data: Record, record: Record) -> None:
        if _is_replacement(record):
            return
        call_id, result = data["message"]["source"]["callId"], tool_calls.get_result_block(data)
        if result["toolCallId"] != call_id:
            self._record_sequence_error("a tool result names two calls")
        elif not isinstance(result["content"], list):
            raise TypeError
        elif call_id in self._requested_call_ids and data.get("error", {}).get("code") in _SYNTHETIC_RESULT_CODES:
            self._requested_call_ids.remove(call_id)
        else:
            self.add_result(call_id, lambda: tool_calls.classify_result(data))
            for block in result["content"]:
                for path in tool_calls.list_spill_paths(block.get("text") or ""):
                    self.add_side_file(path, is_external=True)

    def _handle_catalog(self, data: Record, record: Record) -> None:
        if data.get("mode") != "external":
            self.children[data["childId"]] = self.record_number

    def _end_seed(self, data: Record, record: Record) -> None:
        """Discard the children and calls so far: a fork starts with a copy of its parent's events."""
        if data.get("inherited"):
            self.children.clear()
            self.external_files.clear()
            if self.is_child:
                self._requested_call_ids.update(self.pending_calls)
                self.pending_calls.clear()
                self.calls.clear()
                self.tool_call_count = 0

    def iter_texts(self, record: Record) -> Iterator[tuple[LogChannel, object]]:
        if not self._is_supported:
            return
        kind, data = record.get("type"), record.get("data", {})
        if kind == "tool/result":
            content = tool_calls.get_result_block(data)["content"]
            yield Channel.TOOL_RESULT, content
            yield Channel.TOOL_RESULT, tool_calls.join_result_text(content)
            yield Channel.TOOL_META, data.get("meta")
        elif kind == "user/message":
            source = data["source"]["kind"]
            default = ContextChannel.CHILD_RESULT if source.startswith("subagent") else ContextChannel.CONTEXT
            yield ContextChannel.PROMPT if source == "user" else default, data
        elif kind in ("system/message", "developer/message", "request/header", "compaction/summary"):
            yield ContextChannel.CONTEXT, data
        elif kind == "tool/call":
            yield Channel.ASSISTANT, data["arguments"]
        elif kind == "assistant/message":
            yield Channel.ASSISTANT, data["message"]["content"]
            yield from ((Channel.ASSISTANT, text) for text in _join_stream_blocks(data.get("stream", ())))
        elif kind == "assistant/attempt":
            yield Channel.ATTEMPT, data
            yield from ((Channel.ATTEMPT, text) for text in _join_stream_blocks(data.get("stream", ())))

    def finish_log(self) -> None:
        # A parent may stop a child that it no longer needs.
        normal_reasons = ("completed", "aborted") if self.is_child else ("completed",)
        self.completed = self._end_reason in normal_reasons and not self._has_queued_task
        if not self.completed and self._end_reason in _ABNORMAL_END_REASONS:
            self.record_failure(Reason.TURN_NOT_COMPLETED, f"the last turn ended as '{self._end_reason}'")

    def parse_action(self, name: str, arguments: Any) -> Action:
        return tool_calls.parse_action(name, arguments)


def _is_replacement(record: Record) -> bool:
    """Return whether `record` is the shorter copy of an earlier message that compaction writes."""
    return type(record.get("surfaceOp")) is dict


def _has_split_block(stream: list[Record]) -> bool:
    """Return whether the fragments of one block are in several rows of `stream`."""
    indexes = set()
    for row in stream:
        if "chunk" in row:
            if "argumentsDelta" in row["chunk"] or "text" in row["chunk"]:
                return True
        elif row.get("args") != [""]:
            if row["index"] in indexes:
                return True
            indexes.add(row["index"])
    return False


def _join_stream_blocks(stream: list[Record]) -> list[str]:
    blocks: dict[int, list[str]] = {}
    for row in stream:
        chunk = row.get("chunk", row)
        pieces = chunk.get("texts") or chunk.get("args") or [chunk.get("text") or chunk.get("argumentsDelta") or ""]
        blocks.setdefault(chunk.get("index", -1), []).extend(pieces)
    return ["".join(pieces) for pieces in blocks.values()]


READER = DshReader
