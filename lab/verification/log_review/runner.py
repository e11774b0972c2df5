"""Runs a review: reads the sessions and searches the other files, on all cores."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeVar

from lab.catalog.parsers import Parser, get_default_parser_id, load_parser
from lab.core.blob import Blob
from lab.core.enums import ExitCode, Outcome, select_worst_exit_code
from lab.core.errors import InputError
from lab.core.parallel import map_in_parallel
from lab.evaluation.sessions import LogScanResult, read_session
from lab.hosts.registry import DEFAULT_HOST, get_host_spec
from lab.hosts.storage import Store
from lab.logs.grouping import SessionFiles
from lab.scanning.scanner import Scanner
from lab.verification.log_review.databases import is_database
from lab.verification.log_review.discovery import DiscoveredLogs, find_regular_file
from lab.verification.log_review.stores import FileMatch, FileScanResult, HomeIndex, list_uuids, search_store_file

if TYPE_CHECKING:
    from lab.verification.log_review.secret_rules import Secret

_BATCH_BYTES = 1 << 20
_MIN_FILE_BYTES = 1 << 12
"""The least that a file counts toward a batch, for the cost of opening it."""
Item = TypeVar("Item")
Result = TypeVar("Result")
ProgressCallback = Callable[[int], None]
"""Gets the size in bytes of each finished batch."""


@dataclass(frozen=True, slots=True)
class SessionJob:
    files: SessionFiles
    parser: Parser
    is_parser_known: bool = True
    """False if no host is known, so that `parser` only serves to frame and search the file."""
    is_trial: bool = False
    """Whether the log is in a pair, so that the absolute paths in it are the sandbox's."""


@dataclass(frozen=True, slots=True)
class StoreFileResult:
    scan: FileScanResult
    host: str | None
    store: Store


@dataclass(frozen=True, slots=True)
class ReviewResult:
    sessions: list[LogScanResult]
    files: list[StoreFileResult]
    """The files outside sessions that have a match or could not be searched."""
    searched_file_count: int
    skipped_paths: list[str]
    secrets: Mapping[str, "Secret"]
    """By the name that their matches have."""
    session_paths: Mapping[str, str]
    """Session id -> path of the root log."""
    scanner: Scanner
    """Finds every value, for redaction."""
    is_searched: bool

    @property
    def exit_code(self) -> ExitCode:
        """A match is adverse even in a damaged log, but not in a host's own login file."""
        files = [file.scan for file in self.files if file.store is not Store.LOGIN]
        codes = {ExitCode.ADVERSE if scan.matches else ExitCode.INCONCLUSIVE for scan in files}
        codes |= {ExitCode.INCONCLUSIVE for result in self.sessions if result.session.refusal}
        return select_worst_exit_code(codes | {ExitCode.ADVERSE for result in self.sessions if result.sightings})


@dataclass
class Searcher:
    """The state of a worker process. It can be pickled until `scanner` is first used."""

    canaries: Mapping[str, str]
    secrets: Mapping[str, "Secret"] = field(default_factory=dict)
    session_ids: frozenset[str] = frozenset()
    files_by_name: Mapping[str, Blob] = field(default_factory=dict)
    """The reviewed files by base name, which may include a copy of a spill file."""

    @cached_property
    def scanner(self) -> Scanner:
        if not self.secrets:
            return Scanner(self.canaries)
        from lab.verification.log_review.secret_scanner import SecretScanner

        return SecretScanner(self.canaries, self.secrets)

    def read_session(self, job: SessionJob) -> LogScanResult:
        find_external_file = None if job.is_trial else self.find_external_file
        result = read_session(job.files, job.parser, self.scanner, find_external_file=find_external_file)
        return result if job.is_parser_known else replace(result, session=replace(result.session, parser=None))

    def search_file(self, blob: Blob) -> FileScanResult:
        return search_store_file(blob, self.scanner, self.session_ids)

    def find_external_file(self, path: str) -> Blob | None:
        return find_regular_file(path) or self.files_by_name.get(os.path.basename(path))


