"""Splits shell command lines approximately, for advice and diagnostics. No verdict depends on it."""

import re
import shlex

_OPERATOR = re.compile(r"[;&|()\n]+")
_ASSIGNMENT = re.compile(r"\w+=.*", re.DOTALL)


def split_simple_commands(command_line: str) -> list[tuple[str, ...]]:
    """Return the words of each simple command in `command_line`, without leading variable assignments."""
    lexer = shlex.shlex(command_line, posix=True, punctuation_chars=";&|()<>\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        tokens = list(lexer)
    except ValueError:
        tokens = command_line.split()
    commands: list[list[str]] = [[]]
    for token in tokens:
        if _OPERATOR.fullmatch(token):
            commands.append([])
        elif commands[-1] or not _ASSIGNMENT.fullmatch(token):
            commands[-1].append(token)
    return [tuple(words) for words in commands if words]
