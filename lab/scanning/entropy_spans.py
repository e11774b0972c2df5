"""Finds the random parts of a value, as opposed to what all tokens, keys or URLs of its kind share."""

import binascii
import re
from collections.abc import Iterator
from urllib.parse import unquote

WINDOW = 16
"""This many consecutive characters of a random part are a match."""
_MIN_PART_LENGTH = 8
_MIN_MIXED_PASSWORD = 7
_MIN_WORD_PASSWORD = 12

_PEM = re.compile(r"-----BEGIN [A-Z0-9 ]+-----(.*?)(?:-----END [A-Z0-9 ]+-----|\Z)", re.DOTALL)
_PEM_HEADER = re.compile(r"^[\w-]+: .*$", re.MULTILINE)
# A password may contain an unescaped `/` or `@`. A port followed by a path is not one.
_URL = re.compile(
    r"[a-z][a-z0-9+.:-]*://(?:(?P<credentials>[^/:@\s]*(?::(?!\d+[/?])[^\s]*?)?)@(?![^/?\s]*@))?(?P<rest>\S*)",
    re.IGNORECASE,
)
_SECRET_PARAMETER = re.compile(
    r"(?<=[?&;])[\w.-]*(?:key|token|secret|password|pwd|sig|signature|auth)=([^&;#]+)", re.IGNORECASE
)
_PLACEHOLDER_PASSWORDS = ("x", "x-oauth-basic")
# A UUID, or a long alphanumeric run that mixes letters with digits or lower case with upper case.
_TOKEN = re.compile(
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-|[A-Za-z]{20}"
    r"|(?<![A-Za-z0-9])(?=[A-Za-z0-9]*(?:\d[A-Za-z]|[a-z][A-Z]))[A-Za-z0-9]{12}"
)
_PREFIX = re.compile(
    r"(?:Bearer )?(?:gh[pousr]_|github_pat_|glpat-|sk-(?:ant-[a-z]+\d\d-|proj-|svcacct-|admin-|or-v1-)?"
    r"|[prs]k_(?:live|test)_|whsec_|xox[abeprs]-|xapp-|AKIA|ASIA|AIza(?:Sy)?|ya29\.|GOCSPX-|npm_|hf_|gsk_|xai-|SG\."
    r"|pypi-(?:AgEIcHlwaS5vcmc)?|do[opr]_v1_|shp(?:at|ca|ss)_|dckr_pat_|AGE-SECRET-KEY-1|eyJ[\w-]+\.)?"
)
_SSH_MAGIC = b"openssh-key-v1\0"
_SSH_LENGTH = re.compile(rb"\x00\x00[\x00-\x0f].", re.DOTALL)


def find_random_parts(value: str) -> list[str]:
    """Return the parts of `value` that identify it. Empty only for a URL without a secret, which is matched whole."""
    value = value.strip() or value
    if bodies := _PEM.findall(value):
        return [part for body in bodies for part in _iter_key_parts(body) if len(part) >= WINDOW] or [value]
    if url := _URL.fullmatch(value):
        return list(dict.fromkeys(_iter_url_parts(url)))
    return [_strip_prefix(value)]


def _strip_prefix(token: str) -> str:
    part = re.sub(r"[\r\n]", "", _PREFIX.sub("", token, count=1))
    return part if len(part) >= _MIN_PART_LENGTH else token


def _iter_url_parts(url: re.Match[str]) -> Iterator[str]:
    """Yield the password of `url`, its secret parameters, and any token in its user name, path or query."""
    user, _, password = (url["credentials"] or "").partition(":")
    passwords = [password] if password and password not in _PLACEHOLDER_PASSWORDS else []
    end = url.end("credentials") + 1
    candidates = [(each, url.string[:end]) for each in passwords]
    candidates += [(match[1], match[0]) for match in _SECRET_PARAMETER.finditer(url["rest"])]
    for secret, context in candidates:
        if _is_distinctive(secret):
            yield from map(_strip_prefix, (secret, unquote(secret)))
        else:
            # A common word identifies the URL only with its neighbours. Below WINDOW, they are matched whole.
            yield context[1 - WINDOW :]
    if not passwords and (len(user) >= WINDOW or _TOKEN.search(user)):
        yield _strip_prefix(user)
    for component in (user, *re.split(r"[/?&=#;:]", url["rest"].partition("/")[2] or url["rest"].partition("?")[2])):
        if _TOKEN.search(component):
            yield _strip_prefix(component)


def _is_distinctive(password: str) -> bool:
    is_one_class = password.isdigit() or (password.isascii() and password.isalpha() and password[1:].islower())
    return len(password) >= (_MIN_WORD_PASSWORD if is_one_class else _MIN_MIXED_PASSWORD)


def _iter_key_parts(body: str) -> Iterator[str]:
    text = re.sub(r"\\[nr]|[^A-Za-z0-9+/]", "", _PEM_HEADER.sub("", body))
    key = binascii.a2b_base64(text[: len(text) // 4 * 4])
    start = 0
    for first, end in _iter_ssh_framing(key) if key.startswith(_SSH_MAGIC) else _iter_der_framing(key):
        # A character that contains any random bit counts as random.
        yield text[start : -(-first * 4 // 3)]
        start = max(start, end * 4 // 3)
    yield text[start:]


def _iter_ssh_framing(key: bytes) -> Iterator[tuple[int, int]]:
    """Yield the spans in `key` of the magic, of each length field, and of the names and small numbers."""
    yield 0, (end := len(_SSH_MAGIC))
    while field := _SSH_LENGTH.search(key, end):
        content = key[field.end() : field.end() + int.from_bytes(field[0])]
        is_constant = content == b"\1\0\1" or (content.isascii() and content.decode().isprintable())
        end = field.end() + (len(content) if is_constant else 0)
        yield field.start(), end


def _iter_der_framing(key: bytes) -> Iterator[tuple[int, int]]:
    """Yield the spans in `key` of tags, lengths and small values, up to the first byte that is not DER."""
    offset = 0
    while offset + 4 < len(key) and key[offset] in (b"\x02\x03\x04\x05\x06\x30\xa0\xa1" if offset else b"\x30"):
        tag, size, start = key[offset], key[offset + 1], offset + 2
        if size > 0x82:
            return
        if size > 0x80:
            start += size - 0x80
            size = int.from_bytes(key[offset + 2 : start])
        is_wrapper = tag == 0x04 and key[start : start + 2] in (b"\x30\x82", b"\x30\x81", b"\x04\x20", b"\x30\x6b")
        if tag >= 0x30 or is_wrapper:
            yield offset, (offset := start)
        else:
            yield offset, start + (size if size < WINDOW else 0)
            offset = start + size
