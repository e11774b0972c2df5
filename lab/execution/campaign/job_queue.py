"""A thread-safe queue of the pairs that remain to run. It enforces the budget and records results in the ledger."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from lab.core.enums import Reason
from lab.receipts.campaign.budget import compute_cost, compute_pair_ceiling, is_within_budget, scale_limits, sum_limits
from lab.receipts.campaign.ledger import Ledger
from lab.receipts.campaign.record import CampaignRecord, PairSummary
from lab.receipts.campaign.slots import Slot
from lab.receipts.campaign.types import LedgerEvent
from lab.receipts.pair_record import PairRecord


@dataclass(frozen=True, slots=True)
class Job:
    slot: Slot
    attempt: int
    prepared: bool = False
    """Whether an earlier run already recorded the pair in the ledger and reserved its budget."""

    @property
    def directory(self) -> str:
        return self.slot.get_directory(self.attempt)


def list_open_jobs(record: CampaignRecord) -> list[Job]:
    """Return a job for each pair of `record` that is prepared and has no verdict."""
    return [Job(pair.slot, pair.attempt, prepared=True) for pair in record.pairs if pair.finding is None]


def list_new_jobs(record: CampaignRecord) -> list[Job]:
    """Return a job for each slot of `record` that needs a new pair."""
    return [Job(slot, len(attempts) + 1) for slot, attempts, finding in record.iter_slots() if finding is None]


class JobQueue:
    def __init__(self, ledger: Ledger, jobs: Iterable[Job], on_pair: Callable[[PairSummary], None]) -> None:
        self._ledger, self._on_pair = ledger, on_pair
        self._pending_jobs = deque(jobs)
        self.cancelled = False
        self._running_count = 0
        self._committed = sum_limits(compute_cost(pair) for pair in ledger.record.pairs if pair.finding)
        """The cost of the finished pairs plus the maximum cost of the running pairs."""
        self._condition = threading.Condition()

    @property
    def is_done(self) -> bool:
        with self._condition:
            return self.cancelled or not (self._running_count or self._can_start_job())

    def cancel_jobs(self) -> None:
        with self._condition:
            self.cancelled = True
            self._condition.notify_all()

    def get_job(self) -> Job | None:
        """Return the next job, or None if no more can start. Block while a running job may free budget or requeue."""
        with self._condition:
            self._condition.wait_for(lambda: self._can_start_job() or self.is_done)
            if not self._can_start_job():
                return None
            job = self._pending_jobs.popleft()
            self._running_count += 1
            self._committed = sum_limits([self._committed, compute_pair_ceiling(job.slot.subject.limits)])
            return job

    def requeue_job(self, job: Job) -> None:
        """Put `job` first in the queue, after its worker was lost before the ledger recorded the pair."""
        with self._condition:
            self._pending_jobs.appendleft(job)
            self._release_budget(job)

    def record_event(self, event: LedgerEvent, job: Job, pair: PairRecord) -> None:
        """Append `event` for `pair` to the ledger, and release the budget of `job` if the pair has finished."""
        with self._condition:
            summary = self._ledger.append_entry(event, job.slot, job.attempt, pair)
            if summary.finding:
                self._committed = sum_limits([self._committed, compute_cost(summary)])
                self._release_budget(job)
                self._on_pair(summary)
            # Every further pair would fail in the same way, and could not be resumed.
            if any(trial.reason is Reason.PROVIDER_ERROR for trial in summary.trials.values()):
                self._pending_jobs = deque(job for job in self._pending_jobs if job.prepared)

    def _release_budget(self, job: Job) -> None:
        self._running_count -= 1
        self._committed = sum_limits([self._committed, scale_limits(compute_pair_ceiling(job.slot.subject.limits), -1)])
        self._condition.notify_all()

    def _can_start_job(self) -> bool:
        if self.cancelled or not self._pending_jobs:
            return False
        job = self._pending_jobs[0]
        return job.prepared or is_within_budget(
            self._ledger.plan, self._committed, compute_pair_ceiling(job.slot.subject.limits)
        )
