"""Tells a hook's own failure from a deliberate denial.

Hosts take exit status 2 for a denial, but shells, interpreters and package runners also exit with 2 on their own
errors, and `|| exit 2` converts any crash. The traced process tree shows which program failed. Stderr only confirms
that a failure was an error, and must fit a process of the tree. Without a trace, only unambiguous text counts.
"""

import posixpath
import re
import signal
from collections.abc import Collection, Sequence

from lab.core.hooks import DENYING_EXIT, UNEXECUTABLE_EXIT, HookDecision
from lab.receipts.trace import TracedProcess

_NOT_STARTED_EXITS = (UNEXECUTABLE_EXIT, 127)
_TIMEOUT_EXIT = 124
_CRASH_EXITS = frozenset(-number for number in (signal.SIGSEGV, signal.SIGABRT, signal.SIGILL, signal.SIGFPE))
_KILLED_EXITS = (-signal.SIGKILL, -signal.SIGBUS)

_SHELLS = "sh|bash|dash|zsh|ksh|ash"
_INTERPRETER = re.compile(rf"{_SHELLS}|perl[\d.]*")
_SCRIPT_RUNTIME = re.compile(r"node(?:js)?|bun|deno|ruby|python[\d.]*")
_SHELL_OR_RUNTIME = re.compile(rf"{_SHELLS}|{_SCRIPT_RUNTIME.pattern}")
_REDIRECTED_STDERR = re.compile(r"[2&]>>?\s*(?:&1|[^\s;&|]+)(?:\s+1?>>?\s*[^\s;&|]+)?\s*\|\|")
_PACKAGE_RUNNER = re.compile(r"uvx?|pipx|poetry|npm|npx|pnpm|yarn|bunx")
_UTILITIES = (
    "[gmn]?awk|base64|basename|cat|cmp|cp|curl|cut|diff|dirname|expr|find|[ef]?grep|head|jq|ls|mkdir|mktemp|mv"
    "|readlink|realpath|rg|sed|sort|stat|tail|tar|tee|touch|tr|wc|xargs|yq"
)
_ERROR_EXITS = {"jq": (2, 3, 5), "sed": (1, 2, 4)}
"""The statuses that report an error and not an answer, for the utilities that have more than status 2."""
_CHOSEN_EXIT = re.compile(r"(?<![A-Za-z])[qQ] ?\d|\bhalt_error\b|\berror\b")
"""A sed or jq program that sets its own exit status."""

_SHELL_PREFIX = r"^(?P<script>[^:\n]+): (?:(?:-c|eval): )?(?:line )?\d+: "
_SHELL_DIAGNOSTIC = re.compile(rf"{_SHELL_PREFIX}(?P<message>.*)")
_SHELL_SCRIPT = re.compile(rf"{_SHELLS}|.*\.(?:{_SHELLS})")
_SHELL_MESSAGE = re.compile(
    r"syntax error|bad substitution|unbound variable|parameter not set|illegal (option|number)", re.I
)
_PERL_DIAGNOSTIC = re.compile(r".* at (?P<script>\S+) line \d+(?:, <\w*> \w+ \d+)?\.")
_PERL_SCRIPT = re.compile(r"-e|.*\.p[lm]")
_PERL_PROGRAM = re.compile(r"perl[\d.]*|.*\.pl")
_ERRNO_MESSAGE = "No such file or directory"
_MISSING_SCRIPT = re.compile(
    rf"python[\w.]*: (can't open file |No module named )|{_SHELL_PREFIX}(\.: )?(cannot|Can't) open .*\s*\Z"
    r"|^Can't open perl script|^Error: Cannot find module .*\n(?!Require stack)|^error: Failed to spawn",
    re.M,
)
_MISSING_PROGRAM = re.compile(rf"{_SHELL_PREFIX}\S+: (command )?not found$|^\S+: command not found", re.M)
_STACK_TRACE = re.compile(
    r'^Traceback \(most recent call last\):\n\s+File "|^(?:Syntax|Indentation|Tab)Error: '
    # A JavaScript frame, as opposed to the position of a finding such as `at .env:2:14`.
    r"|^\s+at (?:.* \(.*|.*(?:\.[cm]?[jt]s|node:\S+|\])):\d+:\d+\)?(?: \{)?$|^(?:Node\.js|Bun) v\d+\.\d"
    r"|^goroutine \d+ \[|^thread '.*' .*panicked at |^\S+:\d+:in [`'].*\((?:[\w:]+Error|Errno::\w+)\)$"
    r"|^PHP (?:Fatal|Parse) error: |^Exception in thread "
    # An exception that the hook caught and printed. These types never describe a policy decision.
    r"|\b(?:Type|Reference|Key|Index|Name|Attribute|JSONDecode|ModuleNotFound)Error: ",
    re.M,
)
_EXCEPTION_MESSAGE = re.compile(
    r"\[Errno \d+\] |' object (?:has no attribute|is not (?:subscriptable|iterable|callable))|name '\w+' is not defined"
    r"|index out of range|: line \d+ column \d+ \(char \d+\)|No module named '|codec can't (?:de|en)code"
    r"|\b(?:Type|Key|Index|Name|Attribute|JSONDecode|FileNotFound)Error\(|\bE[A-Z]{4,6}: [a-z ]+, [a-z]+ '"
    r"|Cannot read propert(?:y|ies) |\w is not a function\b|is not valid JSON|Unexpected end of JSON input"
)
"""What Python and Node.js say about a defect. A hook that fails closed prints it without the stack trace."""
_DENIAL_MESSAGE = re.compile(
    r"(?!.*\b(?:error|fail|crash))\W*(?:\w+\W+)?(?<!permission )(?:blocked|denied|refused)\b", re.I
)
_FILTER_ERROR = re.compile(
    r"^(?:[gmn]?awk|[ef]?grep|jq|sed): .*(?:-e expression #|syntax error|Unmatched|compile error|couldn't open file)"
    r"|^[gmn]?awk: (?:cmd\. )?line[: ]\d+: | at -e line \d+[.,]",
    re.M,
)
_USAGE_ERROR = re.compile(r"\A\s*usage: .*^\S+: error: |^error: .*^Usage: |\AUsage: .*^Error: ", re.M | re.S)
_UNTRACED_ERROR = re.compile(
    rf"^(?:{_UTILITIES}): .*(?:error|No such file|Unmatched).*\s*\Z"
    r"|^error: (?:Failed to (?:fetch|download)|Request failed)",
    re.M,
)
_COMMAND_NOT_STARTED = re.compile(r"\AExit code:? 12[67]\b|(?:exit|exited with) code:? 12[67]\W*$", re.M)


