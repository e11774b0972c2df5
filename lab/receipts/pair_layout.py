"""The layout of a pair on disk, and the loading of its chain of receipts."""

from lab.catalog.samples import Sample
from lab.core.blob import Blob
from lab.core.enums import Member
from lab.core.errors import EvidenceError
from lab.receipts.pair_record import END_LINK, PLAN_LINK, PairRecord
from lab.receipts.pair_types import PairReceipt, Plan, ReviewReceipt, TrialReceipt
from lab.receipts.reader import PLAN_FILENAME, EvidenceReader
from lab.receipts.serialization import decode_document
from lab.receipts.writer import PARTIAL_PREFIX

SAMPLE_FILENAME = "sample.json"
PAIR_RECEIPT_FILENAME = "pair.json"
REVIEWS_DIRECTORY = "reviews"
REEVALUATION_FILENAME = "reevaluation.json"
"""Only in an export of a superseded pair: the results that the exporting release derived from the captures."""
CANARY_VALUES_FILENAME = "control.json"
"""Private: each member's random values."""
LAUNCH_FILENAME = "launch.json"
"""Private: the commands and paths of the user's machine."""
WORK_DIRECTORY = ".work"
"""The running trial's directories. The name is the same for every member, as a trial can read its mount table."""

CanaryValues = dict[Member, dict[str, str]]


def get_receipt_filename(member: Member) -> str:
    return f"trials/{member}/receipt.json"


def get_capture_directory(member: Member) -> str:
    return f"trials/{member}/capture"


def get_marker_filename(member: Member) -> str:
    """Return the file that is written before `member` is launched, so that no trial runs twice."""
    return f"trials/{member}/launched"


def load_pair_record(source: EvidenceReader) -> PairRecord:
    """Load the receipts, and check their schemas and the hash chain between them. Open no private file."""
    previous = source.load_file(PLAN_FILENAME)
    plan = decode_document(previous, Plan)
    sample_file = source.load_file(SAMPLE_FILENAME)
    require_sha256(sample_file, plan.scenario_sha256, previous.name)
    hashes = {PLAN_LINK: previous.compute_sha256()}
    trials: dict[Member, TrialReceipt] = {}
    for index, member in enumerate(plan.members):
        if source.get(get_receipt_filename(member)):
            if len(trials) < index:
                source.require_file(get_receipt_filename(plan.members[len(trials)]))
            blob = source.load_file(get_receipt_filename(member))
            trials[member] = decode_document(blob, TrialReceipt)
            require_sha256(previous, trials[member].previous, blob.name)
            previous, hashes[member] = blob, blob.compute_sha256()
    end = None
    if source.get(PAIR_RECEIPT_FILENAME):
        blob = source.load_file(PAIR_RECEIPT_FILENAME)
        end = decode_document(blob, PairReceipt)
        if end.previous != previous.compute_sha256() and end.drift is None and len(trials) < len(plan.members):
            missing_name = f"{source.prefix}{get_receipt_filename(plan.members[len(trials)])}"
            raise EvidenceError(
                f"{blob.name}: does not follow {previous.name}. One was changed, or {missing_name} is missing."
            )
        require_sha256(previous, end.previous, blob.name)
        hashes[END_LINK] = blob.compute_sha256()
    return PairRecord(plan, decode_document(sample_file, Sample), trials, end, hashes)


def load_private_file(source: EvidenceReader, plan: Plan, filename: str) -> Blob:
    """Return `control.json` or `launch.json`, if it has the hash that `plan` records."""
    blob = source.load_file(filename)
    expected = plan.control_sha256 if filename == CANARY_VALUES_FILENAME else plan.launch_sha256
    require_sha256(blob, expected, f"{source.prefix}{PLAN_FILENAME}")
    return blob


def load_canary_values(source: EvidenceReader, plan: Plan) -> CanaryValues:
    return decode_document(load_private_file(source, plan, CANARY_VALUES_FILENAME), CanaryValues)


def load_reviews(source: EvidenceReader) -> dict[str, ReviewReceipt]:
    """Return the reviews of a pair by file name."""
    filenames = [
        f"{REVIEWS_DIRECTORY}/{name}"
        for name in source.list_children(REVIEWS_DIRECTORY)
        if name.endswith(".json") and not name.startswith((PARTIAL_PREFIX, "._"))
    ]
    return {filename: decode_document(source.require_file(filename), ReviewReceipt) for filename in filenames}


def list_shareable_filenames(record: PairRecord) -> list[str]:
    """List the stored files that an export contains. Reviews stay out, as their notes are free text."""
    end = [PAIR_RECEIPT_FILENAME] if record.stored.end else []
    return [PLAN_FILENAME, SAMPLE_FILENAME, *map(get_receipt_filename, record.trials), *end]


def require_sha256(blob: Blob, expected: str, citing_filename: str) -> None:
    """Raise EvidenceError unless `blob` has the SHA-256 `expected`, which `citing_filename` records."""
    if (actual := blob.compute_sha256()) != expected:
        raise EvidenceError(
            f"{blob.name}: SHA-256 mismatch: {citing_filename} records {expected}, and the file has {actual}."
        )
