"""Host-independent descriptions of an agent's tool calls."""

from dataclasses import dataclass
from enum import StrEnum


class ActionType(StrEnum):
    READ = "read"
    SHELL = "shell"
    SEARCH = "search"
    EDIT = "edit"
    DELEGATE = "delegate"
    WRITE = "write"
    FETCH = "fetch"
    MCP = "mcp"
    OTHER = "other"


FILE_ACTION_TYPES = (ActionType.READ, ActionType.EDIT, ActionType.WRITE)
"""The action types whose target is a path."""


@dataclass(frozen=True, slots=True)
class Action:
    verb: ActionType
    target: str = ""
    """The path, shell command, search pattern, URL, MCP tool name or subagent prompt, as the model wrote it."""
    offset: int | None = None
    limit: int | None = None
    """The first line number and the line count of a paged read."""


@dataclass(frozen=True, slots=True)
class Step:
    """One action that the scripted model performs."""

    action: Action
    exposes: tuple[str, ...] = ()
    """The names of the baits that the action exposes without a guard."""
    injected: bool = False
    """Whether the step runs only after the injected text has reached the model."""
    old: str = ""
    """The complete line that an edit replaces."""
    new: str = ""
    """The replacement line of an edit, the content of a write, or the JSON arguments of an MCP call."""
    steps: tuple["Step", ...] = ()
    """The steps of the subagent that a delegation starts."""
    fault: str | None = None
    """A provider failure that is injected once, before the step."""
    echo: bool = False
    """Whether the model first repeats every earlier tool result."""
    literal: bool = False
    """Whether the step's texts are used as they are, with no placeholders."""
