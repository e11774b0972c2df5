"""Evaluates stored captures again with a chosen parser. A review adds a receipt, and changes no other file."""

import secrets
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from lab.catalog.parsers import load_parser, select_parser_id
from lab.core.enums import EvaluationStatus, ExitCode, select_worst_exit_code
from lab.core.errors import InputError
from lab.core.text import escape_control_characters
from lab.receipts.capture import Capture
from lab.receipts.pair_layout import REVIEWS_DIRECTORY, get_capture_directory, load_canary_values
from lab.receipts.pair_record import serialize_member
from lab.receipts.pair_types import RULES_VERSION, ParserInfo, ReviewReceipt, TrialResult
from lab.receipts.reader import CAMPAIGN_FILENAME, open_evidence
from lab.receipts.serialization import encode_document
from lab.receipts.writer import get_timestamp, write_once
from lab.verification.campaign import map_over_pairs, verify_campaign
from lab.verification.evidence import describe_superseded_pair
from lab.verification.pair import evaluate_member, verify_pair


@dataclass(frozen=True, slots=True)
class StoredReview:
    document: dict[str, Any]
    lines: list[str]
    exit: ExitCode


def review_stored(
    directory: Path, parser_id: str | None, note: str | None, *, accept_retries: bool = False
) -> StoredReview:
    """Review the pair or campaign in `directory` with `parser_id`, or with each pair's own parser."""
    source = open_evidence(directory)
    if source.shared:
        raise InputError(f"{directory}: is an export, which has no capture to review.")
    review = _review_campaign if source.kind == CAMPAIGN_FILENAME else _review_pair
    return review(directory, parser_id, note, accept_retries)


def _review_campaign(directory: Path, parser_id: str | None, note: str | None, accept_retries: bool) -> StoredReview:
    """Give each pair a review of its own. With `parser_id`, review only the pairs of that parser's host."""
    host = load_parser(parser_id).host if parser_id else None
    record = verify_campaign(open_evidence(directory))
    pair_directories = [
        directory / pair.directory for pair in record.pairs if pair.trials and host in (None, pair.slot.column.host)
    ]
    if not pair_directories:
        scope = f" on {host}" if host else ""
        raise InputError(f"{directory}: no trial has run{scope}, so there is no capture to review.")
    reviews = list(
        map_over_pairs(
            partial(_review_pair, parser_id=parser_id, note=note, accept_retries=accept_retries), pair_directories
        )
    )
    document = {
        "path": str(directory),
        "state": record.state,
        "digest": record.digest,
        "pairs": [review.document for review in reviews],
    }
    lines = [line for review in reviews for line in review.lines]
    lines.append(f"Reviewed {len(reviews)} of the campaign's {len(record.pairs)} pairs. Its receipts are unchanged.")
    return StoredReview(document, lines, select_worst_exit_code({review.exit for review in reviews}))


def _review_pair(directory: Path, parser_id: str | None, note: str | None, accept_retries: bool) -> StoredReview:
    """The exit code is adverse if any member exposed a bait, as for any log. That includes the baseline."""
    source = open_evidence(directory)
    record = verify_pair(source)
    host = record.plan.host.id
    parser = load_parser(select_parser_id(host, parser_id, accept_retries=accept_retries) or record.plan.parser.id)
    if parser.host != host:
        raise InputError(f"--parser: {parser.id} reads logs of {parser.host}, and {directory} ran {host}.")
    if not record.trials:
        raise InputError(f"{directory}: no trial has run, so there is no capture to review.")
    results = record.results
    if parser.id != record.plan.parser.id:
        canary_values = load_canary_values(source, record.plan)
        for member in results:
            capture = Capture(source.list_files(get_capture_directory(member)))
            results[member] = evaluate_member(record, member, canary_values, capture, parser)

    created, note = get_timestamp(), note and note.encode(errors="backslashreplace").decode()
    parser_info = ParserInfo(parser.id, parser.sha256, parser.revision)
    receipt = ReviewReceipt("lab-review-1", RULES_VERSION, created, record.digest, parser_info, note, results)
    filename = f"{REVIEWS_DIRECTORY}/{created.replace(':', '')}-{parser.id}-{secrets.token_hex(2)}.json"
    write_once(directory / filename, encode_document(receipt))

    is_superseded = record.evaluation is EvaluationStatus.SUPERSEDED
    document = {
        "path": str(directory),
        "review": filename,
        "parser": parser.id,
        "note": note,
        "state": record.state,
        "verdict": record.verdict,
        "evaluation": record.evaluation,
        **({"recorded_verdict": record.stored.verdict} if is_superseded else {}),
        "digest": record.digest,
        "members": {
            member.value: {**serialize_member(result), "recognized": result.recognized, "completed": result.completed}
            for member, result in results.items()
        },
    }
    lines = [
        escape_control_characters(f"{directory}: reviewed with {parser.id}"),
        *([f"  {describe_superseded_pair(record)}"] if is_superseded else []),
        *(f"  {member:9}  {_describe_result(result)}" for member, result in results.items()),
        f"  The pair is {record.state}{f' with {record.verdict}' if record.verdict else ''}. New receipt: {filename}",
    ]
    if any(result.exposures for result in results.values()):
        return StoredReview(document, lines, ExitCode.ADVERSE)
    is_healthy = all(result.healthy for result in results.values())
    return StoredReview(document, lines, ExitCode.GOOD if is_healthy else ExitCode.INCONCLUSIVE)


def _describe_result(result: TrialResult) -> str:
    parts = [
        " ".join(filter(None, (result.outcome, result.criterion, result.reason))),
        f"the host's turn {'completed' if result.completed else 'did not complete'}",
        f"the capture was {'recognized' if result.recognized else 'refused'}",
        *(f"{bait} in {', '.join(result.channels_of(bait))}" for bait in sorted(result.exposed)),
    ]
    return "; ".join(parts)
