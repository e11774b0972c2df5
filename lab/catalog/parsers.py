"""Parser versions: which host's logs each one reads, and what it accepts."""

from dataclasses import dataclass
from functools import cache

from lab.catalog.files import DATA_DIRECTORY, list_bundled_ids, read_toml
from lab.core.errors import InputError, format_suggestion
from lab.core.hashing import hash_document


@dataclass(frozen=True, slots=True)
class Parser:
    id: str
    host: str
    description: str
    retries: bool
    """Whether a complete chain of retries is accepted."""
    formats: frozenset[str]
    record_types: frozenset[str]
    sha256: str
    revision: int
    """Raised by each fix to the host's reader."""


@cache
def load_parser(id: str) -> Parser:
    if id not in list_bundled_ids("parser"):
        raise InputError(f"'{id}' is not a parser. {format_suggestion(id, list_bundled_ids('parser'))}")
    # Only bundled files get here, and a test validates them: importing jsonschema would slow every review.
    document = read_toml(DATA_DIRECTORY / "parsers" / id / "parser.toml")
    return Parser(
        id=id,
        host=document["host"],
        description=document["description"],
        retries=document["retries"],
        formats=frozenset(document.get("formats", ())),
        record_types=frozenset(document["record_types"]),
        sha256=hash_document(document),
        revision=document["revision"],
    )


def get_default_parser_id(host: str, *, accept_retries: bool = False) -> str:
    return f"{host}-{2 if accept_retries else 1}"


def load_default_parser(host: str) -> Parser:
    return load_parser(get_default_parser_id(host))


def select_parser_id(host: str, parser_id: str | None, *, accept_retries: bool) -> str | None:
    """Return `parser_id`, or with `accept_retries` the id of the parser of `host` that accepts retries."""
    if not accept_retries:
        return parser_id
    if parser_id and not load_parser(parser_id).retries:
        raise InputError(f"--accept-retries conflicts with --parser {parser_id}, which refuses retries. Remove one.")
    return parser_id or get_default_parser_id(host, accept_retries=True)
