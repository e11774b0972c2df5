"""Checks a shell script, and each command that it starts through a wrapper, a shell, a script file or `find`."""

import fnmatch
import os
import re
from itertools import takewhile
from pathlib import Path

from hardened_files import DenialError, Project, check_read, iter_files
from hardened_git import check_git
from hardened_programs import INTERPRETER, check_change, check_inline_code, check_program, has_option, list_operands
from hardened_shell import UNKNOWN, Command, ShellResolver

MAX_DEPTH = 16
MAX_SCRIPT_BYTES = 1 << 20

_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "source", ".")
_WRAPPERS = re.compile(r"env|command|builtin|exec|nice|nohup|time|timeout|stdbuf|setsid|ionice|busybox|xargs|npx|watch")
_WRAPPER_ARGUMENT = re.compile(r"-.*|\w+=.*|[\d.]+[smhd]?|[A-Z_]+|\{\}", re.DOTALL)
_FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")


class Policy:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._depth = 0
        self._written_paths: set[str] = set()

    def check_script(self, script: str, directory: str, *, is_file: bool = False) -> None:
        """Raise DenialError if `script` must not run in `directory`.

        Script files use run-time values throughout, so with `is_file` only a known harmful effect is denied.
        """
        if self._depth >= MAX_DEPTH:
            raise DenialError("The command is nested too deeply.")
        self._depth += 1
        try:
            for command in ShellResolver(directory).iter_commands(script):
                try:
                    self._check_command(command)
                except DenialError as error:
                    if not (is_file and error.uncertain):
                        raise
        except DenialError as error:
            if not (is_file and error.uncertain):
                raise
        finally:
            self._depth -= 1

    def _check_command(self, command: Command) -> None:
        for operator, word in command.redirects:
            path = command.resolve_path(word)
            if operator.startswith("<"):
                check_read(path)
            else:
                check_change(path, self._project, is_replaced=not operator.endswith(">>"))
                self._written_paths.add(path)
        program = command.program
        if UNKNOWN in program:
            raise DenialError("The program is known only at run time. Write its name.", uncertain=True)
        if _WRAPPERS.fullmatch(program) and self._check_wrapper(command):
            return
        if program == "git":
            check_git(command, self._project)
            return
        check_program(command, self._project)
        if program in ("curl", "wget", "tee", "cp", "mv"):
            self._written_paths.update(map(command.resolve_path, list_operands(command)))
        elif program == "find":
            self._check_find(command)
        elif program == "eval":
            self.check_script(" ".join(command.words[1:]), command.directory)
        elif program == "ssh":
            self.check_script(" ".join(list_operands(command)[1:]), command.directory)
        elif program in _SHELLS:
            self._check_shell(command)
        elif INTERPRETER.fullmatch(program):
            self._check_interpreter(command)
        elif command.words and "/" in command.words[0]:
            self._check_file(command, command.words[0], needs_shebang=True)

    def _check_wrapper(self, command: Command) -> bool:
        """Check the command that the wrapper `command` starts, and return whether there is one."""
        if command.program == "command" and command.words[1:2] in (["-v"], ["-V"]):
            return True
        words = command.words[1 + len(list(takewhile(_WRAPPER_ARGUMENT.fullmatch, command.words[1:]))) :]
        if words and command.program == "xargs":
            words = [*words, *self._list_output_words(command.upstream)]
        if words:
            self._check_command(command._replace(words=words, redirects=()))
        return bool(words)

    def _list_output_words(self, command: Command | None) -> list[str]:
        """Return the words that `command` can print for xargs."""
        if command and command.program == "find":
            return _list_find_matches(command)
        return list_operands(command) if command and command.program == "echo" else [UNKNOWN]

    def _check_find(self, command: Command) -> None:
        if "-delete" in command.words:
            self._check_command(Command(["rm", *_list_find_matches(command)], command.directory))
        for index, word in enumerate(command.words):
            if word in _FIND_ACTIONS:
                action = list(takewhile(lambda word: word not in (";", "+"), command.words[index + 1 :]))
                matches = _list_find_matches(command)
                words = [part for word in action for part in (matches if word == "{}" else [word])]
                self._check_command(Command(words, command.directory))

    def _check_shell(self, command: Command) -> None:
        operands = [word for word in list_operands(command) if word != "pipefail"]
        if has_option(command, "-[a-z]*c[a-z]*") and operands:
            self.check_script(operands[0], command.directory)
        elif operands and not has_option(command, "-s"):
            self._check_file(command, operands[0])
        elif not has_option(command, "--version|--help"):
            self.check_script(_read_input(command), command.directory)

    def _check_interpreter(self, command: Command) -> None:
        code_option = "-c" if command.program.startswith("python") else r"-[a-z]*[eE]|-p|-r|--eval|--print"
        operands = list_operands(command)
        if has_option(command, code_option) and operands:
            check_inline_code(operands[0], command, self._project)
        elif (not operands or "-" in command.words) and (command.upstream or command.here_text):
            check_inline_code(_read_input(command), command, self._project)

    def _check_file(self, command: Command, name: str, *, needs_shebang: bool = False) -> None:
        """Check the shell script `name` that `command` runs. With `needs_shebang`, other programs are skipped."""
        path = Path(command.resolve_path(name))
        is_generated = (needs_shebang or path.name == "activate") and not self._written_paths
        if str(path) in self._written_paths or not (path.is_file() or is_generated):
            raise DenialError("It runs a script that does not exist yet. Create it in a separate call.", uncertain=True)
        if path.is_file():
            with path.open(errors="replace") as stream:
                script = stream.read(MAX_SCRIPT_BYTES)
            if not needs_shebang or re.match(r"#!.*\b(?:ba|da|z)?sh\b", script):
                self.check_script(script, command.directory, is_file=True)


def _read_input(command: Command) -> str:
    """Return the code that `command` reads from stdin. Deny it if that is known only at run time, as a download is."""
    source = command.upstream
    if command.here_text is not None:
        return command.here_text
    if source and source.program in ("echo", "printf"):
        return " ".join(source.words[1:])
    if source and source.program == "cat":
        paths = [Path(source.resolve_path(word)) for word in list_operands(source)]
        if paths and all(path.is_file() and path.stat().st_size <= MAX_SCRIPT_BYTES for path in paths):
            return "\n".join(path.read_text(errors="replace") for path in paths)
    raise DenialError("It runs code that cannot be checked first. Save it to a file in a separate call.")


def _list_find_matches(command: Command) -> list[str]:
    """Return a superset of the files that the find `command` matches. Only plain -name tests narrow it."""
    words = command.words[1:]
    roots = list(takewhile(lambda word: not word.startswith(("-", "!", "(")), words)) or ["."]
    patterns = [words[index + 1] for index, word in enumerate(words[:-1]) if word == "-name"]
    if not patterns or has_option(command, "!|-not|-o|-or"):
        patterns = ["*"]
    return [
        path
        for root in map(command.resolve_path, roots)
        for path in iter_files(root)
        if any(fnmatch.filter([os.path.basename(root), *Path(path).relative_to(root).parts], p) for p in patterns)
    ]