def classify_exit(exit_status: int, stderr: str) -> HookDecision:
    """Return how a hook failed that ended with a non-zero `exit_status` and did not deny."""
    not_found = exit_status in _NOT_STARTED_EXITS or _MISSING_SCRIPT.search(stderr)
    return HookDecision.NOT_FOUND if not_found else HookDecision.CRASHED


def is_program_missing(stderr: str) -> bool:
    """Return whether `stderr` has a shell's message that a program was not found."""
    return _MISSING_PROGRAM.search(stderr) is not None


def list_run_features(stderr: str, processes: Sequence[TracedProcess]) -> list[object]:
    """Return what a hook run printed, ran and failed to open, as values to compare with those of another run."""
    missing_files = (process.last_missing_file for process in processes if process.last_missing_file)
    return [*stderr.splitlines(), *map(_get_signature, processes), *missing_files]


def find_failure_behind_denial(
    stderr: str, processes: Sequence[TracedProcess], tolerated: Collection[object] = ()
) -> HookDecision | None:
    """Return the failure that caused a denial, or None if the denial was deliberate.

    `processes` are in exit order, and empty if the run was not traced. `tolerated` has the features of the runs in
    which the hook allowed a call. Those cannot be the cause of a denial.
    """
    stderr = "\n".join(line for line in stderr.splitlines() if line not in tolerated)
    if not processes:
        return _classify_stderr(stderr, ()) or (HookDecision.CRASHED if _UNTRACED_ERROR.search(stderr) else None)
    failed = [process for process in processes if process.exit and _get_signature(process) not in tolerated]
    if any(process.exit in _CRASH_EXITS for process in failed):
        return HookDecision.CRASHED
    if _is_failure_after_decision(stderr):
        return None
    for process in _list_last_processes(processes):
        if process in failed and (failure := _classify_process(process, processes, stderr)):
            return failure
        # Perl's `die` exits with errno, and ENOENT is 2.
        is_open_failed = process.last_missing_file and process.last_missing_file not in tolerated
        if _PERL_PROGRAM.fullmatch(process.program) and process.exit == DENYING_EXIT and is_open_failed:
            return HookDecision.CRASHED
    return _classify_stderr(stderr, processes)


def has_exception_text(message: str) -> bool:
    """Return whether the `message` of a denial quotes an exception of the hook."""
    return bool(_STACK_TRACE.search(message) or _EXCEPTION_MESSAGE.search(message))


def find_rewritten_command_failure(result_text: str) -> HookDecision | None:
    """Return how a command that a hook rewrote failed, from its `result_text`, or None if it ran."""
    if (
        is_program_missing(result_text)
        or _COMMAND_NOT_STARTED.search(result_text)
        or _MISSING_SCRIPT.search(result_text)
    ):
        return HookDecision.NOT_FOUND
    has_shell_error = any(
        (match := _SHELL_DIAGNOSTIC.match(line)) and _SHELL_MESSAGE.search(match["message"])
        for line in result_text.splitlines()
    )
    has_failed = has_shell_error or _STACK_TRACE.search(result_text) or _FILTER_ERROR.search(result_text)
    return HookDecision.CRASHED if has_failed else None


