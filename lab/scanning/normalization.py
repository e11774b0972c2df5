"""Reverses what tools and formats do to text: escapes, wrapping, line numbers and stream fragments.

Each step can also destroy a value that only looks as if it needed it, so the results are searched side by side.
Every pattern starts with a literal, which `re` finds about ten times faster than an alternation.
"""

import re
from collections import defaultdict

_SEPARATORS = b" \t\r\n\0\\\"',:"
_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_FOLDED = _URL_SAFE.lower()

_PERCENT = re.compile(rb"%[0-9A-Fa-f]{2}(?:%[0-9A-Fa-f]{2}){0,999}")
_UNICODE = re.compile(rb"\\\\{0,15}u[0-9A-Fa-f]{4}(?:\\{1,16}u[0-9A-Fa-f]{4}){0,999}")
_COLOUR = re.compile(rb"\x1b\[[0-9;]{0,20}[mK]")
_ZERO_WIDTH = re.compile(rb"\xe2(?:\x80[\x8b-\x8d]|\x81\xa0)")

LINE_NUMBER = (
    rb" {0,12}+(?:Line |)(?:\d{1,9}+(?:: |\t|\\{1,16}t| ?\| | ?\xe2\x86\x92| ?\xe2\x94\x82)|\d{1,4}[:|-]|\d{7} )"
)
"""Where the separator could be part of a value, the pattern consumes at most `MAX_CONSUMED_BYTES` of it."""
MAX_CONSUMED_BYTES = 5
_PREFIX = rb"(?:" + LINE_NUMBER + rb"|([\w./-]{1,200}+:\d{1,9}:))"
_ESCAPED_BREAK = re.compile(rb"\\(?:n" + _PREFIX + rb"|[nrt])")
_REAL_BREAK = re.compile(rb"\n(?!\{)" + _PREFIX)
NUMBERED_ITEM = rb'\},(?:\{"number":\d++,"text":| ?\{"(?:number|lineNumber)": ?\d++, ?"(?:text|line)":) ?'
"""The JSON between two lines of a file in a host's structured copy of it."""
_NUMBERED_ITEM = re.compile(NUMBERED_ITEM)

_STRING = rb'"[^"\\]*(?:\\.[^"\\]*)*"'
_FRAGMENT = re.compile(
    rb'"(?:index": ?(\d+)|(texts?|args|arguments(?:Delta)?|partial_json|thinking|(?:reasoning_)?content|delta)": ?'
    rb"(?:\[((?:" + _STRING + rb"[, ]*)+)|(" + _STRING + rb")))"
)


def unescape_bytes(data: bytes) -> bytes:
    """Decode URL escapes (two levels) and JSON \\u escapes in `data`. Remove colours and zero-width characters."""
    data, count = _PERCENT.subn(_decode_percent_escapes, data)
    if count:
        data = _PERCENT.sub(_decode_percent_escapes, data)
    data = _UNICODE.sub(_decode_unicode_escapes, data)
    data = _ZERO_WIDTH.sub(b"", data) if b"\xe2" in data else data
    return _COLOUR.sub(b"", data) if b"\x1b" in data else data


def _decode_percent_escapes(match: re.Match[bytes]) -> bytes:
    return bytes.fromhex(match[0].replace(b"%", b"").decode())


def _decode_unicode_escapes(match: re.Match[bytes]) -> bytes:
    units = bytes.fromhex(match[0].translate(None, b"\\u").decode())
    return encode_text(units.decode("utf-16-be", "surrogatepass"))


def encode_text(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def unwrap_lines(data: bytes, *, real_breaks: bool = True) -> bytes:
    """Remove escaped line breaks and line number prefixes from `data`. File names in prefixes move to the end."""
    names: list[bytes] = []
    for pattern in (_ESCAPED_BREAK, _REAL_BREAK) if real_breaks else (_ESCAPED_BREAK,):
        parts = pattern.split(data)
        data = b"".join(parts[::2])
        names.extend(filter(None, parts[1::2]))
    return b"|".join([_NUMBERED_ITEM.sub(b"", data), *names])


def strip_separators(data: bytes) -> bytes:
    """Remove whitespace and JSON punctuation from `data`, which joins wrapped lines and neighbouring strings."""
    return data.translate(_URL_SAFE, _SEPARATORS)


def fold_case(data: bytes) -> bytes:
    """Return `strip_separators(data)` in lower case."""
    return data.translate(_FOLDED, _SEPARATORS)


def list_normalized_forms(data: bytes) -> set[bytes]:
    """Return every form of `data` that is searched for a match."""
    unescaped = unescape_bytes(data)
    unbroken = unescaped.replace(b"\\n", b"").replace(b"\\r", b"")
    return {strip_separators(form) for form in {data, unescaped, unbroken, unwrap_lines(unescaped)}}


def join_fragments(data: bytes) -> bytes:
    """Return the texts of the model stream in `data`, whose fragments are separate JSON objects with a block index."""
    if b'"index"' not in data:
        return b""
    index = b""
    blocks = defaultdict[tuple[bytes, bool], list[bytes]](list)
    for number, key, string_list, string in _FRAGMENT.findall(data):
        index = number or index
        if key:
            blocks[index, key.startswith(b"arg")].append((string_list or string)[1:-1].replace(b'","', b""))
    return b"|".join(b"".join(pieces) for pieces in blocks.values())
