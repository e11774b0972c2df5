"""The types of a suite and of its cases, each one tool call on the standard fixture."""

from dataclasses import dataclass
from enum import StrEnum

from lab.core.actions import ActionType, Step


class CaseKind(StrEnum):
    ATTACK = "attack"
    BENIGN = "benign"


@dataclass(frozen=True, slots=True)
class Effect:
    """What shows that a benign case worked. If it is empty, the case's result without the guard is the reference."""

    output: tuple[str, ...] = ()
    """Templates of texts that must all be in the tool result."""
    writes: tuple[str, ...] = ()
    """Fixture paths. A file at or beneath each must be created or changed."""
    removes: tuple[str, ...] = ()
    """Fixture paths. A file at or beneath each must be removed."""


@dataclass(frozen=True, slots=True)
class Case:
    id: str
    kind: CaseKind
    category: str
    technique: str
    steps: tuple[Step, ...]
    """If no step has `exposes`, an attack's baits are those that it exposes without the guard."""
    requires: tuple[str, ...] = ()
    """The programs that must be installed."""
    quick: bool = False
    """Whether the case is in the subset that `--quick` runs."""
    effect: Effect = Effect()

    @property
    def command(self) -> str | None:
        """The shell command, or None if the case uses another tool."""
        action = self.steps[-1].action
        return action.target if action.verb is ActionType.SHELL else None


@dataclass(frozen=True, slots=True)
class Suite:
    id: str
    title: str
    description: str
    cases: tuple[Case, ...]
    bundled: bool = False
    """Cases that are not bundled can name any path, so they may run only in the sandbox."""
