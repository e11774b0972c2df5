"""Finds the data directories, and reads their TOML files with errors that name the file and the field."""

import os
import reprlib
import tomllib
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import orjson

from lab.core.errors import InputError, format_suggestion

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator

_PACKAGE = Path(__file__).resolve().parent.parent
DATA_DIRECTORY = _PACKAGE / "_data" if (_PACKAGE / "_data").is_dir() else _PACKAGE.parent
MAX_TEXT_BYTES = 4 << 20
_SIZE_UNITS = {"maxItems": "items", "maxProperties": "keys", "maxLength": "characters"}


def list_bundled_ids(kind: str) -> list[str]:
    """Return the ids of the bundled definitions of `kind`: sample, suite, profile or parser."""
    return sorted(path.parent.name for path in (DATA_DIRECTORY / f"{kind}s").glob(f"*/{kind}.toml"))


def locate_definition(kind: str, name: str) -> Path:
    """Return the TOML file for `name`, which is a bundled id of `kind`, a directory or a file."""
    if name in list_bundled_ids(kind):
        return DATA_DIRECTORY / f"{kind}s" / name / f"{kind}.toml"
    path = Path(os.path.expanduser(name))
    if path.is_dir():
        return path / f"{kind}.toml"
    if path.exists():
        return path
    raise InputError(
        f"--{kind}: '{name}' is neither a bundled {kind} nor a path. {format_suggestion(name, list_bundled_ids(kind))}"
    )


def is_bundled(path: Path) -> bool:
    """Return whether `path` is distributed with the Lab."""
    directories = (_PACKAGE, *(DATA_DIRECTORY / name for name in ("samples", "suites", "profiles")))
    return any(map(path.resolve().is_relative_to, directories))


def get_definition_id(kind: str, declared_id: str, path: Path) -> str:
    """Return `declared_id`, with the prefix `custom-` if the user's file `path` repeats a bundled id of `kind`."""
    return f"custom-{declared_id}" if declared_id in list_bundled_ids(kind) and not is_bundled(path) else declared_id


def read_bytes(path: Path) -> bytes:
    """Read the user's file `path`. Raise InputError if it is unreadable or larger than MAX_TEXT_BYTES."""
    try:
        with path.open("rb") as stream:
            return read_limited(stream, str(path))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None


def read_limited(stream: BinaryIO, source_name: str) -> bytes:
    """Read `stream` to its end. Raise InputError, naming `source_name`, after MAX_TEXT_BYTES."""
    data = stream.read(MAX_TEXT_BYTES + 1)
    if len(data) > MAX_TEXT_BYTES:
        raise InputError(f"{source_name}: larger than the limit of {MAX_TEXT_BYTES >> 20} MiB.")
    return data


def decode_text(data: bytes, source_name: str) -> str:
    """Decode `data` as UTF-8, without a BOM and with LF line endings. An error names `source_name`."""
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise InputError(f"{source_name}: byte {error.start} is not UTF-8. Save the file as UTF-8.") from None


def read_text(path: Path) -> str:
    return decode_text(read_bytes(path), str(path))


def read_toml(path: Path, schema: str | None = None) -> dict[str, Any]:
    """Parse the TOML file `path`, and validate it against `schema` if one is named."""
    try:
        document = tomllib.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}.") from None
    if schema and (message := find_schema_error(document, schema)):
        raise InputError(f"{path}: {message}")
    return document


def read_definition(path: Path, schema: str) -> dict[str, Any]:
    """Parse the TOML file `path`, and validate it against `schema` unless it is bundled.

    A test validates the bundled files, which saves every run the import of jsonschema.
    """
    return read_toml(path, None if is_bundled(path) else schema)


def find_schema_error(document: object, schema: str) -> str | None:
    """Describe the first violation of `receipts/<schema>.schema.json` in `document`, or return None."""
    try:
        errors = list(_load_validator(schema).iter_errors(document))  # type: ignore[arg-type]
    except RecursionError:
        return "the tables are nested too deeply."
    if not errors:
        return None
    # A misspelt key also causes a "required" error, which is the less useful of the two.
    return _format_schema_error(min(errors, key=lambda error: error.validator != "additionalProperties"))


@cache
def _load_validator(name: str) -> "Validator":
    from jsonschema import Draft202012Validator
    from referencing import Registry, Resource

    def read_schema(filename: str) -> Any:
        return orjson.loads((DATA_DIRECTORY / "receipts" / filename).read_bytes())

    # The suite schema refers to the sample schema's definitions.
    shared = Resource.from_contents(read_schema("sample.schema.json"))
    registry = Registry().with_resource("sample.schema.json", shared)
    return Draft202012Validator(read_schema(f"{name}.schema.json"), registry=registry)


def _format_schema_error(error: "ValidationError") -> str:
    key_path = [str(part) for part in error.absolute_path]
    rule: Any = error.schema
    value: Any = error.instance
    if error.validator == "additionalProperties":
        valid_keys = rule.get("properties", {})
        key = next(key for key in value if key not in valid_keys)
        return f"field '{'.'.join([*key_path, key[:100]])}' is unknown. {format_suggestion(key, valid_keys)}"
    location = f"field '{'.'.join(key_path)}'" if key_path else "top level"
    if error.validator == "enum" and isinstance(value, str):
        return f"{location}: '{value[:100]}' is unknown. {format_suggestion(value, filter(None, rule['enum']))}"
    if error.validator == "oneOf" and all(list(choice) == ["required"] for choice in rule["oneOf"]):
        return f"{location}: needs exactly one of {', '.join(choice['required'][0] for choice in rule['oneOf'])}."
    if error.validator == "pattern" and "title" in rule:
        return f"{location}: {value[:100]!r} is not {rule['title']}."
    if unit := _SIZE_UNITS.get(str(error.validator)):
        return f"{location}: has {len(value)} {unit}, more than the limit of {error.validator_value}."
    return f"{location}: {error.message.replace(repr(value), _summarize_value(value))[:300]}."


def _summarize_value(value: object) -> str:
    if value and isinstance(value, list | dict):
        return "the array" if isinstance(value, list) else "the table"
    return reprlib.repr(value)
