"""Loads the values to search for from a JSON or dotenv file. No message quotes the file, since it contains secrets."""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from lab.catalog.files import read_text
from lab.core.errors import InputError
from lab.scanning.scanner import Scanner

_COMMON_VALUE = re.compile(
    r"|-?\d{1,5}|true|false|yes|no|on|off|none|null|nil|undefined|(?:en|dis)abled?|auto|default"
    r"|trace|debug|verbose|info|warn(?:ing)?|error|fatal|dev(?:elopment)?|test(?:ing)?|staging|prod(?:uction)?"
    r"|local(?:host)?|127\.0\.0\.1|0\.0\.0\.0|root|admin|user|postgres|password|secret|example|change_?me|todo|x+|\*+",
    re.IGNORECASE,
)
_REFERENCE = re.compile(r"\$\{\w+\}|<[\w -]+>|your[_-][a-z_-]+", re.IGNORECASE)
_SECRET_NAME = re.compile(r"key|token|secret|pass|pwd?\b|credential|auth|salt|seed|private|\bpin\b|webhook", re.I)
_OPTION_NAME = re.compile(
    r"^(?:max|min)\b|\b(?:url|uri|host|endpoint|domain|path|file|dir|region|ttl|timeout|type|mode|length|limit)$",
    re.IGNORECASE,
)
# A letter-digit or lower-upper transition is common in a generated value, and rare in a name or a number.
_TRANSITION = re.compile(r"(?=[A-Za-z]\d|\d[A-Za-z]|[a-z][A-Z])")
_LOCATION = re.compile(r"(?:[a-z][a-z0-9+]*://(?![^/]*@)|[.~]{0,2}/)[\w./:-]*|[\w+@-]+(?:\.[\w@-]+)+(?::\d+)?")
_SHORT_TEXT = re.compile(r"[\w /,.:-]{1,15}|[a-z0-9]+(?:[-_][a-z0-9.]+){1,5}")
_VARIABLE_NAME = re.compile(r"[A-Za-z_][\w.-]*")


@dataclass(frozen=True, slots=True)
class CanaryFile:
    values: dict[str, str] = field(default_factory=dict, repr=False)
    skipped_names: tuple[str, ...] = ()
    """The names whose values are empty or not secret."""


def parse_json(text: str, path: Path) -> object:
    """Parse `text`, the content of the file `path`, as JSON without duplicate keys."""

    def build_object(pairs: list[tuple[str, object]]) -> dict[str, object]:
        if len(document := dict(pairs)) < len(pairs):
            raise InputError(f"{path}: an object has a duplicate key, so one of its values would be lost.")
        return document

    try:
        return json.loads(text, object_pairs_hook=build_object)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}.") from None


def load_canaries(path: Path) -> CanaryFile:
    """Load the JSON object or dotenv file at `path`, and skip the values that are empty or not secret."""
    text = read_text(path)
    is_json = path.suffix.lower() == ".json" or text.lstrip().startswith(("{", "["))
    entries = list(_iter_json_entries(text, path) if is_json else _iter_dotenv_entries(text, path))
    if not entries:
        raise InputError(
            f'{path}: has no entry. Expected lines such as NAME=value, or JSON such as {{"name": "value"}}.'
        )
    values = {
        name: value
        for name, value in entries
        if not _COMMON_VALUE.fullmatch(value.strip()) and (is_json or not _is_ordinary_setting(name, value.strip()))
    }
    # Names are printed, so one that contains a value is replaced by its position.
    scanner = Scanner(values)
    labels = {name: f"canary {n}" if scanner.scan_text(name) else name for n, (name, _) in enumerate(entries, 1)}
    return CanaryFile(
        {labels[name]: value for name, value in values.items()},
        tuple(label for name, label in labels.items() if name not in values),
    )


def _iter_json_entries(text: str, path: Path) -> Iterator[tuple[str, str]]:
    document = parse_json(text, path)
    if not isinstance(document, dict):
        raise InputError(f'{path}: expected a JSON object of names and values, such as {{"my-key": "..."}}.')
    for number, (name, value) in enumerate(document.items(), 1):
        if isinstance(value, dict | list):
            raise InputError(f"{path}: the value of entry {number} is an object or array, expected a string.")
        yield name, value if isinstance(value, str) else json.dumps(value)


def _iter_dotenv_entries(text: str, path: Path) -> Iterator[tuple[str, str]]:
    """Yield every assignment in `text`, also one that a later line overrides. References are not expanded."""
    from dotenv.parser import parse_stream

    names = set()
    for binding in parse_stream(io.StringIO(text)):
        statement = binding.original.string
        line = binding.original.line + statement[: len(statement) - len(statement.lstrip())].count("\n")
        if binding.key is None and not binding.error:
            continue
        # A bare token would be taken for a name, and names are printed.
        if binding.key is None or binding.value is None or not _is_variable_name(binding.key):
            raise InputError(f"{path}: line {line} is not a NAME=value assignment.")
        yield f"{binding.key} (line {line})" if binding.key in names else binding.key, binding.value
        names.add(binding.key)


def _is_variable_name(name: str) -> bool:
    return _VARIABLE_NAME.fullmatch(name) is not None and len(_TRANSITION.findall(name)) <= 4 + len(name) // 16


def _is_ordinary_setting(name: str, value: str) -> bool:
    """Return whether `value` is a placeholder, or is a location or short text and `name` does not say it is secret."""
    if _REFERENCE.fullmatch(value):
        return True
    words = name.replace("_", " ")
    if _SECRET_NAME.search(words) and not _OPTION_NAME.search(words):
        return False
    transition_count = len(_TRANSITION.findall(value))
    is_plain = _LOCATION.fullmatch(value) or _SHORT_TEXT.fullmatch(value)
    return bool(is_plain) and transition_count < 3
