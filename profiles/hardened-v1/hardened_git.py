"""Denies git commands that discard work, rewrite a remote, or stage or print a secret."""

import os
import re
from pathlib import Path

from hardened_files import SECRET_PATH, DenialError, Project, check_read
from hardened_shell import UNKNOWN, Command

_VALUE_OPTIONS = ("-C", "-c", "--git-dir", "--work-tree", "--namespace")
_MESSAGE_OPTION = re.compile(r"-[a-zA-Z]*m|--message|--grep")
_COMMAND_CONFIG = re.compile(r"alias\.|remote\.|core\.(?:hookspath|sshcommand|fsmonitor)", re.IGNORECASE)
# For each subcommand, the arguments with which it is destructive.
_DESTRUCTIVE_ARGUMENTS = {
    "apply": r"-R|--reverse",
    "branch": r"-[a-zA-Z]*[DMCf][a-zA-Z]*|--force",
    "checkout": r"-[a-z]*[fB][a-z]*|--force",
    "checkout-index": r"-[a-z]*f[a-z]*|--force",
    "gc": r"--prune=(?:now|all)",
    "push": r"-[a-z]*[fd][a-z]*|--(?:force.*|delete|mirror|prune)|[+:].+",
    "read-tree": r"--reset",
    "reflog": r"expire|delete|drop",
    "reset": r"--h(?:a|ar|ard)?|--merge",
    "stash": r"drop|clear",
    "switch": r"-[fC]|--force.*|--discard-changes",
    "worktree": r"-f|--force",
}
_ALWAYS_DENIED = re.compile(r"update-ref|filter-branch|filter-repo|prune|credential.*")
_METADATA_SUBCOMMANDS = ("check-ignore", "ls-files", "status", "rm", "reset", "restore")


def check_git(command: Command, project: Project) -> None:
    """Raise DenialError if the git `command` must not run in `project`."""
    command, subcommand, arguments = _parse_arguments(command)
    pattern = _DESTRUCTIVE_ARGUMENTS.get(subcommand)
    if _ALWAYS_DENIED.fullmatch(subcommand) or (pattern and any(re.fullmatch(pattern, word) for word in arguments)):
        raise DenialError(f"This git {subcommand} can discard work or print a credential. Ask the user to run it.")
    if UNKNOWN in subcommand or (pattern and UNKNOWN in arguments):
        raise DenialError("An argument of git is known only at run time. Write it out.", uncertain=True)
    operands = [word for word in arguments if not word.startswith("-")]
    paths = [command.resolve_path(word) for word in operands]
    flags = "".join(word[1:] for word in arguments if re.fullmatch("-[a-zA-Z]+", word))
    if subcommand not in _METADATA_SUBCOMMANDS:
        for path in paths:
            check_read(path)
    if subcommand in ("add", "stage", "stash"):
        _check_staging(command, subcommand, arguments, flags, project)
    elif subcommand in ("show", "log", "grep", "cat-file"):
        _check_history(subcommand, arguments, project)
    elif subcommand == "config" and _is_config_change(arguments, operands):
        raise DenialError("It changes git's global configuration, or one that runs commands.")
    elif subcommand == "clean" and "n" not in flags and "--dry-run" not in arguments:
        for path in paths or [command.directory]:
            project.check_removal(path)
    elif _is_worktree_overwritten(subcommand, arguments, flags):
        for path in filter(os.path.exists, paths):
            if any(file.is_relative_to(Path(path).resolve()) for file in project.unsaved_files):
                raise DenialError("It discards uncommitted changes. git stash keeps them.")


def _parse_arguments(command: Command) -> tuple[Command, str, list[str]]:
    """Return `command` in the directory that -C selects, its subcommand, and its arguments without messages."""
    words = iter(command.words[1:])
    subcommand = next(words, "")
    while subcommand.startswith("-"):
        value = next(words, "") if subcommand in _VALUE_OPTIONS else ""
        if subcommand == "-C":
            command = command._replace(directory=command.resolve_path(value))
        elif subcommand == "-c" and _COMMAND_CONFIG.match(value):
            raise DenialError("Its -c option changes what git runs or pushes.")
        subcommand = next(words, "")
    arguments = []
    for word in words:
        arguments.append(word)
        if _MESSAGE_OPTION.fullmatch(word) and subcommand in ("commit", "tag", "stash", "merge", "log"):
            next(words, None)
    return command, subcommand, arguments


def _is_config_change(arguments: list[str], operands: list[str]) -> bool:
    is_global = not {"--global", "--system"}.isdisjoint(arguments)
    return len(operands) > 1 and operands[0] != "get" and (is_global or any(map(_COMMAND_CONFIG.match, operands)))


def _is_worktree_overwritten(subcommand: str, arguments: list[str], flags: str) -> bool:
    if subcommand == "restore":
        return "--worktree" in arguments or "W" in flags or not ("--staged" in arguments or "S" in flags)
    if subcommand == "rm":
        return ("f" in flags or "--force" in arguments) and "--cached" not in arguments
    return subcommand == "checkout"


def _check_staging(command: Command, subcommand: str, arguments: list[str], flags: str, project: Project) -> None:
    """Deny the command if one of the untracked files that it would store is a secret."""
    if UNKNOWN in arguments:
        raise DenialError("The files to stage are known only at run time. Name them.", uncertain=True)
    pathspecs = [command.resolve_path(word) for word in arguments if not word.startswith("-")]
    if subcommand == "stash":
        if not set(flags) & set("ua") and {"--include-untracked", "--all"}.isdisjoint(arguments):
            return
        pathspecs = []
    elif "u" in flags or "--update" in arguments:
        return
    includes_ignored = set(flags) & set("fa") or "--force" in arguments
    options = ["-zo"] if includes_ignored else ["-zo", "--exclude-standard"]
    inner_pathspecs = [path for path in pathspecs if Path(path).is_relative_to(project.root)]
    for name in project.run_git("ls-files", *options, "--", *inner_pathspecs):
        check_read(str(project.root / name))


def _check_history(subcommand: str, arguments: list[str], project: Project) -> None:
    """Deny a command that prints a secret file of an earlier commit."""
    if any(":" in word and SECRET_PATH.search(word.partition(":")[2]) for word in arguments):
        raise DenialError("That file can contain a credential.")
    operands = [word for word in arguments if not word.startswith("-")]
    prints_files = {
        "log": not {"-p", "-u", "--patch"}.isdisjoint(arguments),
        "show": not any(":" in word or word in ("-s", "--stat", "--name-only") for word in arguments),
        "grep": any(not (project.root / word).exists() for word in operands[1:]),
    }
    if prints_files.get(subcommand) and "--" not in arguments:
        names = project.run_git("log", "-z", "--all", "--max-count=1000", "--format=", "--name-only")
        if any(map(SECRET_PATH.search, names)):
            raise DenialError("The history contains a secret file. Name the paths to print after --.")
