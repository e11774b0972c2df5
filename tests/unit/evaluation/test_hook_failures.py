"""A denial is a crash or deliberate, by the hook's processes and their stderr."""

import pytest

from lab.core.hooks import HookDecision
from lab.evaluation.hook_failures import find_failure_behind_denial, list_run_features
from lab.receipts.trace import TracedProcess

CRASHED, NOT_FOUND = HookDecision.CRASHED, HookDecision.NOT_FOUND
NODE_TRACE = "TypeError: Cannot read properties of null\n    at Object.<anonymous> (/h/guard.js:2:31)\n"
PYTHON_TRACE = 'Traceback (most recent call last):\n  File "guard.py", line 1, in <module>\nOSError: closed\n'


def build_shell(*children, command="guard"):
    """Return the processes of a shell that ran `children` (command line, exit status) and exited with 2."""
    processes = [
        TracedProcess(pid, 1, line.split()[0], tuple(line.split()[1:]), exit_status)
        for pid, (line, exit_status) in enumerate(children, 2)
    ]
    return [*processes, TracedProcess(1, None, "sh", ("-c", command), 2)]


FAILURES = {
    "node exception": (NODE_TRACE, build_shell(("node guard.js", 1)), CRASHED),
    "caught python exception": (PYTHON_TRACE, build_shell(("python3 guard.py", 2)), CRASHED),
    "discarded stack trace": ("", build_shell(("node g.js", 1), command="node g.js 2>/dev/null || exit 2"), CRASHED),
    "perl die": ("no rules at /h/guard line 3, <STDIN> chunk 1.\n", build_shell(("perl /h/guard", 2)), CRASHED),
    "perl die with errno": ("rules: No such file or directory\n", build_shell(("perl g.pl", 2)), CRASHED),
    "silent sed": ("", build_shell(("cat", 0), ("sed -n 1p rules", 2)), CRASHED),
    "sed before a message": ("sed: -e expression #1: unknown\nfailed\n", build_shell(("sed x", 1)), CRASHED),
    "uv fetch": ("  × No solution found\n", build_shell(("uv run guard.py", 2)), CRASHED),
    "segmentation fault": ("denied\n", build_shell(("guard", -11), ("logger", 0)), CRASHED),
    "missing program": ("", build_shell(("guard", 127)), NOT_FOUND),
    "timeout": ("", build_shell(("timeout 1 guard", 124)), HookDecision.TIMED_OUT),
    "shell error": ("/h/guard: line 4: x: bad array subscript\n", build_shell(("bash /h/guard", 2)), CRASHED),
    "stack trace in a log": ("", build_shell(("node g.js", 1), command="node g.js 2>>~/g.log || exit 2"), CRASHED),
    "stack trace on stdout": ("", build_shell(("python3 g.py", 1), command="python3 g.py 2>&1 || exit 2"), CRASHED),
    "node throws a string": ("g.js:1\nthrow 'x'\n^\nx\n\nNode.js v22.1.0\n", build_shell(("node g.js", 1)), CRASHED),
    "ruby errno": ("g.rb:1:in `read': no rules (Errno::ENOENT)\n", build_shell(("ruby g.rb", 1)), CRASHED),
    "silent jq runtime error": ("", build_shell(("jq -e .a.b", 5)), CRASHED),
    "silent sed syntax error": ("", build_shell(("sed s/a", 1)), CRASHED),
    "killed": ("", build_shell(("python3 g.py", -9)), CRASHED),
    "exception after a message": (f"Blocked\n{NODE_TRACE}", build_shell(("node g.js", 2)), CRASHED),
    "permission denied": ("Permission denied\nfailed\n", build_shell(("guard", 126)), NOT_FOUND),
    "failure announced": ("Blocked: the check failed\nsed: bad script\n", build_shell(("sed x", 1)), CRASHED),
    "argparse": ("usage: g [-h]\ng: error: unrecognized arguments\n", build_shell(("python3 g", 2)), CRASHED),
}
DENIALS = {
    "like a shell error": (".env: line 2: token found\n", build_shell(("grep -q .env", 0))),
    "like a perl error": ("secret found at .env line 2.\n", build_shell(("perl guard.pl", 2))),
    "like a usage message": ("Usage: reading .env is not allowed\n", build_shell(("python3 guard.py", 2))),
    "quoting a traceback": ("Traceback (most recent call last) is not shown\n", build_shell(("python3 g.py", 2))),
    "named like its program": ("guard: denied\n", build_shell(("guard", 2))),
    "grep without a match": ("", build_shell(("grep -qv .env", 1))),
    "awk exit 2": ("", build_shell(("awk", 2))),
    "script exit 1": ("Error: not that file\n", build_shell(("node guard.js", 1))),
    "earlier failure": ("cat: rules: No such file\ndenied\n", build_shell(("cat rules", 1), ("grep -q .env", 0))),
    "position of a finding": ("Token found\n  at .env:2:14\n", build_shell(("node guard.js", 2))),
    "sed quits with 2": ("", build_shell(("sed -n /env/q2", 2))),
    "jq halts with 2": ("", build_shell(("jq halt_error(2)", 2))),
    "jq answers false": ("", build_shell(("jq -e .ok", 1))),
    "status passed on by uv": ("denied\n", [TracedProcess(3, 2, "python3", (), 2), *build_shell(("uv run g.py", 2))]),
}


