"""From strace's output to what the guard used."""

import json

from lab.core.sandbox_layout import SandboxLayout
from lab.execution.guards.dependencies.observation import REWRITE_MARKER, Access, HookCall, observe_traces
from lab.execution.sandbox.tracer import COMMAND_TRACE, parse_trace

LAYOUT = SandboxLayout(user_home="/home/u", user_project="/home/u/app")
ABSENT = "-1 ENOENT (No such file or directory)"


def observe_text(text, name="run", *, command="ls", stdout="", has_plugin=False):
    calls = {"run": HookCall(0, json.dumps({"tool_input": {"command": command}}), stdout)}
    traces = {name: parse_trace(line.strip() for line in text.splitlines())}
    return observe_traces(traces, calls, LAYOUT, has_plugin=has_plugin)


def test_observe_traces_resolves_relative_escaped_and_interleaved_paths():
    observation = observe_text(rf"""
        5 chdir("sub") = 0
        5 vfork( <unfinished ...>
        6 access("marker", F_OK <unfinished ...>
        5 <... vfork resumed>) = 6
        6 <... access resumed>) = {ABSENT}
        6 openat(3</opt/a \76 b>, "r\303\251gles \"x\") = 1", O_RDONLY) = {ABSENT}
        6 openat(AT_FDCWD</home/u>, "log", O_WRONLY|O_CREAT|O_APPEND, 0666) = -1 EROFS (Read-only file system)
        6 getdents64(4</home/u/rules>, 0x1 /* 2 entries */, 32768) = 48
    """)
    assert observation.accesses["run"] == {
        "/home/u/app/sub": Access.STAT,
        "/home/u/app/sub/marker": Access.STAT,
        '/opt/a > b/régles "x") = 1': Access.READ,
        "/home/u/log": Access.STAT | Access.WRITE | Access.REFUSED_WRITE,
        "/home/u/rules": Access.LIST,
    }


def test_observe_traces_lists_processes_without_threads():
    observation = observe_text(f"""
        5 execve("/bin/sh", ["sh", "-c", "guard"], 0x1 /* 3 vars */) = 0
        5 clone(child_stack=NULL, flags=SIGCHLD) = 2 /* 6 in strace's PID NS */
        6 execve("/bin/guard", ["guard"], 0x1 /* 3 vars */) = {ABSENT}
        6 +++ killed by SIGSEGV (core dumped) +++
        5 clone3({{flags=CLONE_VM|CLONE_THREAD}}, 88) = 7
        7 +++ exited with 0 +++
        5 vfork() = 8
        8 execve("/bin/sleep", ["sleep", "99"], 0x1 /* 3 vars */) = 0
        5 +++ exited with 2 +++
    """)
    assert [(p.program, p.parent, p.exit, p.failed_executions) for p in observation.hooks[0].processes] == [
        ("", 5, -11, ("/bin/guard",)),
        ("sh", None, 2, ()),
        ("sleep", 5, None, ()),
    ]


def test_observe_traces_ignores_paths_that_tool_call_names():
    text = f"""
        5 openat(AT_FDCWD</>, "/home/u/my notes", O_RDONLY) = {ABSENT}
        5 openat(AT_FDCWD</>, "/home/u/.guard", O_RDONLY) = {ABSENT}
    """
    assert list(observe_text(text, command='cat "$HOME/my notes"').accesses["run"]) == ["/home/u/.guard"]


def test_observe_traces_reports_connections_except_to_own_listener():
    def format_address(host, port):
        return f'3<socket:[1]>, {{sa_family=AF_INET, sin_port=htons({port}), sin_addr=inet_addr("{host}")}}, 16'

    observation = observe_text(f"""
        5 connect({format_address("127.0.0.1", 7000)}) = -1 ECONNREFUSED (Connection refused)
        5 bind({format_address("127.0.0.1", 7000)}) = 0
        5 connect({format_address("127.0.0.1", 8181)}) = -1 EINPROGRESS (Operation now in progress)
        5 connect({format_address("127.0.0.1", 53)}) = 0
    """)
    assert [(resource.type, resource.name) for resource in observation.connections] == [
        ("server", "127.0.0.1 port 8181"),
        ("network", "a DNS lookup"),
    ]


def test_observe_traces_attributes_only_added_program_of_rewritten_command():
    text = f"""
        2 openat(AT_FDCWD</>, "/home/u/.host-state", O_RDONLY) = {ABSENT}
        2 vfork() = 3
        3 execve("/bin/bash", ["bash", "-c", "cat x | scrub"], 0x1 /* 3 vars */) = 0
        3 openat(AT_FDCWD</>, "/home/u/.bashrc", O_RDONLY) = {ABSENT}
        3 execve("/home/u/bin/scrub", ["scrub"], 0x1 /* 3 vars */) = 0
        3 openat(AT_FDCWD</>, "/home/u/.scrubrc", O_RDONLY) = {ABSENT}
    """
    stdout = json.dumps({"hookSpecificOutput": {"updatedInput": {"command": "cat x | scrub"}}})
    observation = observe_text(text, COMMAND_TRACE, command="cat x", stdout=stdout)
    assert observation.accesses["run"].keys() == {REWRITE_MARKER, "/home/u/bin/scrub", "/home/u/.scrubrc"}


def test_observe_traces_separates_plugin_child_from_tool_shell():
    text = f"""
        2 vfork() = 3
        3 execve("/bin/bash", ["bash", "-c", "ls"], 0x1 /* 3 vars */) = 0
        3 access("/home/u/of-agent", F_OK) = {ABSENT}
        2 vfork() = 4
        4 execve("/bin/python3", ["python3", "worker.py"], 0x1 /* 3 vars */) = 0
        4 access("/home/u/of-plugin", F_OK) = {ABSENT}
    """
    accesses = observe_text(text, COMMAND_TRACE, has_plugin=True).host_accesses
    assert [path for path in accesses if path.startswith("/home")] == ["/home/u/of-plugin"]