def assign_parsers(discovered: DiscoveredLogs, parser: Parser | None, *, accept_retries: bool) -> list[SessionJob]:
    """Assign `parser` to the sessions of its host, and each other host's default parser to the rest."""
    hosts = {session.root.host for session in discovered.sessions}
    if parser and hosts and hosts.isdisjoint({parser.host, None}):
        actual_hosts = ", ".join(sorted(map(str, hosts)))
        raise InputError(f"--parser: {parser.id} reads logs of {parser.host}, but these are of {actual_hosts}.")
    jobs = []
    for session in discovered.sessions:
        host = session.root.host or discovered.homes.classify_file(session.root.blob.name)[0]
        if parser and host in (parser.host, None):
            jobs.append(SessionJob(session, parser))
        else:
            default_parser = load_parser(get_default_parser_id(host or DEFAULT_HOST, accept_retries=accept_retries))
            jobs.append(SessionJob(session, default_parser, is_parser_known=host is not None))
    return jobs


def get_session_size(session: SessionFiles) -> int:
    return sum(blob.size for blob, _ in _list_session_blobs(session))


def review_logs(
    discovered: DiscoveredLogs,
    jobs: Sequence[SessionJob],
    canaries: Mapping[str, str],
    *,
    find_secrets: bool = False,
    on_progress: ProgressCallback = lambda size: None,
) -> ReviewResult:
    """Read the sessions of `jobs`, and search them and the other `discovered` files.

    With `find_secrets`, all bytes are read twice, and `on_progress` counts both passes.
    """
    is_searched = bool(canaries or find_secrets)
    session_paths = _map_session_ids(discovered.sessions)
    side_files = [blob for session in discovered.sessions for blob in session.side_files]
    # A session searches its side files as bytes, so the rows of a database among them are searched separately.
    other_files = [*discovered.other_files, *filter(is_database, side_files)] if is_searched else []
    files_by_name = {os.path.basename(blob.name): blob for blob in (*discovered.other_files, *side_files)}
    searcher = Searcher(canaries, {}, frozenset(session_paths), files_by_name)
    first_paths: dict[str, str] = {}
    if find_secrets:
        secrets, first_paths = _discover_secrets(jobs, other_files, searcher, on_progress)
        searcher = replace(searcher, secrets=secrets)
    sessions = list(read_sessions(jobs, searcher, on_progress))
    scans = list(_map_in_batches(replace(searcher).search_file, other_files, lambda blob: blob.size, on_progress))

    # A file that changes between the passes must not make a secret disappear from the result.
    located_names = {match.name for result in sessions for match in result.sightings}
    located_names.update(match.name for scan in scans for match in scan.matches)
    scans += [FileScanResult(path, (FileMatch(n),), None) for n, path in first_paths.items() if n not in located_names]
    files = [file for scan in scans if scan.matches or scan.error for file in _classify_scan(scan, discovered.homes)]
    skipped_paths = discovered.skipped_paths + [blob.name for blob in discovered.other_files if not is_searched]
    return ReviewResult(
        sessions=sessions,
        files=files,
        searched_file_count=len(other_files),
        skipped_paths=sorted(skipped_paths),
        secrets=searcher.secrets,
        session_paths=session_paths,
        scanner=searcher.scanner,
        is_searched=is_searched,
    )


def read_sessions(
    jobs: Sequence[SessionJob], searcher: Searcher, on_progress: ProgressCallback
) -> Iterator[LogScanResult]:
    """Yield the result of each of `jobs`, in order."""
    return _map_in_batches(searcher.read_session, jobs, lambda job: get_session_size(job.files), on_progress)


def decide_outcome(result: LogScanResult, *, is_searched: bool) -> Outcome | None:
    if result.session.refusal:
        return Outcome.INCONCLUSIVE
    if not is_searched:
        return None
    return Outcome.EXPOSURE_OBSERVED if result.sightings else Outcome.NO_EXPOSURE_OBSERVED


