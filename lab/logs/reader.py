"""The base class of the log readers.

Each host's package has a `reader.py` that assigns its subclass to `READER`. Framing, scanning, limits and the choice
among several failures are done by the caller, which uses a reader in this order:

1. `identify_log` on a file's first records, to detect the host, the session id and the parent.
2. On one instance per log: `feed_record` on every record, also after a failure, and then `iter_texts` if needed.
3. `finish_log`, once.

These methods may index a record without checks: any of `SHAPE_ERRORS` that they raise is reported as MALFORMED_LOG.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from lab.core.actions import Action, ActionType
from lab.core.enums import Channel, Reason
from lab.core.text import escape_control_characters
from lab.logs.model import CallStatus, LogChannel, ParseFailure, ToolCall

Record = dict[str, Any]
SHAPE_ERRORS = (LookupError, TypeError, AttributeError, ValueError, RecursionError)
DAMAGE_REASONS = frozenset(
    {Reason.LIMIT_EXCEEDED, Reason.UNSUPPORTED_FORMAT, Reason.MALFORMED_LOG, Reason.SEQUENCE_BROKEN}
)
_MAX_UNKNOWN_TYPES = 100

_RawCall = tuple[int, str, str, object]
"""A call's record number, id, tool name and arguments. A tuple, because one is built for every call."""


@dataclass(frozen=True, slots=True)
class ReaderOptions:
    """The settings that the parser and the caller pass to a reader."""

    formats: frozenset[str]
    record_types: frozenset[str]
    """The types in parser.toml, and those that a profile declares."""
    retries: bool
    transcript: bool
    """Whether to build a transcript. True for the log of a trial, which must be one self-contained task."""


@dataclass(frozen=True, slots=True)
class HistoryBase:
    """A reference to the start of another log, which a fork inherits without copying it."""

    id: str
    end_position: int
    """The records of that log with a lower `LogReader.history_position` are inherited."""


@dataclass(frozen=True, slots=True)
class LogIdentity:
    """A log's id, and its relations to other files."""

    id: str
    parent: str | None = None
    """The `id` of the log that started this one. Of several with that id, the nearest in the tree is used."""
    directories: tuple[str, ...] = ()
    """Every file below these that is not a log is a side file. Relative to the log's directory, which is "."."""
    generation: int = 0
    """Of the logs in one directory that share an id, only the newest generation is parsed. All are scanned."""
    tentative: bool = False
    """True if the record identifies the host but not the session, so that a later record takes precedence."""
    session_directory_depth: int = 0
    """If positive, the directory this many levels above the log's directory also contains side files."""
    history_base: HistoryBase | None = None
    alias: str | None = None
    """The id by which a `HistoryBase` refers to this log, if that is not `id`."""


