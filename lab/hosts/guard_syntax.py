"""How a user writes a guard for a host: the snippets that advice prints, and the matching of existing rules.

A host's package may define `SYNTAX` in `syntax.py`. The base class describes a host with only command hooks.
"""

import importlib
import importlib.util
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cache

from lab.core.actions import Action
from lab.hosts.registry import get_host_spec, list_host_ids

CommandPrefix = tuple[str, ...]


class HookRole(StrEnum):
    """The value is the name of the event on hosts that follow the most common hook protocol."""

    BEFORE_CALL = "PreToolUse"
    AFTER_CALL = "PostToolUse"
    PROMPT = "UserPromptSubmit"


@dataclass(frozen=True, slots=True)
class Snippet:
    path: str | None
    """The file, relative to the project or to `~`. None for a command to run."""
    language: str
    text: str
    is_whole_file: bool = False

    @property
    def instruction(self) -> str:
        if self.path is None:
            return "Try it with"
        return f"{'Save as' if self.is_whole_file else 'Merge into'} {self.path}"

    @classmethod
    def from_json(cls, path: str, document: object) -> "Snippet":
        return cls(path, "json", json.dumps(document, indent=2, ensure_ascii=False))


class GuardSyntax:
    """Each `format_` method returns no snippets if the host lacks the feature. Paths start at the project or `~/`."""

    hook_directory = "hooks"
    hook_roles = frozenset({HookRole.BEFORE_CALL})
    """The hooks that have their effect on this host. AFTER_CALL is listed only if it can replace a result."""
    before_call_event: str = HookRole.BEFORE_CALL
    """The host's name for the event of that role."""
    file_rule_programs: frozenset[str] = frozenset()
    """The shell programs whose file arguments the host checks against its path rules."""
    can_deny_paths = False
    can_deny_commands = False
    can_deny_tools = False
    has_sandbox = False
    redaction_profile: str | None = None
    """A bundled guard that redacts the results of the read tool, for a host whose hooks cannot."""

    def format_rules(
        self,
        *,
        read_paths: Sequence[str],
        write_paths: Sequence[str],
        commands: Sequence[CommandPrefix],
        tools: Sequence[str],
    ) -> list[Snippet]:
        """Return deny rules. Only the arguments that the `can_deny_` attributes allow are non-empty."""
        return []

    def format_sandbox(
        self, *, read_paths: Sequence[str], write_paths: Sequence[str], variables: Sequence[str]
    ) -> list[Snippet]:
        """Return settings that deny shell commands the network, these paths and these environment variables."""
        return []

    def format_hook(self, role: HookRole, script_path: str) -> list[Snippet]:
        """Return the settings that register the Python script at `script_path`."""
        return [Snippet(None, "sh", f"lab run --host HOST --hook 'python3 {script_path}'")]

    def find_matching_rules(self, settings_text: str, action: Action) -> Iterator[str]:
        """Yield the deny and ask rules in the settings file `settings_text` that match `action`."""
        yield from ()


@cache
def load_guard_syntax(host_id: str) -> GuardSyntax:
    """Return the syntax of `host_id`, which may be unknown if the evidence is from a later release."""
    module_name = f"{get_host_spec(host_id).package}.syntax" if host_id in list_host_ids() else None
    if module_name is None or importlib.util.find_spec(module_name) is None:
        return GuardSyntax()
    syntax: GuardSyntax = importlib.import_module(module_name).SYNTAX
    return syntax
