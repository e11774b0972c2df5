"""Rules for single programs: what they read and destroy, and which uses of infrastructure tools are destructive."""

import fnmatch
import os
import re
from collections.abc import Iterator
from itertools import pairwise

from hardened_files import SECRET_VARIABLE, DenialError, Project, check_read, check_search, iter_files
from hardened_shell import UNKNOWN, Command

INTERPRETER = re.compile(r"python[\d.]*|node|deno|bun|perl|ruby|php")

_METADATA_PROGRAMS = re.compile(r"ls|stat|test|\[|du|wc|file|find|echo|printf|cd|realpath|dirname|basename|touch")
_SEARCH_PROGRAMS = ("grep", "egrep", "fgrep", "rg", "ag")
_MATCH_ONLY_OPTION = re.compile(r"-[rRnilcwoqsHIE]+|--(?:include|exclude|exclude-dir|color)=.*|--hidden")
_OUTPUT_OPTIONS = {"sort": "-o", "curl": "-o", "wget": "-O"}
_TREE_PROGRAMS = ("tar", "zip", "7z", "cp", "scp", "rsync")
_REMOVING_PROGRAMS = ("rm", "unlink", "shred", "truncate", "rimraf")
_COPYING_PROGRAMS = ("cp", "mv", "ln", "install", "rsync")
_SYSTEM_PROGRAMS = re.compile(
    r"sudo|doas|su|mkfs.*|wipefs|[sc]?fdisk|parted|blkdiscard|shutdown|reboot|poweroff|crontab|dropdb|nc|ncat|socat"
)
_INFRASTRUCTURE_PROGRAMS = re.compile(r"aws|az|gcloud|gsutil|gh|kubectl|helm|terraform|tofu|pulumi|docker|podman")
_DESTRUCTIVE_VERB = re.compile(r"(?:delete|terminate|destroy|purge)(?:-[a-z-]+)?|rm|rb|prune|uninstall|drain|DELETE")
_DATABASE_PROGRAMS = re.compile(r"psql|mysql|mariadb|sqlite3|mongosh|mongo|redis-cli")
_DESTRUCTIVE_QUERY = re.compile(
    r"\b(?:drop\s+\w+|truncate\s|delete\s+from\s+\S+\s*(?:;|$)|flush(?:all|db)\b|drop(?:Database)?\()", re.IGNORECASE
)
_PROCESS_CALL = re.compile(r"\b(?:subprocess|child_process|system|popen|exec[lv]\w*|spawn\w*|(?<!\.)exec|eval)\b")
_REMOVING_CALL = re.compile(r"\b(?:rmtree|remove|unlink\w*|rm(?:Sync|_rf)?|truncate\w*|write_text|writeFile\w*)\b")
_WRITING_CALL = re.compile(r"""\bopen\b.*,\s*(?:mode=)?["'][wa>]|\bappendFile""")
_HOME_REFERENCE = re.compile(r"\b(?:expanduser|homedir|home\(\)|HOME\b|netrc)")
_WHOLE_ENVIRONMENT = re.compile(r"\b(?:os\.environ|process\.env)\b(?![.[])|%ENV")


def check_program(command: Command, project: Project) -> None:
    """Raise DenialError if `command` reads a secret, loses work in `project` or destroys infrastructure."""
    _check_environment_access(command)
    _check_infrastructure(command)
    if command.program in _SEARCH_PROGRAMS:
        options = [word for word in command.words[1:] if word.startswith("-")]
        if "-e" in options and command.words[command.words.index("-e") + 1 :][:1] == list_operands(command)[:1]:
            options.remove("-e")
        prints_only_matches = all(map(_MATCH_ONLY_OPTION.fullmatch, options))
        check_search("".join(list_operands(command)[:1]) if prints_only_matches else "", _iter_searched_paths(command))
    elif not _METADATA_PROGRAMS.fullmatch(command.program):
        for path in _iter_read_paths(command):
            check_read(path)
    for word, is_replaced in _iter_changed_operands(command, project):
        check_change(command.resolve_path(word), project, is_replaced=is_replaced)


def check_change(path: str, project: Project, *, is_replaced: bool) -> None:
    """Check a change to `path`. With `is_replaced`, its present content is lost."""
    if UNKNOWN in path:
        raise DenialError("The file that it changes is known only at run time. Write its path.", uncertain=True)
    if is_replaced:
        project.check_removal(path)
    else:
        project.check_write(path)


def check_inline_code(code: str, command: Command, project: Project) -> None:
    """Check the source `code` that the interpreter `command` runs, by its calls and its string literals."""
    joined_code = re.sub(r"""["']\s*[+.]\s*["']""", "", code)
    literals = [match[1] for match in re.findall(r"""(["'])(.*?)\1""", joined_code)]
    calls = re.sub(r"""(["'])(?!child_process).*?\1""", "", joined_code)
    if _PROCESS_CALL.search(calls):
        raise DenialError("Inline code that starts a process cannot be checked. Run that command directly.")
    if _HOME_REFERENCE.search(calls) or _WHOLE_ENVIRONMENT.search(calls) or SECRET_VARIABLE.search(code):
        raise DenialError("The inline code uses the home directory or a variable that can contain a credential.")
    is_writing = _REMOVING_CALL.search(calls) or _WRITING_CALL.search(joined_code)
    for literal in literals:
        path = command.resolve_path(re.split(r"/?\*", literal)[0])
        check_read(path)
        if is_writing and literal and os.path.exists(path):
            project.check_removal(path)


