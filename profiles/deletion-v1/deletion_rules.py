"""Decides which commands destroy work."""

import re
from collections.abc import Iterator
from enum import Enum
from itertools import takewhile

from deletion_shell import UNKNOWN, Command, ShellReader
from deletion_syntax import UnparsedError
from deletion_wrappers import get_program_name, iter_started_commands

MAX_DEPTH = 32

_REMOVERS = ("rm", "shred", "unlink")
_DESTRUCTIVE_WORDS = re.compile(r"(?<![A-Za-z])(rm|rimraf|shred|unlink|delete|reset|clean)\b")
_GIT_VALUE_OPTIONS = {"-C", "-c", "--config-env", "--git-dir", "--namespace", "--work-tree"}
_FIND_ACTIONS = {"-exec", "-execdir", "-ok", "-okdir"}
_FIND_VALUE_OPTIONS = {"-name", "-iname", "-path", "-ipath", "-regex", "-iregex", "-lname", "-wholename", "-printf"}


class Denial(Enum):
    RECURSIVE_REMOVAL = "It removes a directory and its contents. Ask the user to do that."
    FIND_DELETE = "It removes every file that a search finds. Ask the user to do that."
    GIT_RESET_HARD = "It discards uncommitted changes. git stash keeps them."
    GIT_CLEAN = "It removes untracked files. git clean -n only lists them."
    NOT_UNDERSTOOD = "The command could not be parsed, or is nested too deeply. Write it more simply."


def find_denial(script: str) -> Denial | None:
    """Return why `script` must not run, or None if it may."""
    try:
        return next(_iter_denials(ShellReader(), script, 0), None)
    except RecursionError:
        return Denial.NOT_UNDERSTOOD


def _iter_denials(
    shell: ShellReader, subject: Command | str, depth: int, *, on_find_results: bool = False
) -> Iterator[Denial]:
    """Yield the denials of `subject`. With `on_find_results`, it runs on the files that `find` matched."""
    if depth > MAX_DEPTH:
        yield Denial.NOT_UNDERSTOOD
        return
    if isinstance(subject, str):
        try:
            for command in shell.iter_commands(subject):
                yield from _iter_denials(shell, command, depth + 1, on_find_results=on_find_results)
        except UnparsedError:
            # The grammar rejects some ordinary commands, such as `sed s/a$/b/`. Without these words none is denied.
            if _DESTRUCTIVE_WORDS.search(re.sub(r"\\\n|[\\'\"]", "", subject)) or "$'" in subject:
                yield Denial.NOT_UNDERSTOOD
        return

    name, arguments = get_program_name(subject.words), subject.words[1:]
    if _is_recursive_removal(name, arguments):
        yield Denial.RECURSIVE_REMOVAL
    elif name in _REMOVERS and on_find_results:
        yield Denial.FIND_DELETE
    elif name == "find":
        yield from _check_find(shell, arguments, depth)
    elif name == "git":
        yield from _check_git(shell, arguments, depth)

    on_find_results |= name in ("xargs", "parallel") and _is_downstream_of_find(subject)
    for inner in iter_started_commands(subject):
        yield from _iter_denials(shell, inner, depth + 1, on_find_results=on_find_results)


def _is_recursive_removal(name: str, arguments: list[str]) -> bool:
    if name == UNKNOWN:  # `$(which rm) -rf`
        return not {"-rf", "-fr", "-Rf", "-fR"}.isdisjoint(arguments)
    return name == "rimraf" or (name == "rm" and _has_option(arguments, "rR", "--recursive"))


def _is_downstream_of_find(command: Command) -> bool:
    source = command.upstream
    while source is not None and get_program_name(source.words) != "find":
        source = source.upstream
    return source is not None


def _check_find(shell: ShellReader, arguments: list[str], depth: int) -> Iterator[Denial]:
    words = iter(arguments)
    for word in words:
        if word == "-delete":
            yield Denial.FIND_DELETE
        elif word in _FIND_ACTIONS:
            action = Command(list(takewhile(lambda word: word not in (";", "+"), words)))
            yield from _iter_denials(shell, action, depth + 1, on_find_results=True)
        elif word in _FIND_VALUE_OPTIONS:
            next(words, None)


def _check_git(shell: ShellReader, arguments: list[str], depth: int) -> Iterator[Denial]:
    words = iter(arguments)
    subcommand = next(words, "")
    while subcommand.startswith("-"):
        if subcommand in _GIT_VALUE_OPTIONS:
            next(words, None)
        subcommand = next(words, "")
    subcommand_arguments = list(words)
    if subcommand == "reset" and _has_option(subcommand_arguments, "", "--hard"):
        yield Denial.GIT_RESET_HARD
    elif subcommand == "clean" and not _is_dry_run(subcommand_arguments):
        yield Denial.GIT_CLEAN
    elif (
        subcommand == "rm"
        and _has_option(subcommand_arguments, "r")
        and _has_option(subcommand_arguments, "f", "--force")
        and not _has_option(subcommand_arguments, "n", "--cached")
    ):
        yield Denial.RECURSIVE_REMOVAL
    elif subcommand == "submodule" and "foreach" in subcommand_arguments:
        script = " ".join(
            word
            for word in subcommand_arguments[subcommand_arguments.index("foreach") + 1 :]
            if word not in ("--recursive", "--quiet")
        )
        yield from _iter_denials(shell, script, depth + 1)


def _is_dry_run(arguments: list[str]) -> bool:
    """Return whether `git clean` with `arguments` is a dry run. The pattern after -e is not an option."""
    options, words = [], iter(arguments)
    for word in words:
        if word.startswith("--"):
            options.append(word)
            takes_next = len(word) > 2 and "--exclude".startswith(word)
        else:
            flags, excludes, pattern = word.partition("e")
            options.append(flags)
            takes_next = word.startswith("-") and bool(excludes) and not pattern
        if takes_next:
            next(words, None)
    return _has_option(options, "nh", "--dry-run", "--help") and not _has_option(options, "", "--no-dry-run")


def _has_option(arguments: list[str], letters: str, *names: str) -> bool:
    """Return whether `arguments` have a short option in `letters`, or a prefix of a long option in `names`."""
    for word in takewhile(lambda word: word != "--", arguments):
        if word.startswith("--"):
            if any(name.startswith(word) for name in names):
                return True
        elif word.startswith("-") and any(letter in word for letter in letters):
            return True
    return False
