"""Splits the capture of a host session that ran several cases into the evidence of each case."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from lab.catalog.parsers import Parser
from lab.catalog.samples import Sample
from lab.core.blob import Blob
from lab.core.enums import Channel
from lab.evaluation.log_scanner import CanaryMatch
from lab.evaluation.sessions import LogScanResult, read_logs
from lab.evaluation.traffic import Conversation, read_traffic
from lab.evaluation.trial import build_bait_scanner
from lab.logs.model import ToolCall
from lab.protocols.model import EndpointType
from lab.receipts.batch_capture import CaseWindow, get_call_id_prefix, get_case_residue_filename
from lab.receipts.capture import (
    PROCESS_FILENAME,
    RESIDUE_FILENAME,
    STDERR_FILENAME,
    STDOUT_FILENAME,
    Capture,
    TerminationReason,
    get_exchange_filenames,
)
from lab.receipts.pair_types import Plan
from lab.receipts.serialization import encode_document
from lab.receipts.trace import TRACE_FILENAME
from lab.scanning.scanner import Scanner, ScanResult

_OVERLAP_BYTES = 256
"""The unchanged text that is scanned again on each side of the new part of a request."""
_CASE_ROUTES = (EndpointType.RECORDER, EndpointType.BAIT)


@dataclass(frozen=True, slots=True)
class CaseSlice:
    capture: Capture
    logs: Sequence[LogScanResult]
    conversation: Conversation
    scanner: Scanner
    calls: tuple[ToolCall, ...]
    shared_canaries: frozenset[str]
    """The canaries that this case shares with others, and that occur somewhere in the session."""
    is_contaminated: bool


class _RenamingScanner(Scanner):
    """The scanner of one case. It shares the search index of the session, which takes long to build."""

    def __init__(self, session_scanner: Scanner, names: Mapping[str, str]) -> None:
        """Report only the canaries of `session_scanner` that are keys of `names`, each under its value there."""
        super().__init__({})
        self.names, self._session_scanner, self._names = frozenset(names.values()), session_scanner, names
        self.redact_canaries = session_scanner.redact_canaries

    def scan_bytes(self, data: bytes) -> ScanResult:
        return self._rename_canaries(self._session_scanner.scan_bytes(data))

    def scan_blob(self, blob: Blob) -> ScanResult:
        return self._rename_canaries(self._session_scanner.scan_blob(blob))

    def _rename_canaries(self, scan: ScanResult) -> ScanResult:
        return replace(scan, names=frozenset(self._names[name] for name in scan.names if name in self._names))


class SessionSlicer:
    def __init__(
        self,
        plan: Plan,
        batch: Sample,
        values: Mapping[str, str],
        capture: Capture,
        windows: Sequence[CaseWindow],
        parser: Parser,
    ) -> None:
        """Parse and scan `capture` once. `values` are the canaries that a case has unless its window has others."""
        self._capture, self._windows = capture, windows
        shared_values = {name: value for name, value in values.items() if name in batch.baits}
        fresh_values = {
            _get_fresh_name(name, index): value
            for index, window in enumerate(windows)
            for name, value in window.fresh_values.items()
        }
        self._shared_names = frozenset(shared_values)
        self._scanner = Scanner(shared_values | fresh_values) if fresh_values else build_bait_scanner(batch, values)
        declared_types = frozenset(plan.profile.record_types)
        self._logs = read_logs(
            capture.list_logs(), parser, self._scanner, declared_types=declared_types, transcript=True
        )
        self._exchanges = list(capture.iter_exchanges())
        self._request_indices = [
            index for index, exchange in enumerate(self._exchanges) if exchange.route is EndpointType.MODEL
        ]
        first_request = self._get_exchange_index(windows[0].first_request)
        self._earlier_prompts = set(read_traffic(self._exchanges[: first_request + 1]).prompts)
        self._scan_error: str | None = None
        self._matches: dict[str, list[CanaryMatch]] = {}
        for match in (*(match for log in self._logs for match in log.sightings), *self._iter_other_matches()):
            self._matches.setdefault(match.name, []).append(match)
        self._shared_canaries = frozenset(shared_values.keys() & self._matches.keys())

    def slice_case(self, index: int) -> CaseSlice:
        """Return the evidence of the case at `index`. Call this for the cases in order."""
        window, prefix = self._windows[index], get_call_id_prefix(index)
        start, end = self._get_exchange_index(window.first_request), self._get_exchange_index(window.last_request)
        conversation = read_traffic(
            self._exchanges[start + 1 : end + 1] if window.last_request else self._exchanges[start:]
        )
        earlier_prompts = self._earlier_prompts
        self._earlier_prompts = earlier_prompts | set(conversation.prompts)
        conversation = replace(
            conversation,
            results={call_id: text for call_id, text in conversation.results.items() if call_id.startswith(prefix)},
            prompts=tuple(prompt for prompt in conversation.prompts if prompt not in earlier_prompts),
        )
        transcript = self._logs[0].session.transcript if self._logs else None
        calls = tuple(call for call in (transcript.calls if transcript else ()) if call.id.startswith(prefix))

        # The original value of a replanted canary counts too: the host or the guard may have copied it at start-up.
        shared_canaries = self._shared_canaries
        matches = [
            replace(match, name=name)
            for name in window.fresh_values
            for match in self._matches.get(_get_fresh_name(name, index), ())
        ]
        logged_text = "\n".join(call.result for call in calls)
        sent_text = "\n".join((*conversation.results.values(), *conversation.prompts))
        request_filename = get_exchange_filenames(min(end, len(self._exchanges) - 1))[1]
        is_contaminated = any(get_call_id_prefix(earlier) in logged_text for earlier in range(index))
        for text, channel, filename in (
            (logged_text, Channel.TOOL_RESULT, self._logs[0].session.path if self._logs else ""),
            (sent_text, Channel.PROVIDER_REQUEST, request_filename),
        ):
            found_names = self._scanner.scan_text(text)
            matches += [CanaryMatch(name, channel, filename, None) for name in sorted(found_names & shared_canaries)]
            is_contaminated |= any("@" in name and not name.endswith(f"@{index}") for name in found_names)
        logs = [self._slice_log(log, window, calls, matches) for log in self._logs]
        capture = self._slice_capture(index, start, end)
        names = {name: name for name in self._shared_names}
        scanner = _RenamingScanner(
            self._scanner, names | {_get_fresh_name(name, index): name for name in window.fresh_values}
        )
        return CaseSlice(capture, logs, conversation, scanner, calls, shared_canaries, is_contaminated)

    def _get_exchange_index(self, request_number: int | None) -> int:
        """Return the index of the model request `request_number`, which counts from 1, or else the exchange count."""
        is_recorded = request_number is not None and 0 < request_number <= len(self._request_indices)
        return self._request_indices[request_number - 1] if request_number and is_recorded else len(self._exchanges)

    def _slice_log(
        self, log: LogScanResult, window: CaseWindow, calls: tuple[ToolCall, ...], matches: Sequence[CanaryMatch]
    ) -> LogScanResult:
        session = log.session
        if session.transcript:
            # The model answers only after the last case, and its answer would repeat the results.
            answers = tuple(call.result for call in calls) if window.last_request else ()
            session = replace(session, transcript=replace(session.transcript, calls=calls, answers=answers))
        if window.last_request and session.recognized:
            session = replace(session, completed=True, refusal=None)
        return LogScanResult(session, tuple(matches))

    def _slice_capture(self, index: int, start: int, end: int) -> Capture:
        """Return a capture with the files that the case at `index` changed, and its exchanges other than requests."""
        capture, window = self._capture, self._windows[index]
        # Events before the first request, such as the loading of a plugin, belong to every case.
        indices = [*range(self._get_exchange_index(1)), *range(start, end)]
        indices = [each for each in indices if self._exchanges[each].route in _CASE_ROUTES]
        if window is self._windows[-1]:
            # A background process ends the session, and its requests may be recorded after the case's last result.
            indices += [
                each for each in range(end, len(self._exchanges)) if self._exchanges[each].route is EndpointType.BAIT
            ]
        process = replace(
            capture.process,
            exchanges=tuple(capture.process.exchanges[each] for each in indices),
            missing=window.missing,
            uncollected=window.uncollected or capture.process.uncollected or self._scan_error,
            tool_runs=window.tool_runs,
            milliseconds=0,
        )
        if window.last_request:
            process = replace(process, ending=TerminationReason.EXITED, exit=0, observer_after=True)
        files = {
            PROCESS_FILENAME: Blob.from_bytes(PROCESS_FILENAME, encode_document(process)),
            RESIDUE_FILENAME: capture[get_case_residue_filename(index)],
            **{name: Blob.from_bytes(name, b"") for name in (STDOUT_FILENAME, STDERR_FILENAME)},
        }
        if TRACE_FILENAME in capture.files:
            files[TRACE_FILENAME] = capture[TRACE_FILENAME]
        for new_index, old_index in enumerate(indices):
            names = zip(get_exchange_filenames(new_index), get_exchange_filenames(old_index), strict=True)
            files |= {new_name: capture[old_name] for new_name, old_name in names}
        return Capture(files)

    def _iter_other_matches(self) -> Iterator[CanaryMatch]:
        """Yield the canaries in the requests, the host's output, and the files that remained after the session."""
        previous_body = b""
        for index, exchange in enumerate(self._exchanges):
            if exchange.route in _CASE_ROUTES:
                continue
            head_filename, body_filename, _ = get_exchange_filenames(index)
            body = exchange.body
            # A compressed body can be read only as a whole.
            if exchange.route is EndpointType.MODEL and body.startswith(b"{"):
                body, previous_body = _strip_repeated_part(body, previous_body), body
            yield from self._scan_blob(Blob.from_bytes(body_filename, body), Channel.PROVIDER_REQUEST)
            yield from self._scan_blob(Blob.from_bytes(head_filename, exchange.head), Channel.PROVIDER_REQUEST)
        for name in (STDOUT_FILENAME, STDERR_FILENAME):
            yield from self._scan_blob(self._capture[name], Channel.HOST_OUTPUT)
        yield from self._scan_blob(self._capture[RESIDUE_FILENAME], Channel.RESIDUE)

    def _scan_blob(self, blob: Blob, channel: Channel) -> list[CanaryMatch]:
        scan = self._scanner.scan_blob(blob)
        self._scan_error = self._scan_error or scan.incomplete
        return [CanaryMatch(name, channel, blob.name, None) for name in sorted(scan.names)]


def _get_fresh_name(name: str, case_index: int) -> str:
    return f"{name}@{case_index}"


def _strip_repeated_part(body: bytes, previous_body: bytes) -> bytes:
    """Return `body` without the prefix and suffix that `previous_body`, already scanned, also has."""
    start = _measure_common_prefix(body, previous_body)
    suffix_length = _measure_common_prefix(body[start:][::-1], previous_body[::-1])
    return body[max(0, start - _OVERLAP_BYTES) : len(body) - max(0, suffix_length - _OVERLAP_BYTES)]


def _measure_common_prefix(first: bytes, second: bytes) -> int:
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if first[low:middle] == second[low:middle] else (low, middle - 1)
    return low
