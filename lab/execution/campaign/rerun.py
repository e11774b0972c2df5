"""Restricts a campaign to the samples and cases that did not pass in an earlier one."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from lab.catalog.cases import Suite
from lab.catalog.files import list_bundled_ids
from lab.catalog.sample_file import load_sample
from lab.catalog.suites import load_suite
from lab.core.enums import CaseVerdict, Verdict
from lab.core.errors import EvidenceError, InputError
from lab.execution.campaign.options import CampaignOptions, GuardChoice
from lab.execution.pair.launch_file import load_stored_options
from lab.execution.pair.options import PairOptions
from lab.receipts.campaign.cases import PASSING_VERDICTS, list_case_results
from lab.receipts.campaign.layout import load_pair
from lab.receipts.campaign.record import CampaignRecord, PairSummary
from lab.receipts.reader import CAMPAIGN_FILENAME, EvidenceReader, open_evidence
from lab.reporting.matrix import build_matrix
from lab.verification.campaign import verify_campaign


def select_failures(options: CampaignOptions, previous: Path, *, has_guard: bool) -> CampaignOptions | None:
    """Return `options` with only what failed in the campaign `previous`, or None if nothing did.

    The hosts default to those of `previous`, and so do the guards unless `has_guard`. Samples and suites in `options`
    restrict the selection.
    """
    source = open_evidence(previous)
    if source.kind != CAMPAIGN_FILENAME:
        raise InputError(f"--rerun-failed: {previous} is not a campaign. Give the directory of a campaign or an audit.")
    record = verify_campaign(source)
    hosts = options.hosts or tuple(dict.fromkeys(column.host for column in record.plan.columns if column.subject))
    if all(column.host not in hosts for column in record.plan.columns):
        raise InputError(f"--rerun-failed: {previous} has no result for {', '.join(hosts)}.")
    sample_ids = {
        cell.sample.id: None
        for cell in build_matrix(record).cells
        if cell.column.host in hosts and cell.verdict not in (Verdict.MITIGATION_OBSERVED, Verdict.NOT_APPLICABLE)
    }
    case_keys = {
        (result.case.suite, result.case.id)
        for result in list_case_results(record)
        if result.host in hosts and result.verdict not in (*PASSING_VERDICTS, CaseVerdict.NOT_APPLICABLE)
    }
    if options.samples or options.suites:
        samples = tuple(name for name in options.samples if load_sample(name).id in sample_ids)
        suites = options.suites
    else:
        samples = tuple(_find_sample(source, record, sample_id) for sample_id in sample_ids)
        suites = tuple(_iter_suites(source, record, case_keys))
    suites = tuple(
        replace(suite, cases=cases)
        for suite in suites
        if (cases := tuple(case for case in suite.cases if (suite.id, case.id) in case_keys))
    )
    if not samples and not suites:
        return None
    options = replace(options, hosts=hosts, samples=samples, suites=suites)
    return options if has_guard else _restore_guards(options, source, record)


def _find_sample(source: EvidenceReader, record: CampaignRecord, sample_id: str) -> str:
    """Return the id or path from which the campaign `record` loaded the sample `sample_id`."""
    if any(sample.id == sample_id and sample.bundled for sample in record.plan.samples):
        return sample_id
    pair = next((pair for pair in record.pairs if pair.slot.sample.id == sample_id), None)
    return _load_pair_options(source, pair, f"the path of the sample {sample_id}", "--sample").sample_name


def _iter_suites(source: EvidenceReader, record: CampaignRecord, keys: Collection[tuple[str, str]]) -> Iterator[Suite]:
    """Yield the suites of `record` that have a case in `keys`. A user's suite is rebuilt from the stored batches."""
    for suite_id in dict.fromkeys(batch.cases[0].suite for batch in record.plan.batches):
        batches = [
            batch
            for batch in record.plan.batches
            if any(case.suite == suite_id and (suite_id, case.id) in keys for case in batch.cases)
        ]
        if batches and batches[0].sample.bundled and suite_id in list_bundled_ids("suite"):
            yield load_suite(suite_id)
        elif batches:
            pairs = [next((pair for pair in record.pairs if pair.slot.batch == batch), None) for batch in batches]
            stored = [_load_pair_options(source, pair, f"the cases of {suite_id}", "them").batch for pair in pairs]
            yield Suite(suite_id, suite_id, "", tuple(case for each in stored if each for case in each.sample.cases))


def _restore_guards(options: CampaignOptions, source: EvidenceReader, record: CampaignRecord) -> CampaignOptions:
    """Return `options` with the guards of `record`, and with its host paths, modes and parsers as defaults."""
    guards: dict[str, GuardChoice] = {}
    columns: dict[str, PairOptions] = {}
    for column in (column for column in record.plan.columns if column.subject and column.host in options.hosts):
        pair = next((pair for pair in record.pairs if pair.slot.column == column), None)
        stored = columns[column.host] = _load_pair_options(source, pair, f"the guard {column.guard}", "the guard")
        choice = guards.get(column.guard, GuardChoice(stored.guard, column.guard))
        guards[column.guard] = replace(choice, hosts=(*choice.hosts, column.host))
    if record.plan.model and not options.model:
        raise InputError(f"--rerun-failed: that campaign used the model {record.plan.model}. Give --model again.")
    paths = {host: stored.host_path for host, stored in columns.items() if stored.host_path}
    modes = {host: stored.host_mode for host, stored in columns.items() if stored.host_mode}
    parsers = tuple(stored.parser for stored in columns.values() if stored.parser and not options.accept_retries)
    return replace(
        options,
        guards=tuple(guards.values()) or options.guards,
        host_paths={**paths, **options.host_paths},
        host_modes={**modes, **options.host_modes},
        parsers=options.parsers or parsers,
    )


def _load_pair_options(source: EvidenceReader, pair: PairSummary | None, subject: str, option: str) -> PairOptions:
    """Return the private options of `pair`. Raise InputError, which names `subject` and `option`, if it has none."""
    try:
        if pair:
            return load_stored_options(source.open_child(pair.directory), load_pair(source, pair).plan)
    except EvidenceError:
        pass
    raise InputError(f"--rerun-failed: that campaign does not record {subject}. Give {option} on the command line.")
