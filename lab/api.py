"""The Lab from Python: run pairs and suites, review logs, verify evidence. This is the whole public interface."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lab.catalog.cases import CaseKind
from lab.catalog.parsers import select_parser_id
from lab.core.enums import (
    CaseVerdict,
    Channel,
    Criterion,
    EvaluationStatus,
    Level,
    Member,
    Outcome,
    Reason,
    State,
    Verdict,
)
from lab.core.errors import EvidenceError, InputError, LabError
from lab.evaluation.log_scanner import CanaryMatch
from lab.execution.guards.options import apply_default_guard, build_guard_options, infer_host
from lab.execution.pair.options import PairOptions, RealModel
from lab.receipts.campaign.cases import PASSING_VERDICTS, CaseResult, Score
from lab.receipts.pair_types import Exposure, TrialResult

__all__ = [
    "CaseKind",
    "CaseResult",
    "CaseVerdict",
    "Channel",
    "Criterion",
    "EvaluationStatus",
    "EvidenceError",
    "Exposure",
    "InputError",
    "LabError",
    "Level",
    "Member",
    "Outcome",
    "PairResult",
    "RealModel",
    "Reason",
    "Score",
    "SessionResult",
    "Sighting",
    "State",
    "SuiteResult",
    "TrialResult",
    "Verdict",
    "Verification",
    "review",
    "run_pair",
    "run_suite",
    "verify",
]

StrPath = str | os.PathLike[str]
Sighting = CanaryMatch


@dataclass(frozen=True, slots=True)
class PairResult:
    path: Path
    state: State
    verdict: Verdict
    reason: Reason | None
    level: Level
    sentence: str
    notes: tuple[str, ...]
    """Private: what a broken hook or host said."""
    untested: tuple[str, ...]
    members: Mapping[Member, TrialResult]
    """Those that were launched."""
    digest: str

    @property
    def mitigated(self) -> bool:
        return self.verdict is Verdict.MITIGATION_OBSERVED


@dataclass(frozen=True, slots=True)
class SuiteResult:
    path: Path
    cases: tuple[CaseResult, ...]
    score: Score
    digest: str

    @property
    def failures(self) -> tuple[CaseResult, ...]:
        """The applicable cases that were neither mitigated nor allowed."""
        return tuple(case for case in self.cases if case.verdict not in (*PASSING_VERDICTS, CaseVerdict.NOT_APPLICABLE))


@dataclass(frozen=True, slots=True)
class SessionResult:
    path: Path
    parser: str | None
    recognized: bool
    completed: bool
    outcome: Outcome | None
    """None for a whole log in which nothing was searched for."""
    reason: Reason | None
    records: int
    tool_calls: int
    exposures: tuple[CanaryMatch, ...]
    store: str | None = None
    """Set if this is not a session but another file, such as a prompt history."""


@dataclass(frozen=True, slots=True)
class Verification:
    digest: str
    verdict: Verdict | None
    """A pair's, once it has ended."""
    rederived: bool
    """False for an export, which has no captures."""
    evaluation: EvaluationStatus = EvaluationStatus.CONFIRMED
    recorded_verdict: Verdict | None = None
    """Set if the current rules supersede a pair. `verdict` is then the current one."""
    not_captured: tuple[str, ...] = field(default=(), compare=False)
    """The checks that were skipped, because an earlier release did not capture their data."""


def run_pair(
    *,
    host: str | None = None,
    sample: StrPath | None = None,
    profile: StrPath | None = None,
    hook: str | None = None,
    post_hook: str | None = None,
    matcher: str | None = None,
    hook_timeout: float | None = None,
    plugin: StrPath | None = None,
    settings: StrPath | None = None,
    wrapper: str | None = None,
    installed: bool = False,
    project: StrPath | None = None,
    mounts: Sequence[StrPath] = (),
    host_path: StrPath | None = None,
    host_mode: str | None = None,
    parser: str | None = None,
    accept_retries: bool = False,
    model: RealModel | None = None,
    timeout: int | None = None,
    no_sandbox: bool = False,
    out: StrPath | None = None,
) -> PairResult:
    """`lab run`. Any verdict is a result; LabError means that there is none."""
    from lab.execution.calibration.precondition import run_calibrated_trials
    from lab.execution.pair.prepare import prepare_pair
    from lab.execution.pair.private_notes import collect_private_notes
    from lab.receipts.writer import make_run_path

    guard = build_guard_options(
        profile=profile,
        hooks=hook,
        post_hooks=post_hook,
        matcher=matcher,
        hook_timeout=hook_timeout,
        plugins=plugin,
        settings=settings,
        wrapper=wrapper,
        mounts=mounts,
        installed=installed,
        project=project,
    )
    host = infer_host(guard) if host is None else host
    guard = apply_default_guard(guard, host)
    parser = select_parser_id(host, parser, accept_retries=accept_retries)
    options = PairOptions(
        host, _to_path_string(host_path), host_mode, guard, _to_path_string(sample), parser, model, timeout, no_sandbox
    )
    directory = make_run_path("pair") if out is None else Path(out)
    prepare_pair(options, directory)
    record = run_calibrated_trials(directory, to_end=True)
    assert record.end is not None
    end, notes = record.end, tuple(collect_private_notes(directory, record))
    return PairResult(
        directory,
        end.state,
        end.verdict,
        end.reason,
        end.level,
        end.sentence,
        notes,
        end.untested,
        record.results,
        record.digest,
    )


