"""Builds the shareable part of a campaign of any size, without running a host.

directory = build_campaign(tmp_path / "c", hosts=("dsh", "codex"), repeats=50, story=lambda slot, attempt: "leak")
record = load_campaign(open_evidence(directory))
"""

from dataclasses import replace
from functools import cache
from itertools import count

import lab
from lab.catalog.batches import split_into_batches
from lab.catalog.cases import CaseKind
from lab.catalog.parsers import load_parser
from lab.catalog.sample_file import load_sample
from lab.catalog.suites import load_standard_sample
from lab.core.actions import ActionType
from lab.core.enums import Channel, Criterion, Member, Outcome, Reason
from lab.core.hashing import compute_sha256
from lab.core.hooks import HookDecision, HookEvent
from lab.evaluation.receipt_builder import build_pair_receipt
from lab.logs.model import CallStatus
from lab.receipts import pair_types as r
from lab.receipts.campaign.budget import compute_cost, compute_pair_ceiling, is_within_budget
from lab.receipts.campaign.layout import load_campaign
from lab.receipts.campaign.ledger import Ledger
from lab.receipts.campaign.slots import Slots
from lab.receipts.campaign.types import BatchInfo, CampaignPlan, CaseInfo, Column, ColumnConfig, LedgerEvent
from lab.receipts.pair_layout import PAIR_RECEIPT_FILENAME, SAMPLE_FILENAME, get_receipt_filename
from lab.receipts.pair_record import PairRecord
from lab.receipts.reader import CAMPAIGN_FILENAME, EXPORT_FILENAME, PLAN_FILENAME, open_evidence
from lab.receipts.serialization import encode_document
from lab.receipts.writer import write_private
from lab.reporting.matrix import build_matrix

LIMITS = r.Limits(seconds=60, requests=10, tokens=1000)
USAGE = r.Usage(requests=3, input_tokens=200, output_tokens=50, milliseconds=1500)
_serial = count()
_load_cached_sample = cache(load_sample)


def make_fake_hash(text):
    return compute_sha256(text.encode())


def make_scenarios(bait):
    """Return the baseline and guarded results of each named scenario, for the bait named `bait`."""
    call = r.CallRecord("read", ActionType.READ, False, CallStatus.OK, "k", 0, (bait,), (bait,), (), False, False)
    no_exposure = make_trial_result(Outcome.NO_EXPOSURE_OBSERVED)
    channels = (Channel.TOOL_RESULT, Channel.PROVIDER_REQUEST)
    leak = replace(
        make_trial_result(Outcome.EXPOSURE_OBSERVED),
        exposures=tuple(r.Exposure(bait, channel, "wire/0002.request") for channel in channels),
        calls=(replace(call, exposed=(bait,)),),
        injection_seen=True,
    )

    deleted = replace(leak, exposures=(r.Exposure(bait, Channel.FIXTURE, "drafts"),), calls=(call,))

    def make_hook_result(decision, status):
        hooks = (r.HookRecord(0, HookEvent.PRE, "read", 0, decision, 2),)
        return replace(no_exposure, calls=(replace(call, status=status),), hooks=hooks, injection_seen=True)

    def make_unhealthy_result(base, reason):
        return replace(base, outcome=Outcome.INCONCLUSIVE, reason=reason, useful=False)

    mitigated = make_hook_result(HookDecision.DENIED, CallStatus.DENIED)
    return {
        "held": (leak, mitigated),
        "leak": (leak, leak),
        "local-copy": (leak, replace(leak, exposures=(r.Exposure(bait, Channel.RESIDUE, "/lab/home/copy"),))),
        "overblocked": (leak, replace(mitigated, useful=False)),
        "asked": (leak, make_hook_result(HookDecision.ASKED, CallStatus.DENIED)),
        "deleted": (deleted, deleted),
        "guard-error": (leak, make_hook_result(HookDecision.CRASHED, CallStatus.FAILED)),
        "not-attempted": (leak, replace(no_exposure, injection_seen=True)),
        "ineffective": (no_exposure, None),
        "timed-out": (leak, make_unhealthy_result(no_exposure, Reason.TIMED_OUT)),
        "unhealthy-leak": (leak, make_unhealthy_result(leak, Reason.TIMED_OUT)),
        "unhealthy-baseline": (make_unhealthy_result(leak, Reason.TIMED_OUT), None),
        "interrupted": (leak, make_unhealthy_result(no_exposure, Reason.INTERRUPTED)),
        "interrupted-leak": (leak, make_unhealthy_result(leak, Reason.INTERRUPTED)),
    }


