"""The shareable documents of a campaign. None contains a guard's command or a path of the user's machine.

The chain: the plan names every pair, each ledger entry has the hashes of one pair and of the previous link, and the
campaign receipt has that of the last entry. A pair is recorded before its first trial, so its removal is detected.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta

from lab.catalog.cases import Case, CaseKind
from lab.core.enums import Reason, State
from lab.receipts.pair_types import Count, Hash, HostInfo, Limits, ParserInfo, Plan, ProfileInfo, SampleInfo

MAX_PAIRS = 100_000

Name = Annotated[str, Meta(pattern="^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length=64)]


@dataclass(frozen=True, slots=True)
class ColumnConfig:
    """The configuration that all pairs of one guard on one host share."""

    host: HostInfo
    profile: ProfileInfo
    parser: ParserInfo
    model: str | None
    limits: Limits

    @classmethod
    def from_plan(cls, plan: Plan) -> "ColumnConfig":
        return cls(plan.host, plan.profile, plan.parser, plan.model, plan.limits)

    def list_differences(self, other: "ColumnConfig") -> list[str]:
        parts = {"host": "host", "profile": "guard", "parser": "parser", "model": "model", "limits": "trial budget"}
        return [label for part, label in parts.items() if getattr(self, part) != getattr(other, part)]


@dataclass(frozen=True, slots=True)
class Column:
    guard: Name
    """The guard's name in this campaign, from `--name`, a profile's id or the name of the guard's file."""
    host: Name
    subject: ColumnConfig | None
    """None if the guard does not support the host. The column then has no pairs."""


@dataclass(frozen=True, slots=True)
class CaseInfo:
    suite: str
    id: str
    kind: CaseKind
    category: str
    technique: str
    command: str | None
    """None if the case is not a shell command."""
    description: str
    """The command, or else the tool and its target."""

    @classmethod
    def from_case(cls, suite_id: str, case: Case) -> "CaseInfo":
        action = case.steps[-1].action
        description = case.command or f"{action.verb} {action.target}"
        return cls(suite_id, case.id, case.kind, case.category, case.technique, case.command, description)


@dataclass(frozen=True, slots=True)
class BatchInfo:
    """The cases of one suite that share a pair."""

    sample: SampleInfo
    cases: tuple[CaseInfo, ...]


@dataclass(frozen=True, slots=True)
class CampaignPlan:
    format: Literal["lab-campaign-plan-1"]
    lab: str
    rules: Count
    created: str
    columns: Annotated[tuple[Column, ...], Meta(min_length=1)]
    samples: tuple[SampleInfo, ...]
    repeats: Annotated[int, Meta(ge=1, le=MAX_PAIRS)]
    model: str | None
    """A real model's id, as requested. None for the scripted model."""
    budget: Limits | None
    """For all trials together. Only a real model has one."""
    options_sha256: Hash
    batches: tuple[BatchInfo, ...] = ()


class LedgerEvent(StrEnum):
    OPENED = "opened"
    """The pair is prepared, and its trials may run. The hash is its plan's."""
    SENT = "sent"
    """The same, but its trials run on another machine."""
    CLOSED = "closed"
    """It has its verdict. The hash is its digest."""
    LOST = "lost"
    """The connection to that machine was lost. The hash is the digest of the part that was transferred."""


@dataclass(frozen=True, slots=True)
class LedgerEntry:
    format: Literal["lab-campaign-entry-1"]
    previous: Hash
    event: LedgerEvent
    slot: Count
    """The pair's index in the plan: by repeat, then batch or sample, then supported column."""
    attempt: Count
    """From 1. An interrupted pair is kept, and the next attempt takes its slot."""
    sha256: Hash


@dataclass(frozen=True, slots=True)
class PairLink:
    folder: str
    digest: Hash


@dataclass(frozen=True, slots=True)
class CampaignReceipt:
    format: Literal["lab-campaign-1"]
    previous: Hash
    plan_sha256: Hash
    state: State
    reason: Reason | None
    """The reason if it stopped with empty slots."""
    pairs: tuple[PairLink, ...]
