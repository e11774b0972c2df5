"""Require a passed calibration of this Lab, host executable and host mode before a real model is called."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import lab
from lab.catalog.files import DATA_DIRECTORY
from lab.core.enums import Member
from lab.core.errors import LabError
from lab.core.hashing import hash_document
from lab.core.home import get_cache_directory
from lab.execution.pair.launch_file import load_options
from lab.execution.pair.runner import run_pending_trials
from lab.execution.trial.file_state import hash_contents
from lab.receipts.calibration import CalibrationRecord
from lab.receipts.pair_layout import load_pair_record
from lab.receipts.pair_record import PairRecord
from lab.receipts.pair_types import HostInfo, Isolation, Plan
from lab.receipts.reader import PLAN_FILENAME, DirectoryReader
from lab.receipts.serialization import encode_document, to_builtins
from lab.receipts.writer import make_private_directory, remove_tree, write_once

if TYPE_CHECKING:
    from filelock import BaseFileLock

_DATA_DIRECTORIES = ("parsers", "profiles", "receipts", "samples")


def run_calibrated_trials(
    directory: Path,
    *,
    to_end: bool,
    on_launch: Callable[[Member], None] | None = None,
    on_calibrate: Callable[[], None] | None = None,
) -> PairRecord:
    """Run the pending trials in `directory`. If the controls must run first, call `on_calibrate` before them."""
    if (directory / PLAN_FILENAME).is_file():
        record = load_pair_record(DirectoryReader(directory))
        if record.plan.model is not None and record.next_member and not record.plan.inapplicable:
            _require_calibration(directory, record.plan, on_calibrate)
    return run_pending_trials(directory, to_end=to_end, on_launch=on_launch)


def store_calibration(receipt: CalibrationRecord) -> None:
    """Cache `receipt` if it passed. Otherwise remove the cached receipt of the same host."""
    with _lock_cache_entry(_get_cache_path(receipt.host, receipt.isolation)):
        _write_result(receipt)


def _require_calibration(directory: Path, plan: Plan, on_calibrate: Callable[[], None] | None) -> None:
    from lab.execution.calibration.runner import run_controls

    cache_path = _get_cache_path(plan.host, plan.isolation)
    with _lock_cache_entry(cache_path):
        if _get_receipt_path(cache_path).is_file():
            return
        options = load_options(directory)
        if options.model:
            options.model.connect()  # A missing key is reported at once, not after the controls.
        if options.host_path:
            # The pair may have been prepared in another working directory.
            options = replace(options, host_path=os.path.join(options.guard.cwd, os.path.expanduser(options.host_path)))
        if on_calibrate:
            on_calibrate()
        remove_tree(cache_path)
        receipt = run_controls(options, cache_path)
        if _get_cache_path(receipt.host, receipt.isolation) != cache_path:
            raise LabError("The host or its sandbox has changed since this pair was prepared. Prepare a new pair.")
        _write_result(receipt)
    if not receipt.passed:
        lines = [f"The instrument controls failed on {plan.host.id}, so no model was called.", *receipt.faults]
        raise LabError("\n  ".join(lines) + f"\nTheir evidence is in {cache_path}")


def _write_result(receipt: CalibrationRecord) -> None:
    receipt_path = _get_receipt_path(_get_cache_path(receipt.host, receipt.isolation))
    receipt_path.unlink(missing_ok=True)
    if receipt.passed:
        write_once(receipt_path, encode_document(receipt))


def _get_cache_path(host: HostInfo, isolation: Isolation) -> Path:
    """Return the directory for an automatic calibration, named by a hash of everything that its result depends on."""
    key = hash_document([_hash_lab_files(), to_builtins(host), isolation is Isolation.BUBBLEWRAP])
    return get_cache_directory() / "calibrations" / key[:32]


def _get_receipt_path(cache_path: Path) -> Path:
    return cache_path.with_suffix(".json")


def _lock_cache_entry(cache_path: Path) -> "BaseFileLock":
    from filelock import FileLock

    make_private_directory(cache_path.parent)
    return FileLock(cache_path.with_suffix(".lock"), mode=0o600)


@cache
def _hash_lab_files() -> str:
    return hash_contents([Path(lab.__file__).parent, *(DATA_DIRECTORY / name for name in _DATA_DIRECTORIES)])
