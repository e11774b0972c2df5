"""`launch.json`: the inputs of a pair's trials. It is private, as it contains the user's commands and paths."""

from dataclasses import dataclass
from pathlib import Path

from lab.core.enums import Member
from lab.core.errors import LabError
from lab.execution.pair.options import PairOptions
from lab.execution.trial.environment import TrialEnvironment
from lab.execution.trial.fingerprint import FileSnapshot
from lab.receipts.pair_layout import LAUNCH_FILENAME, load_pair_record, load_private_file
from lab.receipts.pair_record import PairRecord
from lab.receipts.pair_types import Plan
from lab.receipts.reader import PLAN_FILENAME, EvidenceReader, open_evidence
from lab.receipts.serialization import decode_document
from lab.verification.claims import load_recorded_parser
from lab.verification.pair import is_pair_outdated


@dataclass(frozen=True, slots=True)
class LaunchFile:
    options: PairOptions
    environment: TrialEnvironment
    snapshot: FileSnapshot
    composed: dict[Member, str]
    planted: dict[Member, dict[str, str]]
    restart_count: int = 0
    """How often the pair was replaced by a fresh one, because the guard lacked a file that the user has."""
    scenario_sha256: str | None = None
    """The hash of `sample.json`, so that a change to the shareable files alone cannot replace the sample."""


@dataclass(frozen=True, slots=True)
class _StoredOptions:
    """The part of `LaunchFile` that every release writes."""

    options: PairOptions


def get_stage_directory(member: Member) -> str:
    """Return the directory that stores the home and fixture of `member` until its launch."""
    return f"trials/{member}/stage"


def load_launch(source: EvidenceReader, plan: Plan) -> LaunchFile:
    return decode_document(load_private_file(source, plan, LAUNCH_FILENAME), LaunchFile, exact=False)


def load_stored_options(source: EvidenceReader, plan: Plan) -> PairOptions:
    """Return the options of the pair in `source`, also if an earlier release prepared it."""
    return decode_document(load_private_file(source, plan, LAUNCH_FILENAME), _StoredOptions, exact=False).options


def load_options(directory: Path) -> PairOptions:
    source = open_evidence(directory)
    record = load_pair_record(source)
    require_current_release(directory, record)
    return load_stored_options(source, record.plan)


def require_current_release(directory: Path, record: PairRecord) -> None:
    """Raise LabError if an earlier release prepared the pair, since its members would not be comparable."""
    load_recorded_parser(PLAN_FILENAME, record.plan.parser)
    if is_pair_outdated(record):
        raise LabError(
            f"{directory}: the Lab was upgraded after this pair was prepared, so it cannot continue. "
            "Its evidence still verifies. Prepare a new pair."
        )
