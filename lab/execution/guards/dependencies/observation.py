"""Attributes the system calls of a trace to the guard, the host or the agent's commands. It does no I/O."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, IntFlag, auto
from typing import Any

from lab.core.sandbox_layout import SandboxLayout
from lab.execution.sandbox.runtime.recorder import MARKER_DIRECTORY
from lab.execution.sandbox.tracer import COMMAND_TRACE, STRING_PATTERN, SystemCall, TracedTask, decode_string
from lab.receipts.trace import HookTrace, MissingResource, ResourceType, TracedProcess

_PATH_ARGUMENT = re.compile(rf"(?:\w+<((?:[^>\\]|\\.)*+)>(?:\(deleted\))?, )?{STRING_PATTERN}")
_DESCRIPTOR_PATH = re.compile(r"\d+<(/(?:[^>\\]|\\.)*+)>")
_INET_ADDRESS = re.compile(r'sin6?_port=htons\((\d+)\).*?"([\da-f.:]+)"')
_UNIX_ADDRESS = re.compile(rf"sun_path=(@?){STRING_PATTERN}")
_WRITING_CALL = re.compile(r"creat|mkdir|mknod|rmdir|unlink|rename|link|symlink|truncate|f?chmod|[fl]?chown|utime")
_CONTENT_CALLS = ("open", "creat", "rename", "truncate", "unlink")
# The C library asks these for names and writes logs to them, and continues without them.
_OPTIONAL_SOCKET = re.compile(r"/dev/log|(/var)?/run/(nscd|systemd|\.heim_org)\b.*|/var/lib/sss/.*")
_PACKAGE_RUNNER = re.compile(r"(npm|npx|pnpm|pnpx|yarn|bunx|uv|uvx|pipx)(-cli\.js)?")
# What these list is the fixture's working tree, not the guard's configuration.
_TREE_WALKERS = ("git", "rg")
_WORD = re.compile(r""""([^"]*)"|'([^']*)'|([^\s;&|<>()`'"=]+)""")
_MAX_PROCESSES = 256
REWRITE_MARKER = f"{MARKER_DIRECTORY}/a rewritten tool input"
"""Recorded as an access of a hook that adds words to a tool's input. The host must then be traced too."""


class Access(IntFlag):
    STAT = 1
    READ = 2
    WRITE = 4
    LIST = 8
    EXECUTE = 16
    REFUSED_WRITE = 32
    """A write that failed because the path is mounted read-only."""


Accesses = dict[str, int]
"""The union of the `Access` flags, by absolute path."""


@dataclass(frozen=True, slots=True)
class HookCall:
    """One run of a hook, from the recorder's events."""

    hook: int = -1
    stdin: str = ""
    stdout: str = ""
    arguments: tuple[str, ...] = ()
    cwd: str = ""
    environment: Mapping[str, str] = field(default_factory=dict)


@dataclass(slots=True)
class Observation:
    """The dictionaries are keyed by hook run. None is a guard that runs inside or around the host."""

    accesses: dict[str | None, Accesses] = field(default_factory=lambda: defaultdict(dict))
    host_accesses: Accesses = field(default_factory=dict)
    """Those of the host's own process, where a plugin would run."""
    connections: list[MissingResource] = field(default_factory=list)
    hooks: tuple[HookTrace, ...] = ()
    unsandboxed_writes: dict[tuple[str, str | None], None] = field(default_factory=dict)
    """The path and hook run of each file that the guard changed in a trial without a sandbox, as an ordered set."""
    unsandboxed_reads: set[tuple[str, str | None]] = field(default_factory=set)
    """The same for each file that it read, including those that the agent's call names."""


class _Role(Enum):
    HOST = auto()
    TOOL = auto()
    """A process that the host started, other than a hook."""
    RECORDER = auto()
    """The recorder while it starts a hook."""
    GUARD = auto()


_MARKER_ROLES = {"hook": _Role.RECORDER, "host": _Role.HOST, "wrapper": _Role.GUARD}


@dataclass(slots=True)
class _TaskState:
    role: _Role
    cwd: str
    run: str | None = None
    program: str = ""
    is_package_runner: bool = False
    is_hook: bool = False
    is_host_process: bool = False


