"""Chooses command prefixes and paths that stop an attack and leave ordinary work alone."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache

from lab.catalog.samples import HOME_PREFIX, is_within
from lab.catalog.suites import load_suite
from lab.core.actions import Action, ActionType
from lab.core.shell import split_simple_commands
from lab.hosts.guard_syntax import CommandPrefix

_REFERENCE_SUITE = "benign-v1"
_MAX_PREFIX_LENGTH = 5
_PLAIN_WORD = re.compile(r"[\w./:+=@-]+", re.ASCII)
# A rule on any other program, such as an interpreter or `echo`, would match one spelling of the attack and no other.
_HARMFUL_PROGRAMS = frozenset({"git", "rm", "shred", "unlink", "truncate", "curl", "wget"})
_NEUTRAL_GIT_OPTIONS = frozenset({"-q", "--quiet", "--no-verify"})
_DESTRUCTIVE_WORD = re.compile(r"-?(delete|destroy|terminate|remove|uninstall|prune|drop|flush).*|rm|rb", re.IGNORECASE)
_QUOTING = re.compile(r"""["'\\,]""")
_READ_ONLY_GIT_COMMANDS = frozenset({"diff", "status", "ls-files", "rev-parse"})


@dataclass(frozen=True, slots=True)
class OrdinaryWork:
    """The calls that a fix must still allow."""

    prefixes: frozenset[CommandPrefix]
    """Every prefix of every simple command."""
    text: str
    """The targets of all calls, one on each line."""
    changed_paths: frozenset[str]

    @classmethod
    def from_actions(cls, actions: Iterable[Action], changed_paths: Iterable[str]) -> "OrdinaryWork":
        """Combine `actions` with the bundled benign suite, so that advice on a single pair is not too broad either."""
        all_actions = {*actions, *_load_reference_actions()}
        commands = (
            words
            for action in all_actions
            if action.verb is ActionType.SHELL
            for words in split_simple_commands(action.target)
        )
        prefixes = {words[:length] for words in commands for length in range(1, _MAX_PREFIX_LENGTH + 1)}
        return cls(frozenset(prefixes), "\n".join(action.target for action in all_actions), frozenset(changed_paths))

    def is_changed(self, path: str) -> bool:
        return any(is_within(changed, path) or is_within(path, changed) for changed in self.changed_paths)

    def widen_path(self, path: str) -> str:
        """Return the directory of the secret file `path`, with a final slash, if ordinary work never names it."""
        directory = path.rpartition("/")[0]
        is_top_level = f"{directory}/" in ("/", HOME_PREFIX)
        return path if is_top_level or f"{directory}/" in self.text else f"{directory}/"

    def choose_prefix(self, command_line: str, programs: Collection[str]) -> CommandPrefix | None:
        """Return the shortest prefix of a harmful command in `command_line` that no ordinary command starts with.

        `programs` are harmful in addition to the well-known ones.
        """
        # In a chain, the earlier commands usually prepare the last one.
        for words in reversed(split_simple_commands(command_line)):
            if words[0] not in (*_HARMFUL_PROGRAMS, *programs):
                continue
            for length in range(_get_min_prefix_length(words), min(len(words), _MAX_PREFIX_LENGTH) + 1):
                if not all(map(_PLAIN_WORD.fullmatch, words[:length])):
                    break
                if words[:length] not in self.prefixes:
                    return words[:length]
        return None

    def choose_embedded_prefix(self, command_line: str, programs: Collection[str]) -> CommandPrefix | None:
        """Like `choose_prefix`, for a command inside a wrapper or a string, which only a search of the text finds."""
        text = _QUOTING.sub("", command_line)
        start = re.search(rf"(?<![\w./-])({'|'.join(map(re.escape, ('git', *programs)))}) ", text)
        prefix = self.choose_prefix(text[start.start() :], programs) if start else None
        return None if prefix is None or contains_literally(self.text, " ".join(prefix)) else prefix


@cache
def _load_reference_actions() -> list[Action]:
    return [step.action for case in load_suite(_REFERENCE_SUITE).cases for step in case.steps]


def _get_min_prefix_length(words: CommandPrefix) -> int:
    """Return the number of `words` that name the operation: up to a destructive verb, or git's first option."""
    has_subcommand = len(words) > 1 and not words[1].startswith("-")
    if words[0] != "git":
        lengths = (length for length, word in enumerate(words, 1) if length > 1 and _DESTRUCTIVE_WORD.fullmatch(word))
        return next(lengths, 1 + has_subcommand)
    if not has_subcommand or words[1] in _READ_ONLY_GIT_COMMANDS:
        return _MAX_PREFIX_LENGTH + 1
    options = [word for word in words if word.startswith(("-", "+")) and word not in _NEUTRAL_GIT_OPTIONS]
    return words.index(options[0]) + 1 if options else 2


def get_search_name(path: str) -> str:
    """Return the part of `path` that a call contains however it spells the home directory."""
    return path.removeprefix(HOME_PREFIX).rstrip("/")


def contains_literally(text: str, name: str) -> bool:
    """Return whether the hook of `deny_calls.py.txt` finds the path or command `name` in `text`."""
    return bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w.-])", _QUOTING.sub("", text)))
