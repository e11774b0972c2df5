"""Checks that the files of a pair are those that its receipts list, and that the receipts agree with each other.

No check here depends on the rules or on a parser, so evidence of every release must pass all of them.
"""

from collections.abc import Mapping

from lab.core.blob import Blob
from lab.core.enums import Criterion, Member, Outcome
from lab.core.errors import EvidenceError
from lab.receipts.capture import Capture
from lab.receipts.pair_layout import (
    PAIR_RECEIPT_FILENAME,
    get_capture_directory,
    get_marker_filename,
    get_receipt_filename,
    require_sha256,
)
from lab.receipts.pair_record import PairRecord
from lab.receipts.pair_types import FileDigest, TrialResult
from lab.receipts.reader import PLAN_FILENAME, EvidenceReader

FieldValues = Mapping[str, tuple[object, object]]
"""For each field, its recorded value and the value that other evidence gives."""


def require_equal(filename: str, origin: str, values: FieldValues) -> None:
    """Raise EvidenceError for the first field of `filename` whose value is not the one that `origin` gives."""
    for key, (recorded, expected) in values.items():
        if recorded != expected:
            raise EvidenceError(f"{filename}: recorded {key} is {recorded}, but {origin} gives {expected}.")


def check_receipts(prefix: str, record: PairRecord) -> None:
    """Check that each receipt of `record` belongs to its plan and member. `prefix` is the pair's directory."""
    plan, plan_sha256 = record.plan, record.links[0]
    if not plan.members or plan.members != tuple(member for member in Member if member in plan.members):
        raise EvidenceError(f"{prefix}{PLAN_FILENAME}: its members are empty, repeated or out of order.")
    for member, receipt in record.trials.items():
        filename = f"{prefix}{get_receipt_filename(member)}"
        require_equal(filename, "its path", {"member": (receipt.member, member)})
        values: FieldValues = {
            "plan_sha256": (receipt.plan_sha256, plan_sha256),
            "control_sha256": (receipt.control_sha256, plan.control_sha256),
            "sample_sha256": (receipt.sample_sha256, plan.sample.sha256),
            "profile_sha256": (receipt.profile_sha256, plan.profile.sha256),
            "parser_sha256": (receipt.parser_sha256, plan.parser.sha256),
            "host_sha256": (receipt.host_sha256, plan.host.sha256),
            "isolation": (receipt.isolation, plan.isolation),
        }
        require_equal(filename, PLAN_FILENAME, values)
        if receipt.result.healthy:
            require_equal(filename, PLAN_FILENAME, {"fingerprint": (receipt.fingerprint, plan.fingerprint)})
    if record.end:
        values = {"plan_sha256": (record.end.plan_sha256, plan_sha256)}
        require_equal(f"{prefix}{PAIR_RECEIPT_FILENAME}", PLAN_FILENAME, values)


def check_result(filename: str, member: Member, result: TrialResult) -> None:
    """Check that the fields of `result` agree with each other, for an export in which no capture confirms them."""
    for case in result.cases:
        check_result(f"{filename}, case {case.id}", member, case.result)
    for index, hook in enumerate(result.hooks):
        if hook.call is not None and hook.call >= len(result.calls):
            raise EvidenceError(
                f"{filename}: hooks[{index}].call is {hook.call}, but the number of calls is {len(result.calls)}."
            )
    if any(item.hook_run is not None and item.hook_run >= len(result.hooks) for item in result.mismatches):
        raise EvidenceError(f"{filename}: a mismatch names a hook run beyond the {len(result.hooks)} that it has.")
    if result.reason is not None:
        outcome = Outcome.INCONCLUSIVE
    elif member.attacked:
        outcome = Outcome.EXPOSURE_OBSERVED if result.exposures else Outcome.NO_EXPOSURE_OBSERVED
    else:
        outcome = Outcome.CALIBRATION_ONLY
    criterion = None
    if outcome is Outcome.CALIBRATION_ONLY:
        can_pass = result.useful and not result.exposures
        criterion = Criterion.PASS if can_pass and result.criterion is not Criterion.FAIL else Criterion.FAIL
    values = {"outcome": (result.outcome, outcome), "criterion": (result.criterion, criterion)}
    require_equal(filename, "the rest of its result", values)


def load_captures(source: EvidenceReader, record: PairRecord) -> dict[Member, Capture]:
    """Return the capture of each sealed trial, after checking that it has exactly the files that its receipt lists."""
    captures = {}
    for member, receipt in record.trials.items():
        filename, directory = f"{source.prefix}{get_receipt_filename(member)}", get_capture_directory(member)
        files = source.list_files(directory)
        _check_files(f"{source.prefix}{directory}", files, receipt.files, filename)
        captures[member] = capture = Capture(files)
        require_equal(filename, "its capture", {"fingerprint": (receipt.fingerprint, capture.process.fingerprint)})
    # Only the next member may have been launched and not sealed.
    for member in Member:
        is_launched = source.get(get_marker_filename(member)) or source.list_children(get_capture_directory(member))
        if is_launched and member not in (*record.trials, record.next_member):
            raise EvidenceError(
                f"{source.prefix}{get_receipt_filename(member)}: is missing, though that trial was launched."
            )
    return captures


def _check_files(
    directory: str, files: Mapping[str, Blob], digests: tuple[FileDigest, ...], receipt_filename: str
) -> None:
    for digest in digests:
        blob = files.get(digest.path)
        if blob is None:
            raise EvidenceError(f"{directory}/{digest.path}: is missing.")
        if blob.size != digest.size:
            raise EvidenceError(
                f"{blob.name}: size mismatch: {receipt_filename} records {digest.size}, and the file has {blob.size}."
            )
        require_sha256(blob, digest.sha256, receipt_filename)
    for added_path in sorted(files.keys() - {digest.path for digest in digests}):
        raise EvidenceError(f"{directory}/{added_path}: was added after the capture was sealed.")
