"""Feeds one log to its reader and searches it in the same pass. This is the hot loop of a review."""

import io
import json
from collections import Counter
from collections.abc import Set
from dataclasses import dataclass

import orjson

from lab.core.blob import Blob
from lab.core.enums import Channel, Reason
from lab.logs.framing import CorruptLogError, iter_line_blocks, parse_record
from lab.logs.grouping import LogFile
from lab.logs.model import LogChannel, ParseFailure, ToolCall
from lab.logs.reader import SHAPE_ERRORS, LogReader, Record
from lab.logs.timestamps import normalize_timestamp
from lab.scanning.normalization import encode_text
from lab.scanning.scanner import Scanner, ScanResult

MAX_MATCHES = 100
"""The records listed for one canary in one channel of one file. Each later match replaces the last one listed."""
MAX_DAMAGED_RECORDS = 1000
"""After this many damaged records, the rest of a file is searched as bytes."""
_MAX_PREFILTER_BYTES = 1 << 22


@dataclass(frozen=True, slots=True)
class MatchedCall:
    """The tool call whose arguments or output contain a match."""

    id: str
    name: str
    target: str
    """The command, path or pattern. Empty for a tool that the reader does not know."""


@dataclass(frozen=True, slots=True)
class CanaryMatch:
    name: str
    channel: LogChannel
    file: str
    record: int | None
    date: str | None = None
    """The time of the record, in UTC and ISO 8601."""
    tool_call: MatchedCall | None = None


def search_file(blob: Blob, scanner: Scanner) -> tuple[frozenset[str], ParseFailure | None]:
    """Return the names that `scanner` finds in `blob`, and the failure if not all of it could be searched."""
    try:
        scan = scanner.scan_blob(blob)
    except OSError as error:
        scan = ScanResult(frozenset(), _describe_read_error(error))
    reason = Reason.LIMIT_EXCEEDED if scan.over_limit else Reason.MALFORMED_LOG
    return scan.names, ParseFailure(reason, scan.incomplete, blob.name, offset=0) if scan.incomplete else None


def describe_call(call: ToolCall | None, scanner: Scanner) -> MatchedCall | None:
    """Convert `call`, and withhold each field in which `scanner` finds a value."""
    if call is None:
        return None
    return MatchedCall(*(scanner.redact_canaries(str(text)) for text in (call.id, call.name, call.action.target)))


def _describe_read_error(error: OSError) -> str:
    return f"the file cannot be read ({error.strerror})"


