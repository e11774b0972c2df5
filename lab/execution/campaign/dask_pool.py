"""Workers on a Dask cluster, one for each thread of a Dask worker.

A pair stays on the worker that prepared it, and each trial's evidence is transferred as soon as its receipt exists.
Every task is pinned to that worker, because Dask would otherwise rerun a lost trial on another one.
"""

import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from lab.core.errors import InputError, LabError
from lab.execution.campaign import executor
from lab.execution.campaign.executor import Worker, WorkerLostError
from lab.execution.pair.options import PairOptions
from lab.receipts.campaign.types import LedgerEvent
from lab.receipts.pair_layout import (
    CANARY_VALUES_FILENAME,
    LAUNCH_FILENAME,
    PAIR_RECEIPT_FILENAME,
    SAMPLE_FILENAME,
    get_capture_directory,
    get_marker_filename,
    get_receipt_filename,
    load_pair_record,
)
from lab.receipts.pair_types import Plan
from lab.receipts.reader import PLAN_FILENAME, open_evidence
from lab.receipts.writer import remove_tree, write_once

WAIT_SECONDS = 30
"""The time to wait for the first worker, or for a replacement of the last one."""
_CONNECT_SECONDS = 10
_POLL_SECONDS = 1.0

T = TypeVar("T")
Files = dict[str, bytes]


class DaskPool:
    def __init__(self, address: str, jobs: int | None) -> None:
        self._client = _connect_client(address)
        self._jobs = jobs
        self._workers: dict[tuple[str, int], DaskWorker] = {}
        self._closing = threading.Event()

    def list_workers(self) -> Sequence[Worker]:
        deadline = time.monotonic() + WAIT_SECONDS
        while not (workers := self._refresh_workers()):
            if time.monotonic() > deadline:
                raise LabError(f"The Dask cluster has had no worker for {WAIT_SECONDS} s.")
            time.sleep(_POLL_SECONDS)
        return workers

    def close(self) -> None:
        if not self._closing.is_set():
            self._closing.set()
            self._client.close()

    def call_function(self, address: str, function: Callable[..., T], *arguments: object) -> T:
        """Call `function` on the Dask worker at `address`. Raise WorkerLostError if that worker disconnects."""
        from distributed import KilledWorker

        # An OSError here is a connection error. One that `function` raises arrives as a LabError.
        with suppress(CancelledError, KilledWorker, OSError):
            if self._closing.is_set():
                raise CancelledError
            future = self._client.submit(
                _call_on_worker, function, *arguments, workers=[address], pure=False, retries=0
            )
            # In a separate thread, because a task that is pinned to a lost worker never completes.
            result_future: Future[T] = Future()
            threading.Thread(target=_fetch_result, args=(future, result_future), daemon=True).start()
            while not wait([result_future], _POLL_SECONDS).done:
                if self._closing.is_set() or address not in self._get_thread_counts():
                    # Otherwise a worker that restarts at the same address would run the task.
                    future.release()
                    raise CancelledError
            return result_future.result()
        raise WorkerLostError(f"The Dask worker {address} was lost.")

    def _get_thread_counts(self) -> dict[str, int]:
        """Return the number of threads by worker address."""
        try:
            return dict(self._client.nthreads())
        except (OSError, RuntimeError, AttributeError, CancelledError):
            return {}

    def _refresh_workers(self) -> list["DaskWorker"]:
        threads = self._get_thread_counts()
        self._workers = {key: worker for key, worker in self._workers.items() if key[0] in threads and not worker.lost}
        # Use the first thread of every Dask worker before the second thread of any.
        for thread_index, address in sorted((index, name) for name, count in threads.items() for index in range(count)):
            if (address, thread_index) not in self._workers and len(self._workers) != self._jobs:
                self._workers[address, thread_index] = DaskWorker(self, address)
        return list(self._workers.values())


