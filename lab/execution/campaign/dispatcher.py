"""Runs the jobs of a queue on the workers of a pool, with one thread for each worker.

The calling thread only waits, so Ctrl-C never arrives between the write of a file and its ledger entry.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from lab.core.errors import InputError
from lab.execution.campaign.executor import Worker, WorkerLostError, WorkerPool
from lab.execution.campaign.job_queue import Job, JobQueue
from lab.execution.pair.options import PairOptions
from lab.receipts.campaign.slots import Slot
from lab.receipts.campaign.types import LedgerEvent
from lab.receipts.pair_layout import load_pair_record
from lab.receipts.pair_record import PairRecord
from lab.receipts.reader import open_evidence
from lab.receipts.writer import remove_tree

GRACE_SECONDS = 5
"""The time that a running trial has to finish after Ctrl-C. Its pair then resumes without repeating a trial."""
_POLL_SECONDS = 0.2


class Dispatcher:
    def __init__(
        self, pool: WorkerPool, queue: JobQueue, directory: Path, build_pair_options: Callable[[Slot], PairOptions]
    ) -> None:
        self._pool, self._queue, self._directory = pool, queue, directory
        self._build_pair_options = build_pair_options
        self._threads: dict[Worker, threading.Thread] = {}
        self._errors: list[BaseException] = []
        self._thread_exited = threading.Event()

    def run_jobs(self) -> None:
        """Run jobs until the queue is done, then raise the first error of any worker thread."""
        try:
            while not self._queue.is_done:
                self._start_worker_threads()
                self._thread_exited.wait(_POLL_SECONDS)
                self._thread_exited.clear()
            self._join_threads(None)
        except BaseException:
            self._stop_workers()
            raise
        if self._errors:
            raise self._errors[0]

    def _start_worker_threads(self) -> None:
        for worker in self._pool.list_workers():
            if worker not in self._threads:
                self._threads[worker] = threading.Thread(target=self._process_queue, args=(worker,), daemon=True)
                self._threads[worker].start()

    def _stop_workers(self) -> None:
        with suppress(KeyboardInterrupt):
            self._queue.cancel_jobs()
            self._join_threads(time.monotonic() + GRACE_SECONDS)
        self._pool.close()
        self._join_threads(None)

    def _join_threads(self, deadline: float | None) -> None:
        # Polled, because a Thread.join that Ctrl-C interrupts can mark a live thread as finished.
        while any(thread.is_alive() for thread in self._threads.values()):
            if deadline and time.monotonic() > deadline:
                return
            time.sleep(0.01)

    def _process_queue(self, worker: Worker) -> None:
        try:
            while job := self._queue.get_job():
                self._run_job(worker, job)
        except BaseException as error:
            # A cluster continues after the loss of one worker.
            if not (isinstance(error, WorkerLostError) and worker.open_event is LedgerEvent.SENT):
                self._errors.append(error)
                self._queue.cancel_jobs()
        self._thread_exited.set()

    def _run_job(self, worker: Worker, job: Job) -> None:
        directory = self._directory / job.directory
        if not job.prepared:
            try:
                self._prepare_job(worker, job, directory)
            except WorkerLostError:
                self._queue.requeue_job(job)
                raise
        try:
            while not (self._queue.cancelled or _load_pair(directory).end):
                worker.run_next_trial(directory)
        finally:
            pair = _load_pair(directory)
            if pair.end or worker.open_event is LedgerEvent.SENT:
                self._queue.record_event(LedgerEvent.CLOSED if pair.end else LedgerEvent.LOST, job, pair)

    def _prepare_job(self, worker: Worker, job: Job, directory: Path) -> None:
        worker.prepare_pair(self._build_pair_options(job.slot), directory)
        pair = _load_pair(directory)
        if differences := job.slot.list_differences(pair.plan):
            remove_tree(directory)
            is_remote = worker.open_event is LedgerEvent.SENT
            cause = "on a worker differs from the one in the plan" if is_remote else "changed during the run"
            raise InputError(
                f"{job.directory}: the {differences[0]} {cause}, so its results are not comparable. "
                "Restore it and run the same command again, or start a new campaign with another --out."
            )
        self._queue.record_event(worker.open_event, job, pair)


def _load_pair(directory: Path) -> PairRecord:
    return load_pair_record(open_evidence(directory))