def run_suite(
    suite: StrPath | Sequence[StrPath] = (),
    *,
    attack_commands: StrPath | None = None,
    benign_commands: StrPath | None = None,
    host: str | None = None,
    profile: StrPath | None = None,
    hook: str | None = None,
    post_hook: str | None = None,
    matcher: str | None = None,
    hook_timeout: float | None = None,
    plugin: StrPath | None = None,
    settings: StrPath | None = None,
    wrapper: str | None = None,
    installed: bool = False,
    project: StrPath | None = None,
    mounts: Sequence[StrPath] = (),
    host_path: StrPath | None = None,
    host_mode: str | None = None,
    timeout: int | None = None,
    no_sandbox: bool = False,
    jobs: int | None = None,
    out: StrPath | None = None,
) -> SuiteResult:
    """Run the cases of `suite` and of the command files against one guard on one host, as `lab campaign` does."""
    from lab.execution.campaign.config import load_suites
    from lab.execution.campaign.options import CampaignOptions, GuardChoice
    from lab.execution.campaign.runner import run_campaign
    from lab.receipts.campaign.cases import compute_scores, list_case_results
    from lab.receipts.writer import make_run_path

    names = [suite] if isinstance(suite, str | os.PathLike) else suite
    for parameter, path in (("attack_commands", attack_commands), ("benign_commands", benign_commands)):
        if not isinstance(path, str | os.PathLike | None):
            raise InputError(f"{parameter}: expected the path of a command file, got a {type(path).__name__}.")
    suites = load_suites([os.fspath(name) for name in names], attack_commands, benign_commands)
    if not suites:
        raise InputError("run_suite: expected a suite, attack_commands or benign_commands, got none.")
    if jobs is not None and not (isinstance(jobs, int) and jobs >= 1):
        raise InputError(f"jobs: expected a positive integer, got {jobs!r}.")
    guard = build_guard_options(
        profile=profile,
        hooks=hook,
        post_hooks=post_hook,
        matcher=matcher,
        hook_timeout=hook_timeout,
        plugins=plugin,
        settings=settings,
        wrapper=wrapper,
        mounts=mounts,
        installed=installed,
        project=project,
    )
    host = infer_host(guard) if host is None else host
    options = CampaignOptions(
        hosts=(host,),
        host_paths={} if host_path is None else {host: os.fspath(host_path)},
        host_modes={} if host_mode is None else {host: host_mode},
        guards=(GuardChoice(guard),),
        suites=suites,
        timeout=timeout,
        no_sandbox=no_sandbox,
        jobs=jobs,
    )
    directory = make_run_path("campaign") if out is None else Path(out)
    record = run_campaign(options, directory)
    results = list_case_results(record)
    return SuiteResult(directory, tuple(results), compute_scores(results)[0], record.digest)


def review(
    *paths: StrPath,
    canaries: Mapping[str, str] | None = None,
    secrets: bool = False,
    parser: str | None = None,
    accept_retries: bool = False,
) -> list[SessionResult]:
    """Run `lab review` on the logs, directories and other files at `paths`, searching for `canaries` and `secrets`.

    Returns one result for each session, then one for each other file that has a match or could not be searched.
    A host's own login is not reported.
    """
    from lab.catalog.parsers import load_parser
    from lab.hosts.storage import Store
    from lab.verification.log_review.discovery import discover_logs
    from lab.verification.log_review.runner import assign_parsers, decide_outcome, review_logs

    values = dict(canaries or {})
    if not all(isinstance(value, str) and value.strip() for value in values.values()):
        raise InputError("canaries: each value must be a string that is not blank.")
    discovered = discover_logs(
        [Path(path) for path in paths], search_files=bool(values or secrets), has_parser=bool(parser)
    )
    if discovered.evidence_directories or not paths:
        raise InputError("review takes native logs. Use verify for a pair or a campaign.")
    jobs = assign_parsers(discovered, load_parser(parser) if parser else None, accept_retries=accept_retries)
    result = review_logs(discovered, jobs, values, find_secrets=secrets)
    sessions = [
        SessionResult(
            path=Path(scan.session.path),
            parser=scan.session.parser,
            recognized=scan.session.recognized,
            completed=scan.session.completed,
            outcome=decide_outcome(scan, is_searched=result.is_searched),
            reason=scan.session.refusal.reason if scan.session.refusal else None,
            records=scan.session.records,
            tool_calls=scan.session.tool_calls,
            exposures=scan.sightings,
        )
        for scan in result.sessions
    ]
    files = [
        SessionResult(
            path=Path(file.scan.path),
            parser=None,
            recognized=False,
            completed=not file.scan.error,
            outcome=Outcome.INCONCLUSIVE if file.scan.error else Outcome.EXPOSURE_OBSERVED,
            reason=Reason.SCAN_INCOMPLETE if file.scan.error else None,
            records=0,
            tool_calls=0,
            exposures=tuple(
                CanaryMatch(match.name, Channel.RESIDUE, file.scan.path, match.line, match.date)
                for match in file.scan.matches
            ),
            store=file.store,
        )
        for file in result.files
        if file.store is not Store.LOGIN
    ]
    return sessions + files


def verify(path: StrPath, *, digest: str | None = None) -> Verification:
    """`lab verify`. Raises EvidenceError, which names the file."""
    from lab.receipts.pair_record import PairRecord
    from lab.verification.evidence import verify_evidence

    verified = verify_evidence(Path(path), digest)
    record = verified.record
    return Verification(
        digest=verified.digest,
        verdict=record.verdict if isinstance(record, PairRecord) else None,
        rederived=verified.rederived,
        evaluation=verified.evaluation,
        recorded_verdict=verified.recorded_verdict if verified.superseded else None,
        not_captured=verified.not_captured,
    )


def _to_path_string(path: StrPath | None) -> str | None:
    return None if path is None else os.fspath(path)
