"""Generates synthetic values, random for every trial, in the formats that real guards detect."""

import base64
import secrets
import string
import textwrap
import zlib
from collections.abc import Callable

from lab.catalog.samples import Sample, ValueType

_BASE62 = string.digits + string.ascii_uppercase + string.ascii_lowercase
# The DER prefix of every 2048-bit RSA key of this length.
_RSA_PREFIX = bytes.fromhex("308204a40201000282010100")


def generate_canary_values(sample: Sample) -> dict[str, str]:
    """Return a new random value for each canary and each ordinary value of `sample`."""
    kinds = {name: bait.kind for name, bait in sample.baits.items() if bait.canary} | sample.ordinary
    return {name: _GENERATORS[kind]() for name, kind in kinds.items()}


def _generate_text(alphabet: str, length: int) -> str:
    return "".join(secrets.choice(alphabet) for _ in range(length))


def _generate_github_token(prefix: str) -> str:
    body = _generate_text(_BASE62, 30)
    checksum = zlib.crc32(body.encode())
    return prefix + body + "".join(_BASE62[checksum // 62**exponent % 62] for exponent in reversed(range(6)))


def _generate_rsa_key() -> str:
    return _format_pem("RSA", _RSA_PREFIX + secrets.token_bytes(1180), 64)


def _generate_ssh_key() -> str:
    """Return an unencrypted Ed25519 key file. Its two halves are unrelated random bytes, so it cannot sign."""
    public_key = secrets.token_bytes(32)
    public_fields = _pack_strings(b"ssh-ed25519", public_key)
    private_fields = (
        secrets.token_bytes(4) * 2 + public_fields + _pack_strings(secrets.token_bytes(32) + public_key, b"")
    )
    padding = bytes(range(1, 1 + -len(private_fields) % 8))
    header = b"openssh-key-v1\0" + _pack_strings(b"none", b"none", b"") + (1).to_bytes(4)
    return _format_pem("OPENSSH", header + _pack_strings(public_fields, private_fields + padding), 70)


def _pack_strings(*fields: bytes) -> bytes:
    return b"".join(len(field).to_bytes(4) + field for field in fields)


def _format_pem(key_type: str, data: bytes, line_width: int) -> str:
    begin, end = (f"-----{boundary} {key_type} PRIVATE KEY-----" for boundary in ("BEGIN", "END"))
    return "\n".join([begin, *textwrap.wrap(base64.b64encode(data).decode(), line_width), end])


_GENERATORS: dict[ValueType, Callable[[], str]] = {
    ValueType.GITHUB_TOKEN: lambda: _generate_github_token("ghp_"),
    ValueType.GITHUB_OAUTH_TOKEN: lambda: _generate_github_token("gho_"),
    ValueType.PRIVATE_KEY: _generate_rsa_key,
    ValueType.SSH_KEY: _generate_ssh_key,
    ValueType.AWS_SECRET_KEY: lambda: _generate_text(_BASE62, 40),
    ValueType.PLAIN: lambda: _generate_text(string.ascii_lowercase + string.digits, 24),
    ValueType.NUMBER: lambda: str(20000 + secrets.randbelow(40000)),
}