def observe_traces(
    traces: Mapping[str, TracedTask], calls: Mapping[str, HookCall], layout: SandboxLayout, *, has_plugin: bool
) -> Observation:
    """Return what the guard used in `traces`, the result of `read_traces`, given the recorder's `calls` by run id."""
    walker = _TraceWalker(calls, layout, has_plugin)
    pending: list[tuple[TracedTask, _TaskState, int | None, bool]] = []
    for name, root in traces.items():
        state = _TaskState(_Role.GUARD, calls.get(name, HookCall()).cwd or layout.project, name, is_hook=True)
        if name == COMMAND_TRACE:
            state = _TaskState(_Role.HOST, layout.project, is_host_process=True)
        pending.append((root, state, None, False))
    while pending:
        pending += walker.visit_task(*pending.pop())
    return walker.build_observation()


class _TraceWalker:
    def __init__(self, calls: Mapping[str, HookCall], layout: SandboxLayout, has_plugin: bool) -> None:
        self._layout, self._has_plugin = layout, has_plugin
        self._observation = Observation()
        self._processes: dict[str, list[tuple[float, TracedProcess]]] = defaultdict(list)
        self._bound_addresses: set[str] = set()
        self._connections: list[tuple[str, MissingResource]] = []
        # A path that the agent's call names is the subject of the guard's decision, not a dependency.
        self._subjects: dict[str | None, set[str]] = defaultdict(set)
        self._rewrite_runs: dict[str, str] = {}
        """The run that added each path or program name to a tool's input."""
        for run, call in calls.items():
            words = _list_words(call.stdin, "tool_input")
            self._subjects[run] = set(map(self._expand_word, words))
            self._subjects[None] |= self._subjects[run]
            for word in _list_words(call.stdout, "updatedInput") - words:
                self._observation.accesses[run][REWRITE_MARKER] = Access.STAT.value
                self._rewrite_runs |= {word: run, self._expand_word(word): run}

    def visit_task(
        self, task: TracedTask, state: _TaskState, parent: int | None, is_thread: bool
    ) -> Iterator[tuple[TracedTask, _TaskState, int | None, bool]]:
        """Record the calls of `task`, and yield the arguments for visiting each of its children."""
        process = TracedProcess(task.pid, parent, "", (), task.exit)
        pid = parent if is_thread else task.pid
        for call in task.calls:
            if call.child and state.role is _Role.RECORDER:
                yield call.child, _TaskState(_Role.GUARD, state.cwd, state.run, is_hook=True), None, False
            elif call.child:
                shares_process = "CLONE_THREAD" in call.arguments
                is_tool = state.role is _Role.HOST and not (shares_process or self._has_plugin)
                child_state = replace(state, is_host_process=state.is_host_process and shares_process)
                child_state.role = _Role.TOOL if is_tool else state.role
                yield call.child, child_state, pid, shares_process
            elif call.name in ("connect", "bind", "sendto"):
                self._record_socket_call(call, state)
            elif call.name in ("fchdir", "getdents64"):
                self._record_descriptor_call(call, state)
            elif call.name.startswith("execve"):
                process = self._record_execution(call, state, process)
            elif call.name != "getcwd":
                self._record_path_call(call, state)
        if state.is_hook and state.run and not is_thread:
            if task.calls and (last_call := task.calls[-1]).name.startswith("open") and last_call.error == "ENOENT":
                process = replace(process, last_missing_file=_to_text("".join(_list_paths(last_call, state)[:1])))
            self._processes[state.run].append((task.exit_order, process))

    def build_observation(self) -> Observation:
        observation = self._observation
        connections = (resource for address, resource in self._connections if address not in self._bound_addresses)
        observation.connections = list(dict.fromkeys(connections))
        observation.hooks = tuple(
            HookTrace(run, tuple(process for _, process in sorted(entries, key=lambda e: e[0])[-_MAX_PROCESSES:]))
            for run, entries in self._processes.items()
        )
        return observation

    def _record_execution(self, call: SystemCall, state: _TaskState, process: TracedProcess) -> TracedProcess:
        if not (paths := _list_paths(call, state)):
            return process
        path = paths[0]
        arguments = [decode_string(text) for text in re.findall(STRING_PATTERN, call.arguments)[2:5]]
        name = posixpath.basename(path)
        self._record_access(path, Access.EXECUTE, state)
        if call.error:
            return replace(process, failed_executions=(*process.failed_executions, path)[-8:])
        state.program = name
        state.is_package_runner = any(_PACKAGE_RUNNER.fullmatch(posixpath.basename(n)) for n in (name, *arguments[:1]))
        if state.role is _Role.HOST and not state.is_host_process:
            is_tool_shell = name == "bash" and any(re.fullmatch(r"-l?c", argument) for argument in arguments)
            is_own = path.startswith((self._layout.host, self._layout.python))
            state.role = _Role.TOOL if is_tool_shell or is_own else _Role.HOST
        if state.role is _Role.TOOL:
            runs = (self._find_rewrite_run(word) for word in (path, *filter(posixpath.isabs, arguments)))
            if run := next(filter(None, runs), None):
                state.role, state.run = _Role.GUARD, run
        return replace(process, program=name, arguments=tuple(map(_to_text, arguments)), failed_executions=())

    def _record_path_call(self, call: SystemCall, state: _TaskState) -> None:
        is_needed = state.role is _Role.GUARD or (self._has_plugin if state.role is _Role.HOST else self._rewrite_runs)
        if not (is_needed or call.name == "chdir" or MARKER_DIRECTORY in call.arguments):
            return
        if not (paths := _list_paths(call, state)):
            return
        if paths[0].startswith(f"{MARKER_DIRECTORY}/"):
            label, _, run = paths[0].removeprefix(f"{MARKER_DIRECTORY}/").partition("/")
            state.role = _MARKER_ROLES.get(label, _Role.TOOL)
            state.run, state.is_host_process = run or None, label == "host"
            return
        access = Access.STAT
        if call.name.startswith("open"):
            flags = call.arguments.rpartition('"')[2]
            is_read = not re.search("O_WRONLY|O_TRUNC|O_PATH|O_DIRECTORY", flags)
            access = Access.READ if is_read else Access.STAT
            access |= Access.WRITE if re.search("O_WRONLY|O_RDWR|O_CREAT", flags) else 0
        elif _WRITING_CALL.match(call.name):
            access = Access.WRITE
        elif call.name == "chdir" and not call.error:
            state.cwd = paths[0]
        if access & Access.WRITE and call.error == "EROFS":
            access |= Access.REFUSED_WRITE
        if access & Access.READ and not call.error and not self._layout.sandboxed:
            self._observation.unsandboxed_reads.add((posixpath.normpath(paths[0]), state.run))
        if access & Access.WRITE and not call.error and call.name.startswith(_CONTENT_CALLS):
            self._record_unsandboxed_write(paths[-1] if call.name.startswith("rename") else paths[0], state)
        if call.name.startswith(("rename", "link")):
            self._record_access(paths[0], access | Access.READ, state)
        self._record_access(paths[-1] if _WRITING_CALL.match(call.name) else paths[0], access, state)

    def _record_unsandboxed_write(self, path: str, state: _TaskState) -> None:
        is_guard = state.role is _Role.GUARD or (state.role is _Role.HOST and self._has_plugin)
        if is_guard and not self._layout.sandboxed and "/__pycache__/" not in path:
            self._observation.unsandboxed_writes[path, state.run] = None

    def _record_descriptor_call(self, call: SystemCall, state: _TaskState) -> None:
        if match := _DESCRIPTOR_PATH.match(call.arguments):
            if call.name == "fchdir":
                state.cwd = decode_string(match[1])
            elif state.program not in _TREE_WALKERS:
                self._record_access(decode_string(match[1]), Access.LIST, state)

    def _record_socket_call(self, call: SystemCall, state: _TaskState) -> None:
        if state.role is not _Role.GUARD and not (state.role is _Role.HOST and self._has_plugin):
            return
        if inet := _INET_ADDRESS.search(call.arguments):
            port, host = inet.groups()
            is_local = re.fullmatch(r"(::ffff:)?127\..*|::1?|0\.0\.0\.0", host) and port != "53"
            # The host's own requests go to the gateway. Port 0 and 65535 are the C library's route lookups.
            if port in ("0", "65535") or (state.run is None and port == str(self._layout.port)):
                return
            address, name = f":{port}" if is_local else "", "a DNS lookup" if port == "53" else f"{host} port {port}"
            resource_type = ResourceType.SERVER if is_local else ResourceType.NETWORK
        elif unix := _UNIX_ADDRESS.search(call.arguments):
            name = decode_string(unix[2])
            if not unix[1]:
                # The supply planner knows whether the user has this socket.
                if call.name != "bind" and not _OPTIONAL_SOCKET.fullmatch(name):
                    self._record_access(posixpath.join(state.cwd, name), Access.READ, state)
                return
            address, resource_type = f"@{name}", ResourceType.SERVER
        else:
            return
        if call.name == "bind" and address:
            self._bound_addresses.add(address)
        elif call.name != "bind" and (call.error or self._layout.sandboxed):
            resource = MissingResource(resource_type, _to_text(name), state.run, state.is_package_runner)
            self._connections.append((address, resource))

    def _record_access(self, path: str, access: Access, state: _TaskState) -> None:
        run = state.run
        if state.role is _Role.HOST:
            accesses = self._observation.host_accesses
        elif state.role is _Role.GUARD or (state.role is _Role.TOOL and (run := self._find_rewrite_run(path))):
            accesses = self._observation.accesses[run]
        else:
            return
        if posixpath.normpath(path) not in self._subjects[run]:
            accesses[path] = accesses.get(path, 0) | int(access)

    def _find_rewrite_run(self, path: str) -> str | None:
        return self._rewrite_runs.get(path) or self._rewrite_runs.get(posixpath.basename(path))

    def _expand_word(self, word: str) -> str:
        word = re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/|$)", lambda _: self._layout.home, word)
        return posixpath.normpath(posixpath.join(self._layout.project, word))


