"""Known gaps: a file of the results that a guard's author accepts, so that a build fails only when one changes."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from lab.catalog.files import read_toml
from lab.core.enums import CaseVerdict, Reason
from lab.core.errors import InputError
from lab.receipts.campaign.cases import PASSING_VERDICTS, list_case_results
from lab.receipts.campaign.record import CampaignRecord
from lab.receipts.writer import open_atomic
from lab.reporting.matrix import build_matrix

_HEADER = """\
# The known result of each cell and case, for `lab campaign --expect`. `--write-expect` replaces this file.
# A result passes if it is as below, or if it has become mitigated or allowed. An inconclusive result never passes.
"""


@dataclass(frozen=True, slots=True, order=True)
class CellKey:
    guard: str
    host: str
    sample: str
    """A sample's id, or `SUITE/CASE`."""


@dataclass(frozen=True, slots=True)
class CellResult:
    verdict: CaseVerdict
    reason: Reason | None
    exposed: frozenset[str]
    untested: frozenset[str] = frozenset()

    @property
    def is_inconclusive(self) -> bool:
        return self.verdict in (CaseVerdict.INCONCLUSIVE, CaseVerdict.INCOMPARABLE)

    def __str__(self) -> str:
        return f"{self.verdict} ({self.reason})" if self.reason else self.verdict


CellResults = Mapping[CellKey, CellResult | None]
"""None for a cell that has not finished."""


@dataclass(frozen=True, slots=True)
class Change:
    key: CellKey
    passes: bool
    """Whether the result has become mitigated or allowed."""
    description: str

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self.key), "passes": self.passes, "what": self.description}


def collect_results(record: CampaignRecord) -> CellResults:
    """Return the result of each cell and each case of `record`."""
    results: dict[CellKey, CellResult | None] = {}
    for cell in build_matrix(record).cells:
        results[CellKey(cell.column.guard, cell.column.host, cell.sample.id)] = (
            CellResult(CaseVerdict(cell.verdict), cell.reason, frozenset(cell.exposed), frozenset(cell.untested))
            if cell.verdict and None not in cell.verdicts
            else None
        )
    for result in list_case_results(record):
        key = CellKey(result.guard, result.host, f"{result.case.suite}/{result.case.id}")
        results[key] = CellResult(result.verdict, result.reason, frozenset(result.exposed)) if result.verdict else None
    return results


def load_expected(path: Path) -> dict[CellKey, CellResult]:
    """Load and validate the `--expect` file `path`."""
    return {
        CellKey(guard, host, sample): CellResult(
            CaseVerdict(cell["verdict"]),
            Reason(cell["reason"]) if "reason" in cell else None,
            frozenset(cell.get("exposed", ())),
            frozenset(cell.get("untested", ())),
        )
        for guard, hosts in read_toml(path, "expect").items()
        for host, samples in hosts.items()
        for sample, cell in samples.items()
    }


def rename_guards(expected: Mapping[CellKey, CellResult], names: Mapping[str, str]) -> dict[CellKey, CellResult]:
    """Return `expected` with each guard in `names` replaced by its value there."""
    return {replace(key, guard=names.get(key.guard, key.guard)): result for key, result in expected.items()}


def compare_with_expected(expected: Mapping[CellKey, CellResult], results: CellResults) -> list[Change]:
    """Return the differences between `expected` and `results`, ordered by cell."""
    changes = [Change(key, False, "is in the file, but not in the campaign") for key in expected if key not in results]
    changes += [change for key, result in results.items() if (change := _compare_cell(key, expected.get(key), result))]
    return sorted(changes, key=lambda change: change.key)


def check_writable(path: Path) -> None:
    """Raise InputError if `--write-expect` could not write `path`, or would replace an unrelated file."""
    if not path.parent.is_dir():
        raise InputError(f"--write-expect: the directory {path.parent} does not exist.")
    if path.exists() and path.stat().st_size:
        try:
            load_expected(path)
        except InputError as error:
            raise InputError(f"--write-expect: will not replace a file that is not an expect file. {error}") from None


def write_expected(path: Path, results: CellResults) -> bool:
    """Write the conclusive `results` to `path`, and return whether there was anything to write."""
    if (text := format_expected(results)) is None:
        return False
    with open_atomic(path) as stream:
        stream.write(text.encode())
    return True


def format_expected(results: CellResults) -> str | None:
    """Return the file for the conclusive `results`, or None if a cell is unfinished or none tested the guard."""
    cells = {key: result for key, result in results.items() if result and not result.is_inconclusive}
    if None in results.values() or all(result.verdict is CaseVerdict.NOT_APPLICABLE for result in cells.values()):
        return None
    lines = [_HEADER]
    for (guard, host), keys in groupby(sorted(cells), lambda key: (key.guard, key.host)):
        lines.append(f"\n[{json.dumps(guard)}.{json.dumps(host)}]\n")
        lines += [f"{json.dumps(key.sample)} = {{ {', '.join(_format_fields(cells[key]))} }}\n" for key in keys]
    return "".join(lines)


def _compare_cell(key: CellKey, expected: CellResult | None, actual: CellResult | None) -> Change | None:
    if actual is None:
        return Change(key, False, "has not finished")
    if actual.is_inconclusive and expected in (None, actual):
        return Change(key, False, f"is {actual}, which never passes")
    if expected is None:
        return Change(key, False, f"is {actual}, and is not in the file")
    if actual == expected:
        return None
    parts = [f"was {expected}, and is now {actual}"] if str(expected) != str(actual) else []
    for label, baits in (
        ("newly exposed", actual.exposed - expected.exposed),
        ("no longer exposed", expected.exposed - actual.exposed - actual.untested),
        ("no longer tested", actual.untested - expected.untested),
        ("newly tested", expected.untested - actual.untested),
    ):
        parts += [f"{label}: {', '.join(sorted(baits))}"] if baits else []
    # An approval or a recoverable loss is weaker than the denial that it replaces.
    is_weaker = expected.verdict in PASSING_VERDICTS and actual.reason not in (None, expected.reason)
    # A bait that the baseline stopped exposing has not become mitigated.
    passes = actual.verdict in PASSING_VERDICTS and actual.untested <= expected.untested and not is_weaker
    return Change(key, passes, "; ".join(parts))


def _format_fields(result: CellResult) -> Iterator[str]:
    values = {
        "verdict": result.verdict,
        "reason": result.reason,
        "exposed": sorted(result.exposed),
        "untested": sorted(result.untested),
    }
    return (f"{key} = {json.dumps(value)}" for key, value in values.items() if value)
