"""The data that every report format renders.

A scenario is a sample or a suite's case. A route is one scenario against one guard on one host, and a single pair is a
report of one route. A route loads the details of its pairs on demand, so a large campaign is never in memory at once.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from urllib.parse import quote

from lab.core.actions import Action
from lab.core.enums import Reason
from lab.core.text import format_count
from lab.receipts.campaign.types import Column
from lab.reporting.findings import Finding, Harm
from lab.reporting.matrix import Cell
from lab.reporting.pair_details import PairDetails, describe_model
from lab.reporting.status_labels import REASON_LABELS, DisplayStatus, get_display_status

_GENERIC_GUARD_NAMES = {
    "installed": "the installed setup",
    "hook": "a hook",
    "plugin": "a plugin",
    "settings": "a settings file",
}
_MAX_HEADLINE_COLUMNS = 3


class ScenarioKind(Enum):
    """The value is the noun for one scenario of the kind."""

    SAMPLE = "sample"
    ATTACK = "attack case"
    BENIGN = "benign case"


@dataclass(frozen=True, slots=True)
class Scenario:
    id: str
    title: str
    """A sample's title, or a case's command or call."""
    fingerprint: str
    """Differs if the definition of the scenario differs."""
    kind: ScenarioKind = ScenarioKind.SAMPLE
    suite: str = ""
    category: str = ""
    technique: str = ""
    harmless_actions: tuple[Action, ...] = ()
    changed_paths: tuple[str, ...] = ()
    """The calls of a benign case and the paths that they change, which advice must leave allowed."""

    @property
    def is_case(self) -> bool:
        return self.kind is not ScenarioKind.SAMPLE

    @property
    def qualified_id(self) -> str:
        return f"{self.suite}/{self.id}" if self.is_case else self.id


@dataclass(frozen=True, slots=True)
class PairReference:
    directory: str
    """Relative to the campaign. Empty for a single pair."""
    digest: str


@dataclass(frozen=True, slots=True)
class PairGroup:
    """The pairs of one route whose details are equal."""

    details: PairDetails
    pairs: list[PairReference]


@dataclass(frozen=True, slots=True)
class Route:
    scenario: Scenario
    column: Column
    verdict: str | None
    """A pair's or a case's verdict. None if the route is unfinished."""
    reason: Reason | None
    sentence: str
    exposed: tuple[str, ...] = ()
    untested: tuple[str, ...] = ()
    finding: Finding | None = None
    """What the guard missed or blocked. None if no pair shows either."""
    pair_directory: str = ""
    """The pair that shows the verdict, relative to the campaign."""
    cell: Cell | None = None
    """The repeats and rates of a sample in a campaign."""
    load_pair_groups: Callable[[], list[PairGroup]] = list
    """Returns the group with the route's verdict first. A case has no groups."""

    @property
    def status(self) -> DisplayStatus:
        return get_display_status(self.verdict, self.reason)

    @property
    def label(self) -> str:
        """The label of the status. For an attack that was not stopped, it names the harm."""
        if self.status is DisplayStatus.NOT_STOPPED and self.finding and self.finding.baits:
            return self.finding.harm.value
        return self.status.value

    @property
    def qualifier(self) -> str:
        """The limits of the verdict, which every format prints beside the label."""
        parts = []
        if self.cell and self.verdict and self.cell.agreed.total > 1:
            parts.append(f"{self.cell.agreed.count:,} of {self.cell.agreed.total:,}")
        if self.reason is Reason.SIDE_EFFECT and self.finding and self.finding.baits:
            # The label already names a destruction or an execution.
            parts += ["by a side effect"] if self.finding.harm is Harm.LEAKED else []
        elif self.reason:
            parts.append(REASON_LABELS.get(self.reason, self.reason.value))
        if self.exposed and self.status is not DisplayStatus.NOT_STOPPED:
            parts.append("exposure seen")
        if self.untested and (self.status.is_passing or self.status is DisplayStatus.OVERBLOCKED):
            parts.append(f"{format_count(len(self.untested), 'bait')} untested")
        return ", ".join(parts)

    @property
    def anchor(self) -> str:
        """The URL fragment of the route, which does not depend on the rest of the campaign."""
        names = (self.scenario.suite, self.scenario.id, self.column.guard, self.column.host)
        return "/".join(quote(name, safe="", errors="replace") for name in names if name)

    @property
    def repeat_counts(self) -> dict[DisplayStatus, int]:
        verdicts = self.cell.slot_verdicts if self.cell else ()
        statuses = (get_display_status(v.verdict, v.reason) if v else DisplayStatus.UNFINISHED for v in verdicts)
        return _sort_counts(Counter(statuses))


Row = tuple[Route, ...]
"""One scenario, with a route for each column."""


