"""Conversion between stored types and canonical JSON.

A format only gains fields. An absent field decodes to its default and an unknown field is ignored, so a decoded value
need not encode to the stored bytes again: hash the bytes, never the value.
"""

from pathlib import Path
from typing import Any, TypeVar, get_args

import msgspec
import orjson

from lab.core.blob import Blob
from lab.core.errors import EvidenceError, NewerEvidenceError
from lab.core.hashing import encode_canonical_json
from lab.receipts.pair_types import RULES_VERSION

MAX_DOCUMENT_BYTES = 64 << 20
T = TypeVar("T")


def to_builtins(value: object) -> Any:
    """Convert a dataclass to dicts, tuples and strings."""
    return msgspec.to_builtins(value, enc_hook=str, str_keys=True)


def encode_document(value: object) -> bytes:
    return encode_canonical_json(to_builtins(value))


def decode_document(blob: Blob, document_type: type[T], *, exact: bool = True) -> T:
    """Decode `blob` as `document_type`. With `exact`, accept only canonical JSON, which has no duplicate keys."""
    if blob.size > MAX_DOCUMENT_BYTES:
        raise EvidenceError(f"{blob.name}: larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MiB.")
    data = blob.read()
    try:
        document = orjson.loads(data)
        _reject_newer_document(blob.name, document, _get_format_name(document_type))
        value = msgspec.json.decode(data, type=document_type, dec_hook=lambda _, text: Path(text))
        is_edited = exact and encode_canonical_json(document) != data
    except (msgspec.MsgspecError, RecursionError, TypeError, ValueError) as error:
        raise EvidenceError(f"{blob.name}: does not match its schema: {error}.") from None
    if is_edited:
        raise EvidenceError(f"{blob.name}: is not the canonical JSON that the Lab writes, so it has been edited.")
    return value


def _get_format_name(document_type: Any) -> str | None:
    """Return the literal value of the type's `format` field, such as "lab-plan-1"."""
    return next(iter(get_args(getattr(document_type, "__annotations__", {}).get("format"))), None)


def _reject_newer_document(filename: str, document: object, known_format: str | None) -> None:
    if known_format is None or not isinstance(document, dict):
        return
    family, _, known_version = known_format.rpartition("-")
    version = str(document.get("format")).removeprefix(f"{family}-")
    if version.isdecimal() and int(version) > int(known_version):
        raise NewerEvidenceError(filename, f"the format {family}-{version}", known_format)
    if isinstance(rules := document.get("rules"), int) and rules > RULES_VERSION:
        raise NewerEvidenceError(filename, f"rules version {rules}", f"version {RULES_VERSION}")
