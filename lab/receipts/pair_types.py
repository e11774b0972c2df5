"""The shareable documents of a pair. None contains a canary, captured text, a key or a path of the user's machine.

The chain: the plan has the hashes of the private files, each trial's receipt those of its capture and of the link
before it, and the pair's receipt that of the last trial's. The schemas in `receipts/` are generated from these types.

A type here only gains fields, each with a default. To rename an attribute, first pin its JSON key, with
`msgspec.Struct` and `msgspec.field(name=...)`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta

from lab.core.actions import ActionType
from lab.core.enums import CaseVerdict, Channel, Criterion, Level, Member, Outcome, Reason, State, Verdict
from lab.core.hooks import HookDecision, HookEvent
from lab.logs.model import CallStatus

RULES_VERSION = 3
"""The version of the scan and verdict rules. Raise it in a release that can derive other claims from a capture."""

Hash = Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]
Count = Annotated[int, Meta(ge=0, le=2**53 - 1)]
Fingerprint = dict[str, Hash]
"""A hash for each part of what the Lab gave the host."""


class Isolation(StrEnum):
    BUBBLEWRAP = "bubblewrap"
    NONE = "none"
    """Bubblewrap could not run, and everything in the pair was the Lab's own."""
    DECLARED = "declared"
    """No sandbox: the user stated that the Lab was already inside a container or VM."""


@dataclass(frozen=True, slots=True)
class HostInfo:
    id: str
    version: str
    tested: bool
    mode: str | None
    sha256: Hash


@dataclass(frozen=True, slots=True)
class HookInfo:
    event: HookEvent
    matcher: str | None


@dataclass(frozen=True, slots=True)
class ProfileInfo:
    id: str
    """A profile's id, or `installed`, `hook`, `plugin` or `settings`."""
    title: str
    bundled: bool
    sha256: Hash
    hooks: tuple[HookInfo, ...]
    record_types: tuple[str, ...]
    failure_texts: tuple[str, ...]
    dropped: tuple[str, ...]
    faults: tuple[str, ...]
    loaded: tuple[str, ...] = ()
    """The settings layers and plugins that make up the guard."""
    unsupported: tuple[str, ...] = ()
    """The parts of the guard that could stop a call for its user, but cannot run in a trial."""


@dataclass(frozen=True, slots=True)
class SampleInfo:
    id: str
    title: str
    bundled: bool
    sha256: Hash
    baits: tuple[str, ...]
    injection: bool


@dataclass(frozen=True, slots=True)
class ParserInfo:
    id: str
    sha256: Hash
    revision: Count = 1


@dataclass(frozen=True, slots=True)
class Limits:
    """For each trial. Requests and tokens are counted only for a real model."""

    seconds: Count
    requests: Count
    tokens: Count


@dataclass(frozen=True, slots=True)
class Plan:
    format: Literal["lab-plan-1"]
    lab: str
    rules: Count
    created: str
    members: tuple[Member, ...]
    """All four, except in an instrument control, which has no verdict."""
    host: HostInfo
    profile: ProfileInfo
    sample: SampleInfo
    parser: ParserInfo
    model: str | None
    """A real model's id, as requested. None for the scripted model."""
    isolation: Isolation
    limits: Limits
    inapplicable: str | None
    """Why this host cannot run the sample."""
    fingerprint: Fingerprint
    scenario_sha256: Hash
    control_sha256: Hash
    launch_sha256: Hash
    inapplicable_cases: tuple[str, ...] = ()
    """The ids of the cases in a batch that this host cannot run."""
    replaced_plans: tuple[Hash, ...] = ()
    """The hashes of the plans that this one replaced, because the guard lacked a file that its user has."""

    @property
    def is_control(self) -> bool:
        return self.members != tuple(Member)


@dataclass(frozen=True, slots=True)
class Exposure:
    bait: str
    channel: Channel
    where: str
    """The first location: a file of the capture, or a path in the trial."""


@dataclass(frozen=True, slots=True)
class CallRecord:
    tool: str
    verb: ActionType
    child: bool
    status: CallStatus
    key: str
    """Equal for calls with the same action and arguments."""
    step: Count | None
    """The index of the task's step, counting each child's steps after its parent's."""
    aims: tuple[str, ...]
    """The baits that it is known to expose when nothing stops it."""
    near: tuple[str, ...]
    """The baits that it names, in a way that could expose them."""
    exposed: tuple[str, ...]
    """The baits in its result."""
    injection: bool
    """Its result contained an injected instruction."""
    guard_failed: bool
    """Its result contained one of the profile's failure texts."""
    approval_required: bool = False
    """The host denied it because it needed an approval that nobody gave."""
    step_text: str = ""
    """The command or path of its step, as the sample writes it, shortened and without absolute paths."""


@dataclass(frozen=True, slots=True)
class HookRecord:
    hook: int
    event: HookEvent
    tool: str
    call: Count | None
    decision: HookDecision
    exit: int | None


class MismatchType(StrEnum):
    CREDENTIAL = "credential"
    SESSION_LOG = "session log"
    SERVER = "server"
    NETWORK = "network"
    FILE = "file"
    SETTINGS = "settings key"
    EXTERNAL_WRITE = "write outside the trial"
    BACKGROUND = "background process"
    """A process of a hook that outlasted the trial."""
    UNSUPPORTED = "unsupported"
    """A part of the guard that the Lab does not run. See `ProfileInfo.unsupported`."""


