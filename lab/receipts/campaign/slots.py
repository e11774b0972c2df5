"""The pairs that a campaign's plan requires."""

from collections.abc import Iterator
from dataclasses import dataclass

from lab.receipts.campaign.types import BatchInfo, CampaignPlan, Column, ColumnConfig
from lab.receipts.pair_types import Plan, SampleInfo

PAIRS_DIRECTORY = "pairs"


@dataclass(frozen=True, slots=True)
class Slot:
    """The position of one pair in the plan."""

    index: int
    column: Column
    subject: ColumnConfig
    sample: SampleInfo
    repeat: int
    """Counted from 1."""
    batch: BatchInfo | None = None
    """Set if the pair runs cases of a suite."""

    def get_directory(self, attempt: int) -> str:
        name = f"{PAIRS_DIRECTORY}/{self.index + 1:04}-{self.column.host}-{self.column.guard}-{self.sample.id}"
        return name if attempt == 1 else f"{name}-attempt-{attempt}"

    def list_differences(self, plan: Plan) -> list[str]:
        """Return the names of the parts in which the pair's `plan` differs from this slot."""
        return [
            *self.subject.list_differences(ColumnConfig.from_plan(plan)),
            *(["sample"] if plan.sample != self.sample else []),
            *(["members"] if plan.is_control else []),
        ]


class Slots:
    """The slots of a plan, by repeat, then row, then supported column.

    Every cell gets its first pair before any gets its second, so a campaign that stops early is balanced. Batches
    come before samples, so that the longest pairs do not start last.
    """

    def __init__(self, plan: CampaignPlan) -> None:
        self._repeats = plan.repeats
        self._columns = [(column, column.subject) for column in plan.columns if column.subject]
        self._rows: list[tuple[SampleInfo, BatchInfo | None]] = [(batch.sample, batch) for batch in plan.batches]
        self._rows += [(sample, None) for sample in plan.samples]

    def __len__(self) -> int:
        return self._repeats * len(self._rows) * len(self._columns)

    def __getitem__(self, index: int) -> Slot:
        row_number, column_index = divmod(index, len(self._columns))
        repeat_index, row_index = divmod(row_number, len(self._rows))
        sample, batch = self._rows[row_index]
        return Slot(index, *self._columns[column_index], sample, repeat_index + 1, batch)

    def __iter__(self) -> Iterator[Slot]:
        return map(self.__getitem__, range(len(self)))
