"""Writes the shareable files of verified evidence to a reproducible zip file with the same layout."""

import stat
import zipfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from lab.core.errors import EvidenceError
from lab.core.hashing import compute_sha256, encode_canonical_json
from lab.receipts.campaign.record import CampaignRecord
from lab.receipts.pair_layout import REEVALUATION_FILENAME, list_shareable_filenames
from lab.receipts.pair_record import PairRecord
from lab.receipts.reader import CALIBRATION_FILENAME, EXPORT_FILENAME, EvidenceReader
from lab.reporting.output_file import check_destination, is_export_file, open_output_file
from lab.verification.campaign import load_verified_pair
from lab.verification.evidence import VerifiedEvidence, verify_evidence
from lab.verification.exported_results import encode_reevaluation
from lab.verification.pair import verify_pair

ArchiveEntry = tuple[str, bytes]


def write_export(evidence_path: Path, output_path: Path) -> tuple[VerifiedEvidence, int]:
    """Verify `evidence_path` and export it to `output_path`. Return the evidence and the number of files."""
    check_destination(output_path, evidence_path, is_export_file)
    verified = verify_evidence(evidence_path)
    with open_output_file(output_path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, data in _iter_entries(verified):
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (stat.S_IFREG | 0o644) << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return verified, len(archive.filelist)


def _iter_entries(verified: VerifiedEvidence) -> Iterator[ArchiveEntry]:
    record, source = verified.record, verified.source
    yield EXPORT_FILENAME, encode_canonical_json({"format": "lab-export-1"})
    if isinstance(record, PairRecord):
        yield from _iter_pair_entries(source, record)
    elif isinstance(record, CampaignRecord):
        yield from _read_verified_files(source, record.shared_names, set(record.links))
        for pair in record.pairs:
            yield from _iter_pair_entries(source.open_child(pair.directory), load_verified_pair(source, pair))
    else:
        yield from _read_verified_files(source, [CALIBRATION_FILENAME], [verified.digest])
        for control in record.controls:
            for directory, digest in control.pairs.items():
                pair_record = verify_pair(source.open_child(directory))
                if pair_record.digest != digest:
                    raise _make_changed_error(directory)
                yield from _iter_pair_entries(source.open_child(directory), pair_record)


def _iter_pair_entries(source: EvidenceReader, record: PairRecord) -> Iterator[ArchiveEntry]:
    yield from _read_verified_files(
        source, list_shareable_filenames(record), [*record.links, record.plan.scenario_sha256]
    )
    if record.recorded and (reevaluation := encode_reevaluation(record)):
        yield f"{source.prefix}{REEVALUATION_FILENAME}", reevaluation


def _read_verified_files(
    source: EvidenceReader, names: Iterable[str], hashes: Collection[str]
) -> Iterator[ArchiveEntry]:
    """Yield each file of `names`, after checking that its SHA-256 is one of the verified `hashes`."""
    for blob in map(source.require_file, names):
        data = blob.read()
        if compute_sha256(data) not in hashes:
            raise _make_changed_error(blob.name)
        yield blob.name, data


def _make_changed_error(name: str) -> EvidenceError:
    return EvidenceError(f"{name}: changed while it was being read.")
