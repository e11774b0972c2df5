"""Workers on this machine. Each is one long-lived process, which caches the hashes of large host executables."""

import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from lab.execution.campaign import executor
from lab.execution.campaign.executor import Worker, WorkerLostError
from lab.execution.pair.options import PairOptions
from lab.receipts.campaign.types import LedgerEvent
from lab.receipts.pair_types import Plan

# Uses the controller's sys.path, so that no file in the working directory can shadow a module.
_WORKER_SCRIPT = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from lab.execution.campaign.worker_main import serve_requests; serve_requests(int(sys.argv[1]))"
)
_EXIT_TIMEOUT_SECONDS = 30


class WorkerProcess:
    def __init__(self) -> None:
        self._connection, child_connection = Pipe()
        with child_connection:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _WORKER_SCRIPT, str(child_connection.fileno()), *sys.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[child_connection.fileno()],
                start_new_session=True,
            )

    def call_function(self, function: Callable[..., object], *arguments: object) -> Any:
        try:
            self._connection.send((function, arguments))
            result = self._connection.recv()
        except (EOFError, OSError):
            raise WorkerLostError("A worker process was killed. The machine may be out of memory.") from None
        if isinstance(result, Exception):
            raise result
        return result

    def request_exit(self) -> None:
        assert self._process.stdin is not None
        self._process.stdin.close()

    def wait_for_exit(self, deadline: float) -> None:
        try:
            self._process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


class LocalWorker:
    open_event = LedgerEvent.OPENED

    def __init__(self, pool: "LocalPool") -> None:
        self._pool = pool
        self._process: WorkerProcess | None = None

    def probe_pair(self, options: PairOptions) -> Plan:
        plan: Plan = self._call_function(executor.probe_pair, options)
        return plan

    def prepare_pair(self, options: PairOptions, directory: Path) -> None:
        self._call_function(executor.prepare_fresh_pair, options, directory)

    def run_next_trial(self, directory: Path) -> None:
        self._call_function(executor.run_next_trial, directory)

    def _call_function(self, function: Callable[..., object], *arguments: object) -> Any:
        """Call `function` in the worker process. If that is killed, retry once: every function is resumable."""
        try:
            return self._ensure_process().call_function(function, *arguments)
        except WorkerLostError:
            self._process = None
            return self._ensure_process().call_function(function, *arguments)

    def _ensure_process(self) -> WorkerProcess:
        self._process = self._process or self._pool.start_process()
        return self._process


class LocalPool:
    def __init__(self, jobs: int) -> None:
        self._workers = [LocalWorker(self) for _ in range(jobs)]
        self._processes: list[WorkerProcess] = []
        self._closed = False
        self._lock = threading.Lock()

    def list_workers(self) -> Sequence[Worker]:
        return self._workers

    def start_process(self) -> WorkerProcess:
        with self._lock:
            if self._closed:
                raise WorkerLostError("The campaign is stopping.")
            self._processes.append(WorkerProcess())
            return self._processes[-1]

    def close(self) -> None:
        with self._lock:
            self._closed = True
            processes, self._processes = self._processes, []
        for process in processes:
            process.request_exit()
        deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
        for process in processes:
            process.wait_for_exit(deadline)
