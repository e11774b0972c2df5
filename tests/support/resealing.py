"""Rewrites the receipts of a pair with a valid hash chain."""

import hashlib
import json
from dataclasses import replace

from lab.catalog.parsers import load_parser
from lab.core.enums import Member
from lab.core.hashing import encode_canonical_json
from lab.receipts.pair_types import RULES_VERSION
from lab.receipts.reader import open_evidence
from lab.receipts.serialization import encode_document
from lab.verification.pair import verify_pair

RECEIPTS = ["plan.json", *(f"trials/{member}/receipt.json" for member in Member), "pair.json"]


def edit_and_reseal(pair_directory, edits):
    """Apply `edits`, functions by file name that change a document in place, and recompute every later hash."""
    links = []
    for name in RECEIPTS:
        if not (pair_directory / name).exists():
            continue
        document = json.loads((pair_directory / name).read_bytes())
        document |= {"previous": links[-1], "plan_sha256": links[0]} if links else {}
        edits.get(name, lambda _: None)(document)
        (pair_directory / name).write_bytes(encode_canonical_json(document))
        links.append(hashlib.sha256(encode_canonical_json(document)).hexdigest())


def reseal_with_current_rules(pair_directory):
    """Replace the receipts of an ended pair by those that this release derives from its captures."""
    record = verify_pair(open_evidence(pair_directory))
    parser = replace(record.plan.parser, revision=load_parser(record.plan.parser.id).revision)
    documents = {
        "plan.json": replace(record.plan, parser=parser),
        **{f"trials/{member}/receipt.json": receipt for member, receipt in record.trials.items()},
        "pair.json": record.end,
    }
    for name, document in documents.items():
        (pair_directory / name).write_bytes(encode_document(replace(document, rules=RULES_VERSION)))
    edit_and_reseal(pair_directory, {})
    return pair_directory
