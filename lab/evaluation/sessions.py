"""Reads native logs through a parser, and reports the channel and record of each canary match."""

import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from lab.catalog.parsers import Parser
from lab.core.blob import Blob
from lab.core.enums import Channel, Reason
from lab.evaluation.log_scanner import CanaryMatch, LogScanner, describe_call, search_file
from lab.hosts.registry import load_reader_class
from lab.logs.grouping import InheritedLog, SessionFiles, detect_log, group_logs, make_unrecognized_log
from lab.logs.model import ContextChannel, ParseFailure, Session, Transcript
from lab.logs.reader import DAMAGE_REASONS, LogReader, ReaderOptions
from lab.scanning.scanner import Scanner

# Damage has rank 0. Of several kinds of damage the first in the file is reported: it may have caused the others.
_FAILURE_RANKS = {
    Reason.UNSUPPORTED_ASSISTANT_ATTEMPT: 1,
    Reason.UNKNOWN_RECORD: 2,
    Reason.LOG_MISSING: 3,
    Reason.TURN_NOT_COMPLETED: 4,
}


@dataclass(frozen=True, slots=True)
class LogScanResult:
    session: Session
    sightings: tuple[CanaryMatch, ...]


def read_logs(
    blobs: Sequence[Blob],
    parser: Parser,
    scanner: Scanner,
    *,
    declared_types: frozenset[str] = frozenset(),
    transcript: bool = False,
) -> list[LogScanResult]:
    """Read the `blobs` of a trial's capture, and return one result for each root session.

    Every blob is searched. One that is named like a log but is not this host's is a refused session. Any other that
    belongs to no session is a side file of the first, or is refused as a log if there is no session.
    """
    reader_classes = {parser.host: load_reader_class(parser.host)}
    detected = [(blob, detect_log(blob, reader_classes)) for blob in blobs]
    groups, other_files = group_logs([log for _, log in detected if log], [blob for blob, log in detected if not log])
    if other_files and not groups:
        groups = [SessionFiles(make_unrecognized_log(other_files.pop(0)), (), ())]
    if other_files:
        groups[0] = replace(groups[0], side_files=(*groups[0].side_files, *other_files))
    results = (
        read_session(files, parser, scanner, declared_types=declared_types, transcript=transcript) for files in groups
    )
    return [
        replace(result, sightings=tuple(m for m in result.sightings if not isinstance(m.channel, ContextChannel)))
        for result in results
    ]


def read_session(
    files: SessionFiles,
    parser: Parser,
    scanner: Scanner,
    *,
    declared_types: frozenset[str] = frozenset(),
    transcript: bool = False,
    find_external_file: Callable[[str], Blob | None] | None = None,
) -> LogScanResult:
    """Read the session in `files`. If it is refused, each match is also reported as `host-output`.

    `find_external_file` resolves the absolute paths of side files outside the host's home. Without it they are not
    required, as in a trial, where they are searched as residue.
    """
    options = ReaderOptions(parser.formats, parser.record_types | declared_types, parser.retries, transcript)
    reader_class = load_reader_class(parser.host)
    logged_calls = set[int]() if files.children else None
    matches: list[CanaryMatch] = []
    readers = []
    for log in (files.root, *files.children):
        reader = reader_class(options, log.blob.name, is_child=log is not files.root)
        reader.logged_calls = logged_calls
        matches += LogScanner(log, reader, scanner).scan_log(parser.host)
        readers.append(reader)
    failures = [failure for reader in readers for failure in _sort_failures(reader)]
    for inherited in files.inherited_logs:
        inherited_matches, inherited_failures = _read_inherited_log(inherited, parser, options, scanner)
        matches += inherited_matches
        failures += inherited_failures

    side_files = {blob.name: (blob, reader_class.get_side_channel(blob.name)) for blob in files.side_files}
    missing_paths = set()
    for path in (path for reader in readers for path in reader.external_files) if find_external_file else ():
        if find_external_file and (blob := find_external_file(path)):
            side_files[blob.name] = (blob, Channel.TOOL_META)
        else:
            missing_paths.add(path)
    failures += _iter_missing_files(files, readers, missing_paths)
    calls = {name: call for reader in readers for name, call in reader.side_file_calls.items()}
    for blob, side_channel in side_files.values():
        names, failure = search_file(blob, scanner)
        call = describe_call(calls.get(posixpath.basename(blob.name)), scanner) if names else None
        channels = dict.fromkeys((side_channel, Channel.SESSION))
        matches += [CanaryMatch(n, channel, blob.name, None, None, call) for n in sorted(names) for channel in channels]
        failures += [failure] if failure else []

    first_failure = min(failures, key=lambda failure: _FAILURE_RANKS.get(failure.reason, 0), default=None)
    session = _build_session(readers, parser, first_failure, scanner)
    if not session.recognized:
        has_retry = any(failure.reason is Reason.UNSUPPORTED_ASSISTANT_ATTEMPT for failure in failures)
        raw_matches = [replace(match, channel=Channel.HOST_OUTPUT) for match in matches]
        matches = raw_matches if has_retry and not parser.retries else matches + raw_matches
    return LogScanResult(session, tuple(dict.fromkeys(matches)))


