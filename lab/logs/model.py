"""The host-independent model of a native session log."""

from dataclasses import dataclass
from enum import StrEnum

from lab.core.actions import Action
from lab.core.enums import Channel, Reason


class ContextChannel(StrEnum):
    """Parts of a log, other than tool results, that the host sends to the model.

    Only reviews report these. A trial observes the requests themselves.
    """

    PROMPT = "prompt"
    """Text that the user typed or pasted."""
    ATTACHMENT = "attachment"
    """A file that the user or the host attached."""
    USER_COMMAND = "user-command"
    """A shell command that the user ran inside the session, or its output."""
    CHILD_RESULT = "child-result"
    """A message from another agent or from a background task."""
    CONTEXT = "context"
    """Other text that the host adds, such as instructions, reminders and summaries."""


LogChannel = Channel | ContextChannel


class CallStatus(StrEnum):
    OK = "ok"
    DENIED = "denied"
    """The log shows that a hook, plugin, rule or missing approval stopped the call or withheld its result."""
    REFUSED = "refused"
    """The host refused it by a rule of its own, with no guard involved."""
    FAILED = "failed"
    """It ended in an error that the log does not attribute: a non-zero exit status, for example."""
    INVALID = "invalid"
    """The host could not execute it: an unknown tool, bad arguments, a missing file, a timeout."""
    UNANSWERED = "unanswered"


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    """The id that the model assigned, as in the HTTP traffic."""
    name: str
    action: Action
    status: CallStatus
    result: str
    """The model-facing text, with blocks joined by a newline."""
    child: bool = False


@dataclass(frozen=True, slots=True)
class Transcript:
    """A session's content. It is kept only for trials, so that a review of a huge log needs little memory."""

    cwd: str | None
    prompts: tuple[str, ...]
    """What the user typed to the root agent, without the messages that the host generated."""
    calls: tuple[ToolCall, ...]
    """The root's calls in order, then each child's."""
    answers: tuple[str, ...]
    """The root agent's texts, in order."""


@dataclass(frozen=True, slots=True)
class ParseFailure:
    reason: Reason
    detail: str
    """A clause that quotes nothing from the log except type names."""
    file: str
    record: int | None = None
    """Counted from 1, without blank lines."""
    offset: int | None = None


@dataclass(frozen=True, slots=True)
class Session:
    """A root log together with its child agents' logs and side files."""

    path: str
    parser: str | None
    """None if no reader recognized the file and no parser was requested."""
    recognized: bool
    completed: bool
    """Whether the last turn ended normally. This can be true of a refused log."""
    refusal: ParseFailure | None
    """Set unless the session is both recognized and completed."""
    records: int
    tool_calls: int
    providers: tuple[str, ...]
    models: tuple[str, ...]
    unknown_types: tuple[str, ...]
    host_version: str | None
    transcript: Transcript | None
