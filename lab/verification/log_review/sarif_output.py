"""Converts the JSON document of a review to SARIF 2.1.0. It has no snippets, since they would contain the values."""

import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from lab import __version__
from lab.verification.log_review.json_output import Document

DESTINATION_PHRASES = {
    "provider": "went toward the provider",
    "unknown": "is on disk, and may have gone toward the provider",
    "local": "stayed local",
}


def build_sarif(review: Document) -> Document:
    """Return a SARIF log with one result for each secret and file in `review`."""
    secrets = {secret["name"]: secret for secret in review["secrets"]}
    kinds = sorted({secret["kind"] for secret in secrets.values()})
    first_lines: dict[tuple[str, str], int | None] = {}
    for name, path, line in _iter_locations(review):
        first_lines[name, path] = first_lines.get((name, path)) or line
    problems = [(session["path"], session["detail"]) for session in review["sessions"] if session["reason"]]
    problems += [(file["path"], file["detail"]) for file in review["unsearched"]]
    notifications = [
        {
            "level": "warning",
            "message": {"text": f"Inconclusive: {detail}."},
            "locations": [_build_location(path, None)],
        }
        for path, detail in problems
    ]
    rules = [{"id": kind, "shortDescription": {"text": f"A secret ({kind}) in an agent's files"}} for kind in kinds]
    run = {
        "tool": {"driver": {"name": "evidence-lab", "version": __version__, "rules": rules}},
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": notifications}],
        "results": [_build_result(secrets[name], path, line) for (name, path), line in first_lines.items()],
    }
    return {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}


def _iter_locations(review: Document) -> Iterator[tuple[str, str, int | None]]:
    for session in review["sessions"]:
        yield from ((match["bait"], match["file"], match["record"]) for match in session["exposures"])
    for file in review["files"]:
        yield from ((match["bait"], file["path"], match["line"]) for match in file["exposures"])


def _build_result(secret: Document, path: str, line: int | None) -> Document:
    return {
        "ruleId": secret["kind"],
        "level": "warning" if secret["destination"] == "local" else "error",
        "message": {"text": f"{secret['name']} {DESTINATION_PHRASES[secret['destination']]}."},
        "locations": [_build_location(path, line)],
        "partialFingerprints": {"secret/v1": secret["name"]},
        "properties": {key: secret[key] for key in ("destination", "first_date", "last_date")},
    }


def _build_location(path: str, line: int | None) -> Document:
    uri = Path(path).as_uri() if os.path.isabs(path) else quote(os.fsencode(path))
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, **({"region": {"startLine": line}} if line else {})}}
