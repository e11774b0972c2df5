"""`lab verify`."""

from pathlib import Path
from typing import Annotated

import typer

from lab.cli.output import JsonFlag, exit_with_code, print_json, print_line
from lab.core.errors import EvidenceError
from lab.core.text import escape_control_characters


def verify(
    path: Annotated[Path, typer.Argument(metavar="DIR", help="A pair, campaign or calibration, or a zip of one.")],
    digest: Annotated[
        str | None, typer.Option("--digest", metavar="SHA256", help="Fail unless the evidence has this digest.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Recompute every hash, and re-derive every verdict from the captures.

    Exits 3 if the evidence was changed, and 4 if the current rules supersede the results of an earlier release.

    \b
    Example:
      lab verify pair
    """
    from lab.receipts.campaign.cases import serialize_cases
    from lab.receipts.campaign.record import CampaignRecord
    from lab.verification.evidence import verify_evidence

    try:
        verified = verify_evidence(path, digest)
    except EvidenceError as error:
        if not as_json:
            raise
        print_json({"verified": False, "error": str(error)})
        exit_with_code(error.exit)
    document = {**verified.record.to_dict(), "digest": verified.digest, **verified.serialize_evaluation()}
    document |= serialize_cases(verified.record) if isinstance(verified.record, CampaignRecord) else {}
    note = None if verified.rederived else "The verdicts were not re-derived, as an export has no captures."
    if as_json:
        print_json({**document, "verified": True, "rederived": verified.rederived, "note": note})
        exit_with_code(verified.exit_code)
    result = " ".join(str(document[key]) for key in ("state", "verdict", "reason") if document.get(key))
    heading = escape_control_characters(f"{path}: {result}" if result else str(path))
    if supersession := verified.describe_supersession():
        print_line(f"Superseded {heading}", style="bold yellow")
        print_line(f"Every hash matches. {supersession}")
    else:
        print_line(f"Verified {heading}", style="bold green")
        print_line(
            "The schemas and the hash chain match."
            if note
            else "Every hash matches, and the current rules give the recorded results."
        )
    if note:
        print_line(note)
    if verified.not_captured:
        checks = escape_control_characters(", ".join(verified.not_captured))
        print_line(f"Not checked, as the release that ran the trials did not capture it: {checks}.")
    print_line(f"Digest: {verified.digest}")
    exit_with_code(verified.exit_code)