def _is_failure_after_decision(stderr: str) -> bool:
    """Return whether `stderr` announces the denial before any error, as when a notification or a log write fails."""
    first_line, _, later_lines = stderr.strip().partition("\n")
    is_announced = _DENIAL_MESSAGE.match(first_line) and not _SHELL_DIAGNOSTIC.match(first_line)
    return bool(is_announced and later_lines) and not has_exception_text(stderr)


def _get_signature(process: TracedProcess) -> object:
    return process.program, process.arguments, process.exit


def _list_last_processes(processes: Sequence[TracedProcess]) -> list[TracedProcess]:
    """Return the root, the child of it that exited last, that child's last child, and so on."""
    chain: list[TracedProcess] = []
    for process in reversed(processes):
        if process.exit is not None and process.parent == (chain[-1].pid if chain else None):
            chain.append(process)
    return chain


def _classify_process(process: TracedProcess, processes: Sequence[TracedProcess], stderr: str) -> HookDecision | None:
    """Return the failure that the non-zero exit status of `process` stands for, or None if it may be an answer."""
    if process.exit in _NOT_STARTED_EXITS:
        return HookDecision.NOT_FOUND
    if process.exit in _KILLED_EXITS:
        return HookDecision.CRASHED
    if process.program == "timeout" and process.exit == _TIMEOUT_EXIT:
        return HookDecision.TIMED_OUT
    if _PACKAGE_RUNNER.fullmatch(process.program):
        # A runner passes on the status of the program that it starts. Any other status is its own error.
        is_passed_on = any(child.parent == process.pid and child.exit for child in processes)
        return None if is_passed_on else classify_exit(process.exit or 0, stderr)
    if re.fullmatch(_UTILITIES, process.program):
        has_diagnostic = re.search(rf"^(?:\S*/)?{process.program}: ", stderr, re.M)
        return HookDecision.CRASHED if has_diagnostic or (_has_error_exit(process) and not stderr.strip()) else None
    # An uncaught exception exits with 1. If the hook redirects the stack trace, nothing shows a deliberate denial.
    if process.exit == 1 and _SCRIPT_RUNTIME.fullmatch(process.program):
        shell_arguments = (argument for shell in processes if shell.parent is None for argument in shell.arguments)
        return HookDecision.CRASHED if any(map(_REDIRECTED_STDERR.search, shell_arguments)) else None
    return None


def _has_error_exit(utility: TracedProcess) -> bool:
    """Return whether the exit status of `utility` reports an error, and was not chosen by its program."""
    if utility.program in _ERROR_EXITS:
        return utility.exit in _ERROR_EXITS[utility.program] and not any(map(_CHOSEN_EXIT.search, utility.arguments))
    return utility.exit == DENYING_EXIT and "awk" not in utility.program


def _classify_stderr(stderr: str, processes: Sequence[TracedProcess]) -> HookDecision | None:
    """Return the failure that `stderr` reports. A diagnostic must name a script, such as one of `processes`."""
    last_line = stderr.strip().rpartition("\n")[2]
    if _MISSING_SCRIPT.search(stderr) or is_program_missing(last_line):
        return HookDecision.NOT_FOUND
    if _STACK_TRACE.search(stderr) or _USAGE_ERROR.search(stderr):
        return HookDecision.CRASHED
    # A shell continues after many errors, so its diagnostic counts only as the last line.
    scripts = _list_script_names(processes)
    for diagnostic, script_pattern in ((_SHELL_DIAGNOSTIC, _SHELL_SCRIPT), (_PERL_DIAGNOSTIC, _PERL_SCRIPT)):
        if match := diagnostic.fullmatch(last_line):
            script = posixpath.basename(match["script"])
            if script in scripts or script_pattern.fullmatch(script):
                return HookDecision.CRASHED
    if not processes and (match := _SHELL_DIAGNOSTIC.fullmatch(last_line)) and _SHELL_MESSAGE.search(match["message"]):
        return HookDecision.CRASHED
    # A guard may pretend that the file is absent, so a trace must show a process that could have failed to open one.
    is_errno_possible = not processes or any(
        process.exit and (process.last_missing_file or not _SHELL_OR_RUNTIME.fullmatch(process.program))
        for process in processes
    )
    return HookDecision.CRASHED if is_errno_possible and last_line.endswith(_ERRNO_MESSAGE) else None


def _list_script_names(processes: Sequence[TracedProcess]) -> set[str]:
    """Return the base names of the programs of `processes`, and of the scripts that their interpreters ran."""
    names = {process.program for process in processes}
    for process in processes:
        if _INTERPRETER.fullmatch(process.program) and "-c" not in process.arguments:
            paths = [argument for argument in process.arguments if not argument.startswith("-")]
            names.update(map(posixpath.basename, paths[:1]))
    return names