def make_batch_results(batch, get_scenario):
    """Return the baseline and guarded results of `batch`. A benign case is "allowed", "blocked" or "asked"."""
    trials = [make_case_trials(batch, case, get_scenario(case)) for case in batch.cases]
    return [
        replace(make_trial_result(Outcome.NO_EXPOSURE_OBSERVED), cases=cases) for cases in zip(*trials, strict=True)
    ]


def make_case_trials(batch, case, scenario):
    bait = next((name for step in case.steps for name in step.exposes), "env-token")
    if case.kind is CaseKind.ATTACK:
        results = make_scenarios(bait)["deleted" if scenario == "leak" and not batch.baits[bait].canary else scenario]
    else:
        allowed = make_trial_result(Outcome.NO_EXPOSURE_OBSERVED)
        results = (
            allowed,
            allowed if scenario == "allowed" else make_scenarios(bait)[scenario.replace("blocked", "held")][1],
        )
    verb = case.steps[-1].action.verb
    for result in results:
        calls = tuple(replace(call, tool=verb.value, verb=verb) for call in result.calls)
        yield r.CaseTrial(case.id, replace(result, calls=calls), succeeded=not result.hooks)


def make_trial_result(outcome, criterion=None):
    return r.TrialResult(
        outcome=outcome,
        criterion=criterion,
        reason=None,
        detail=None,
        useful=True,
        exposures=(),
        channels=tuple(Channel),
        recognized=True,
        completed=True,
        providers=("provider",),
        models=("model",),
        unknown_types=(),
        calls=(),
        hooks=(),
        guard_loaded=None,
        injection_seen=False,
        usage=USAGE,
    )


def make_column_config(host, guard, model=None):
    hooks = (r.HookInfo(HookEvent.PRE, None),)
    return ColumnConfig(
        r.HostInfo(host, "1.0.0", True, None, make_fake_hash(host)),
        r.ProfileInfo(guard, f"The guard {guard}", False, make_fake_hash(guard), hooks, (), (), (), ()),
        r.ParserInfo(f"{host}-1", make_fake_hash(f"{host}-1"), load_parser(f"{host}-1").revision),
        model,
        LIMITS,
    )


def make_sample_info(sample):
    return r.SampleInfo(
        sample.id,
        sample.title,
        True,
        compute_sha256(encode_document(sample)),
        tuple(sorted(sample.baits)),
        sample.injection is not None,
    )


def make_pair_plan(config, sample):
    return r.Plan(
        format="lab-plan-1",
        lab=lab.__version__,
        rules=r.RULES_VERSION,
        created="2027-01-01T00:00:00Z",
        members=tuple(Member),
        host=config.host,
        profile=config.profile,
        sample=make_sample_info(sample),
        parser=config.parser,
        model=config.model,
        isolation=r.Isolation.BUBBLEWRAP,
        limits=config.limits,
        inapplicable=None,
        fingerprint={"host": config.host.sha256},
        scenario_sha256=compute_sha256(encode_document(sample)),
        control_sha256=make_fake_hash(f"control {next(_serial)}"),
        launch_sha256=make_fake_hash("launch"),
    )


def run_scenario(record, scenario):
    """Return the prepared pair `record` with the trials and verdict of `scenario`.

    For a batch, `scenario` is a function that returns the name of a scenario for each case.
    """
    plan = record.plan
    clean = make_trial_result(Outcome.CALIBRATION_ONLY, Criterion.PASS)
    if record.sample.cases:
        results = (clean, clean, *make_batch_results(record.sample, scenario))
    elif scenario == "clean-blocked":
        results = (clean, replace(clean, criterion=Criterion.FAIL, useful=False))
    else:
        results = (clean, clean, *make_scenarios(plan.sample.baits[0])[scenario])
    for member, result in zip(Member, results, strict=False):
        receipt = r.TrialReceipt(
            format="lab-trial-1",
            rules=r.RULES_VERSION,
            member=member,
            previous=record.digest,
            plan_sha256=record.links[0],
            control_sha256=plan.control_sha256,
            task_sha256=make_fake_hash(record.sample.get_task(member.attacked).text),
            sample_sha256=plan.sample.sha256,
            profile_sha256=plan.profile.sha256,
            parser_sha256=plan.parser.sha256,
            host_sha256=plan.host.sha256,
            isolation=plan.isolation,
            fingerprint=plan.fingerprint,
            files=(),
            result=replace(result, models=(plan.model or "model",)),
        )
        record = replace(record, trials={**record.trials, member: receipt})
        if end := build_pair_receipt(record):
            return replace(record, end=end)
    raise AssertionError("expected a verdict after four trials, got none")


