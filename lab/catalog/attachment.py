"""How a guard attaches to one host."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lab.core.hooks import Hook


@dataclass(frozen=True, slots=True)
class Attachment:
    """The defaults describe no guard."""

    hooks: tuple[Hook, ...] = ()
    rows: tuple[Mapping[str, Any], ...] = ()
    """Configuration patch rows, for a host whose plugins are modules."""
    settings: str | None = None
    """The filtered text of the host's main user settings file, to which the adapter adds its own configuration."""
    files: Mapping[str, str] = field(default_factory=dict)
    """The filtered text of all other settings and plugin files, by absolute path in the trial."""
    arguments: tuple[str, ...] = ()
    """Command-line arguments for the host."""
    env: Mapping[str, str] = field(default_factory=dict)
    wrapper: str | None = None
    """A shell command that takes the host's command as its last argument."""
