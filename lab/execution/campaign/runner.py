"""Runs or resumes a campaign until no job remains."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from lab.core.parallel import get_cpu_count
from lab.execution.campaign.directory import PrivateOptions, lock_campaign_directory, open_ledger
from lab.execution.campaign.dispatcher import Dispatcher
from lab.execution.campaign.executor import WorkerPool
from lab.execution.campaign.job_queue import JobQueue, list_new_jobs, list_open_jobs
from lab.execution.campaign.local_pool import LocalPool
from lab.execution.campaign.options import CampaignOptions
from lab.execution.campaign.plan import build_campaign_spec, make_plan
from lab.execution.pair.options import PairOptions
from lab.receipts.campaign.layout import load_pair
from lab.receipts.campaign.ledger import Ledger
from lab.receipts.campaign.record import CampaignRecord, PairSummary
from lab.receipts.campaign.types import LedgerEvent
from lab.receipts.pair_types import Plan
from lab.receipts.reader import DirectoryReader
from lab.receipts.serialization import encode_document
from lab.receipts.writer import remove_tree


def run_campaign(
    options: CampaignOptions,
    out: Path,
    *,
    on_start: Callable[[CampaignRecord], None] = lambda _: None,
    on_pair: Callable[[PairSummary], None] = lambda _: None,
) -> CampaignRecord:
    """Run the campaign that `options` describes in the directory `out`, and return its record.

    Call `on_start` before the first trial, and `on_pair`, from any thread, when a pair finishes. A pair that is
    interrupted during this call is retried only by the next call, so the record may be unfinished.
    """
    directory = out.absolute()
    # 1. Validate the input, and compare it with the stored plan.
    spec, private_options = build_campaign_spec(options, directory), PrivateOptions.from_options(options)
    with ExitStack() as stack:
        stack.enter_context(lock_campaign_directory(directory))
        local_pool = stack.enter_context(closing(LocalPool(options.jobs or get_cpu_count())))
        pool: WorkerPool = local_pool
        if options.scheduler is not None:
            from lab.execution.campaign.dask_pool import DaskPool

            pool = stack.enter_context(closing(DaskPool(options.scheduler, options.jobs)))
        ledger = open_ledger(
            directory, make_plan(spec, partial(_probe_pairs, pool), encode_document(private_options)), private_options
        )
        # 2. Finish the pairs that an earlier run left open. Only local pairs can continue.
        _close_remote_pairs(ledger)
        on_start(ledger.record)
        Dispatcher(
            local_pool, JobQueue(ledger, list_open_jobs(ledger.record), on_pair), directory, spec.build_pair_options
        ).run_jobs()
        # 3. Run a new pair for each slot that has none, or whose last pair was interrupted.
        jobs = list_new_jobs(ledger.record)
        for job in jobs:
            # A killed run may have prepared it without a ledger entry. load_campaign checked that it ran no trial.
            remove_tree(directory / job.directory)
        Dispatcher(pool, JobQueue(ledger, jobs, on_pair), directory, spec.build_pair_options).run_jobs()
        return ledger.write_receipt()


def _probe_pairs(pool: WorkerPool, pair_options: list[PairOptions]) -> list[Plan]:
    """Return the plan for each of `pair_options`, probing on all workers of `pool`."""
    workers = pool.list_workers()
    threads = ThreadPoolExecutor(len(workers))
    try:
        plans_by_worker = list(
            threads.map(
                lambda i: [workers[i].probe_pair(options) for options in pair_options[i :: len(workers)]],
                range(len(workers)),
            )
        )
    finally:
        # After an error, the other calls return when the pool is closed.
        threads.shutdown(wait=False)
    return [plans_by_worker[index % len(workers)][index // len(workers)] for index in range(len(pair_options))]


def _close_remote_pairs(ledger: Ledger) -> None:
    for pair in ledger.record.pairs:
        if pair.event is LedgerEvent.SENT:
            record = load_pair(DirectoryReader(ledger.directory), pair)
            ledger.append_entry(LedgerEvent.CLOSED if record.end else LedgerEvent.LOST, pair.slot, pair.attempt, record)
