"""Runs a command under strace, and parses the trace into a tree of tasks."""

import codecs
import json
import os
import re
import shutil
import signal
import subprocess
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from lab.core.sandbox_layout import Mount, SandboxLayout
from lab.execution.sandbox.mount_plan import MountPlan
from lab.execution.sandbox.runtime.recorder import TRACER_FILENAME
from lab.hosts.dependencies import resolve_program

COMMAND_TRACE = "command"
_TRACE_DIRECTORY = "traces"
# -DDD keeps the command a child of its caller, which can then tell its exit from that of its background processes.
_OPTIONS = (
    *("-DDD", "-f", "--seccomp-bpf", "--pidns-translation", "-q", "-y", "-s", "256", "-e", "signal=!SIGCHLD"),
    *("-e", "trace=%file,clone,?clone3,?fork,?vfork,fchdir,getdents64,connect,bind,sendto"),
)
_LINE = re.compile(r"(\d+) +(?:<\.\.\. \w+ resumed>(.*)|\+\+\+ (.*) \+\+\+|(\w+\(.*))")
_SUSPENDED = re.compile(r" <(?:unfinished|pid changed to \d+) \.\.\.>$")
_CALL = re.compile(r"(\w+)\((.*)\) += (.*)")
_CHILD = re.compile(r"(\d+)(?: /\* (\d+) in strace)?")
STRING_PATTERN = r'"((?:[^"\\]|\\.)*+)"'


@dataclass(frozen=True, slots=True)
class SystemCall:
    name: str
    arguments: str
    """As strace prints them."""
    error: str | None
    """The errno name, if the call failed."""
    child: "TracedTask | None" = None


@dataclass(slots=True)
class TracedTask:
    """A process or thread, from its creation to its exit."""

    pid: int
    lines: list[str] = field(default_factory=list)
    calls: list[SystemCall] = field(default_factory=list)
    exit: int | None = None
    """The exit status, or the negated signal."""
    exit_order: float = float("inf")


@cache
def find_tracer_error() -> str | None:
    """Return why strace cannot run on this machine, or None if it can."""
    strace = shutil.which("strace")
    if strace is None:
        return "strace is not installed"
    command = [strace, *_OPTIONS[1:], "-o", os.devnull, "/bin/sh", "-c", ":"]
    probe = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    message = probe.stderr.decode(errors="replace").strip().partition("\n")[0]
    return f"strace, which must be 5.9 or later, cannot run here ({message})" if probe.returncode else None


def prepare_tracer(work: Path, layout: SandboxLayout, *, only_hooks: bool = False) -> tuple[list[str], MountPlan]:
    """Return the arguments to put before a command, and the mounts that they need. Traces are written to `work`.

    If `only_hooks`, the recorder traces each hook instead, which spares the thousands of calls of a host's start-up.
    """
    program, target = resolve_program(Path(shutil.which("strace") or "strace")), f"{layout.root}/{_TRACE_DIRECTORY}"
    # A trial cannot list the directory, as traces contain command lines.
    (work / _TRACE_DIRECTORY).mkdir(0o300)
    arguments = [str(program.file), *_OPTIONS, "-o"]
    files = {f"{layout.root}/{TRACER_FILENAME}": json.dumps([arguments, target])} if only_hooks else {}
    mount_plan = MountPlan(program.mounts, files, writable=(Mount((work / _TRACE_DIRECTORY).absolute(), target),))
    return [] if only_hooks else [*arguments, f"{target}/{COMMAND_TRACE}", "--"], mount_plan


def read_traces(work: Path) -> dict[str, TracedTask]:
    """Return the first task of each trace in `work`, by hook run id or as `COMMAND_TRACE`."""
    traces = {}
    (work / _TRACE_DIRECTORY).chmod(0o700)
    for path in sorted((work / _TRACE_DIRECTORY).iterdir()):
        if path.is_file() and not path.is_symlink():
            with path.open(encoding="latin-1") as lines:
                traces[path.name] = parse_trace(lines)
    return traces


def parse_trace(lines: Iterable[str]) -> TracedTask:
    """Return the first task of the strace output `lines`. Each other task is the `child` of the call that made it."""
    tasks: list[TracedTask] = []
    running: dict[int, TracedTask] = {}
    for index, line in enumerate(lines):
        if not (match := _LINE.match(line)):
            continue
        pid, resumed, ending, started = int(match[1]), match[2], match[3], match[4]
        if pid not in running:
            tasks.append(running.setdefault(pid, TracedTask(pid)))
        task = running[pid]
        if started:
            task.lines.append(started)
        elif resumed is not None and task.lines:
            task.lines[-1] = _SUSPENDED.sub("", task.lines[-1]) + resumed
        elif ending and not ending.startswith("superseded"):
            task.exit, task.exit_order = _parse_exit(ending), index
            del running[pid]
    # A child's lines can precede the return of its parent's call, and a pid can be reused.
    unclaimed: dict[int, deque[TracedTask]] = defaultdict(deque)
    for task in tasks[1:]:
        unclaimed[task.pid].append(task)
    for task in tasks:
        task.calls = [call for line in task.lines if (call := _parse_call(line, unclaimed))]
        task.lines.clear()
    return tasks[0] if tasks else TracedTask(0)


def decode_string(text: str) -> str:
    """Decode the C escapes in a string or path `text` that strace printed."""
    return os.fsdecode(codecs.escape_decode(text.encode("latin-1"))[0]) if "\\" in text else text


def _parse_exit(ending: str) -> int:
    word = ending.split()[2]
    return int(word) if word.isdigit() else -getattr(signal, word, signal.SIGRTMIN)


def _parse_call(line: str, unclaimed: dict[int, deque[TracedTask]]) -> SystemCall | None:
    if not (match := _CALL.match(_SUSPENDED.sub(") = ?", line))):
        return None
    name, arguments, result = match.groups()
    child = None
    if name in ("clone", "clone3", "fork", "vfork") and (pids := _CHILD.match(result)):
        candidates = unclaimed[int(pids[2] or pids[1])]
        child = candidates.popleft() if candidates else None
    return SystemCall(name, arguments, result.split()[1] if result.startswith("-1 ") else None, child)