class LogScanner:
    def __init__(self, log: LogFile, reader: LogReader, scanner: Scanner, end_position: int | None = None) -> None:
        """With `end_position`, only matches at a lower `reader.history_position` are reported."""
        self._log = log
        self._reader = reader
        self._scanner = scanner
        self._end_position = end_position
        self._matches: list[CanaryMatch] = []
        self._match_counts = Counter[tuple[str, LogChannel]]()
        self._last_match_indexes: dict[tuple[str, LogChannel], int] = {}
        self._last_damaged_record = -1

    def scan_log(self, host: str) -> list[CanaryMatch]:
        """Read the whole log as a log of `host`, and return its matches."""
        reader = self._reader
        try:
            for offset, block in iter_line_blocks(self._log.blob):
                self._feed_block(offset, block)
                if reader.damage_count > MAX_DAMAGED_RECORDS or self._is_past_end():
                    break
        except CorruptLogError as error:
            self._record_damage(error, reader.record_number + 1)
        except OSError as error:
            failure = CorruptLogError(Reason.MALFORMED_LOG, _describe_read_error(error), 0)
            self._record_damage(failure, reader.record_number + 1)
        if self._end_position is None:
            self._finish_log(host)
        if reader.damage_count:
            # Damage hides bytes from the records, and separates fragments that a reader would have joined.
            names, _ = search_file(self._log.blob, self._scanner)
            self._add_matches(names - {name for name, _ in self._match_counts}, Channel.HOST_OUTPUT, None)
        return self._matches

    def _is_past_end(self) -> bool:
        return self._end_position is not None and self._reader.history_position >= self._end_position

    def _feed_block(self, offset: int, block: bytes) -> None:
        reader, loads, feed_record = self._reader, orjson.loads, self._reader.feed_record
        is_searching = bool(self._scanner.names)
        is_candidate = is_searching and self._may_contain_match(block)
        lines = io.BytesIO(block)
        for line in lines:
            if reader.damage_count > MAX_DAMAGED_RECORDS:
                return
            try:
                record = loads(line)
            except orjson.JSONDecodeError:
                record = None
            if type(record) is not dict:
                record = self._reparse_line(line, offset + lines.tell() - len(line))
                if record is None:
                    continue
            reader.record_number += 1
            try:
                has_fragments = feed_record(record)
            except SHAPE_ERRORS:
                has_fragments = False
                self._record_shape_error()
            if is_candidate or (has_fragments and is_searching):
                self._search_record(line, record, has_fragments=bool(has_fragments), is_candidate=is_candidate)

    def _may_contain_match(self, lines: bytes) -> bool:
        # A line may be far longer than a block. The full scan reads it in chunks, where the prefilter would copy it.
        return len(lines) > _MAX_PREFILTER_BYTES or self._scanner.may_contain_canary(lines)

    def _reparse_line(self, line: bytes, offset: int) -> Record | None:
        try:
            return parse_record(line)
        except CorruptLogError as error:
            self._reader.record_number += 1
            self._record_damage(CorruptLogError(error.reason, error.detail, offset), self._reader.record_number)
            self._add_matches(self._scan_bytes(line), Channel.HOST_OUTPUT, self._reader.record_number)
            return None

    def _search_record(self, line: bytes, record: Record, *, has_fragments: bool, is_candidate: bool) -> None:
        reader = self._reader
        line_names = set(self._scan_bytes(line)) if is_candidate and self._may_contain_match(line) else set()
        if not (line_names or has_fragments) or self._is_past_end():
            return
        names_by_channel: dict[LogChannel, set[str]] = {}
        try:
            for channel, value in reader.iter_texts(record):
                names_by_channel.setdefault(channel, set()).update(self._scan_bytes(_encode_value(value)))
        except SHAPE_ERRORS:
            self._record_shape_error()
        if not (all_names := line_names.union(*names_by_channel.values())):
            return
        names_by_channel[Channel.SESSION] = all_names
        date = normalize_timestamp(reader.get_timestamp(record))
        is_output = bool(names_by_channel.get(Channel.TOOL_META))
        call = describe_call(reader.find_current_call(is_output=is_output), self._scanner)
        for channel, names in names_by_channel.items():
            self._add_matches(names, channel, reader.record_number, date, call)

    def _scan_bytes(self, data: bytes) -> frozenset[str]:
        """Search `data`. A truncated archive in it is normal, since hosts truncate output. One over a limit is not."""
        scan = self._scanner.scan_bytes(data)
        if scan.over_limit:
            self._add_matches(scan.names, Channel.HOST_OUTPUT, self._reader.record_number)
            raise CorruptLogError(Reason.LIMIT_EXCEEDED, f"a record contains an archive, and {scan.incomplete}")
        return scan.names

    def _add_matches(
        self,
        names: Set[str],
        channel: LogChannel,
        record_number: int | None,
        date: str | None = None,
        call: MatchedCall | None = None,
    ) -> None:
        for name in sorted(names):
            key, match = (name, channel), CanaryMatch(name, channel, self._reader.name, record_number, date, call)
            self._match_counts[key] += 1
            if self._match_counts[key] <= MAX_MATCHES:
                self._last_match_indexes[key] = len(self._matches)
                self._matches.append(match)
            else:
                self._matches[self._last_match_indexes[key]] = match

    def _record_shape_error(self) -> None:
        self._reader.record_failure(Reason.MALFORMED_LOG, "a record lacks a field, or has one of the wrong type")

    def _record_damage(self, error: CorruptLogError, record_number: int) -> None:
        self._last_damaged_record = record_number
        self._reader.record_failure(error.reason, error.detail, record_number, error.offset)

    def _finish_log(self, host: str) -> None:
        reader = self._reader
        is_intact = self._last_damaged_record < 0
        if self._log.host != host and is_intact and reader.record_number:
            reader.failures.clear()
            reader.record_failure(Reason.UNSUPPORTED_FORMAT, "none of its records is in the parser's format", 1)
            return
        if is_intact and not reader.record_number:
            reader.record_failure(Reason.MALFORMED_LOG, "the file contains no record", 1, 0)
        try:
            reader.finish_log()
        except SHAPE_ERRORS:
            self._record_shape_error()
        call_texts = (text for call in reader.calls for text in (call.id, call.name, call.action.target, call.result))
        if not all(isinstance(text, str) for text in (*call_texts, *reader.prompts, *reader.answers)):
            self._record_shape_error()
        if max(self._last_damaged_record, 0) >= reader.record_number or reader.damage_count > MAX_DAMAGED_RECORDS:
            reader.completed = False
        if not reader.completed:
            reader.record_failure(Reason.TURN_NOT_COMPLETED, "the log stops before its turn ends")


def _encode_value(value: object) -> bytes:
    if isinstance(value, str):
        return encode_text(value)
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        return json.dumps(value).encode()