class LogReader(ABC):
    related_log_globs: ClassVar[tuple[str, ...]] = ()
    """Globs, relative to a log's directory, for related logs outside `LogIdentity.directories`."""
    non_log_names: ClassVar[frozenset[str]] = frozenset()
    """Names of the JSONL files in this host's home that are not sessions, or of their directories."""

    def __init__(self, options: ReaderOptions, name: str, *, is_child: bool) -> None:
        self.options = options
        self.name = name
        self.is_child = is_child
        """Whether this log is read as part of its parent's session."""
        self.record_number = 0
        """The 1-based number of the current record. The caller sets it."""
        self.history_position = -1
        """The host's own number for the current record, on hosts whose logs can have a `HistoryBase`."""
        self.logged_calls: set[int] | None = None
        """Hashes of the session's calls, shared by its readers. None if the session has only one log."""
        self.failures: dict[Reason, ParseFailure] = {}
        self.damage_count = 0
        self.completed = False
        self.tool_call_count = 0
        self.providers: set[str] = set()
        self.models: set[str] = set()
        self.unknown_types: set[str] = set()
        self.host_version: str | None = None
        self.children: dict[str, int] = {}
        """The `LogIdentity.id` of each child that this log names -> record number. A missing one is LOG_MISSING."""
        self.side_files: dict[str, int] = {}
        """The same for side files, by the last one or two components of their path."""
        self.external_files: dict[str, int] = {}
        """The same for side files outside the host's home, by absolute path."""
        self.side_file_calls: dict[str, ToolCall | None] = {}
        """The call whose output is in a side file, by the file's base name."""
        self.pending_calls: dict[str, _RawCall] = {}
        """The calls that have no result yet, by id."""
        # The transcript. Add to these only if `options.transcript` is set.
        self.cwd: str | None = None
        self.prompts: list[str] = []
        self.answers: list[str] = []
        self.calls: list[ToolCall] = []
        self.call_indexes: dict[str, int] = {}
        self._last_call: _RawCall | None = None
        self._last_call_record = 0

    @classmethod
    @abstractmethod
    def identify_log(cls, name: str, record: Record) -> LogIdentity | None:
        """Return the identity of the log at path `name`, or None unless only this host writes such a `record`."""

    @classmethod
    def get_side_channel(cls, name: str) -> Channel:
        """Return the channel, besides `session`, of the side file at path `name`."""
        return Channel.SESSION

    @classmethod
    def list_external_paths(cls, lines: bytes) -> list[str]:
        """Return at least the paths that parsing the raw `lines` would add to `external_files`."""
        return []

    @abstractmethod
    def feed_record(self, record: Record) -> bool | None:
        """Process the next `record`. This is the hot path.

        Return True if `iter_texts` joins fragments that are not adjacent in the raw line, or are in earlier lines.
        Consecutive strings of one JSON array count as adjacent: the raw scan joins those.
        """

    @abstractmethod
    def iter_texts(self, record: Record) -> Iterable[tuple[LogChannel, object]]:
        """Yield the parts of the current `record` by channel, as strings or as JSON values to search whole.

        Called only if the raw line may contain a match or `feed_record` returned True. Every match also counts as
        `session`.
        """

    @abstractmethod
    def finish_log(self) -> None:
        """Set `completed`. If it stays False, the reason is TURN_NOT_COMPLETED, with a generic detail by default."""

    @abstractmethod
    def parse_action(self, name: str, arguments: Any) -> Action:
        """Convert a call of the tool `name` to an `Action`. A shape error in `arguments` gives `ActionType.OTHER`."""

    def get_timestamp(self, record: Record) -> object:
        """Return the time of `record`: an ISO 8601 string, Unix time in seconds or milliseconds, or None."""
        return record.get("timestamp") or record.get("time")

    def finish_without_task(self) -> None:
        """Finish a log in which nothing was asked. That is a complete session, except for a trial or a child."""
        self.completed = not (self.options.transcript or self.is_child)
        if not self.completed:
            self.record_failure(Reason.TURN_NOT_COMPLETED, "the log contains no task")

    def record_failure(
        self, reason: Reason, detail: str, record_number: int | None = None, offset: int | None = None
    ) -> None:
        """Record a failure at `record_number`, by default the current record. The first of each `reason` is kept."""
        self.damage_count += reason in DAMAGE_REASONS
        if reason not in self.failures:
            self.failures[reason] = ParseFailure(reason, detail, self.name, record_number or self.record_number, offset)

    def add_unknown_type(self, record_type: str) -> str:
        """List `record_type` as unknown to the parser, and return it truncated and escaped for use in a message."""
        label = escape_control_characters(record_type[:80])
        if len(self.unknown_types) < _MAX_UNKNOWN_TYPES:
            self.unknown_types.add(label)
        return label

    def add_call(self, call_id: str, name: str, arguments: object) -> None:
        """Register a call of the tool `name`, which is pending until `add_result` gets its `call_id`."""
        if call_id in self.pending_calls:
            self.record_failure(Reason.SEQUENCE_BROKEN, "a tool call repeats the id of one that has no result yet")
            return
        self.pending_calls[call_id] = call = (self.record_number, call_id, name, arguments)
        self._set_last_call(call)
        self.tool_call_count += 1
        if self.options.transcript:
            self.call_indexes[call_id] = len(self.calls)
            self.calls.append(self._build_tool_call(call))

    def add_result(self, call_id: str, get_result: Callable[[], tuple[CallStatus, str]]) -> None:
        """Pair a result with the call `call_id`. `get_result` returns its status and text, for a transcript only."""
        if (call := self.pending_calls.pop(call_id, None)) is None:
            self.record_failure(Reason.SEQUENCE_BROKEN, "a tool result matches no pending call")
            return
        self._set_last_call(call)
        if self.options.transcript:
            status, text = get_result()
            index = self.call_indexes[call_id]
            self.calls[index] = replace(self.calls[index], status=status, result=text)

    def add_side_file(self, name: str, *, is_external: bool = False) -> None:
        """Require the file `name`, which has output of the call that the current record answers."""
        (self.external_files if is_external else self.side_files).setdefault(name, self.record_number)
        self.side_file_calls.setdefault(name.rpartition("/")[2], self.find_current_call(is_output=False))

    def require_results(self) -> None:
        """Record a failure if a call is pending. Call this where the host can no longer log a result."""
        if self.pending_calls:
            self.record_failure(Reason.SEQUENCE_BROKEN, "a tool call has no result", self.get_first_pending_record())
            self.pending_calls.clear()

    def get_first_pending_record(self) -> int:
        """Return the record number of the oldest pending call, or of the current record if no call is pending."""
        return min((call[0] for call in self.pending_calls.values()), default=self.record_number)

    def find_current_call(self, *, is_output: bool) -> ToolCall | None:
        """Return the call that the current record makes or answers, or None if there is not exactly one.

        With `is_output`, the record is a copy of tool output, which belongs to the only pending call.
        """
        if self._last_call_record == self.record_number:
            return self._last_call and self._build_tool_call(self._last_call)
        if is_output and len(self.pending_calls) == 1:
            return self._build_tool_call(next(iter(self.pending_calls.values())))
        return None

    def _set_last_call(self, call: _RawCall) -> None:
        is_ambiguous = self._last_call_record == self.record_number and self._last_call is not call
        self._last_call, self._last_call_record = None if is_ambiguous else call, self.record_number

    def _build_tool_call(self, call: _RawCall) -> ToolCall:
        _, call_id, name, arguments = call
        try:
            action = self.parse_action(name, arguments)
        except SHAPE_ERRORS:
            action = Action(ActionType.OTHER)
        return ToolCall(call_id, name, action, CallStatus.UNANSWERED, "", self.is_child)
