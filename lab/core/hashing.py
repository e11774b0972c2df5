"""Canonical JSON (RFC 8785) and the hashes that receipts cite.

With ASCII keys, safe integers and no floats, `orjson` with sorted keys writes the canonical form.
"""

import hashlib

import orjson

_OPTIONS = orjson.OPT_SORT_KEYS | orjson.OPT_STRICT_INTEGER


def encode_canonical_json(document: object) -> bytes:
    return orjson.dumps(document, option=_OPTIONS)


def compute_sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def hash_document(document: object) -> str:
    return compute_sha256(encode_canonical_json(document))