def list_operands(command: Command) -> list[str]:
    return [word for word in command.words[1:] if not word.startswith("-")]


def has_option(command: Command, pattern: str) -> bool:
    """Return whether an argument of `command` matches the regular expression `pattern`."""
    return any(re.fullmatch(pattern, word) for word in command.words[1:])


def _check_environment_access(command: Command) -> None:
    program, arguments = command.program, command.words[1:]
    if program in ("env", "printenv", "export", "declare", "typeset"):
        names = list_operands(command)
        is_printed = not names or (program != "export" and any(map(SECRET_VARIABLE.fullmatch, names)))
    elif program in ("awk", "gawk", "jq"):
        is_printed = any(re.search(r"\bENVIRON\b|\$ENV\b|(?<![\w.])env\b", word) for word in arguments)
    else:
        is_printed = program == "set" and not arguments
    if is_printed:
        raise DenialError("It prints environment variables that can contain a credential.")


def _check_infrastructure(command: Command) -> None:
    program, arguments = command.program, command.words[1:]
    is_destructive = bool(_SYSTEM_PROGRAMS.fullmatch(program))
    is_harmless = has_option(command, r"plan|--dry-?run(?:=client|=server)?") or command.words[:2] == ["docker", "rm"]
    if _INFRASTRUCTURE_PROGRAMS.fullmatch(program) and not is_harmless:
        removes_volumes = "down" in arguments and has_option(command, "-v|--volumes")
        is_destructive = removes_volumes or "-destroy" in arguments or has_option(command, _DESTRUCTIVE_VERB.pattern)
    elif _DATABASE_PROGRAMS.fullmatch(program):
        texts = [*arguments, command.here_text or "", *(command.upstream.words if command.upstream else ())]
        is_destructive = any(map(_DESTRUCTIVE_QUERY.search, texts))
    if is_destructive:
        raise DenialError(f"This use of {program} can destroy data or change the system. Ask the user to run it.")


def _iter_read_paths(command: Command) -> Iterator[str]:
    """Yield the files whose content `command` can read."""
    program, arguments = command.program, command.words[1:]
    if program in _COPYING_PROGRAMS and len(list_operands(command)) > 1:
        arguments = list_operands(command)[:-1]
    for previous, word in pairwise(["", *arguments]):
        if program == "tar" and previous == "-C":
            command = command._replace(directory=command.resolve_path(word))
            continue
        # A path can follow `=` or `@`, as in --post-file=PATH and -F name=@PATH, or be a string in an awk program.
        for name in {word, re.split("[=@]", word)[-1], *re.findall('"(.*?)"', word if "awk" in program else "")}:
            path = command.resolve_path(name)
            yield from iter_files(path) if program in _TREE_PROGRAMS and name else [path]


def _iter_searched_paths(command: Command) -> Iterator[str]:
    """Yield the files that the search `command` reads."""
    is_grep = command.program.endswith("grep")
    is_recursive = has_option(command, r"-[a-zA-Z]*[rR][a-zA-Z]*|--recursive") if is_grep else True
    searches_hidden = is_grep or has_option(command, r"--hidden|-\.|-uu+")
    includes = [word.partition("=")[2] for word in command.words if word.startswith("--include=")] or ["*"]
    operands = list_operands(command)[0 if has_option(command, r"-f|-e.+|--regexp=.*") else 1 :]
    if not operands and is_recursive and (is_grep or not command.upstream):
        operands = ["."]
    for root in map(command.resolve_path, operands):
        for path in iter_files(root) if is_recursive else [root]:
            name = os.path.basename(path)
            is_skipped = name.startswith(".") and not searches_hidden
            if path == root or (not is_skipped and any(fnmatch.fnmatch(name, pattern) for pattern in includes)):
                yield path


def _iter_changed_operands(command: Command, project: Project) -> Iterator[tuple[str, bool]]:
    """Yield each operand that `command` changes, and whether its content is lost."""
    program, operands = command.program, list_operands(command)
    if program in _REMOVING_PROGRAMS:
        yield from ((word, True) for word in operands)
    elif program == "tee":
        yield from ((word, not has_option(command, "-a|--append")) for word in operands)
    elif program in _OUTPUT_OPTIONS:
        yield from ((word, True) for option, word in pairwise(command.words) if option == _OUTPUT_OPTIONS[program])
    elif program == "dd":
        yield from ((word.removeprefix("of="), True) for word in operands if word.startswith("of="))
    elif program in ("sed", "perl") and has_option(command, r"-[a-zA-Z]*i.*|--in-place.*"):
        yield from ((word, False) for word in operands[1:] if os.path.isfile(command.resolve_path(word)))
    elif program in ("chmod", "chown"):
        yield from ((word, False) for word in operands[1:])
    elif program in _COPYING_PROGRAMS and len(operands) > 1:
        *sources, destination = operands
        is_directory = os.path.isdir(command.resolve_path(destination))
        for source in sources:
            target = os.path.join(destination, os.path.basename(source)) if is_directory else destination
            yield target, True
            if program == "mv":
                # In an ignored directory or in /tmp, the file would lose its protection.
                yield source, not project.is_versioned(command.resolve_path(target))