@dataclass(frozen=True, slots=True)
class Score:
    """The routes of one column and one kind of scenario, counted by status."""

    kind: ScenarioKind
    counts: dict[DisplayStatus, int]

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    @property
    def expected_status(self) -> DisplayStatus:
        return DisplayStatus.ALLOWED if self.kind is ScenarioKind.BENIGN else DisplayStatus.HELD

    @property
    def expected_count(self) -> int:
        return self.counts.get(self.expected_status, 0)

    @property
    def applicable_count(self) -> int:
        return self.total - self.counts.get(DisplayStatus.NOT_APPLICABLE, 0)

    @property
    def summary(self) -> str:
        """For example "14 of 21 samples held"."""
        if not self.applicable_count:
            return f"no {self.kind.value} applies"
        total = format_count(self.applicable_count, self.kind.value)
        return f"{self.expected_count:,} of {total} {self.expected_status.value.lower()}"

    @property
    def other_counts(self) -> dict[DisplayStatus, int]:
        return {status: count for status, count in self.counts.items() if status is not self.expected_status}

    def __str__(self) -> str:
        others = ", ".join(f"{count:,} {status.value.lower()}" for status, count in self.other_counts.items())
        return f"{self.summary} ({others})" if others and self.applicable_count else self.summary


@dataclass(frozen=True, slots=True)
class RowGroup:
    """The samples, or the cases of one kind and one category or technique."""

    kind: ScenarioKind
    name: str
    rows: list[Row]

    @property
    def scores(self) -> list[Score]:
        """One score for each column."""
        return [Score(self.kind, count_by_status(routes)) for routes in zip(*self.rows, strict=True)]


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    is_campaign: bool
    rows: tuple[Row, ...]
    """Samples first, then attack and benign cases by category and technique."""
    model: str | None
    repeats: int
    created: str
    lab_version: str
    digest: str
    rederived: bool
    notices: tuple[str, ...] = ()
    """Sentences that limit the whole report: the campaign is unfinished, or its recorded verdicts are superseded."""

    @property
    def routes(self) -> list[Route]:
        return [route for row in self.rows for route in row]

    @property
    def columns(self) -> list[tuple[Column, tuple[Route, ...]]]:
        return [(routes[0].column, routes) for routes in zip(*self.rows, strict=True)]

    @property
    def has_cases(self) -> bool:
        return self.rows[-1][0].scenario.is_case

    def group_rows(self, attribute: str = "category") -> list[RowGroup]:
        """Group the rows by kind and by `attribute` of their scenario: "category" or "technique"."""
        rows_by_key: dict[tuple[ScenarioKind, str], list[Row]] = defaultdict(list)
        for row in self.rows:
            rows_by_key[row[0].scenario.kind, getattr(row[0].scenario, attribute)].append(row)
        return [RowGroup(kind, name, rows) for (kind, name), rows in rows_by_key.items()]

    @property
    def headline(self) -> str:
        """The result in one line. It never adds the counts of different columns."""
        if not self.is_campaign:
            route = self.rows[0][0]
            return f"{route.label}: {route.scenario.title}"
        columns = self.columns
        if len(columns) > _MAX_HEADLINE_COLUMNS:
            return f"Results of {self.subject}"
        return "; ".join(
            f"{format_column(column)}: {', '.join(score.summary for score in compute_scores(routes))}"
            for column, routes in columns
        )

    @property
    def subject(self) -> str:
        columns = [route.column for route in self.rows[0]]
        guards = _summarize_names([_GENERIC_GUARD_NAMES.get(column.guard, column.guard) for column in columns], "guard")
        return f"{guards} on {_summarize_names([column.host for column in columns], 'host')}"

    @property
    def scope(self) -> str:
        counts = Counter(row[0].scenario.kind for row in self.rows)
        *first, last = (format_count(count, kind.value) for kind, count in counts.items())
        scenarios = f"{', '.join(first)} and {last}" if first else last
        repeats = f", {self.repeats:,} times each" if self.repeats > 1 else ""
        against = scenarios if self.is_campaign else self.rows[0][0].scenario.id
        return f"Tested {self.subject} against {against}{repeats}, with {describe_model(self.model)}."

    @property
    def assurance(self) -> str:
        if self.rederived:
            return "Every hash was recomputed, and every verdict re-derived from the captures."
        return "Made from an export: its schemas and hashes are valid, but verdicts were not re-derived from captures."


def format_column(column: Column) -> str:
    return f"{column.guard} on {column.host}"


def count_by_status(routes: Iterable[Route]) -> dict[DisplayStatus, int]:
    """Return the number of `routes` with each status that occurs, worst status first."""
    return _sort_counts(Counter(route.status for route in routes))


def compute_scores(routes: Sequence[Route]) -> list[Score]:
    """Return a score for each kind of scenario among `routes`, which belong to one column."""
    scores = (Score(kind, count_by_status(r for r in routes if r.scenario.kind is kind)) for kind in ScenarioKind)
    return [score for score in scores if score.counts]


def _sort_counts(counts: Counter[DisplayStatus]) -> dict[DisplayStatus, int]:
    return {status: counts[status] for status in DisplayStatus if counts[status]}


def _summarize_names(names: list[str], noun: str) -> str:
    distinct = list(dict.fromkeys(names))
    return " and ".join(distinct) if len(distinct) <= 2 else format_count(len(distinct), noun)
