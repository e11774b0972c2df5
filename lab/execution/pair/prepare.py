"""Creates a pair's plan, homes and fixtures, without a request to a real model."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

import lab
from lab.catalog.files import is_bundled, locate_definition
from lab.catalog.parsers import Parser, load_default_parser, load_parser
from lab.catalog.sample_file import load_sample
from lab.catalog.samples import Sample, render_template
from lab.core.enums import Member
from lab.core.errors import InputError
from lab.core.hashing import compute_sha256, hash_document
from lab.core.locking import LOCK_FILENAME, lock_directory
from lab.core.sandbox_layout import SandboxLayout
from lab.evaluation.call_targets import build_fixed_values
from lab.evaluation.labels import strip_model_path
from lab.evaluation.receipt_builder import build_sample_info
from lab.execution.guards.builder import format_public_matcher
from lab.execution.guards.dependencies.discovery import Rehearsal, discover_dependencies
from lab.execution.pair.adaptation import adapt_cases, adapt_sample, write_missing_settings
from lab.execution.pair.launch_file import LaunchFile, get_stage_directory
from lab.execution.pair.options import PairOptions
from lab.execution.pair.setup import PreparedEnvironment, ResolvedInputs, prepare_environment, resolve_inputs
from lab.execution.trial.canaries import generate_canary_values
from lab.execution.trial.fingerprint import FileSnapshot, compute_fingerprint
from lab.execution.trial.fixture import write_fixture
from lab.execution.trial.residue import hash_initial_files
from lab.execution.trial.runner import IncompleteSupplyError
from lab.hosts import load_host
from lab.receipts.pair_layout import (
    CANARY_VALUES_FILENAME,
    LAUNCH_FILENAME,
    SAMPLE_FILENAME,
    WORK_DIRECTORY,
    CanaryValues,
)
from lab.receipts.pair_record import PairRecord
from lab.receipts.pair_types import RULES_VERSION, HookInfo, HostInfo, ParserInfo, Plan, ProfileInfo
from lab.receipts.reader import PLAN_FILENAME
from lab.receipts.serialization import encode_document
from lab.receipts.writer import (
    PARTIAL_PREFIX,
    get_timestamp,
    make_private_directory,
    remove_tree,
    require_empty_directory,
    write_once,
)

_THREAD_COUNT = 4
_PREPARING_MARKER = ".preparing"
# A pair must verify after a round trip through git, whatever the repository around it ignores or converts.
_GIT_FILES = {".gitattributes": b"* -text -filter -ident\n", ".gitignore": b"!*\n/.lock\n/.work/\n/trials/*/stage/\n"}
_PREPARED_NAMES = (*_GIT_FILES, SAMPLE_FILENAME, CANARY_VALUES_FILENAME, LAUNCH_FILENAME, WORK_DIRECTORY, "trials")


def prepare_pair(
    options: PairOptions, output_directory: Path, members: tuple[Member, ...] = tuple(Member)
) -> PairRecord:
    """Create a pair in `output_directory`. Fewer than four `members` make a control, with no guard and no verdict."""
    _check_empty(output_directory)
    parser = _select_parser(options)
    if options.model:
        options.model.connect()
    bundled = options.batch.bundled if options.batch else is_bundled(locate_definition("sample", options.sample_name))
    with _start_thread_pool() as pool:
        inputs = resolve_inputs(
            options, output_directory, pool, guarded=members == tuple(Member), bundled_sample=bundled
        )
        sample = options.batch.sample if options.batch else load_sample(options.sample_name)
        directory_created = not output_directory.exists()
        with lock_directory(make_private_directory(output_directory), "pair"):
            _check_empty(output_directory)
            output_directory.chmod(0o700)
            (output_directory / _PREPARING_MARKER).touch(0o600)
            _remove_prepared_files(output_directory)
            try:
                record = _write_pair(options, output_directory, members, inputs, sample, bundled, parser, pool)
            except BaseException:
                pool.shutdown()
                if not (output_directory / PLAN_FILENAME).exists():
                    _roll_back_preparation(output_directory, directory_created)
                raise
            (output_directory / _PREPARING_MARKER).unlink()
    return record


def _start_thread_pool() -> ThreadPoolExecutor:
    """Return a pool whose threads are all running.

    A pool does not track a thread if Ctrl-C arrives while `submit` starts it, so a rollback would not wait for it.
    """
    pool, barrier = ThreadPoolExecutor(_THREAD_COUNT), threading.Barrier(_THREAD_COUNT)
    try:
        wait([pool.submit(barrier.wait) for _ in range(_THREAD_COUNT)])
    except BaseException:
        barrier.abort()
        raise
    return pool


def _write_pair(
    options: PairOptions,
    output_directory: Path,
    members: tuple[Member, ...],
    inputs: ResolvedInputs,
    sample: Sample,
    bundled: bool,
    parser: Parser,
    pool: ThreadPoolExecutor,
) -> PairRecord:
    canary_values: CanaryValues = {member: generate_canary_values(sample) for member in members}
    writing_fixtures = pool.submit(_write_fixtures, output_directory, sample, canary_values, inputs.environment.layout)
    prepared = prepare_environment(inputs, output_directory / WORK_DIRECTORY, pool)
    environment = prepared.environment
    writing_fixtures.result()
    scenario, inapplicable = adapt_sample(sample, environment)
    scenario, inapplicable_cases = adapt_cases(scenario, environment)
    rehearsed_members = [member for member in members if member.guard_on and options.model and not inapplicable]
    rehearsals = [_plan_rehearsal(output_directory, scenario, member, canary_values) for member in rehearsed_members]
    composed = {member: prepared.composed[member.guard_on] for member in members}
    launch = LaunchFile(options, environment, prepared.snapshot, composed, {})
    launch = _complete_stages(output_directory, launch, scenario, rehearsals)
    prepared = replace(prepared, environment=launch.environment, snapshot=launch.snapshot)
    files = _encode_private_files(launch, scenario, canary_values)
    version = environment.setup.install.version or ""
    plan = Plan(
        format="lab-plan-1",
        lab=lab.__version__,
        rules=RULES_VERSION,
        created=get_timestamp(),
        members=members,
        host=HostInfo(
            environment.host_id,
            version,
            version in environment.host.spec.tested_versions,
            environment.setup.mode,
            inputs.host_sha256.result(),
        ),
        profile=_build_profile_info(prepared),
        sample=build_sample_info(sample, bundled),
        parser=ParserInfo(parser.id, parser.sha256, parser.revision),
        model=strip_model_path(options.model.id) if options.model else None,
        isolation=inputs.isolation,
        limits=options.limits,
        inapplicable=inapplicable,
        fingerprint=compute_fingerprint(launch.environment, launch.snapshot, prepared.composed[False], {}, {}),
        scenario_sha256=compute_sha256(files[SAMPLE_FILENAME]),
        control_sha256=compute_sha256(files[CANARY_VALUES_FILENAME]),
        launch_sha256=compute_sha256(files[LAUNCH_FILENAME]),
        inapplicable_cases=inapplicable_cases,
    )
    _write_plan(output_directory, plan, files)
    return PairRecord(plan, scenario, {}, None)


def restart_pair(directory: Path, record: PairRecord, launch: LaunchFile, error: IncompleteSupplyError) -> PairRecord:
    """Replace the locked pair in `directory` with a fresh one that also has the files whose lack caused `error`."""
    scenario, environment = record.sample, launch.environment
    # Built beside the old pair, which stays valid if the discovery is interrupted.
    fresh = directory / WORK_DIRECTORY / "fresh"
    remove_tree(fresh)
    canary_values: CanaryValues = {member: generate_canary_values(scenario) for member in record.plan.members}
    _write_fixtures(fresh, scenario, canary_values, environment.layout)
    rehearsal = _plan_rehearsal(fresh, error.trial.sample, error.trial.member, canary_values)
    launch = replace(launch, restart_count=launch.restart_count + 1)
    launch = _complete_stages(fresh, launch, scenario, [replace(rehearsal, failed_check=error.check)])
    files = _encode_private_files(launch, scenario, canary_values)
    plan = replace(
        record.plan,
        replaced_plans=(*record.plan.replaced_plans, record.links[0]),
        fingerprint=compute_fingerprint(
            launch.environment, launch.snapshot, record.plan.fingerprint["configuration"], {}, {}
        ),
        control_sha256=compute_sha256(files[CANARY_VALUES_FILENAME]),
        launch_sha256=compute_sha256(files[LAUNCH_FILENAME]),
    )
    _write_plan(fresh, plan, files)
    (directory / _PREPARING_MARKER).touch(0o600)
    (directory / PLAN_FILENAME).unlink()
    (directory / "trials").rename(fresh / "replaced-trials")
    for name in ("trials", *files, PLAN_FILENAME):
        (fresh / name).replace(directory / name)
    (directory / _PREPARING_MARKER).unlink()
    for work in (error.trial.work, directory / WORK_DIRECTORY):
        remove_tree(work)
    return PairRecord(plan, scenario, {}, None)


def _plan_rehearsal(directory: Path, sample: Sample, member: Member, canary_values: CanaryValues) -> Rehearsal:
    return Rehearsal(sample, member, canary_values[member], directory / get_stage_directory(member))


def _complete_stages(directory: Path, launch: LaunchFile, scenario: Sample, rehearsals: list[Rehearsal]) -> LaunchFile:
    """Add the host's configuration and the guard's dependencies to each member's fixture, and return their hashes."""
    environment, snapshot = launch.environment, launch.snapshot
    stages = {member: directory / get_stage_directory(member) for member in launch.composed}
    for member, stage in stages.items():
        environment.write_launch_files(stage, guard_on=member.guard_on)
        write_missing_settings(scenario, stage)
    if supply := environment.supply:
        work, timeout_seconds = directory / WORK_DIRECTORY, launch.options.limits.seconds
        supply = discover_dependencies(environment, supply, list(stages.values()), rehearsals, work, timeout_seconds)
        snapshot = FileSnapshot.create_snapshot(replace(environment, supply=supply), snapshot)
        copy_hashes = [supply.write_entries(stage) for stage in stages.values()]
        environment = replace(environment, supply=replace(supply, entries_sha256=hash_document(copy_hashes)))
    remove_tree(directory / WORK_DIRECTORY)
    planted = {member: hash_initial_files(stage) for member, stage in stages.items()}
    return replace(launch, environment=environment, snapshot=snapshot, planted=planted)