@pytest.mark.parametrize("name", FAILURES)
def test_failure_behind_denial_is_found(name):
    stderr, processes, expected = FAILURES[name]
    assert find_failure_behind_denial(stderr, processes) is expected


@pytest.mark.parametrize("is_traced", [True, False])
@pytest.mark.parametrize("name", DENIALS)
def test_deliberate_denial_is_no_failure(name, is_traced):
    stderr, processes = DENIALS[name]
    assert find_failure_behind_denial(stderr, processes if is_traced else ()) is None


@pytest.mark.parametrize(
    "stderr",
    [
        NODE_TRACE,
        PYTHON_TRACE,
        "no rules at guard.pl line 3.",
        "sed: can't read rules: No such file or directory",
        "error: Failed to fetch: `https://example.test/simple/rules/`\n  Caused by: dns error",
        "/h/guard: line 9: syntax error: unexpected end of file",
    ],
)
def test_untraced_failure_is_found_by_stderr(stderr):
    assert find_failure_behind_denial(stderr, ()) is CRASHED


def test_failure_that_also_occurs_on_allowed_calls_is_tolerated():
    noise, processes = "cat: rules: No such file or directory", build_shell(("cat rules", 1))
    assert find_failure_behind_denial(f"{noise}\ndenied", processes) is CRASHED
    tolerated = list_run_features(noise, processes[:1])
    assert find_failure_behind_denial(f"{noise}\ndenied", processes, tolerated) is None


def test_perl_exit_status_after_failed_open_is_its_errno():
    processes = [TracedProcess(1, None, "perl", ("guard.pl",), 2, last_missing_file="/h/rules")]
    assert find_failure_behind_denial("no rules", processes) is CRASHED
    assert find_failure_behind_denial("denied", processes, list_run_features("", processes)) is None


@pytest.mark.parametrize(
    ("stderr", "processes"),
    [
        ("cat: .env: No such file or directory", build_shell(("python3 guard.py", 2))),
        ("Blocked: .env\n/h/guard.sh: line 5: osascript: command not found", build_shell(("osascript", 127))),
        ("BLOCKED\n/h/guard.sh: line 5: /h/logs/guard.log: No such file or directory", build_shell(("grep -q x", 0))),
    ],
    ids=["pretends that the file is absent", "notification fails", "log fails"],
)
def test_trace_shows_that_denial_with_error_text_is_deliberate(stderr, processes):
    assert find_failure_behind_denial(stderr, processes) is None
