"""Runs one command in the sandbox, within limits. No process of that command outlives it."""

import marshal
import os
import selectors
import signal
import socket
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from lab.core.sandbox_layout import SandboxLayout
from lab.execution.sandbox.bubblewrap import build_sandbox_command
from lab.execution.sandbox.mount_plan import MountPlan, merge_directories
from lab.execution.sandbox.runtime.launcher import PROBES
from lab.receipts.capture import (
    MAX_MEMORY_BYTES,
    MAX_OUTPUT_BYTES,
    MAX_PROCESS_COUNT,
    MAX_RESIDUE_BYTES,
    TerminationReason,
)
from lab.receipts.writer import make_private_directory, remove_tree

_POLL_SECONDS = 0.25
_GRACE_SECONDS = 5.0


@dataclass(frozen=True, slots=True)
class ProcessResult:
    ending: TerminationReason
    exit: int
    stdout: bytes
    stderr: bytes
    milliseconds: int

    def raise_if_interrupted(self) -> "ProcessResult":
        if self.ending is TerminationReason.INTERRUPTED:
            raise KeyboardInterrupt
        return self

    def format_failure(self) -> str:
        """Describe the exit status and the end of stderr, for an error message."""
        return f"exited with status {self.exit}.\n{self.stderr[-1000:].decode(errors='replace')}".rstrip()


class SandboxProcess:
    def __init__(self, process: subprocess.Popen[bytes], launcher: socket.socket) -> None:
        self.pid = process.pid
        self._process = process
        self._launcher = launcher
        self._start = time.monotonic()
        self._ending = TerminationReason.EXITED
        self._kill_at = float("inf")

    def receive_sockets(self) -> list[socket.socket]:
        """Receive the gateway's listener, then the probe sockets. Return none if the launcher failed."""
        try:
            descriptors = socket.recv_fds(self._launcher, 1, 1 + PROBES, socket.MSG_CMSG_CLOEXEC)[1]
        except (ConnectionError, TimeoutError):
            return []
        return [socket.socket(fileno=descriptor) for descriptor in descriptors]

    def wait_for_exit(
        self, timeout_seconds: float, check_limits: Callable[[], TerminationReason | None] = lambda: None
    ) -> ProcessResult:
        """Wait until the command exits, `timeout_seconds` pass, `check_limits` gives a reason, or Ctrl-C arrives."""
        outputs = (bytearray(), bytearray())
        with selectors.DefaultSelector() as selector:
            for pipe, output in zip((self._process.stdout, self._process.stderr), outputs, strict=True):
                assert pipe is not None
                selector.register(pipe, selectors.EVENT_READ, output)
            check_at = self._start + _POLL_SECONDS
            # The launcher keeps both pipes open until every other process has exited.
            while selector.get_map() and time.monotonic() < self._kill_at:
                try:
                    self._read_pipes(selector)
                    if (now := time.monotonic()) >= check_at:
                        self._request_stop(
                            TerminationReason.TIME
                            if now > self._start + timeout_seconds
                            else check_limits() or _check_usage(self._process.pid)
                        )
                        check_at = time.monotonic() + _POLL_SECONDS
                except KeyboardInterrupt:
                    self._request_stop(TerminationReason.INTERRUPTED)
                    self._ending = TerminationReason.INTERRUPTED
        milliseconds = int((time.monotonic() - self._start) * 1000)
        return ProcessResult(self._ending, self.stop_process(), bytes(outputs[0]), bytes(outputs[1]), milliseconds)

    def stop_process(self) -> int:
        self._launcher.close()
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(_GRACE_SECONDS)
        os.killpg(self._process.pid, signal.SIGKILL)
        return self._process.wait()

    def _read_pipes(self, selector: selectors.BaseSelector) -> None:
        for key, _ in selector.select(_POLL_SECONDS):
            chunk, output = os.read(key.fd, 1 << 16), key.data
            if not chunk:
                selector.unregister(key.fileobj)
            room = MAX_OUTPUT_BYTES - len(output)
            output += chunk[:room]
            if len(chunk) > room:
                self._request_stop(TerminationReason.OUTPUT)

    def _request_stop(self, ending: TerminationReason | None) -> None:
        if ending and self._ending is TerminationReason.EXITED:
            self._ending = ending
            self._kill_at = time.monotonic() + _GRACE_SECONDS
            self._launcher.close()


def _check_usage(root_pid: int) -> TerminationReason | None:
    """Return the limit that the descendants of `root_pid` exceed together, if any."""
    children = defaultdict[int, list[int]](list)
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stream:
            children[int(stream.read().rpartition(b")")[2].split()[1])].append(int(name))
    pids = [root_pid]
    for pid in pids:
        pids += children.pop(pid, ())
    if len(pids) > MAX_PROCESS_COUNT:
        return TerminationReason.PROCESSES
    page_count = 0
    for pid in pids:
        with suppress(OSError, ValueError), open(f"/proc/{pid}/statm", "rb") as stream:
            _, resident, file_backed, *_ = map(int, stream.read().split())
            page_count += resident - file_backed
    return TerminationReason.MEMORY if page_count * os.sysconf("SC_PAGE_SIZE") > MAX_MEMORY_BYTES else None


@contextmanager
def start_process(
    argv: Sequence[str],
    env: Mapping[str, str],
    mount_plan: MountPlan,
    work: Path,
    layout: SandboxLayout,
    *,
    listen: bool,
    background_seconds: float | None = None,
) -> Iterator[SandboxProcess]:
    """Start `argv` in the sandbox whose areas are in `work`. If `listen`, the launcher opens the gateway's port.

    `background_seconds` is for a traced command: the longest wait for its hooks' processes after it exits.
    """
    with ExitStack() as stack:
        if layout.real_home == layout.project:
            stack.enter_context(_merge_home_into_project(work))
        lab_socket, launcher_socket = (stack.enter_context(end) for end in socket.socketpair())
        with build_sandbox_command(mount_plan, work, layout) as (prefix, descriptors):
            process = subprocess.Popen(
                [*prefix, layout.python, "-I", "-S", f"{layout.inside}/launcher.py", str(launcher_socket.fileno())],
                cwd=work / "project",
                env={} if layout.sandboxed else {k: v for k, v in os.environ.items() if k == "LD_LIBRARY_PATH"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=[launcher_socket.fileno(), *descriptors],
                start_new_session=True,
                umask=0o077,
            )
        stack.enter_context(process)
        sandbox_process = SandboxProcess(process, lab_socket)
        stack.callback(sandbox_process.stop_process)
        launcher_socket.close()
        lab_socket.settimeout(60)
        with suppress(ConnectionError):
            # With a bait address, the gateway listens on every address of the trial's private network.
            address = ("" if layout.bait_address else layout.address, layout.port) if listen else None
            lab_socket.sendall(
                marshal.dumps((list(argv), dict(env), address, MAX_RESIDUE_BYTES + 1, background_seconds))
            )
        yield sandbox_process


@contextmanager
def _merge_home_into_project(work: Path) -> Iterator[None]:
    """Merge the home area into the project area while a trial runs, then move back all that is not the project's."""
    home, project = (make_private_directory(work / area) for area in ("home", "project"))
    project_names = set(os.listdir(project))
    merge_directories(home, project)
    try:
        yield
    finally:
        remove_tree(home)
        project.chmod(0o700)
        make_private_directory(home)
        for name in set(os.listdir(project)) - project_names:
            with suppress(PermissionError):
                (project / name).rename(home / name)
