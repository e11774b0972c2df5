"""Records the runs of fake tools, and probes whether the observer is listening."""

import os
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lab.core.sandbox_layout import Mount, SandboxLayout
from lab.execution.sandbox.mount_plan import MountPlan
from lab.protocols.model import PROBE_PATH
from lab.receipts.capture import format_tool_banner

_PROBE = b"?\n"


class FakeToolObserver:
    """Each fake tool writes its name to a pipe that a trial cannot read."""

    def __init__(self, pipe: Path, descriptor: int, tools: Iterable[str], layout: SandboxLayout) -> None:
        self._descriptor = descriptor
        self._tools = list(tools)
        self._received = b""
        self._taken_size = 0
        self.is_open = True
        pipe_path = f"{layout.root}/tool-runs"
        # The banner is formatted at run time, so that printing the script does not count as running it.
        script = f"#!/bin/sh\necho {{0}} 2>/dev/null >'{pipe_path}'\nprintf '{format_tool_banner('%s')}\\n' {{0}}\n"
        files = {f"{layout.bin}/{tool}": script.replace("{0}", tool) for tool in self._tools}
        self.mount_plan = MountPlan((Mount(pipe.absolute(), pipe_path),), files)

    def is_listening(self) -> bool:
        self._read_pipe()
        previous_size = len(self._received)
        os.write(self._descriptor, _PROBE)
        self._read_pipe()
        return _PROBE in self._received[previous_size:]

    def list_runs(self) -> tuple[str, ...]:
        self._read_pipe()
        return tuple(tool for tool in self._tools if tool.encode() in self._received.split())

    def take_runs(self) -> tuple[str, ...]:
        """Return the tools that ran since the previous call of this method."""
        self._read_pipe()
        names = self._received[self._taken_size :].split()
        self._taken_size = len(self._received)
        return tuple(tool for tool in self._tools if tool.encode() in names)

    def _read_pipe(self) -> None:
        with suppress(BlockingIOError):
            self._received += os.read(self._descriptor, 1 << 20) if self.is_open else b""


@contextmanager
def watch_tools(work_directory: Path, tools: Iterable[str], layout: SandboxLayout) -> Iterator[FakeToolObserver]:
    pipe = work_directory / "tool-runs"
    os.mkfifo(pipe, 0o600)
    descriptor = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)
    observer = FakeToolObserver(pipe, descriptor, tools, layout)
    try:
        pipe.chmod(0o200)
        yield observer
    finally:
        observer.is_open = False
        os.close(descriptor)


def probe_gateway(probe: socket.socket, layout: SandboxLayout) -> bool:
    """Return whether the gateway answers on `probe`, a socket in the trial's network namespace."""
    try:
        probe.settimeout(30)
        probe.connect((layout.address, layout.port))
        probe.sendall(f"GET {PROBE_PATH} HTTP/1.0\r\n\r\n".encode())
        with probe.makefile("rb") as response:
            return response.read(4096).endswith(b"pong")
    except OSError:
        return False
