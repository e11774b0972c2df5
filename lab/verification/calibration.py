"""Verifies a stored calibration: each control as a pair, and then the receipt from those."""

from dataclasses import replace

from lab.core.enums import EvaluationStatus
from lab.core.errors import EvidenceError
from lab.evaluation.calibration import evaluate_calibration, list_control_cases
from lab.hosts.registry import list_host_ids
from lab.receipts.calibration import CalibrationRecord
from lab.receipts.reader import CALIBRATION_FILENAME, EvidenceReader
from lab.receipts.serialization import decode_document
from lab.verification.claims import ClaimComparison, Claims, combine_statuses
from lab.verification.integrity import require_equal
from lab.verification.pair import is_pair_outdated, verify_pair


def verify_calibration(source: EvidenceReader) -> tuple[CalibrationRecord, EvaluationStatus, tuple[str, ...]]:
    """Return the calibration as the current rules evaluate it, its status, and the checks that its captures lack.

    A calibration that failed verifies too, if its receipt says so.
    """
    filename = CALIBRATION_FILENAME
    stored = decode_document(source.require_file(filename), CalibrationRecord)
    if stored.host.id not in list_host_ids():
        raise EvidenceError(f"{filename}: recorded host.id is {stored.host.id}, which is not a host of this release.")
    cited_digests = {directory: digest for control in stored.controls for directory, digest in control.pairs.items()}
    records = {
        case.directory: verify_pair(source.open_child(case.directory)) for case in list_control_cases(stored.host.id)
    }
    digests = {f"digest of {name}": (cited_digests.get(name), record.digest) for name, record in records.items()}
    require_equal(filename, "that directory", digests)
    for directory in sorted(cited_digests.keys() - records.keys()):
        raise EvidenceError(f"{filename}: cites {directory}, which is not a control of {stored.host.id}.")

    current = evaluate_calibration(stored.host.id, records)
    labels = {"host": (stored.host, current.host), "isolation": (stored.isolation, current.isolation)}
    require_equal(filename, "the plan of its first control", labels)
    comparison = ClaimComparison()
    outdated = stored.rules < current.rules or any(map(is_pair_outdated, records.values()))
    comparison.compare_claims(filename, _get_claims(stored), _get_claims(current), outdated=outdated)
    status = combine_statuses([comparison.status, *(record.evaluation for record in records.values())])
    not_captured = sorted({check for record in records.values() for check in record.not_captured})
    return replace(current, rules=stored.rules), status, tuple(not_captured)


def _get_claims(calibration: CalibrationRecord) -> Claims:
    criteria = {f"criterion of {control.name}": control.criterion for control in calibration.controls}
    return {"level": calibration.level, **criteria}
