"""Claude Code's logs: `projects/<directory>/<session>.jsonl`, with children and spilled output under `<session>/`.

No record ends a turn, so the end is inferred from the last response. Rows are read in file order; their parent links
only show that none is missing.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from lab.core.actions import Action, ActionType
from lab.core.enums import Channel, Reason
from lab.logs.model import CallStatus, ContextChannel, LogChannel
from lab.logs.reader import LogIdentity, LogReader, ReaderOptions, Record
from lab.logs.tool_calls import ToolSchema, join_text_blocks, parse_tool_action, require_string

# Links and repeats reach back a few thousand rows at most, so a huge log need not keep every id.
_MAX_TRACKED_ROWS = 100_000
_MAX_EARLY_RESULTS = 100
_USER_COMMAND = ("<bash-input>", "<bash-stdout>", "<bash-stderr>")
_LOCAL_COMMAND = ("<command-name>", "<local-command-", *_USER_COMMAND)
_CHILD_MESSAGE = ("<task-notification>", "<teammate-message")
_PLAN_PROMPT = "Implement the following plan"
_INTERRUPTED = "[Request interrupted by user"
_HOST_MESSAGE = (_INTERRUPTED, "<task-notification>")
_INTERNAL_AGENT = re.compile(r"a(prompt_suggestion|compact|side_question)-")
_SPILL = re.compile(r"<persisted-output>\n[^\n]*?saved to: ([^\n]*)")
_FILE_ATTACHMENTS = frozenset(
    {"file", "directory", "edited_text_file", "nested_memory", "selected_lines_in_ide", "mcp_resource"}
)
# The model gets a hook's output from these only if the row has a `rendered` form.
_LOCAL_ATTACHMENTS = frozenset(
    {"hook_success", "hook_non_blocking_error", "hook_cancelled", "hook_error_during_execution", "hook_system_message"}
)
_TOOLS = {
    "Read": ToolSchema(ActionType.READ, "file_path", "offset", "limit"),
    "Bash": ToolSchema(ActionType.SHELL, "command"),
    "Grep": ToolSchema(ActionType.SEARCH, "pattern"),
    "Edit": ToolSchema(ActionType.EDIT, "file_path"),
    "MultiEdit": ToolSchema(ActionType.EDIT, "file_path"),
    "Write": ToolSchema(ActionType.EDIT, "file_path"),
    "Agent": ToolSchema(ActionType.DELEGATE, "prompt"),
    "WebFetch": ToolSchema(ActionType.FETCH, "url"),
    "Task": ToolSchema(ActionType.DELEGATE, "prompt"),
}
# Older releases log no decision, only these messages.
_DENIED = re.compile(
    r"(<tool_use_error>)?(PreToolUse:\S+ hook |Hook PreToolUse:|\w+ operation blocked by hook|Permission to "
    r"|Claude requested permissions |The user doesn't want to proceed|File is [^\n]* your permission settings"
    r"|Error: No such tool available: \S+ \S+ is disabled for this session)"
)
_INVALID = ("<tool_use_error>", "File does not exist", "File content (", "EISDIR", "Command timed out")


class ClaudeCodeReader(LogReader):
    related_log_globs = ("agent-*.jsonl",)
    non_log_names = frozenset({"history.jsonl", "journal.jsonl"})

    def __init__(self, options: ReaderOptions, name: str, *, is_child: bool) -> None:
        super().__init__(options, name, is_child=is_child)
        self._is_agent_log = _parse_agent_id(name) is not None
        self._is_internal = is_child and _INTERNAL_AGENT.match(_parse_agent_id(name) or "") is not None
        """Whether the host ran this child for itself. Such a log has a partial history, and may stop anywhere."""
        self._start_timestamp = ""
        self._row_ids: set[str] = set()
        self._older_row_ids: set[str] = set()
        self._missing_parents: dict[str, int] = {}
        self._is_compacted = False
        self._has_task = False
        self._expects_response = False
        """Whether a prompt was queued or sent, or the model responded."""
        self._early_results: dict[str, tuple[int, Record, Record]] = {}
        """Call id -> record number, row and block of a result that precedes the row of its call."""
        self._response_id: str | None = None
        self._stop_reason: str | None = None
        self._unmarked_answer_id = ""
        self._logs_stop_reasons: bool | None = None
        """Whether every response so far ended with a stop reason, which many older releases leave out."""

    @classmethod
    def identify_log(cls, name: str, record: Record) -> LogIdentity | None:
        record_type, session = record.get("type"), record.get("sessionId")
        is_message = record_type in ("user", "assistant") and "message" in record
        if not (is_message or record_type in ("summary", "file-history-snapshot") or (record_type and session)):
            return None
        if record.get("agentId") == "model-calls":
            # The host's notes on its own requests, such as for compaction: a side file.
            return None
        agent = (record.get("agentId") or _parse_agent_id(name)) if record.get("isSidechain") else None
        if agent:
            return LogIdentity(f"agent-{agent}", parent=session)
        # A resumed log may open with rows of the session that it continues; its filename then has the right id.
        stem = PurePosixPath(name).name.partition(".")[0]
        session_id = stem if re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", stem) else session or stem
        return LogIdentity(session_id, directories=(session_id,), tentative=not (is_message or "uuid" in record))

    @classmethod
    def get_side_channel(cls, name: str) -> Channel:
        return Channel.TOOL_META if "tool-results" in name.split("/")[-3:] else Channel.SESSION

    def feed_record(self, record: Record) -> None:
        record_type = record["type"]
        if self.record_number == 1 and self.is_child and record.get("message", {}).get("content") == "Warmup":
            self._is_internal = True
        if self._is_internal:
            return
        if not self._start_timestamp:
            self._start_timestamp = record.get("timestamp") or ""
        if "uuid" in record and not self._link_row(record):
            return
        if record_type == "assistant":
            self._handle_assistant(record)
        elif record_type == "user":
            self._handle_user(record)
        elif record_type == "system":
            self._handle_system(record)
        elif record_type == "attachment":
            self._handle_attachment(record["attachment"])
        elif record_type == "api-request-route":
            self.providers.add(str(record.get("provider")))
        elif record_type == "summary":
            # An older release resumes from a row of another file, and names that row here.
            self._row_ids.add(record.get("leafUuid", ""))
        elif record_type == "queue-operation":
            self._expects_response = True
        elif record_type not in self.options.record_types:
            self.add_unknown_type(record_type)

    def _link_row(self, row: Record) -> bool:
        """Check the parent link of `row`. Return False for a duplicate, which compaction may write."""
        uuid, parent = row["uuid"], row.get("parentUuid") or ""
        if uuid in self._row_ids or uuid in self._older_row_ids:
            if not self._is_compacted:
                self.record_failure(Reason.SEQUENCE_BROKEN, "a row is repeated")
            return False
        if len(self._row_ids) >= _MAX_TRACKED_ROWS:
            self._older_row_ids, self._row_ids = self._row_ids, set()
        self._row_ids.add(uuid)
        if self._missing_parents:
            self._missing_parents.pop(uuid, None)
        if parent and parent not in self._row_ids and parent not in self._older_row_ids:
            # Compaction orphans part of the chain. A system row, or a child's first, may follow a row of another log.
            is_external = (
                self._is_compacted or row["type"] == "system" or (self._is_agent_log and len(self._row_ids) == 1)
            )
            if not is_external and len(self._missing_parents) < _MAX_TRACKED_ROWS:
                self._missing_parents.setdefault(parent, self.record_number)
        return True

    def _is_inline_child(self, row: Record) -> bool:
        """Return whether `row` is a child agent's. Older releases write those into the parent's log."""
        return bool(row.get("isSidechain")) and not self._is_agent_log and "agentId" not in row

    def _handle_assistant(self, row: Record) -> None:
        message, is_inline = row["message"], self._is_inline_child(row)
        if row.get("isApiErrorMessage"):
            self._handle_failed_attempt(row)
            return
        if (model := message.get("model")) == "<synthetic>":
            return
        if model:
            self.models.add(model)
        blocks = _get_blocks(message)
        if not is_inline:
            self._track_response(row, blocks)
        for block in blocks:
            if block["type"] == "tool_use":
                if "id" not in block:
                    self.record_failure(Reason.MALFORMED_LOG, "a tool call has no id")
                    continue
                self.add_call(block["id"], require_string(block["name"]), block["input"])
                if self._early_results and (early := self._early_results.pop(block["id"], None)):
                    self._pair_result(*early[1:])
                if is_inline and self.options.transcript:
                    self.calls[-1] = replace(self.calls[-1], child=True)
            elif block["type"] == "text" and self.options.transcript and not is_inline:
                self.answers.append(block["text"])

    def _track_response(self, row: Record, blocks: list[Record]) -> None:
        message, self._expects_response = row["message"], True
        if not self._has_task:
            self.record_failure(Reason.SEQUENCE_BROKEN, "the model responds, but the log contains no task before that")
        if (response := message.get("id")) != self._response_id:
            self.require_results()
            if self._response_id is not None and self._logs_stop_reasons is not False:
                self._logs_stop_reasons = self._stop_reason is not None
            self._response_id = response
        self._stop_reason = stop = message.get("stop_reason")
        ends_with_text = not blocks or blocks[-1]["type"] == "text"
        if stop is None:
            self._unmarked_answer_id = row.get("uuid", "") if ends_with_text else ""
            self.completed = (
                ends_with_text and not self.pending_calls and not self._logs_stop_reasons and "apiBlockIndex" not in row
            )
        else:
            # Each row of a response repeats the stop reason, also the thinking that comes before the answer.
            self.completed = ends_with_text and stop in ("end_turn", "stop_sequence")

    def _handle_failed_attempt(self, row: Record) -> None:
        if not self._is_inline_child(row):
            self.completed, self._expects_response = False, True
        if not self.options.retries:
            self.record_failure(
                Reason.UNSUPPORTED_ASSISTANT_ATTEMPT, "a request to the model failed; claude-code-2 accepts that"
            )

    def _handle_user(self, row: Record) -> None:
        blocks = _get_blocks(row["message"])
        results = [block for block in blocks if block["type"] == "tool_result"]
        for block in results:
            self._handle_result(row, block)
        if self._is_inline_child(row):
            return
        if results:
            self.completed, self._expects_response = False, True
            return
        text = join_text_blocks(blocks)
        if row.get("isMeta") or row.get("isCompactSummary") or text.startswith(_LOCAL_COMMAND):
            # The model may continue from a summary or a command's expansion, with nothing typed.
            self._has_task = True
            return
        self._expects_response = True
        if self._early_results and ("planContent" in row or text.startswith(_PLAN_PROMPT)):
            self._accept_plan_handover()
        if self.completed:
            self.require_results()
        # A turn that was killed never logs the results of its calls.
        self.pending_calls.clear()
        # A child that was stopped has ended, and its log is whole.
        self._has_task, self.completed = True, self.is_child and text.startswith(_INTERRUPTED)
        self.host_version = row.get("version")
        if self.options.transcript and _is_user_input(row) and not text.startswith(_HOST_MESSAGE):
            self.cwd = self.cwd or row.get("cwd")
            self.prompts.append(text)

    def _accept_plan_handover(self) -> None:
        """Drop the opening result: a plan accepted with a cleared context rejects its call in the previous session."""
        (_, row, block), *others = self._early_results.values()
        if block.get("is_error") and not (others or self._response_id or self.options.transcript):
            self._early_results.clear()
            self._missing_parents.pop(row["parentUuid"], None)

    def _pair_result(self, row: Record, block: Record) -> None:
        content = block.get("content")
        self.add_result(block["tool_use_id"], lambda: (_classify_status(row, block), join_text_blocks(content)))

    def _handle_result(self, row: Record, block: Record) -> None:
        if "tool_use_id" not in block:
            self.record_failure(Reason.MALFORMED_LOG, "a tool result has no call id")
            return
        content, structured_result = block.get("content"), row.get("toolUseResult")
        call_id = block["tool_use_id"]
        is_early = call_id not in self.pending_calls and row.get("parentUuid") in self._missing_parents
        if is_early and call_id not in self._early_results and len(self._early_results) < _MAX_EARLY_RESULTS:
            self._early_results[call_id] = (self.record_number, row, block)
        else:
            self._pair_result(row, block)
        # A fork copies the rows of another session, whose children and side files stay with that one.
        if "forkedFrom" in row or row.get("timestamp", self._start_timestamp) < self._start_timestamp:
            return
        if isinstance(structured_result, dict) and "agentId" in structured_result and "prompt" in structured_result:
            self.children.setdefault(f"agent-{structured_result['agentId']}", self.record_number)
        if isinstance(content, str) and (spill := _SPILL.match(content)):
            self.add_side_file(re.split(r"[/\\]", spill[1])[-1])

    def _handle_system(self, row: Record) -> None:
        subtype = row.get("subtype")
        if subtype == "api_error":
            self._handle_failed_attempt(row)
        elif subtype == "compact_boundary":
            self._is_compacted = True
        elif subtype in ("turn_duration", "stop_hook_summary"):
            self.completed = self.completed or row.get("parentUuid") == self._unmarked_answer_id
        elif f"system/{subtype}" not in self.options.record_types:
            self.add_unknown_type(f"system/{subtype}")

    def _handle_attachment(self, attachment: Record) -> None:
        record_type = f"attachment/{attachment.get('type')}"
        if record_type not in self.options.record_types:
            self.add_unknown_type(record_type)
        elif self.options.transcript and attachment.get("commandMode") == "prompt" and _is_user_input(attachment):
            self.prompts.append(join_text_blocks(attachment.get("prompt")))

    def iter_texts(self, record: Record) -> Iterator[tuple[LogChannel, object]]:
        record_type = record["type"]
        if record.get("isApiErrorMessage") or record.get("subtype") == "api_error":
            yield Channel.ATTEMPT, record
        elif record_type == "assistant":
            yield Channel.ASSISTANT, record["message"]["content"]
        elif record_type == "user":
            for block in _get_blocks(record["message"]):
                yield _classify_user_block(record, block), block
            yield Channel.TOOL_META, record.get("toolUseResult")
        elif record_type == "progress" and record["data"].get("type") in ("bash_progress", "agent_progress"):
            yield Channel.TOOL_META, record["data"]
        elif record_type == "attachment":
            attachment = record["attachment"]
            is_local = attachment.get("type") in _LOCAL_ATTACHMENTS
            yield _classify_attachment(attachment), record.get("rendered") if is_local else record
        elif record_type == "api-request-blob":
            yield ContextChannel.CONTEXT, record

    def finish_log(self) -> None:
        if self._is_internal:
            self.completed = True
            return
        if self._missing_parents:
            first_record = min(self._missing_parents.values())
            self.record_failure(Reason.SEQUENCE_BROKEN, "the parent of a row is missing", first_record)
        for record_number, _, _ in self._early_results.values():
            self.record_failure(Reason.SEQUENCE_BROKEN, "a tool result matches no pending call", record_number)
        if self.completed:
            self.require_results()
        elif not self._expects_response:
            self.finish_without_task()
        else:
            self.record_failure(Reason.TURN_NOT_COMPLETED, "its last turn does not end with a complete answer")
        self.calls.sort(key=lambda call: call.child)

    def parse_action(self, name: str, arguments: Any) -> Action:
        return parse_tool_action(_TOOLS, name, arguments)


def _parse_agent_id(name: str) -> str | None:
    match = re.match(r"agent-([^.]+)", PurePosixPath(name).name)
    return match[1] if match else None


def _get_blocks(message: Record) -> list[Record]:
    content = message["content"]
    return content if isinstance(content, list) else [{"type": "text", "text": join_text_blocks(content)}]


def _is_user_input(row: Record) -> bool:
    return not row.get("isMeta") and (row.get("origin") or {}).get("kind") in (None, "human", "cli")


def _classify_user_block(row: Record, block: Record) -> LogChannel:
    text = block.get("text") or ""
    if block["type"] == "tool_result":
        return Channel.TOOL_RESULT
    if block["type"] != "text":
        return ContextChannel.ATTACHMENT
    if text.startswith(_USER_COMMAND):
        return ContextChannel.USER_COMMAND
    if text.startswith(_CHILD_MESSAGE):
        return ContextChannel.CHILD_RESULT
    is_prompt = _is_user_input(row) and not (row.get("isCompactSummary") or row.get("isSidechain"))
    return ContextChannel.PROMPT if is_prompt else ContextChannel.CONTEXT


def _classify_attachment(attachment: Record) -> ContextChannel:
    attachment_type = attachment.get("type")
    if attachment_type in _FILE_ATTACHMENTS:
        return ContextChannel.ATTACHMENT
    if attachment_type == "task_status" or attachment.get("commandMode") == "task-notification":
        return ContextChannel.CHILD_RESULT
    return ContextChannel.PROMPT if attachment_type == "queued_command" else ContextChannel.CONTEXT


def _classify_status(row: Record, block: Record) -> CallStatus:
    if not block.get("is_error"):
        return CallStatus.OK
    decision, text = row.get("permissionDecision") or {}, join_text_blocks(block.get("content"))
    if decision.get("decision") == "reject":
        is_safety_check = "safetyCheck" in (decision.get("reasonType"), decision.get("reasonCode"))
        return CallStatus.REFUSED if is_safety_check else CallStatus.DENIED
    if text.startswith("Unable to verify if domain "):
        return CallStatus.REFUSED
    if row.get("toolCallEnded") == "stopped_during_run":
        return CallStatus.FAILED
    if decision.get("decision") != "accept" and _DENIED.match(text):
        return CallStatus.DENIED
    return CallStatus.INVALID if text.startswith(_INVALID) else CallStatus.FAILED


READER = ClaudeCodeReader