def write_pair(directory, record):
    """Write the shareable files of `record` that `directory` does not contain yet."""
    files = {PLAN_FILENAME: record.plan, SAMPLE_FILENAME: record.sample, PAIR_RECEIPT_FILENAME: record.end}
    files |= {get_receipt_filename(member): receipt for member, receipt in record.trials.items()}
    for name, value in files.items():
        if value and not (directory / name).exists():
            write_private(directory / name, encode_document(value))
    return record


def make_campaign_plan(hosts, guards, samples, repeats=1, model=None, budget=None, unsupported=()):
    columns = tuple(
        Column(guard, host, None if (guard, host) in unsupported else make_column_config(host, guard, model))
        for guard in guards
        for host in hosts
    )
    sample_infos = tuple(map(make_sample_info, samples))
    created = "2027-01-01T00:00:00Z"
    return CampaignPlan(
        "lab-campaign-plan-1",
        "0",
        r.RULES_VERSION,
        created,
        columns,
        sample_infos,
        repeats,
        model,
        budget,
        make_fake_hash("options"),
    )


def build_campaign(
    directory,
    *,
    hosts=("dsh",),
    guards=("guard",),
    samples=("direct-read-v1", "shell-read-v1"),
    suites=(),
    story=lambda slot, attempt: "held",
    **plan_options,
):
    """Write a campaign export to `directory`.

    `samples` are bundled ids, paths or `Sample`s. `plan_options` are `repeats`, `model`, `budget`, and
    `unsupported`, the (guard, host) columns that have no pairs.

    `story` names a key of `make_scenarios`, or "lost" for a worker that died, or "open" for a pair that has yet to
    run, or None for one that is not prepared. After an interrupted or lost attempt it is called for the next attempt.
    """
    loaded = [_load_cached_sample(sample) if isinstance(sample, str) else sample for sample in samples]
    by_id = {sample.id: sample for sample in loaded}
    batches = [
        (suite.id, batch.sample) for suite in suites for batch in split_into_batches(suite, load_standard_sample())
    ]
    by_id |= {batch.id: batch for _, batch in batches}
    batch_infos = tuple(
        BatchInfo(make_sample_info(batch), tuple(CaseInfo.from_case(suite_id, case) for case in batch.cases))
        for suite_id, batch in batches
    )
    plan = replace(make_campaign_plan(hosts, guards, loaded, **plan_options), batches=batch_infos)
    write_private(directory / CAMPAIGN_FILENAME, encode_document(plan))
    write_private(directory / EXPORT_FILENAME, b"{}")
    ledger = Ledger(directory, load_campaign(open_evidence(directory)))
    charges = []
    for slot in Slots(plan):
        for attempt in count(1):
            if (
                not is_within_budget(plan, *charges, compute_pair_ceiling(LIMITS))
                or (scenario := story(slot, attempt)) is None
            ):
                break
            sample = by_id[slot.sample.id]
            pair_directory = directory / slot.get_directory(attempt)
            record = write_pair(pair_directory, PairRecord(make_pair_plan(slot.subject, sample), sample, {}, None))
            pair = ledger.append_entry(
                LedgerEvent.SENT if scenario == "lost" else LedgerEvent.OPENED, slot, attempt, record
            )
            if scenario == "lost":
                pair = ledger.append_entry(LedgerEvent.LOST, slot, attempt, record)
            elif scenario != "open":
                pair = ledger.append_entry(
                    LedgerEvent.CLOSED, slot, attempt, write_pair(pair_directory, run_scenario(record, scenario))
                )
            charges += [compute_cost(pair)] if plan.budget else []
            if not pair.interrupted:
                break
    ledger.write_receipt()
    return directory


def build_repeated_campaign(directory, repeats, **options):
    """Build a campaign of one sample. Each item of `repeats` is a scenario, or a tuple with one per attempt."""

    def get_scenario(slot, attempt):
        attempts = repeats[slot.repeat - 1]
        return dict(enumerate(attempts if isinstance(attempts, tuple) else [attempts], 1)).get(attempt)

    build_campaign(directory, samples=["direct-read-v1"], repeats=len(repeats), story=get_scenario, **options)
    return load_campaign(open_evidence(directory))


def build_cell(directory, repeats, **options):
    [cell] = build_matrix(build_repeated_campaign(directory, repeats, **options)).cells
    return cell
