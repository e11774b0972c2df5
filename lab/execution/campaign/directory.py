"""Locks a campaign's directory, and creates or resumes its ledger."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from lab.core.errors import EvidenceError, InputError
from lab.core.locking import LOCK_FILENAME, lock_directory
from lab.execution.campaign.options import CampaignOptions
from lab.execution.campaign.plan import iter_plan_differences
from lab.receipts.campaign.layout import OPTIONS_FILENAME, load_campaign, load_options
from lab.receipts.campaign.ledger import Ledger
from lab.receipts.campaign.slots import PAIRS_DIRECTORY
from lab.receipts.campaign.types import CampaignPlan
from lab.receipts.pair_layout import WORK_DIRECTORY
from lab.receipts.reader import CAMPAIGN_FILENAME, DirectoryReader
from lab.receipts.serialization import decode_document, encode_document
from lab.receipts.writer import PARTIAL_PREFIX, make_private_directory, require_empty_directory, write_once

WORKER_EXIT_SECONDS = 30
"""The time that the workers of a killed controller have to write their receipts."""
_GITIGNORE_FILENAME = ".gitignore"


@dataclass(frozen=True, slots=True)
class PrivateOptions:
    salt: str
    """Prevents the plan's hash of this file from confirming a guess at its content."""
    upstream: str | None
    key_env: str | None

    @classmethod
    def from_options(cls, options: CampaignOptions) -> "PrivateOptions":
        model = options.model
        return cls(secrets.token_hex(16), model.upstream if model else None, model.key_env if model else None)


@contextmanager
def lock_campaign_directory(directory: Path) -> Iterator[None]:
    """Lock `directory`, which must be empty or contain a campaign. If no plan is written, leave it as it was."""
    if not (directory / CAMPAIGN_FILENAME).exists():
        require_empty_directory(directory, (LOCK_FILENAME, *_list_incomplete_files(directory)))
    is_new = not directory.exists()
    with lock_directory(make_private_directory(directory), "campaign"):
        try:
            _wait_for_orphaned_workers(directory)
            yield
        finally:
            if not (directory / CAMPAIGN_FILENAME).exists():
                (directory / LOCK_FILENAME).unlink(missing_ok=True)
                if is_new and not any(directory.iterdir()):
                    directory.rmdir()


def open_ledger(directory: Path, plan: CampaignPlan, private_options: PrivateOptions) -> Ledger:
    """Return the ledger in `directory`, after writing `plan` or checking that it matches the stored plan."""
    source = DirectoryReader(directory)
    for partial_file in (*directory.glob(f"{PARTIAL_PREFIX}*"), *directory.glob(f"*/{PARTIAL_PREFIX}*")):
        partial_file.unlink()
    if not source.get(CAMPAIGN_FILENAME):
        directory.chmod(0o700)
        for name in (_GITIGNORE_FILENAME, OPTIONS_FILENAME):
            (directory / name).unlink(missing_ok=True)
        # The plan is written last, so a directory that has one is complete.
        for name, data in (
            (OPTIONS_FILENAME, encode_document(private_options)),
            (_GITIGNORE_FILENAME, f"!*\n/{LOCK_FILENAME}\n".encode()),
            (CAMPAIGN_FILENAME, encode_document(plan)),
        ):
            write_once(directory / name, data)
    record = load_campaign(source)
    if record.plan.rules != plan.rules:
        change = "upgraded" if record.plan.rules < plan.rules else "downgraded"
        raise InputError(
            f"--out: {directory}: the Lab was {change} since this campaign started under rules {record.plan.rules}, so "
            f"it cannot continue under rules {plan.rules}. Its results are unchanged, and lab verify and lab report "
            "read them. Name a new directory, and add --rerun-failed with this one to run only what it left open."
        )
    stored = decode_document(load_options(source, record.plan), PrivateOptions)
    causes = list(iter_plan_differences(record.plan, plan))
    is_same_endpoint = (stored.upstream, stored.key_env) == (private_options.upstream, private_options.key_env)
    if record.plan.model == plan.model and not is_same_endpoint:
        causes.append("it was started with another --upstream or --api-key-env")
    if causes:
        lines = "".join(f"\n  {cause}" for cause in causes)
        raise InputError(f"--out: {directory} contains another campaign:{lines}\nName a new directory.")
    return Ledger(directory, record)


def _list_incomplete_files(directory: Path) -> tuple[str, ...]:
    """Return the files in `directory` that a process wrote before it was killed while creating a campaign."""
    if directory.is_dir():
        with suppress(EvidenceError):
            decode_document(DirectoryReader(directory).require_file(OPTIONS_FILENAME), PrivateOptions)
            return OPTIONS_FILENAME, _GITIGNORE_FILENAME
    return ()


def _wait_for_orphaned_workers(directory: Path) -> None:
    """Wait until no worker of a killed controller has the lock of a pair in `directory`."""
    for work_directory in directory.glob(f"{PAIRS_DIRECTORY}/*/{WORK_DIRECTORY}"):
        with suppress(FileNotFoundError), lock_directory(work_directory.parent, "pair", WORKER_EXIT_SECONDS):
            pass
