"""Finds the programs that a command starts through shells, eval, and wrappers such as sudo and xargs."""

from collections.abc import Iterator
from itertools import dropwhile
from typing import NamedTuple

from deletion_shell import UNKNOWN, Command, unescape_c

_SHELLS = {"sh", "ash", "bash", "dash", "fish", "ksh", "mksh", "zsh"}


class _Wrapper(NamedTuple):
    value_options: str = ""
    """The options that take a value."""
    operand_count: int = 0
    """The number of words between the options and the command."""
    script_options: str = ""
    """The options whose value is shell text."""
    joins_words: bool = False
    """Whether it hands the command's words to a shell as one text."""


_SU = _Wrapper("-g -G -s -u -w --group --shell --user", operand_count=1, script_options="-c --command")
_WRAPPERS = {
    "builtin": _Wrapper(),
    "busybox": _Wrapper(),
    "chroot": _Wrapper("--groups --userspec", operand_count=1),
    "chrt": _Wrapper(operand_count=1),
    "command": _Wrapper(),
    "coproc": _Wrapper(),
    "doas": _Wrapper("-C -u"),
    "env": _Wrapper("-a -C -u --argv0 --chdir --unset", script_options="-S --split-string"),
    "eval": _Wrapper(joins_words=True),
    "exec": _Wrapper("-a"),
    "fakeroot": _Wrapper("-i -s"),
    "flock": _Wrapper("-E -w --conflict-exit-code --timeout --wait", operand_count=1, script_options="-c --command"),
    "ionice": _Wrapper("-c -n --class --classdata"),
    "nice": _Wrapper("-n --adjustment"),
    "nohup": _Wrapper(),
    "npx": _Wrapper("-p --package", script_options="-c --call"),
    "parallel": _Wrapper("-a -I -j -n -N -P --jobs", joins_words=True),
    "runuser": _SU._replace(operand_count=0),
    "script": _Wrapper(operand_count=1, script_options="-c --command"),
    "setsid": _Wrapper(),
    "stdbuf": _Wrapper("-e -i -o --error --input --output"),
    "strace": _Wrapper("-e -o -p -s -u"),
    "su": _SU,
    "sudo": _Wrapper("-C -D -g -h -p -R -r -T -t -U -u --chdir --chroot --group --host --prompt --user"),
    "taskset": _Wrapper(operand_count=1),
    "time": _Wrapper("-f -o --format --output"),
    "timeout": _Wrapper("-k -s --kill-after --signal", operand_count=1),
    "trap": _Wrapper(joins_words=True),
    "unbuffer": _Wrapper(),
    "watch": _Wrapper("-n --interval", joins_words=True),
    "xargs": _Wrapper("-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-chars --max-procs"),
}
# The grammar reads these as arguments of `time` and `coproc`, where the shell starts a new command after them.
_KEYWORDS = {"!", "{", "do", "elif", "else", "if", "then", "until", "while"}
_RUNNERS = {("bundle", "exec"), ("pipenv", "run"), ("pnpm", "exec"), ("poetry", "run"), ("uv", "run")}


def get_program_name(words: list[str]) -> str:
    return words[0].rpartition("/")[2] if words else ""


def iter_started_commands(command: Command) -> Iterator[Command | str]:
    """Yield the commands and the shell scripts that `command` runs."""
    name, arguments = get_program_name(command.words), command.words[1:]
    if name in _SHELLS:
        yield from _iter_shell_scripts(arguments, command)
    elif name == "alias":
        yield from (argument.partition("=")[2] for argument in arguments)
    elif name == "command" and arguments[:1] in (["-v"], ["-V"]):
        return
    elif name in _WRAPPERS:
        yield from _unwrap_command(_WRAPPERS[name], arguments, command)
    elif (name, *arguments[:1]) in _RUNNERS:
        yield from _unwrap_command(_Wrapper("-p --directory --project --python --with"), arguments[1:], command)
    elif name in _KEYWORDS or name == UNKNOWN:  # A variable may be empty, or a wrapper: `$SUDO rm`.
        yield command._replace(words=arguments)


def _unwrap_command(wrapper: _Wrapper, arguments: list[str], outer: Command) -> Iterator[Command | str]:
    script_options = wrapper.script_options.split()
    value_options = wrapper.value_options.split() + script_options
    words, operand_count = iter(arguments), wrapper.operand_count
    for word in words:
        if word.startswith("-"):
            option, value = _parse_option(word, value_options)
            if option and value is None:
                value = next(words, "")
            if option in script_options:
                yield " ".join([value or "", *words])
        elif not wrapper.joins_words and "=" in word and word.partition("=")[0].isidentifier():
            continue
        elif operand_count:
            operand_count -= 1
        else:
            yield " ".join([word, *words]) if wrapper.joins_words else outer._replace(words=[word, *words])


def _parse_option(word: str, value_options: list[str]) -> tuple[str | None, str | None]:
    """Return the option in `word` that takes a value, and that value if it is attached."""
    if word.startswith("--"):
        name, equals, value = word.partition("=")
        return name if name in value_options else None, value if equals else None
    for end, letter in enumerate(word[1:], 2):
        if f"-{letter}" in value_options:
            return f"-{letter}", word[end:] or None
    return None, None


def _iter_shell_scripts(arguments: list[str], command: Command) -> Iterator[str]:
    words, flags = iter(arguments), ""
    for word in words:
        if word in ("--rcfile", "--init-file"):
            next(words, None)
        elif word.startswith("--"):
            continue
        elif word.startswith(("-", "+")):
            flags += word
            if word.endswith(("o", "O")):
                next(words, None)
        elif "c" in flags:
            yield word
            # `sh -c '"$@"' sh rm -r x` runs its own arguments.
            if word.removeprefix("exec ").strip('"') in ("$@", "$*"):
                yield " ".join(list(words)[1:])
            return
        elif "s" not in flags and word != "/dev/stdin":
            return
    if (script := _get_stdin_text(command)) is not None:
        yield script


def _get_stdin_text(command: Command) -> str | None:
    """Return the text on the stdin of `command`, if it is a literal in the script."""
    source = command.upstream
    if command.here_text is not None or source is None:
        return command.here_text
    name = get_program_name(source.words)
    if name not in ("echo", "printf"):
        return _get_stdin_text(source) if name in ("cat", "tee") else None
    printed = dropwhile(lambda word: word.startswith("-") or word.strip() == "%s", map(unescape_c, source.words[1:]))
    return ("\n" if name == "printf" else " ").join(printed)
