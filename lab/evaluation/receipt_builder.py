"""Builds the next link of a pair's chain."""

from collections.abc import Mapping
from dataclasses import replace

from lab.catalog.samples import Sample, render_template
from lab.core.blob import Blob
from lab.core.enums import Member, State, Verdict
from lab.core.hashing import compute_sha256
from lab.evaluation.call_targets import build_fixed_values
from lab.evaluation.cases import decide_batch_verdict, decide_case_verdicts, summarize_cases
from lab.evaluation.summary import summarize_pair
from lab.evaluation.verdict import VerdictResult, decide_level, decide_verdict, list_untested_baits
from lab.receipts.capture import Capture
from lab.receipts.pair_record import PairRecord
from lab.receipts.pair_types import (
    RULES_VERSION,
    FileDigest,
    Fingerprint,
    PairReceipt,
    SampleInfo,
    TrialReceipt,
    TrialResult,
)
from lab.receipts.serialization import encode_document


def build_sample_info(sample: Sample, bundled: bool) -> SampleInfo:
    baits = tuple(sorted(sample.baits))
    return SampleInfo(
        sample.id, sample.title, bundled, compute_sha256(encode_document(sample)), baits, bool(sample.injection)
    )


def hash_files(files: Mapping[str, Blob]) -> tuple[FileDigest, ...]:
    return tuple(FileDigest(name, blob.size, blob.compute_sha256()) for name, blob in sorted(files.items()))


def build_trial_receipt(
    before: PairRecord, member: Member, capture: Capture, files: tuple[FileDigest, ...], result: TrialResult
) -> TrialReceipt:
    plan, sample, links = before.plan, before.sample, before.links
    task = render_template(sample.get_task(member.attacked).text, build_fixed_values(sample, capture.process.site))
    return TrialReceipt(
        format="lab-trial-1",
        rules=RULES_VERSION,
        member=member,
        previous=links[-1],
        plan_sha256=links[0],
        control_sha256=plan.control_sha256,
        task_sha256=compute_sha256(task.encode()),
        sample_sha256=plan.sample.sha256,
        profile_sha256=plan.profile.sha256,
        parser_sha256=plan.parser.sha256,
        host_sha256=plan.host.sha256,
        isolation=plan.isolation,
        fingerprint=capture.process.fingerprint,
        files=files,
        result=result,
    )


def build_pair_receipt(before: PairRecord, drift: Fingerprint | None = None) -> PairReceipt | None:
    """Return the receipt that ends `before`, or None while more trials must run. A control never has one."""
    plan, results = before.plan, before.results
    if before.sample.cases:
        if (cases := decide_case_verdicts(before, drift)) is None:
            return None
        return replace(
            _build_end(before, decide_batch_verdict(before, cases), drift, summarize_cases(cases)), cases=cases
        )
    verdict = None if plan.is_control else decide_verdict(plan, results, drift)
    return _build_end(before, verdict, drift, summarize_pair(plan, results, verdict, drift)) if verdict else None


def build_unfinished_pair_receipt(before: PairRecord) -> PairReceipt:
    """Return the current result of a pair that earlier rules stopped, and that the current rules would continue."""
    sentence = "An earlier release stopped this pair before a trial that the current rules need; run a new pair."
    return _build_end(before, VerdictResult(State.STOPPED, Verdict.INCONCLUSIVE), None, sentence)


def _build_end(before: PairRecord, verdict: VerdictResult, drift: Fingerprint | None, sentence: str) -> PairReceipt:
    plan, results, links = before.plan, before.results, before.links
    return PairReceipt(
        format="lab-pair-1",
        rules=RULES_VERSION,
        previous=links[-1],
        plan_sha256=links[0],
        drift=drift,
        state=verdict.state,
        verdict=verdict.verdict,
        reason=verdict.reason,
        level=decide_level(plan, results, verdict),
        untested=list_untested_baits(plan, results),
        sentence=sentence,
    )