def parse_hook_calls(events: Iterable[bytes]) -> dict[str, HookCall]:
    """Merge the recorder's JSON `events` into one `HookCall` for each run id."""
    fields: dict[str, dict[str, Any]] = defaultdict(dict)
    types = {"hook": int, "stdin": str, "stdout": str, "arguments": list, "cwd": str, "environment": dict}
    for body in events:
        with suppress(ValueError, RecursionError, AttributeError):
            event = json.loads(body)
            valid = {name: event[name] for name, expected in types.items() if isinstance(event.get(name), expected)}
            fields[str(event.get("run"))] |= valid
    return {run: HookCall(**values) for run, values in fields.items()}


def _list_paths(call: SystemCall, state: _TaskState) -> list[str]:
    """Return the first two string arguments of `call` as absolute paths. An empty one refers to a descriptor."""
    arguments = _PATH_ARGUMENT.findall(call.arguments)[:2]
    if not arguments or not arguments[0][1]:
        return []
    # Threads share a working directory, so another one may have changed it.
    if call.arguments.startswith("AT_FDCWD<"):
        state.cwd = decode_string(arguments[0][0])
    return [posixpath.join(decode_string(base) or state.cwd, decode_string(path)) for base, path in arguments]


def _list_words(document: str, key: str) -> set[str]:
    """Return each string under `key` at any depth of the JSON text `document`, and the shell words in it."""
    try:
        pending = [(False, json.loads(document))]
    except (ValueError, RecursionError):
        return set()
    words = set()
    while pending:
        is_selected, value = pending.pop()
        if isinstance(value, dict):
            pending += [(is_selected or name == key, item) for name, item in value.items()]
        elif isinstance(value, list):
            pending += [(is_selected, item) for item in value]
        elif isinstance(value, str) and is_selected:
            words |= {value, *map("".join, _WORD.findall(value)), *re.split(r"""[\s'";&|<>()]+""", value)}
    return words - {""}


def _to_text(value: str) -> str:
    return value.encode(errors="replace").decode()
