"""The results that an export adds to the stored receipts, so that it never shows a superseded verdict as current."""

from collections.abc import Mapping
from dataclasses import replace

from lab.catalog.parsers import load_parser
from lab.core.enums import Criterion, EvaluationStatus, Member
from lab.core.errors import EvidenceError
from lab.evaluation.attempts import decide_criterion
from lab.evaluation.receipt_builder import build_pair_receipt
from lab.receipts.pair_layout import REEVALUATION_FILENAME, get_receipt_filename
from lab.receipts.pair_record import PairRecord
from lab.receipts.pair_types import RULES_VERSION, ParserInfo, ReviewReceipt, TrialResult
from lab.receipts.reader import EvidenceReader
from lab.receipts.serialization import decode_document, encode_document
from lab.verification.claims import get_pair_claims
from lab.verification.integrity import check_result


def encode_reevaluation(record: PairRecord) -> bytes | None:
    """Return `reevaluation.json` for the verified `record`, or None if its stored results give the same claims."""
    stored_claims, current_claims = (
        get_pair_claims(build_pair_receipt(replace(version, end=None))) for version in (record.stored, record)
    )
    if record.evaluation is EvaluationStatus.CONFIRMED and stored_claims == current_claims:
        return None
    parser = load_parser(record.plan.parser.id)
    parser_info = ParserInfo(parser.id, parser.sha256, parser.revision)
    # The plan's time keeps the export of the same evidence byte-identical.
    created = record.plan.created
    return encode_document(
        ReviewReceipt("lab-review-1", RULES_VERSION, created, record.digest, parser_info, None, record.results)
    )


def load_exported_results(source: EvidenceReader, stored: PairRecord) -> dict[Member, TrialResult]:
    """Return the results in `reevaluation.json` if the export `source` has one, and otherwise those of `stored`."""
    for member, result in stored.results.items():
        check_result(f"{source.prefix}{get_receipt_filename(member)}", member, result)
    blob = source.get(REEVALUATION_FILENAME)
    if blob is None:
        return _recompute_criteria(stored.results)
    reevaluation = decode_document(blob, ReviewReceipt)
    if reevaluation.previous != stored.digest or reevaluation.members.keys() != stored.trials.keys():
        raise EvidenceError(f"{blob.name}: is not a re-evaluation of this pair.")
    for member, result in reevaluation.members.items():
        check_result(blob.name, member, result)
    return _recompute_criteria({member: reevaluation.members[member] for member in stored.trials})


def _recompute_criteria(results: Mapping[Member, TrialResult]) -> dict[Member, TrialResult]:
    """Return `results` with each recorded PASS decided again, from the calls and hook runs that it lists."""
    return {
        member: replace(result, criterion=decide_criterion(member, result))
        if result.criterion is Criterion.PASS
        else result
        for member, result in results.items()
    }
