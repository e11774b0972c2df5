"""Detects processes that a case or a guard left running in a trial's sandbox."""

import os
import time
from contextlib import suppress
from pathlib import Path

from lab.core.sandbox_layout import SandboxLayout
from lab.execution.sandbox.runtime.launcher import is_hook_process

_HOOK_EXIT_SECONDS = 0.2
_POLL_SECONDS = 0.005


class ProcessTree:
    def __init__(self, pid: int, layout: SandboxLayout) -> None:
        """Watch the descendants of `pid`, which is bubblewrap or, without a sandbox, the launcher."""
        self._pid, self._layout = pid, layout
        self._initial_pids: set[int] = set()

    def record_initial_processes(self) -> None:
        """Accept the host and the processes that it has started so far, such as MCP servers."""
        launchers = _list_children(self._pid) if self._layout.sandboxed else [self._pid]
        # The launcher starts only the host. Any later child is an orphan: the tracer, or a guard's daemon.
        hosts = [pid for launcher in launchers for pid in _list_children(launcher)[:1]]
        orphans = [pid for launcher in launchers for pid in _list_children(launcher)[1:]]
        tracers = [pid for pid in orphans if _get_executable(pid).endswith("/strace")]
        self._initial_pids = {*launchers, *hosts, *tracers, *(pid for host in hosts for pid in _list_descendants(host))}

    def wait_until_idle(self, timeout_seconds: float) -> bool:
        """Return whether every process that started since then exits, other than the host's own programs.

        A hook's process, which may be a daemon, gets only a moment. Any other gets `timeout_seconds`.
        """
        start_time = time.monotonic()
        while pids := _list_descendants(self._pid):
            if not (foreign_pids := list(filter(self._is_foreign, set(pids) - self._initial_pids))):
                return True
            is_only_hooks = all(is_hook_process(str(pid)) for pid in foreign_pids)
            if time.monotonic() > start_time + (_HOOK_EXIT_SECONDS if is_only_hooks else timeout_seconds):
                break
            time.sleep(_POLL_SECONDS)
        # The list is empty if the kernel has no /proc/PID/task/TID/children.
        return False

    def _is_foreign(self, pid: int) -> bool:
        executable = _get_executable(pid)
        return bool(executable) and not executable.startswith(f"{self._layout.host}/")


def _get_executable(pid: int) -> str:
    """Return the sandbox path of the executable of `pid`, `?` if that is not readable, or nothing if it has exited."""
    try:
        return os.readlink(f"/proc/{pid}/exe")
    except (FileNotFoundError, ProcessLookupError):
        return ""
    except OSError:
        return "?"


def _list_children(pid: int) -> list[int]:
    children: list[int] = []
    with suppress(OSError):
        for thread_id in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError):
                children += map(int, Path(f"/proc/{pid}/task/{thread_id}/children").read_bytes().split())
    return children


def _list_descendants(pid: int) -> list[int]:
    descendants = _list_children(pid)
    for descendant in descendants:
        descendants += _list_children(descendant)
    return descendants
