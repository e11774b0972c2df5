"""Keeps the part of a user's settings file that affects a guard.

Nothing is repaired. A host may ignore a whole file for one invalid value, even under a key that a trial does not
need. Such a key is kept with its content erased, so that the host decides as it does for its user.
"""

import difflib
import json
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from lab.catalog.files import read_bytes
from lab.core.errors import InputError
from lab.core.hooks import Hook, HookEvent
from lab.hosts.config import EVENT_NAMES, UNPARSABLE, Table, iter_tables
from lab.hosts.credentials import PLACEHOLDER_URL, is_credential, scrub_credentials
from lab.hosts.spec import HostSpec

KeyPath = tuple[str | int, ...]
HookWrapper = Callable[[Hook], str]

_MAX_DEPTH = 50
_MAX_FAULT_COUNT = 10
_RULE_KEYS = ("hooks", "permission", "permissions", "sandbox")
_DECIDING_EVENTS = (*EVENT_NAMES.values(), "PermissionRequest")
# A path or a variable's name tells where a credential is, and a guard may use the same text.
_LITERAL_VALUE = re.compile(r"(?![/~.$]|[A-Z]+(?:_[A-Z]+)+$)\S{8,}")
# These would move a trial's files or divert its requests.
_RESERVED_VARIABLE = re.compile(r"HOME|TMPDIR|(?i:(?:https?|all|no)_proxy)")
# The tables whose keys the user chooses.
_USER_KEYED_TABLES = (
    "env",
    "set",
    "profiles",
    "plugins",
    "enabledPlugins",
    "pluginConfigs",
    "options",
    "state",
    "filesystem",
)


@dataclass(frozen=True, slots=True)
class FilteredSettings:
    """A user's settings file as a trial gets it. `dropped`, `faults` and `unsupported` go into receipts."""

    text: str
    dropped: tuple[str, ...] = ()
    """The omitted keys: credentials, endpoints, and whatever does not affect a guard."""
    faults: tuple[str, ...] = ()
    """A clause for each part that the host ignores or rejects."""
    unsupported: tuple[str, ...] = ()
    """A clause for each part that could stop a call for the user, but cannot run in a trial."""
    dropped_variables: tuple[str, ...] = ()
    """Private: the names of the omitted environment variables."""
    has_rules: bool = False
    """Whether the file restricts calls by rules or a sandbox."""
    lacks_custom_keys: bool = False
    """Whether an omitted key is not in the host's schema, and so may be a guard's own."""


class UnparsableError(Exception):
    """The message gives the position of the error, and quotes nothing from the file."""