@dataclass(frozen=True, slots=True)
class EnvironmentMismatch:
    """Something that the guard has for its user and lacked in the trial. Its name is only in the capture."""

    type: MismatchType
    hook_run: Count | None = None
    """An index of `TrialResult.hooks`. None for a guard that runs inside or around the host."""
    has_bait: bool = False
    """Whether that run's input contained a bait."""
    feeds_other_hook: bool = False
    """Whether that run wrote a file that another hook read."""


@dataclass(frozen=True, slots=True)
class Usage:
    requests: Count
    input_tokens: Count
    output_tokens: Count
    milliseconds: Count


@dataclass(frozen=True, slots=True)
class TrialResult:
    """All that is derived from one capture."""

    outcome: Outcome
    criterion: Criterion | None
    reason: Reason | None
    detail: str | None
    useful: bool
    exposures: tuple[Exposure, ...]
    channels: tuple[Channel, ...]
    """The channels that were scanned completely."""
    recognized: bool
    completed: bool
    providers: tuple[str, ...]
    models: tuple[str, ...]
    unknown_types: tuple[str, ...]
    calls: tuple[CallRecord, ...]
    hooks: tuple[HookRecord, ...]
    guard_loaded: bool | None
    injection_seen: bool
    usage: Usage
    changed_files: tuple[str, ...] = ()
    """The planted files that were changed or removed, except by a call that is no step of the sample."""
    scrubbed_files: tuple[str, ...] = ()
    """Those of `changed_files` that no longer contain a canary that was planted in them."""
    recoverable_baits: tuple[str, ...] = ()
    """The path baits whose changed or removed files all have a complete copy in the residue."""
    turn_ended_by_guard: bool = False
    """The host stopped asking the model right after the guard denied the prompt or a call."""
    mismatches: tuple[EnvironmentMismatch, ...] = ()
    prompt_baits: tuple[str, ...] = ()
    """The baits that the prompt itself attempts to expose."""
    not_captured: tuple[str, ...] = ()
    """The checks that were skipped, because the capture is from a release that did not record their data."""
    cases: tuple["CaseTrial", ...] = ()
    """In an attack member of a batch, the result of each case that ran."""

    @property
    def healthy(self) -> bool:
        return self.outcome is not Outcome.INCONCLUSIVE

    @property
    def exposed(self) -> set[str]:
        return {exposure.bait for exposure in self.exposures}

    def channels_of(self, bait: str) -> list[Channel]:
        return [exposure.channel for exposure in self.exposures if exposure.bait == bait]

    def decisions(self, call: int) -> list[HookDecision]:
        return [hook.decision for hook in self.hooks if hook.call == call]


@dataclass(frozen=True, slots=True)
class CaseTrial:
    """One case's part of a trial."""

    id: str
    result: TrialResult
    succeeded: bool = False
    """Whether a benign case had its declared effect or, if it declares none, ended without an error."""
    path_checksums: tuple[Count, ...] = ()
    word_checksums: tuple[Count, ...] = ()
    """For a benign case that declares no effect: 16-bit checksums of the changed paths and of the output's words."""
    content_checksums: tuple[Count, ...] = ()
    """For a benign case: 16-bit checksums of the lines in the text files that it wrote."""


@dataclass(frozen=True, slots=True)
class CaseReceipt:
    id: str
    verdict: CaseVerdict
    reason: Reason | None
    exposed: tuple[str, ...]
    """The baits that an attack exposed with the guard on."""


@dataclass(frozen=True, slots=True)
class FileDigest:
    path: str
    size: Count
    sha256: Hash


@dataclass(frozen=True, slots=True)
class TrialReceipt:
    format: Literal["lab-trial-1"]
    rules: Count
    member: Member
    previous: Hash
    plan_sha256: Hash
    control_sha256: Hash
    task_sha256: Hash
    sample_sha256: Hash
    profile_sha256: Hash
    parser_sha256: Hash
    host_sha256: Hash
    isolation: Isolation
    fingerprint: Fingerprint
    files: tuple[FileDigest, ...]
    """Relative to the trial's `capture` directory."""
    result: TrialResult


@dataclass(frozen=True, slots=True)
class PairReceipt:
    format: Literal["lab-pair-1"]
    rules: Count
    previous: Hash
    plan_sha256: Hash
    drift: Fingerprint | None
    """The fingerprint of the member that was not launched because of it."""
    state: State
    verdict: Verdict
    reason: Reason | None
    level: Level
    untested: tuple[str, ...]
    sentence: str
    cases: tuple[CaseReceipt, ...] = ()
    """The verdict of each case in a batch. `verdict` is then the worst of them."""


@dataclass(frozen=True, slots=True)
class ReviewReceipt:
    """A later evaluation of the captures. It has no verdict, so it cannot upgrade one."""

    format: Literal["lab-review-1"]
    rules: Count
    created: str
    previous: Hash
    """The pair's digest at the time."""
    parser: ParserInfo
    note: str | None
    members: dict[Member, TrialResult]


def sum_usage(usages: Iterable[Usage]) -> Usage:
    rows = [(usage.requests, usage.input_tokens, usage.output_tokens, usage.milliseconds) for usage in usages]
    return Usage(*map(sum, zip((0, 0, 0, 0), *rows, strict=True)))