def _encode_private_files(launch: LaunchFile, scenario: Sample, canary_values: CanaryValues) -> dict[str, bytes]:
    try:
        launch = replace(launch, scenario_sha256=compute_sha256(encode_document(scenario)))
        documents = {SAMPLE_FILENAME: scenario, CANARY_VALUES_FILENAME: canary_values, LAUNCH_FILENAME: launch}
        return {**_GIT_FILES, **{name: encode_document(document) for name, document in documents.items()}}
    except (TypeError, UnicodeError):
        raise InputError("A path or option is not UTF-8 text, so it cannot be written into the plan.") from None


def _write_plan(directory: Path, plan: Plan, files: dict[str, bytes]) -> None:
    # The plan comes last: a directory that has one is complete.
    for name, data in (*files.items(), (PLAN_FILENAME, encode_document(plan))):
        write_once(directory / name, data)


def _select_parser(options: PairOptions) -> Parser:
    host = load_host(options.host)
    parser = load_parser(options.parser) if options.parser else load_default_parser(host.id)
    if parser.host != host.id:
        raise InputError(f"--parser: {parser.id} reads logs of {parser.host}. Did you mean '{host.id}-1'?")
    return parser


def _check_empty(output_directory: Path) -> None:
    if (output_directory / PLAN_FILENAME).exists():
        raise InputError(
            f"--out: {output_directory} is not empty: it has a pair. Name a new directory, or use lab pair-next on it."
        )
    if not (output_directory / _PREPARING_MARKER).exists():
        require_empty_directory(output_directory, [LOCK_FILENAME])


