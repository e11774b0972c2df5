"""Verifies anything that the Lab stored: a pair, a campaign or a calibration, as a directory or a zip."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lab.core.enums import EvaluationStatus, ExitCode, Verdict
from lab.core.errors import EvidenceError, InputError
from lab.receipts.calibration import CalibrationRecord
from lab.receipts.campaign.record import CampaignRecord
from lab.receipts.pair_layout import CANARY_VALUES_FILENAME, PAIR_RECEIPT_FILENAME
from lab.receipts.pair_record import PairRecord
from lab.receipts.reader import CALIBRATION_FILENAME, CAMPAIGN_FILENAME, PLAN_FILENAME, EvidenceReader, open_evidence
from lab.verification.calibration import verify_calibration
from lab.verification.campaign import verify_campaign
from lab.verification.claims import combine_statuses
from lab.verification.pair import verify_pair


@dataclass(frozen=True, slots=True)
class VerifiedEvidence:
    record: PairRecord | CampaignRecord | CalibrationRecord
    """As the current rules evaluate it."""
    source: EvidenceReader
    digest: str
    evaluation: EvaluationStatus
    not_captured: tuple[str, ...]

    @property
    def rederived(self) -> bool:
        """False for an export, which has no captures."""
        return not self.source.shared

    @property
    def superseded(self) -> bool:
        return self.evaluation is EvaluationStatus.SUPERSEDED

    @property
    def recorded_verdict(self) -> Verdict | None:
        """A pair's verdict as it was stored."""
        return self.record.stored.verdict if isinstance(self.record, PairRecord) else None

    @property
    def exit_code(self) -> ExitCode:
        return ExitCode.INCONCLUSIVE if self.superseded else ExitCode.GOOD

    def serialize_evaluation(self) -> dict[str, Any]:
        """Return the JSON keys that say whether the current rules confirm the evidence."""
        document = {"evaluation": self.evaluation, "not_captured": list(self.not_captured)}
        if not isinstance(self.record, PairRecord):
            return document
        recorded = {"recorded_verdict": self.recorded_verdict} if self.superseded else {}
        return {"verdict": self.record.verdict, **document, **recorded}

    def describe_supersession(self) -> str | None:
        """Return a sentence that leads with the current result, or None if the evidence is confirmed."""
        record = self.record
        if not self.superseded:
            return None
        if isinstance(record, PairRecord):
            return describe_superseded_pair(record)
        if isinstance(record, CalibrationRecord):
            result = "passes" if record.passed else "fails"
            return f"The calibration {result} under the current rules, which supersede its recorded results."
        pair_count = sum(pair.evaluation is EvaluationStatus.SUPERSEDED for pair in record.pairs)
        return (
            f"The verdicts are those of the current rules, which supersede the recorded results of {pair_count:,} of "
            f"{len(record.pairs):,} pairs."
        )


def describe_superseded_pair(record: PairRecord) -> str:
    current, recorded = (
        " / ".join(filter(None, (end.verdict, end.reason))) if end else "no verdict"
        for end in (record.end, record.stored.end)
    )
    if current == recorded:
        return f"The current rules give {current}, as recorded, but supersede other recorded results of this pair."
    return f"The current rules give {current}, which supersedes the recorded {recorded}."


def verify_evidence(path: Path, expected_digest: str | None = None) -> VerifiedEvidence:
    """Verify the directory or zip at `path`. Raise EvidenceError, which names the file, if it is not intact."""
    if expected_digest is not None and not re.fullmatch(r"\s*[0-9a-fA-F]{64}\s*", expected_digest):
        raise InputError("--digest: a digest is 64 hexadecimal digits.")
    verified = _verify_source(open_evidence(path))
    if expected_digest is not None and expected_digest.strip().lower() != verified.digest:
        raise EvidenceError(f"{path}: its digest is {verified.digest}, not {expected_digest.strip()}.")
    return verified


def _verify_source(source: EvidenceReader) -> VerifiedEvidence:
    if source.kind == CAMPAIGN_FILENAME:
        campaign = verify_campaign(source)
        status = combine_statuses(pair.evaluation for pair in campaign.pairs)
        not_captured = tuple(sorted({check for pair in campaign.pairs for check in pair.not_captured}))
        return VerifiedEvidence(campaign, source, campaign.digest, status, not_captured)
    if source.kind == CALIBRATION_FILENAME:
        digest = source.require_file(CALIBRATION_FILENAME).compute_sha256()
        calibration, status, not_captured = verify_calibration(source)
        return VerifiedEvidence(calibration, source, digest, status, not_captured)
    names = set(source.list_children())
    if {PLAN_FILENAME, PAIR_RECEIPT_FILENAME, CANARY_VALUES_FILENAME, "trials"} & names:
        pair = verify_pair(source)
        return VerifiedEvidence(pair, source, pair.digest, pair.evaluation, pair.not_captured)
    if "pairs" in names:
        raise EvidenceError(f"{CAMPAIGN_FILENAME}: is missing.")
    raise InputError(f"{source.path}: contains no pair, campaign or calibration.")