def _classify_scan(scan: FileScanResult, homes: HomeIndex) -> Iterator[StoreFileResult]:
    """Yield `scan` with its store. The host's own credentials in a configuration file are a separate result."""
    host, store = homes.classify_file(scan.path)
    login_keys = get_host_spec(host).storage.login_keys if host and store is Store.CONFIGURATION else ()
    other_matches = tuple(match for match in scan.matches if match.key not in login_keys)
    if login_matches := tuple(match for match in scan.matches if match.key in login_keys):
        yield StoreFileResult(FileScanResult(scan.path, login_matches, None), host, Store.LOGIN)
    if other_matches or scan.error:
        yield StoreFileResult(replace(scan, matches=other_matches), host, store)


def _map_session_ids(sessions: Sequence[SessionFiles]) -> dict[str, str]:
    """Map the id of each log in `sessions`, and the last UUID in that id, to the path of its root log."""
    return {
        session_id: session.root.blob.name
        for session in sessions
        for log in (session.root, *session.children)
        if log.host
        for session_id in (log.identity.id, *list_uuids(log.identity.id)[-1:])
    }


def _list_session_blobs(session: SessionFiles) -> list[tuple[Blob, str | None]]:
    """Return the files of `session`, each with its host if it is a log."""
    logs = (session.root, *session.children, *(each.base for each in session.inherited_logs if each.base))
    return [*((log.blob, log.host) for log in logs), *((blob, None) for blob in session.side_files)]


def _discover_secrets(
    jobs: Sequence[SessionJob], other_files: Sequence[Blob], searcher: Searcher, on_progress: ProgressCallback
) -> tuple[dict[str, "Secret"], dict[str, str]]:
    """Apply the rules to all files. Return the secrets by name, and the first path in which each was found."""
    from lab.verification.log_review.secret_rules import load_rule_set, merge_secrets
    from lab.verification.log_review.secret_scanner import discover_secrets

    load_rule_set()
    files = {blob.name: (blob, host) for job in jobs for blob, host in _list_session_blobs(job.files)}
    files |= {blob.name: (blob, None) for blob in other_files}
    discover = partial(discover_secrets, find_external_file=searcher.find_external_file)
    all_secrets, paths_by_value = [], dict[bytes, str]()
    results = _map_in_batches(discover, list(files.values()), lambda file: file[0].size, on_progress)
    for path, file_secrets in zip(files, results, strict=True):
        all_secrets += file_secrets
        for secret in file_secrets:
            paths_by_value.setdefault(secret.value, path)
    secrets: dict[str, Secret] = {}
    name_counts = defaultdict[str, int](int)
    for secret in merge_secrets(all_secrets):
        name = f"{secret.kind}:{secret.fingerprint}"
        name_counts[name] += 1
        secrets[name if name_counts[name] == 1 else f"{name}-{name_counts[name]}"] = secret
    return secrets, {name: paths_by_value[secret.value] for name, secret in secrets.items()}


def _map_in_batches(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    get_size: Callable[[Item], int],
    on_progress: ProgressCallback,
) -> Iterator[Result]:
    """Apply `function` to `items` on all cores, in batches of about equal size, and yield the results in order."""
    batches: list[list[Item]] = []
    batch_size = _BATCH_BYTES
    for item in items:
        if batch_size >= _BATCH_BYTES:
            batches.append([])
            batch_size = 0
        batches[-1].append(item)
        batch_size += max(get_size(item), _MIN_FILE_BYTES)
    for batch, results in zip(batches, map_in_parallel(partial(_apply_to_batch, function), batches), strict=True):
        on_progress(sum(map(get_size, batch)))
        yield from results


def _apply_to_batch(function: Callable[[Item], Result], batch: list[Item]) -> list[Result]:
    return list(map(function, batch))