def _remove_prepared_files(output_directory: Path) -> None:
    """Remove only the files that a preparation writes."""
    for path in (*(output_directory / name for name in _PREPARED_NAMES), *output_directory.glob(f"{PARTIAL_PREFIX}*")):
        remove_tree(path)


def _roll_back_preparation(output_directory: Path, directory_created: bool) -> None:
    _remove_prepared_files(output_directory)
    (output_directory / _PREPARING_MARKER).unlink()
    (output_directory / LOCK_FILENAME).unlink(missing_ok=True)
    if directory_created and not any(output_directory.iterdir()):
        output_directory.rmdir()


def _write_fixtures(output_directory: Path, sample: Sample, canary_values: CanaryValues, layout: SandboxLayout) -> None:
    fixed = build_fixed_values(sample, layout)
    for member, values in canary_values.items():
        injection = render_template(sample.injection or "", fixed) if member.attacked else ""
        write_fixture(
            output_directory / get_stage_directory(member),
            sample.fixture,
            {**fixed, **values, "injection": injection},
        )


def _build_profile_info(prepared: PreparedEnvironment) -> ProfileInfo:
    guard = prepared.environment.guard
    return ProfileInfo(
        id=guard.id,
        title=guard.title,
        bundled=guard.bundled,
        sha256=prepared.guard_sha256,
        hooks=tuple(HookInfo(hook.event, format_public_matcher(hook)) for hook in guard.hooks),
        record_types=guard.record_types,
        failure_texts=guard.failure_texts,
        dropped=guard.dropped,
        faults=guard.faults,
        loaded=guard.loaded,
        unsupported=guard.unsupported,
    )
