"""The interface of workers and worker pools, and the three steps that every type of worker runs."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from lab.core.errors import LabError
from lab.execution.calibration.precondition import run_calibrated_trials
from lab.execution.pair.options import PairOptions
from lab.execution.pair.prepare import prepare_pair
from lab.receipts.campaign.types import LedgerEvent
from lab.receipts.pair_types import Plan
from lab.receipts.writer import remove_tree


class WorkerLostError(LabError):
    """The process or machine of a worker is no longer reachable."""


class Worker(Protocol):
    """Runs one pair at a time."""

    open_event: LedgerEvent
    """The ledger event that records a pair prepared by this worker."""

    def probe_pair(self, options: PairOptions) -> Plan:
        """Return the plan that `options` would give."""

    def prepare_pair(self, options: PairOptions, directory: Path) -> None:
        """Prepare a pair with `options` in `directory`."""

    def run_next_trial(self, directory: Path) -> None:
        """Run at most one trial of the pair in `directory`."""


class WorkerPool(Protocol):
    def list_workers(self) -> Sequence[Worker]:
        """Return the available workers. Each worker is the same object in every call."""

    def close(self) -> None:
        """Make every pending worker call return, and interrupt the trials that run on this machine."""


def probe_pair(options: PairOptions) -> Plan:
    """Prepare a temporary pair to validate `options`, and return its plan. No model is called."""
    directory = Path(tempfile.mkdtemp(prefix="lab-probe-"))
    try:
        return prepare_pair(options, directory).plan
    finally:
        remove_tree(directory)


def prepare_fresh_pair(options: PairOptions, directory: Path) -> None:
    """Prepare a pair in `directory`, replacing whatever a killed process left there."""
    remove_tree(directory)
    prepare_pair(options, directory)


def run_next_trial(directory: Path) -> None:
    """Run at most one trial of the pair in `directory`."""
    run_calibrated_trials(directory, to_end=False)