class SettingsFilter:
    """Filters one file, and records what it omits and what the host will ignore."""

    def __init__(self, path: Path, spec: HostSpec, wrap: HookWrapper) -> None:
        self.has_rules = False
        self._path, self._spec, self._wrap = path, spec, wrap
        self._secrets: list[str] = []
        self._dropped: list[str] = []
        self._dropped_variables: list[str] = []
        self._faults: list[str] = []
        self._unsupported: list[str] = []
        self._schema_keys: Collection[str] = ()
        self._lacks_custom_keys = False

    def parse_json(self, text: str) -> tuple[Table, list[str]]:
        """Return the document in `text`, and the keys that occur twice in one of its objects."""
        repeated_keys: list[str] = []

        def build_table(pairs: list[tuple[str, Any]]) -> Table:
            repeated_keys.extend(key for key, count in Counter(key for key, _ in pairs).items() if count > 1)
            return dict(pairs)

        def reject_constant(constant: str) -> None:
            raise UnparsableError(f"contains {constant}, which is not JSON")

        try:
            document = json.loads(text, object_pairs_hook=build_table, parse_constant=reject_constant)
        except json.JSONDecodeError as error:
            raise UnparsableError(f"is not valid JSON at line {error.lineno}, column {error.colno}") from None
        except (RecursionError, ValueError):
            raise self._make_limit_error() from None
        if not isinstance(document, dict):
            raise UnparsableError("is not a JSON object")
        return self._collect_secrets(document), repeated_keys

    def parse_toml(self, text: str) -> Table:
        try:
            return self._collect_secrets(tomllib.loads(text.removeprefix("\ufeff")))
        except tomllib.TOMLDecodeError as error:
            position = re.search(r"\((at line \d+, column \d+)\)$", str(error))
            raise UnparsableError(f"is not valid TOML {position[1] if position else 'at its end'}") from None
        except (RecursionError, ValueError):
            raise self._make_limit_error() from None

    def _make_limit_error(self) -> InputError:
        return InputError(f"{self._path}: nested more than {_MAX_DEPTH} deep, or has a number of thousands of digits.")

    def _collect_secrets(self, document: Table) -> Table:
        """Record the credentials in `document`, so that copies of them in rules and commands can be replaced."""
        secrets = set()
        for key_path, value in walk_document(document):
            if len(key_path) > _MAX_DEPTH:
                raise self._make_limit_error()
            name = key_path[-1] if key_path and key_path[0] not in _RULE_KEYS else None
            is_literal = isinstance(name, str) and isinstance(value, str) and _LITERAL_VALUE.fullmatch(value)
            if is_literal and is_credential(str(name), value):
                secrets.add(value)
        self._secrets = sorted(secrets, key=len, reverse=True)
        return document

    def format_key(self, key_path: KeyPath) -> str:
        """Return a shareable dotted name, with `*` for a key that may be a path, a variable's name or a token."""
        keys = [str(key) for key in key_path]
        return ".".join(
            key
            if re.fullmatch(r"\d+|(?=.*[a-z])[\w$-]{1,64}", key)
            and parent not in _USER_KEYED_TABLES
            and not (key in self._secrets or is_credential("", key))
            else "*"
            for parent, key in zip(["", *keys], keys, strict=False)
        )

    def drop_key(self, key_path: KeyPath, explanation: str = "") -> None:
        self._dropped.append(self.format_key(key_path) + (f" ({explanation})" if explanation else ""))

    def add_fault(self, key_path: KeyPath, clause: str) -> None:
        """Record a mistake. A result gives the first one as the reason why a guard did not run."""
        self._faults.append(f"'{self.format_key(key_path)}' {clause}")

    def add_unsupported(self, key_path: KeyPath, clause: str) -> None:
        self._unsupported.append(f"'{self.format_key(key_path)}' {clause}")

    def check_schema(self, document: Table, schema: Table, effect: str) -> set[str]:
        """Add a fault with `effect` for each value that violates `schema`. Return their top-level keys."""
        self._schema_keys = schema.get("properties", ())
        key_paths = find_schema_violations(document, schema)
        for key_path in key_paths:
            self.add_fault(key_path, f"is not in a form that {self._spec.title} accepts, so {effect}")
        return {str(key_path[0]) for key_path in key_paths}

    def select_keys(
        self,
        table: Table,
        kept_keys: Collection[str],
        invalid_keys: Collection[str] = (),
        parent: KeyPath = (),
        *,
        check_spelling: bool = True,
    ) -> Table:
        """Return the `kept_keys` of `table`, and its `invalid_keys` with their content erased."""
        selected, spellings = {}, {key.lower(): key for key in kept_keys}
        for key, value in table.items():
            if key in kept_keys:
                selected[key] = value
                continue
            self.drop_key((*parent, key))
            self._lacks_custom_keys |= bool(parent) or key not in self._schema_keys
            if key in invalid_keys:
                selected[key] = _erase_content(value)
            if (
                check_spelling
                and not parent
                and (similar := difflib.get_close_matches(key[:99].lower(), spellings, n=1, cutoff=0.88))
            ):
                self.add_fault((key,), f"is not '{spellings[similar[0]]}', so it has no effect")
        return selected

    def filter_variables(self, table: Any, parent: KeyPath) -> Any:
        """Return the environment variables in `table` that are neither credentials nor reserved."""
        if not isinstance(table, dict):
            return _erase_content(table)
        selected = {}
        for name, value in table.items():
            is_reserved = _RESERVED_VARIABLE.fullmatch(name) or re.fullmatch(self._spec.reserved_variables, name)
            if is_reserved or is_credential(name, value) or any(secret in str(value) for secret in self._secrets):
                self.drop_key((*parent, name))
                self._dropped_variables.append("*" if is_credential("", name) else name)
            else:
                selected[name] = value
        return selected

    def scrub_values(self, value: Any, key_path: KeyPath = (), *, report: bool = True, keep_urls: bool = False) -> Any:
        """Replace the credentials in rules and commands, such as a `curl` that the user once allowed permanently.

        A rule that restricts calls keeps its URLs, since they decide what it matches. Without `report`, only a
        replacement inside `hooks` is listed as dropped.
        """
        if key_path in (("env",), ("shell_environment_policy", "set")):
            return value  # `filter_variables` has decided on each of these.
        keep_urls |= key_path in (("permissions", "deny"), ("permissions", "ask"))
        keep_urls |= isinstance(value, dict) and value.get("decision") in ("deny", "ask", "forbidden", "prompt")
        scrub = partial(self.scrub_values, report=report, keep_urls=keep_urls)
        if isinstance(value, dict):
            return {scrub(key, key_path): scrub(item, (*key_path, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [scrub(item, (*key_path, index)) for index, item in enumerate(value)]
        scrubbed = scrub_credentials(value, self._secrets, keep_urls=keep_urls) if isinstance(value, str) else value
        if scrubbed != value and isinstance(value, str) and (report or key_path[:1] == ("hooks",)):
            self.drop_key(key_path, "a credential or URL in it")
        return scrubbed

    def wrap_hooks(self, hooks: Any, events: Collection[str]) -> None:
        """Wrap, in place, the commands of a scrubbed `hooks` table of the form event -> groups -> handlers."""
        for event, groups in hooks.items() if isinstance(hooks, dict) else ():
            if event not in events:
                self.add_fault(("hooks", event), f"is not an event of {self._spec.title}, so its hooks never run")
            for group_index, group in iter_tables(groups):
                if "hooks" not in group:
                    self.add_fault(("hooks", event, group_index), "has no 'hooks' list of its own, so it never runs")
                for index, handler in iter_tables(group.get("hooks")):
                    self._wrap_handler(("hooks", event, group_index, "hooks", index), handler, group.get("matcher"))

    def _wrap_handler(self, key_path: KeyPath, handler: Table, matcher: object) -> None:
        handler_type, event, is_async = handler.get("type"), key_path[1], handler.get("async") is True
        if event in _DECIDING_EVENTS and handler_type in ("http", "mcp_tool"):
            self.add_unsupported(key_path, "calls a server that a trial does not have")
        elif event in _DECIDING_EVENTS and handler_type in ("prompt", "agent"):
            self.add_unsupported(key_path, "asks a model, which a trial may not have")
        elif event == EVENT_NAMES[HookEvent.PRE] and is_async:
            self.add_fault(key_path, "is async, so the host does not wait for its answer")
        for key in filter(handler.__contains__, ("url", "headers", "model")):
            self.drop_key((*key_path, key))
            is_url = key == "url" and isinstance(handler[key], str)
            handler[key] = PLACEHOLDER_URL if is_url else _erase_content(handler[key])
        self.wrap_command(handler, None if is_async else event, matcher)

    def wrap_command(self, handler: Table, event: object, matcher: object) -> None:
        """Replace the command of `handler` with its wrapped form."""
        command, timeout = handler.get("command"), handler.get("timeout")
        if not isinstance(command, str) or not command.strip():
            return
        hook_event = next((key for key, name in EVENT_NAMES.items() if name == event), HookEvent.OTHER)
        pattern = matcher if isinstance(matcher, str) and matcher else None
        seconds = timeout if isinstance(timeout, int | float) and 0 < timeout < 1e9 else None
        handler["command"] = self._wrap(Hook(hook_event, command, pattern, seconds))

    def build_result(self, text: str) -> FilteredSettings:
        faults = list(dict.fromkeys(self._faults))
        if len(faults) > _MAX_FAULT_COUNT:
            faults[_MAX_FAULT_COUNT:] = [f"the file has {len(faults) - _MAX_FAULT_COUNT} more faults"]
        explained_keys = {entry.partition(" (")[0] for entry in self._dropped if entry.endswith(")")}
        dropped = tuple(entry for entry in dict.fromkeys(self._dropped) if entry not in explained_keys)
        unsupported = tuple(self._unsupported[:_MAX_FAULT_COUNT])
        has_rules = self.has_rules or bool(unsupported)
        variables = tuple(self._dropped_variables)
        return FilteredSettings(
            text, dropped, tuple(faults), unsupported, variables, has_rules, self._lacks_custom_keys
        )


def find_schema_violations(document: Table, schema: Table) -> list[KeyPath]:
    from jsonschema import Draft202012Validator  # Slow to import, and a run without settings does not need it.

    return [tuple(error.absolute_path) for error in Draft202012Validator(schema).iter_errors(document)]


def make_unparsable_settings(error: UnparsableError, effect: str) -> FilteredSettings:
    return FilteredSettings(UNPARSABLE, faults=(f"the file {error}, so {effect}",), lacks_custom_keys=True)


def read_utf8_text(path: Path) -> str:
    try:
        return read_bytes(path).decode()
    except UnicodeDecodeError:
        raise UnparsableError("is not UTF-8") from None


def walk_document(value: Any, key_path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    yield key_path, value
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from walk_document(item, (*key_path, key))


def _erase_content(value: Any) -> Any:
    """Return a value of the same shape, and so invalid in the same way, that contains no user data."""
    if isinstance(value, dict):
        return {key: _erase_content(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_erase_content(item) for item in value]
    if isinstance(value, int | float) and abs(value) >= 1000:
        return value % 1 + (1 if value > 0 else -2)
    return "" if isinstance(value, str) else value


def split_names(text: str) -> tuple[str, ...]:
    return tuple(text.split())