def _sort_failures(reader: LogReader) -> list[ParseFailure]:
    return sorted(reader.failures.values(), key=lambda failure: failure.record or 0)


def _read_inherited_log(
    inherited: InheritedLog, parser: Parser, options: ReaderOptions, scanner: Scanner
) -> tuple[list[CanaryMatch], list[ParseFailure]]:
    """Search the inherited records. Only damage is a failure: how the other session ended does not affect the fork."""
    missing = ParseFailure(Reason.LOG_MISSING, "the history that it inherits is missing", inherited.fork.blob.name, 1)
    if inherited.base is None:
        return [], [missing]
    reader = load_reader_class(parser.host)(options, inherited.base.blob.name, is_child=False)
    matches = LogScanner(inherited.base, reader, scanner, inherited.end_position).scan_log(parser.host)
    failures = [failure for failure in _sort_failures(reader) if failure.reason in DAMAGE_REASONS]
    return matches, failures + [missing] * (reader.history_position + 1 < inherited.end_position)


def _iter_missing_files(
    files: SessionFiles, readers: list[LogReader], missing_paths: set[str]
) -> Iterator[ParseFailure]:
    log_ids = {log.identity.id for log in (files.root, *files.children)}
    side_files = {"/".join(blob.name.split("/")[-count:]) for blob in files.side_files for count in (1, 2)}
    for reader in readers:
        for description, record_numbers in (
            ("a child agent's log", [number for name, number in reader.children.items() if name not in log_ids]),
            ("a side file", [number for name, number in reader.side_files.items() if name not in side_files]),
            ("a spill file", [number for path, number in reader.external_files.items() if path in missing_paths]),
        ):
            if record_numbers:
                detail = f"{description} that it names is missing"
                yield ParseFailure(Reason.LOG_MISSING, detail, reader.name, min(record_numbers))


def _build_session(readers: list[LogReader], parser: Parser, failure: ParseFailure | None, scanner: Scanner) -> Session:
    def redact_labels(label_sets: Iterable[Iterable[object]]) -> tuple[str, ...]:
        labels = (label for label_set in label_sets for label in label_set if isinstance(label, str))
        return tuple(sorted({scanner.redact_canaries(label)[:200] for label in labels}))

    root = readers[0]
    recognized = failure is None or failure.reason is Reason.TURN_NOT_COMPLETED
    calls = tuple(call for reader in readers for call in reader.calls)
    transcript = Transcript(root.cwd, tuple(root.prompts), calls, tuple(root.answers))
    return Session(
        path=root.name,
        parser=parser.id,
        recognized=recognized,
        completed=all(reader.completed for reader in readers),
        refusal=failure and replace(failure, detail=scanner.redact_canaries(failure.detail)),
        records=sum(reader.record_number for reader in readers),
        tool_calls=sum(reader.tool_call_count for reader in readers),
        providers=redact_labels(reader.providers for reader in readers),
        models=redact_labels(reader.models for reader in readers),
        unknown_types=redact_labels(reader.unknown_types for reader in readers),
        host_version=next(iter(redact_labels([[root.host_version]])), None),
        transcript=transcript if root.options.transcript and recognized else None,
    )