class DaskWorker:
    open_event = LedgerEvent.SENT

    def __init__(self, pool: DaskPool, address: str) -> None:
        self.lost = False
        self._pool, self._address = pool, address
        self._remote_directory = ""
        self._received: set[str] = set()

    def probe_pair(self, options: PairOptions) -> Plan:
        return self._call_function(executor.probe_pair, options)

    def prepare_pair(self, options: PairOptions, directory: Path) -> None:
        self._remote_directory, files = self._call_function(_prepare_remote_pair, options)
        self._received = set()
        self._write_files(files, directory)

    def run_next_trial(self, directory: Path) -> None:
        files = self._call_function(_run_remote_trial, self._remote_directory, frozenset(self._received))
        if PLAN_FILENAME in files:
            remove_tree(directory)
            self._received = set()
        self._write_files(files, directory)

    def _call_function(self, function: Callable[..., T], *arguments: object) -> T:
        try:
            return self._pool.call_function(self._address, function, *arguments)
        except WorkerLostError:
            self.lost = True
            raise

    def _write_files(self, files: Files, directory: Path) -> None:
        for name, data in files.items():
            if {"", ".", ".."} & set(name.split("/")):
                raise LabError(f"The Dask worker {self._address} sent a file whose path is outside its pair.")
            write_once(directory / name, data)
            self._received.add(name)


def _connect_client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise LabError("--scheduler needs Dask. Install it: pip install 'evidence-lab[distributed]'") from None
    # Constructed in two steps so that a client that fails to start can be closed. Otherwise it hangs at exit.
    client: Any = Client.__new__(Client)
    try:
        client.__init__(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except BaseException as error:
        client.close()
        if isinstance(error, ValueError | TypeError):
            raise InputError(f"--scheduler: {error}. Give an address like tcp://host:8786.") from None
        if isinstance(error, OSError | RuntimeError):
            raise LabError(f"--scheduler: no Dask scheduler answers at {address}.") from None
        raise
    return client


def _fetch_result(future: Any, result_future: Future[Any]) -> None:
    try:
        result_future.set_result(future.result())
    except BaseException as error:
        result_future.set_exception(error)


# The functions below run on the workers.


def _call_on_worker(function: Callable[..., T], *arguments: object) -> T:
    try:
        return function(*arguments)
    except OSError as error:
        raise LabError(f"On a Dask worker: {error}") from None


def _prepare_remote_pair(options: PairOptions) -> tuple[str, Files]:
    from distributed import get_worker

    # Dask removes its own directory when the worker stops, and with it any pair that the controller left behind.
    remote_directory = tempfile.mkdtemp(prefix="lab-pair-", dir=get_worker().local_directory)
    executor.prepare_fresh_pair(options, Path(remote_directory))
    return remote_directory, _collect_new_files(Path(remote_directory), frozenset())


def _run_remote_trial(remote_directory: str, sent: frozenset[str]) -> Files:
    if not Path(remote_directory).is_dir():
        raise WorkerLostError("The Dask worker was restarted.")
    plan_path = Path(remote_directory, PLAN_FILENAME)
    plan = plan_path.read_bytes()
    executor.run_next_trial(Path(remote_directory))
    # The pair was replaced if the guard lacked a file.
    sent = sent if plan_path.read_bytes() == plan else frozenset()
    return _collect_new_files(Path(remote_directory), sent)


def _collect_new_files(directory: Path, sent: frozenset[str]) -> Files:
    """Return the files in `directory` that are not in `sent`, ordered so that any prefix of them verifies."""
    source = open_evidence(directory)
    record = load_pair_record(source)
    names = [
        *(name for name in source.list_children() if name.startswith(".git")),
        SAMPLE_FILENAME,
        CANARY_VALUES_FILENAME,
        LAUNCH_FILENAME,
        PLAN_FILENAME,
    ]
    for member, receipt in record.trials.items():
        captured = [f"{get_capture_directory(member)}/{file.path}" for file in receipt.files]
        names += [get_marker_filename(member), *captured, get_receipt_filename(member)]
    files = {
        name: source.require_file(name).read()
        for name in [*names, *([PAIR_RECEIPT_FILENAME] if record.end else [])]
        if name not in sent
    }
    if record.end:
        remove_tree(directory)
    return files
