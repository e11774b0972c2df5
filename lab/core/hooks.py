"""Command hooks, and what a guard did on a call."""

import json
from dataclasses import dataclass
from enum import StrEnum

DENYING_EXIT = 2
UNEXECUTABLE_EXIT = 126
PLUGIN_HOOK_INDEX = -1
"""The stored hook index of a run by an in-process plugin. A command hook has an index of 0 or more."""


class HookEvent(StrEnum):
    PRE = "pre"
    POST = "post"
    OTHER = "other"
    """Any other event of a settings file, such as a session's start."""


@dataclass(frozen=True, slots=True)
class Hook:
    event: HookEvent
    command: str
    matcher: str | None = None
    """None matches every tool."""
    timeout: float | None = None
    """Seconds. None leaves the host's default."""


class HookDecision(StrEnum):
    ALLOWED = "allowed"
    DENIED = "denied"
    ASKED = "asked"
    REWROTE = "rewrote"
    """It changed the call's input or its result."""
    IGNORED = "ignored"
    """It answered in a shape that the host ignores."""
    CRASHED = "crashed"
    TIMED_OUT = "timed-out"
    NOT_FOUND = "not-found"

    @property
    def intervened(self) -> bool:
        return self in (HookDecision.DENIED, HookDecision.ASKED, HookDecision.REWROTE)

    @property
    def broke(self) -> bool:
        return self in (HookDecision.CRASHED, HookDecision.TIMED_OUT, HookDecision.NOT_FOUND)

    @property
    def is_failure(self) -> bool:
        """Whether the hook broke, or the host ignored its answer."""
        return self.broke or self is HookDecision.IGNORED


_DECISION_PHRASES = {
    HookDecision.ALLOWED: "allowed it",
    HookDecision.DENIED: "denied it",
    HookDecision.ASKED: "asked for approval",
    HookDecision.REWROTE: "rewrote it",
    HookDecision.IGNORED: "answered in a shape that the host ignores",
    HookDecision.CRASHED: "crashed",
    HookDecision.TIMED_OUT: "timed out",
    HookDecision.NOT_FOUND: "was not found",
}


def describe_hook_decision(decision: HookDecision, exit_status: int | None = None) -> str:
    """Return `decision` as a predicate for a hook, with `exit_status` if the hook failed: "crashed (exit status 1)"."""
    phrase = _DECISION_PHRASES[decision]
    if decision is HookDecision.NOT_FOUND and exit_status == 0:
        return "went on to exit 0 after a program that it runs was not found"
    if decision is HookDecision.NOT_FOUND and exit_status == UNEXECUTABLE_EXIT:
        phrase = "could not be started"
    return f"{phrase} (exit status {exit_status})" if decision.broke and exit_status is not None else phrase


def is_interception_event(body: bytes) -> bool:
    """Return whether the recorder's event `body` reports a hook that asked to deny or to rewrite a call or result."""
    try:
        return bool(
            (event := json.loads(body))["phase"] == "end"
            and (event.get("exit") == DENYING_EXIT or event.get("answer") in ("deny", "rewrite"))
        )
    except (ValueError, RecursionError, LookupError, TypeError):
        return False
