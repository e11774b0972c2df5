"""Builds a campaign's plan from validated input, and compares it with the stored plan on a resume."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import lab
from lab.catalog.batches import Batch, split_into_batches
from lab.catalog.cases import Suite
from lab.catalog.files import is_bundled, list_bundled_ids, locate_definition
from lab.catalog.sample_file import load_sample
from lab.catalog.suites import load_standard_sample
from lab.core.enums import Member
from lab.core.errors import InputError
from lab.core.hashing import compute_sha256
from lab.evaluation.receipt_builder import build_sample_info
from lab.execution.campaign.options import CampaignOptions, ColumnOptions, build_column_options, resolve_reference
from lab.execution.pair.options import PairOptions
from lab.receipts.campaign.budget import compute_pair_ceiling
from lab.receipts.campaign.slots import Slot
from lab.receipts.campaign.types import MAX_PAIRS, BatchInfo, CampaignPlan, CaseInfo, Column, ColumnConfig
from lab.receipts.pair_types import RULES_VERSION, Limits, Plan, SampleInfo
from lab.receipts.writer import get_timestamp

DEFAULT_BUDGET = Limits(seconds=8 * 3600, requests=2000, tokens=20_000_000)
"""For a real model."""
_TRIAL_OPTIONS = {"seconds": "--timeout", "requests": "--max-requests", "tokens": "--max-tokens"}


@dataclass(frozen=True, slots=True)
class CampaignSpec:
    """The part of a plan that is known without running a host."""

    columns: ColumnOptions
    samples: Mapping[SampleInfo, str]
    """The id or path from which each sample is loaded."""
    batches: Mapping[BatchInfo, Batch]
    repeats: int
    budget: Limits | None

    def build_pair_options(self, slot: Slot) -> PairOptions:
        options = self.columns[slot.column.guard, slot.column.host]
        assert options is not None
        if slot.batch:
            return replace(options, batch=self.batches[slot.batch])
        return replace(options, sample=self.samples[slot.sample])


def build_campaign_spec(options: CampaignOptions, output_directory: Path) -> CampaignSpec:
    """Validate `options`, and load the samples and cases that they name."""
    if options.suites and options.model:
        raise InputError("Cases run with the scripted model only. Omit --model, or run samples without a suite.")
    columns, batches = build_column_options(options, output_directory), _build_batches(options.suites)
    samples = _load_samples(options.samples or (() if batches else list_bundled_ids("sample")))
    if duplicate_ids := {sample.id for sample in samples} & {batch.sample.id for batch in batches}:
        raise InputError(f"--sample: the id '{min(duplicate_ids)}' is also that of a suite's batch. Change it.")
    pair_count = options.repeats * len(columns) * (len(samples) + len(batches))
    if not 1 <= pair_count <= MAX_PAIRS:
        raise InputError(f"--repeats: a campaign has from 1 to {MAX_PAIRS:,} pairs, and this one has {pair_count:,}.")
    return CampaignSpec(columns, samples, batches, options.repeats, _build_budget(options))


def make_plan(
    spec: CampaignSpec, probe_pairs: Callable[[list[PairOptions]], Sequence[Plan]], private_options: bytes
) -> CampaignPlan:
    """Return the plan of `spec`. `probe_pairs` prepares one pair for each column, which validates hosts and guards."""
    # The user's own cases have the strictest sandbox requirement, and then the user's own samples.
    rows: list[tuple[bool, str | None, Batch | None]] = [
        (batch.bundled, None, batch) for batch in spec.batches.values()
    ]
    rows += [(info.bundled, name, None) for info, name in spec.samples.items()]
    _, sample, batch = min(rows, key=lambda row: row[0])
    columns = {key: replace(options, sample=sample, batch=batch) for key, options in spec.columns.items() if options}
    plans = probe_pairs(list(columns.values()))
    if versions := {plan.lab for plan in plans} - {lab.__version__}:
        raise InputError(f"A worker has version {min(versions)} of the Lab, and this machine has {lab.__version__}.")
    configs = dict(zip(columns, map(ColumnConfig.from_plan, plans), strict=True))
    return CampaignPlan(
        format="lab-campaign-plan-1",
        lab=lab.__version__,
        rules=RULES_VERSION,
        created=get_timestamp(),
        columns=tuple(Column(*key, configs.get(key)) for key in spec.columns),
        samples=tuple(spec.samples),
        repeats=spec.repeats,
        model=plans[0].model,
        budget=spec.budget,
        options_sha256=compute_sha256(private_options),
        batches=tuple(spec.batches),
    )


def iter_plan_differences(stored: CampaignPlan, requested: CampaignPlan) -> Iterator[str]:
    """Yield each reason why `requested` is not a resume of `stored`. The order of options does not matter."""
    stored_ids, requested_ids = _list_ids(stored), _list_ids(requested)
    for label, old_ids in stored_ids.items():
        if old_ids != (new_ids := requested_ids[label]):
            differences = (("with", old_ids - new_ids), ("without", new_ids - old_ids))
            parts = [f"{preposition} {', '.join(sorted(ids))}" for preposition, ids in differences if ids]
            yield f"it was started with other {label}: {', and '.join(parts)}"
    if stored.repeats != requested.repeats:
        yield f"it was started with --repeats {stored.repeats}"
    if stored.model != requested.model:
        yield f"it was started with {f'--model {stored.model}' if stored.model else 'the scripted model'}"
    elif stored.budget and stored.budget != requested.budget:
        limits = asdict(stored.budget).items()
        yield f"it was started with {' '.join(f'--total-{name} {amount}' for name, amount in limits)}"
    samples = {sample.id: sample for sample in requested.samples}
    yield from (f"the sample {old.id} has changed" for old in stored.samples if samples.get(old.id, old) != old)
    changed_suites = {batch.cases[0].suite for batch in set(stored.batches) ^ set(requested.batches)}
    for suite_id in sorted(changed_suites & stored_ids["suites"] & requested_ids["suites"]):
        yield f"the cases of {suite_id} have changed"
    configs = {(column.guard, column.host): column.subject for column in requested.columns}
    for column in stored.columns:
        old_config, new_config = column.subject, configs.get((column.guard, column.host), column.subject)
        if old_config != new_config and stored.model == requested.model:
            part = old_config.list_differences(new_config)[0] if old_config and new_config else "guard"
            yield f"the {part} has changed for {column.guard} on {column.host}"


def _list_ids(plan: CampaignPlan) -> dict[str, set[str]]:
    return {
        "hosts": {column.host for column in plan.columns},
        "guards": {column.guard for column in plan.columns},
        "samples": {sample.id for sample in plan.samples},
        "suites": {case.suite for batch in plan.batches for case in batch.cases},
    }


def _load_samples(names: Sequence[str]) -> dict[SampleInfo, str]:
    samples: dict[SampleInfo, str] = {}
    infos_by_id: dict[str, SampleInfo] = {}
    for name in names:
        reference = resolve_reference("sample", name, Path())
        info = build_sample_info(load_sample(reference), is_bundled(locate_definition("sample", reference)))
        if infos_by_id.setdefault(info.id, info) != info:
            raise InputError(f"--sample: two samples have the id '{info.id}'. Give {name} another.")
        samples[info] = reference
    return samples


def _build_batches(suites: Sequence[Suite]) -> dict[BatchInfo, Batch]:
    batches = {}
    suites_by_id: dict[str, Suite] = {}
    for suite in suites:
        if suites_by_id.setdefault(suite.id, suite) != suite:
            raise InputError(f"--suite: two suites have the id '{suite.id}'. Give one of them another.")
        for batch in split_into_batches(suite, load_standard_sample()):
            cases = tuple(CaseInfo.from_case(suite.id, case) for case in batch.sample.cases)
            batches[BatchInfo(build_sample_info(batch.sample, batch.bundled), cases)] = batch
    return batches


def _build_budget(options: CampaignOptions) -> Limits | None:
    if options.model is None:
        if options.budget:
            raise InputError("A campaign's budget is for a real model. Give --model, or omit the budget.")
        return None
    pair_ceiling = asdict(compute_pair_ceiling(PairOptions(model=options.model, timeout=options.timeout).limits))
    for name, amount in options.budget.items():
        if amount < pair_ceiling[name]:
            raise InputError(
                f"--total-{name}: {amount:,} is less than the {pair_ceiling[name]:,} that the {len(Member)} trials of "
                f"one pair may take. Raise it, or lower {_TRIAL_OPTIONS[name]}."
            )
    defaults = {name: max(amount, pair_ceiling[name]) for name, amount in asdict(DEFAULT_BUDGET).items()}
    return Limits(**{**defaults, **options.budget})
