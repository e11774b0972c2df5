"""Verifies a pair offline. It runs nothing from the pair, and reads nothing outside it.

Invariants:
- Integrity hashes the stored bytes, and is the same for evidence of every release.
- Re-evaluation uses the current rules and parser. A version number only decides whether differing claims are an error
  or supersede the evidence: it never selects code or skips a check.
- The returned record has the recomputed results and text, and the hashes of the stored files.
"""

from collections.abc import Mapping
from dataclasses import replace

from lab.catalog.parsers import Parser
from lab.core.enums import Member
from lab.core.errors import EvidenceError
from lab.evaluation.receipt_builder import build_pair_receipt, build_unfinished_pair_receipt
from lab.receipts.capture import Capture
from lab.receipts.pair_layout import (
    CANARY_VALUES_FILENAME,
    LAUNCH_FILENAME,
    PAIR_RECEIPT_FILENAME,
    WORK_DIRECTORY,
    CanaryValues,
    get_capture_directory,
    get_receipt_filename,
    load_canary_values,
    load_pair_record,
    load_private_file,
    load_reviews,
)
from lab.receipts.pair_record import PairRecord
from lab.receipts.pair_types import PairReceipt, TrialResult
from lab.receipts.reader import PLAN_FILENAME, EvidenceReader
from lab.verification.claims import (
    ClaimComparison,
    get_pair_claims,
    get_trial_claims,
    is_outdated,
    load_recorded_parser,
)
from lab.verification.exported_results import load_exported_results
from lab.verification.integrity import check_receipts, load_captures
from lab.verification.labels import check_canary_names, check_model_label, check_private_labels, check_shareable_labels


def verify_pair(source: EvidenceReader) -> PairRecord:
    """Return the pair in `source` as the current rules evaluate it. Raise EvidenceError, which names the file."""
    # 1. Each receipt matches its schema, has the hash of the link before it, and agrees with the plan.
    stored = load_pair_record(source)
    check_receipts(source.prefix, stored)
    check_shareable_labels(source.prefix, stored)
    parser = load_recorded_parser(f"{source.prefix}{PLAN_FILENAME}", stored.plan.parser)
    outdated, comparison = is_pair_outdated(stored), ClaimComparison()

    if _is_export(source):
        results = load_exported_results(source, stored)
    else:
        # 2. The private files and the captures are exactly those that the receipts list.
        canary_values = load_canary_values(source, stored.plan)
        launch_file = load_private_file(source, stored.plan, LAUNCH_FILENAME)
        captures = load_captures(source, stored)
        check_private_labels(source.prefix, stored.plan, launch_file, captures)
        check_canary_names(source.prefix, stored.sample, canary_values)
        # 3. Each capture is evaluated again, for the pair and for each of its reviews.
        results = {
            member: evaluate_member(stored, member, canary_values, capture, parser)
            for member, capture in captures.items()
        }
        _compare_reviews(source, stored, canary_values, captures, comparison)

    # 4. The claims of each trial are those of the recomputed result.
    for member, result in results.items():
        claims = get_trial_claims(stored.results[member]), get_trial_claims(result)
        comparison.compare_claims(f"{source.prefix}{get_receipt_filename(member)}", *claims, outdated=outdated)
    trials = {member: replace(stored.trials[member], result=result) for member, result in results.items()}
    current = replace(stored, trials=trials, end=None)
    check_model_label(source.prefix, current)

    # 5. No trial follows one that stopped the pair, and the verdict follows from the results.
    for count, member in enumerate(trials):
        if build_pair_receipt(replace(current, trials=dict(list(trials.items())[:count]))):
            message = f"{source.prefix}{get_receipt_filename(member)}: follows a trial that had stopped the pair."
            comparison.report_difference(message, outdated)
    end = _recompute_end(source, stored, current)
    claims = get_pair_claims(stored.end), get_pair_claims(end)
    comparison.compare_claims(f"{source.prefix}{PAIR_RECEIPT_FILENAME}", *claims, outdated=outdated)
    if stored.end and end is None:
        end = build_unfinished_pair_receipt(current)
    current = replace(current, end=end, evaluation=comparison.status)
    return current if current == stored else replace(current, recorded=stored)


def is_pair_outdated(record: PairRecord) -> bool:
    """Return whether a link of `record` names older rules or an older parser revision than this release has."""
    versions = [record.plan.rules, *(receipt.rules for receipt in record.trials.values())]
    versions += [record.end.rules] if record.end else []
    return is_outdated(min(versions), record.plan.parser)


def evaluate_member(
    record: PairRecord, member: Member, canary_values: CanaryValues, capture: Capture, parser: Parser
) -> TrialResult:
    # A live pair imports the evaluator while its first host starts.
    from lab.evaluation.trial import evaluate_trial

    if record.sample.cases and member.attacked:
        from lab.evaluation.batch import evaluate_batch

        return evaluate_batch(record.plan, record.sample, member, canary_values.get(member, {}), capture, parser)
    return evaluate_trial(record.plan, record.sample, member, canary_values.get(member, {}), capture, parser).result


def _is_export(source: EvidenceReader) -> bool:
    """Return whether `source` is marked as an export and has no private file, so the marker hides no lost capture."""
    return source.shared and not (
        source.get(CANARY_VALUES_FILENAME)
        or source.get(LAUNCH_FILENAME)
        or any(source.list_children(get_capture_directory(member)) for member in Member)
    )


def _compare_reviews(
    source: EvidenceReader,
    stored: PairRecord,
    canary_values: CanaryValues,
    captures: Mapping[Member, Capture],
    comparison: ClaimComparison,
) -> None:
    links = stored.links
    for name, review in load_reviews(source).items():
        filename = f"{source.prefix}{name}"
        parser = load_recorded_parser(filename, review.parser)
        if review.previous not in links or set(review.members) != {*[*captures][: links.index(review.previous)]}:
            raise EvidenceError(f"{filename}: is not a review of this pair.")
        for member, recorded in review.members.items():
            result = evaluate_member(stored, member, canary_values, captures[member], parser)
            claims = get_trial_claims(recorded), get_trial_claims(result)
            outdated = is_outdated(review.rules, review.parser)
            comparison.compare_claims(f"{filename}, {member}", *claims, outdated=outdated)


def _recompute_end(source: EvidenceReader, stored: PairRecord, current: PairRecord) -> PairReceipt | None:
    if stored.end:
        # Drift can end only a pair that its trials had left open.
        return build_pair_receipt(current) or build_pair_receipt(current, stored.end.drift)
    if not stored.trials:
        return None
    end = build_pair_receipt(current)
    is_verdict_due = stored.next_member is None or not all(result.healthy for result in stored.results.values())
    if end is None or (is_pair_outdated(stored) and not is_verdict_due):
        return end
    # The work directory is removed last, so a process that was killed just before the verdict would have left it.
    if not _is_export(source) and WORK_DIRECTORY not in source.list_children():
        source.require_file(PAIR_RECEIPT_FILENAME)
    return None
