"""Finds credentials by rule, with the rule set of the bundled redaction guard. Nothing here uses the network."""

import codecs
import hashlib
import importlib.util
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from urllib.parse import unquote_to_bytes

from lab.catalog.files import DATA_DIRECTORY
from lab.core.errors import LabError
from lab.core.home import get_cache_directory

# The guard's sandbox has only its own directory, so the rule set is defined there.
_RULES_MODULE = DATA_DIRECTORY / "profiles" / "read-redaction-v1" / "redaction_rules.py"
DISTINCTIVE_BYTES = 16
"""A shorter secret may also be an ordinary word, so it counts only after the text that preceded it."""
_CONTEXT_BYTES = 4
_KEY_ID_BYTES = 40

_UNICODE_ESCAPE = re.compile(rb"\\u00([0-7][0-9A-Fa-f])")
_COLOR_CODE = re.compile(rb"\x1b\[[0-9;]{0,20}[mK]")
_PERCENT_ENCODED = re.compile(rb"%[0-9A-Fa-f]{2}[^\s\"]{16,4096}")
_NUL_TO_NEWLINE = bytes.maketrans(b"\0", b"\n")
_KEY_LINE = re.compile(rb"[A-Za-z0-9+/]{%d,}" % _KEY_ID_BYTES)
_RULE_NAMESPACE = re.compile(r"^(?:betterleaks\.|veles\.secrets/)")
_GENERIC_KINDS = ("generic-", "curl-", "jwt")


@dataclass(frozen=True, slots=True)
class Secret:
    kind: str
    """The id of the rule that found it."""
    value: bytes = field(repr=False)
    """For a private key, the end of a line of its body, which is the same however the lines are numbered."""
    needles: frozenset[bytes] = field(repr=False)
    """The byte strings that show an occurrence in the output of `decode_escapes`."""

    @property
    def fingerprint(self) -> str:
        """The start of the value's SHA-256. Shorter for a short value, which a longer hash would help to guess."""
        return hashlib.sha256(self.value).hexdigest()[: 8 if len(self.value) >= DISTINCTIVE_BYTES else 3]


@cache
def load_rule_set() -> Any:
    """Load the compiled rules. The first use compiles them into the user's cache, which takes a few seconds."""
    spec = importlib.util.spec_from_file_location(_RULES_MODULE.stem, _RULES_MODULE)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    try:
        # Unlike `exec_module`, this writes no bytecode into the profile, whose files are hashed.
        exec(compile(_RULES_MODULE.read_bytes(), _RULES_MODULE, "exec"), module.__dict__)
    except ImportError:
        raise LabError(
            "--secrets needs the package kingfisher-secret-scanner, which is not installed on this platform. "
            "Use --canaries instead."
        ) from None
    directory = get_cache_directory() / "secret-rules"
    try:
        return module.RuleSet(directory)
    except OSError as error:
        raise LabError(
            f"{directory}: cannot cache the secret rules: {error.strerror}. Set XDG_CACHE_HOME to a writable directory."
        ) from None


def decode_escapes(data: bytes) -> bytes:
    """Undo JSON escapes in `data` at any depth, drop color codes, and append the decoding of URL-encoded words."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data[2:].replace(b"\0", b"")
    data = _UNICODE_ESCAPE.sub(lambda match: bytes([int(match[1], 16)]), data)
    data = data.replace(b"\\n", b"\n").replace(b"\\t", b"\t").replace(b"\\r", b"\r").translate(_NUL_TO_NEWLINE, b"\\")
    if b"\x1b" in data:
        data = _COLOR_CODE.sub(b"", data)
    words = _PERCENT_ENCODED.findall(data)
    return b"\n".join([data, unquote_to_bytes(b"\n".join(words)).translate(_NUL_TO_NEWLINE)]) if words else data


def find_secrets(data: bytes) -> list[Secret]:
    """Return the secrets that the rules find in `data`. Of several rules that match one value, the specific wins."""
    text = decode_escapes(data)
    secrets = [secret for finding in load_rule_set().list_findings(text) if (secret := _build_secret(finding, text))]
    return merge_secrets(secrets)


def merge_secrets(secrets: Iterable[Secret]) -> list[Secret]:
    """Combine the `secrets` that have the same value."""
    merged: dict[bytes, Secret] = {}
    for secret in sorted(
        secrets, key=lambda secret: (secret.kind.startswith(_GENERIC_KINDS), secret.kind, secret.value)
    ):
        first = merged.get(secret.value, secret)
        merged[secret.value] = Secret(first.kind, secret.value, first.needles | secret.needles)
    return list(merged.values())


def _build_secret(finding: Any, text: bytes) -> Secret | None:
    start, end = finding.location["start_offset"], finding.location["end_offset"]
    value = finding.secret.encode() if finding.is_base64_encoded else text[start:end]
    if b"PRIVATE KEY" in value.upper():
        if not (lines := _KEY_LINE.findall(value)):
            return None
        value = max(reversed(lines), key=len)[-_KEY_ID_BYTES:]
    needles = set[bytes]()
    if len(value) >= DISTINCTIVE_BYTES or finding.is_base64_encoded:
        needles.update(_iter_base64_forms(value))
    if len(value) >= DISTINCTIVE_BYTES:
        needles.add(value)
    elif not finding.is_base64_encoded:
        needles.add(text[max(start - _CONTEXT_BYTES, 0) : end])
    return Secret(_RULE_NAMESPACE.sub("", finding.rule_id), value, frozenset(needles - {b""}))


def _iter_base64_forms(value: bytes) -> Iterator[bytes]:
    """Yield, for each alignment, the base64 characters that depend only on `value`."""
    for shift in range(3):
        yield b64encode(bytes(shift) + value)[-(-shift * 4 // 3) : (shift + len(value)) * 4 // 3]
