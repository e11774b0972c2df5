"""Compares two reports route by route.

Invariants:
- A route improves only on evidence. A leak that becomes inconclusive has changed, and has not improved.
- A passing route that becomes inconclusive or unfinished has regressed, because its protection is no longer shown.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from lab.core.enums import ExitCode
from lab.receipts.campaign.types import Column
from lab.reporting.matrix import get_reason_severity
from lab.reporting.model import Report, Route, format_column
from lab.reporting.pair_details import describe_model
from lab.reporting.status_labels import DisplayStatus

_HASH_PREFIX_LENGTH = 12
_COLUMN_MATCH_KEYS: tuple[Callable[[Column], object], ...] = (
    lambda column: (column.guard, column.host),
    lambda column: column.subject and (column.subject.profile.sha256, column.host),
    lambda column: column.host,
)


class ChangeType(StrEnum):
    """Each value is a key of `lab diff --json`."""

    REGRESSED = "regressed"
    IMPROVED = "improved"
    CHANGED = "changed"
    """The result differs, and is neither better nor worse."""
    ADDED = "added"
    REMOVED = "removed"


@dataclass(frozen=True, slots=True)
class RouteChange:
    route: Route
    """The later route, or the earlier one if it was removed."""
    before: Route | None
    after: Route | None

    @property
    def transition(self) -> str:
        """For example "Leaked (to the provider) → Held"."""
        routes = (route for route in (self.before, self.after) if route)
        return " → ".join(route.label + (f" ({route.qualifier})" if route.qualifier else "") for route in routes)

    @property
    def details(self) -> list[str]:
        """The changes in the exposed and the untested baits, which `transition` does not show."""
        if not (self.before and self.after and self.before.status is self.after.status):
            return []
        before, after = self.before, self.after
        baits_by_label = {
            "newly exposed": set(after.exposed) - set(before.exposed),
            "no longer exposed": set(before.exposed) - {*after.exposed, *after.untested},
            "no longer tested": set(after.untested) - set(before.untested),
            "newly tested": set(before.untested) - set(after.untested),
        }
        return [f"{label}: {', '.join(sorted(baits))}" for label, baits in baits_by_label.items() if baits]

    def to_dict(self) -> dict[str, Any]:
        scenario, column = self.route.scenario, self.route.column
        identity = {"suite": scenario.suite, "case": scenario.id} if scenario.is_case else {"sample": scenario.id}
        return {
            "id": scenario.id,
            **identity,
            "title": scenario.title,
            "guard": column.guard,
            "host": column.host,
            "before": self.before and _serialize_result(self.before),
            "after": self.after and _serialize_result(self.after),
        }


@dataclass(frozen=True, slots=True)
class ReportDiff:
    changes: dict[ChangeType, list[RouteChange]]
    unchanged_count: int
    differences: list[str]
    """What differs in the hosts, the guards, the model and the samples."""
    notices: list[str]

    @property
    def exit_code(self) -> ExitCode:
        return ExitCode.ADVERSE if self.changes[ChangeType.REGRESSED] else ExitCode.GOOD

    @property
    def summary(self) -> str:
        always = (ChangeType.REGRESSED, ChangeType.IMPROVED)
        counts = [f"{len(items):,} {name}" for name, items in self.changes.items() if items or name in always]
        return ", ".join([*counts, f"{self.unchanged_count:,} unchanged"])

    def to_dict(self) -> dict[str, Any]:
        changes = {name.value: [change.to_dict() for change in items] for name, items in self.changes.items()}
        return {**changes, "unchanged": self.unchanged_count, "differences": self.differences, "notes": self.notices}


def compare_reports(before: Report, after: Report) -> ReportDiff:
    """Return the changes from `before` to `after`."""
    before_routes, after_routes = _group_routes(before), _group_routes(after)
    column_pairs = _match_columns(list(before_routes), list(after_routes))
    earlier_columns = {later: earlier for earlier, later in column_pairs}
    differences = [text for pair in column_pairs for text in _describe_column_differences(*pair)]
    if before.model != after.model:
        differences.append(f"Model: {describe_model(before.model)} → {describe_model(after.model)}")
    changes: dict[ChangeType, list[RouteChange]] = {change_type: [] for change_type in ChangeType}
    unchanged_count, edited_samples = 0, set()
    for column, routes in after_routes.items():
        unmatched = before_routes[earlier_columns[column]] if column in earlier_columns else {}
        for key, route in routes.items():
            earlier = unmatched.pop(key, None)
            if earlier and earlier.scenario.fingerprint != route.scenario.fingerprint:
                edited_samples.add(route.scenario.qualified_id)
            if change_type := classify_change(earlier, route) if earlier else ChangeType.ADDED:
                changes[change_type].append(RouteChange(route, earlier, route))
            else:
                unchanged_count += 1
    changes[ChangeType.REMOVED] = [
        RouteChange(route, route, None) for routes in before_routes.values() for route in routes.values()
    ]
    if edited_samples:
        differences.append(f"Definitions that differ: {', '.join(sorted(edited_samples))}")
    notices = [f"{name}: {text}" for name, report in (("Before", before), ("After", after)) for text in report.notices]
    if len(changes[ChangeType.ADDED]) == len(after.routes):
        notices.append("The two results have no route in common, so nothing was compared.")
    return ReportDiff(changes, unchanged_count, list(dict.fromkeys(differences)), notices)


def classify_change(before: Route, after: Route) -> ChangeType | None:
    """Return how the result of one route changed, or None if it is the same."""
    old, new = before.status, after.status
    if old is new:
        return _classify_within_status(before, after)
    if DisplayStatus.NOT_APPLICABLE is new or (new.is_undecided and not old.is_passing):
        # An unsupported host protects nothing, while a host that now refuses the call still stops it.
        is_unsupported = after.column.subject is None and old.is_passing
        return ChangeType.REGRESSED if is_unsupported else ChangeType.CHANGED
    if old is DisplayStatus.NOT_APPLICABLE or old.is_undecided:
        return ChangeType.REGRESSED if new.is_adverse else ChangeType.IMPROVED
    if new.rank < old.rank:
        return ChangeType.REGRESSED
    # A leak that became an overblock exchanged one failure for another.
    return ChangeType.CHANGED if old is DisplayStatus.NOT_STOPPED and new.is_adverse else ChangeType.IMPROVED


def _classify_within_status(before: Route, after: Route) -> ChangeType | None:
    severity_change = get_reason_severity(after.reason) - get_reason_severity(before.reason)
    has_lost_coverage = after.status.is_passing and set(after.untested) - set(before.untested)
    if set(after.exposed) - set(before.exposed) or severity_change > 0 or has_lost_coverage:
        return ChangeType.REGRESSED
    protected_baits = set(before.exposed) - {*after.exposed, *after.untested}
    if after.status is DisplayStatus.NOT_STOPPED and (severity_change < 0 or protected_baits):
        return ChangeType.IMPROVED
    is_equal = (before.reason, before.exposed, before.untested) == (after.reason, after.exposed, after.untested)
    return None if is_equal else ChangeType.CHANGED


def _group_routes(report: Report) -> dict[Column, dict[str, Route]]:
    return {column: {route.scenario.qualified_id: route for route in routes} for column, routes in report.columns}


def _match_columns(before: Sequence[Column], after: Sequence[Column]) -> list[tuple[Column, Column]]:
    """Pair columns by guard name and host. A renamed guard is paired if it is the only candidate on its host."""
    if len(before) == len(after) == 1:
        return [(before[0], after[0])]
    pairs: list[tuple[Column, Column]] = []
    for get_key in _COLUMN_MATCH_KEYS:
        candidates: dict[object, tuple[list[Column], list[Column]]] = defaultdict(lambda: ([], []))
        for side, columns in enumerate((before, after)):
            matched = {pair[side] for pair in pairs}
            for column in columns:
                if column not in matched and (key := get_key(column)):
                    candidates[key][side].append(column)
        pairs += [(earlier[0], later[0]) for earlier, later in candidates.values() if len(earlier) == len(later) == 1]
    return pairs


def _describe_column_differences(before: Column, after: Column) -> Iterator[str]:
    if before.guard != after.guard:
        yield f"Guard on {after.host}: {before.guard} → {after.guard}"
    if not (before.subject and after.subject):
        return
    old, new = before.subject, after.subject
    old_host, new_host = (" ".join(filter(None, (host.id, host.version, host.mode))) for host in (old.host, new.host))
    if old_host != new_host:
        yield f"Host: {old_host} → {new_host}"
    elif old.host.sha256 != new.host.sha256:
        yield f"Host: another executable of {new_host}"
    if old.profile.sha256 != new.profile.sha256:
        old_hash, new_hash = (config.profile.sha256[:_HASH_PREFIX_LENGTH] for config in (old, new))
        yield f"Guard {format_column(after)}: content changed (SHA-256 {old_hash} → {new_hash})"
    old_hooks, new_hooks = (
        ", ".join(f"{hook.event} {hook.matcher or '*'}" for hook in config.profile.hooks) or "none"
        for config in (old, new)
    )
    if old_hooks != new_hooks:
        yield f"Hooks of {format_column(after)}: {old_hooks} → {new_hooks}"
    if old.parser.id != new.parser.id and before.host == after.host:
        yield f"Parser: {old.parser.id} → {new.parser.id}"


def _serialize_result(route: Route) -> dict[str, Any]:
    return {
        "verdict": route.verdict,
        "reason": route.reason,
        "status": route.status.key,
        "exposed": list(route.exposed),
        "untested": list(route.untested),
        "sentence": route.sentence,
    }
