"""A parallel `map` over a process pool, for offline work."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from lab.core.errors import LabError

T = TypeVar("T")
R = TypeVar("R")


def get_cpu_count() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def map_in_parallel(function: Callable[[T], R], items: Sequence[T], batch: int = 1) -> Iterator[R]:
    """Apply `function` to `items` on all cores, and yield results or raise errors in the order of `items`.

    A worker gets `batch` items at a time. With fewer than two batches, no process is started.
    """
    worker_count = min(get_cpu_count(), len(items) // batch)
    if worker_count < 2:
        yield from map(function, items)
        return
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    pool = ProcessPoolExecutor(worker_count, initializer=_Worker.set_function, initargs=(function,))
    try:
        yield from pool.map(_Worker.call_function, items, chunksize=batch)
    except BrokenProcessPool:
        raise LabError("A worker process was killed. Check whether the machine is out of memory.") from None
    finally:
        pool.shutdown(cancel_futures=True)


class _Worker:
    """Receives the function once per process, so that its caches are reused for all items."""

    function: Callable[[Any], Any]

    @classmethod
    def set_function(cls, function: Callable[[Any], Any]) -> None:
        cls.function = staticmethod(function)
        for interrupt in (signal.SIGINT, signal.SIGTERM):
            signal.signal(interrupt, signal.SIG_DFL)
        threading.Thread(target=_exit_with_parent, daemon=True).start()

    @classmethod
    def call_function(cls, item: Any) -> Any:
        return cls.function(item)


def _exit_with_parent() -> None:
    from multiprocessing import parent_process

    if parent := parent_process():
        parent.join()
        os._exit(1)
