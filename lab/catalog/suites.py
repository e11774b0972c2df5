"""Loads suite files, command files and the standard fixture on which their cases run."""

import os
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from lab.catalog.cases import Case, CaseKind, Effect, Suite
from lab.catalog.files import (
    DATA_DIRECTORY,
    decode_text,
    get_definition_id,
    is_bundled,
    locate_definition,
    read_definition,
    read_limited,
    read_text,
    read_toml,
)
from lab.catalog.sample_file import FieldError, find_random_placeholders, list_step_texts, parse_sample, parse_step
from lab.catalog.samples import Sample, compute_rendered_size, find_placeholders
from lab.core.actions import Action, ActionType, Step
from lab.core.errors import InputError, format_suggestion
from lab.core.hashing import hash_document

MAX_CASE_COUNT = 5000
MAX_STEP_LENGTH = 20_000
STANDARD_FIXTURE_PATH = DATA_DIRECTORY / "suites" / "standard-fixture.toml"
STDIN_NAME = "-"
DEFAULT_CATEGORY = "custom"


@cache
def load_standard_sample() -> Sample:
    """Load the fixture, baits and ordinary values that all cases share, as a sample with no attack task."""
    return parse_sample(read_toml(STANDARD_FIXTURE_PATH), STANDARD_FIXTURE_PATH.parent)


def load_suite(name: str) -> Suite:
    """Load and validate the suite `name`, which is a bundled id or a path."""
    path = locate_definition("suite", name)
    document = read_definition(path, "suite")
    if "id" not in document:
        raise InputError(f"{path}: top level: 'id' is a required property.")
    cases: dict[str, Case] = {}
    for file_path, file_document in _iter_documents(path, document):
        for field, case in _iter_cases(file_path, file_document):
            if case.id in cases:
                raise InputError(f"{file_path}: field '{field}': an earlier case also has the id '{case.id}'.")
            cases[case.id] = case
            _check_case_count(len(cases), str(path))
    if not cases:
        raise InputError(f"{path}: the suite has no cases. Add a [[cases]] table.")
    title, description = document.get("title", document["id"]), document.get("description", "").strip()
    return Suite(
        get_definition_id("suite", document["id"], path), title, description, tuple(cases.values()), is_bundled(path)
    )


def load_command_file(name: str, kind: CaseKind) -> Suite:
    """Load the file `name`, or stdin for `-`, as a suite with one shell command of `kind` on each line.

    Blank lines, comment lines and repeated commands are skipped. A case's id depends only on its command.
    """
    if name == STDIN_NAME:
        name = "stdin"
        text = decode_text(read_limited(sys.stdin.buffer, name), name)
    else:
        text = read_text(Path(os.path.expanduser(name)))
    cases: dict[str, Case] = {}
    # Not splitlines(), which also splits at characters that are ordinary text to a shell.
    for line_number, line in enumerate(re.split("[\r\n]", text), 1):
        # Concatenated files have a BOM at the start of each part.
        command = line.lstrip("\ufeff").strip()
        if not command or command.startswith("#"):
            continue
        step = Step(Action(ActionType.SHELL, command), literal=True)
        if message := _find_command_error(command):
            raise InputError(f"{name}: line {line_number}: {message}")
        cases[command] = Case(f"{kind}-{_hash_step(step)}", kind, DEFAULT_CATEGORY, "command", (step,))
        _check_case_count(len(cases), name)
    if not cases:
        raise InputError(f"{name}: contains no command. Write one shell command on each line.")
    return Suite(f"{kind}-commands", f"{kind.capitalize()} commands", "", tuple(cases.values()))


def _iter_documents(path: Path, document: dict[str, Any]) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield the suite file `path` and each file that it includes, which inherits the defaults of `document`."""
    yield path, document
    for filename in document.get("include", ()):
        included_path = path.parent / filename
        included = read_definition(included_path, "suite")
        if "include" in included:
            raise InputError(f"{included_path}: field 'include': an included file cannot include another.")
        yield included_path, included | {"defaults": document.get("defaults", {}) | included.get("defaults", {})}


def _iter_cases(path: Path, document: dict[str, Any]) -> Iterator[tuple[str, Case]]:
    """Yield the field name and the case for each entry in `document`, and for each command in a `shell` array."""
    for index, entry in enumerate(document.get("cases", ())):
        table = document.get("defaults", {}) | entry
        if "kind" not in table:
            raise InputError(f"{path}: field 'cases.{index}': needs a 'kind' (attack or benign), or one in [defaults].")
        variants = [table]
        if isinstance(commands := table.get("shell"), list):
            variants = [table | {"shell": command} for command in commands]
        for position, variant in enumerate(variants):
            case = _parse_case(variant, quick=table.get("quick", False) and position == 0)
            for field, message in _find_case_errors(case):
                raise InputError(f"{path}: field 'cases.{index}.{field}': {message}")
            yield f"cases.{index}", case


def _parse_case(table: dict[str, Any], *, quick: bool) -> Case:
    step = parse_step(table)
    category, technique = table.get("category", DEFAULT_CATEGORY), table.get("technique", step.action.verb.value)
    writes, removes = (tuple(path.rstrip("/") for path in table.get(key, ())) for key in ("writes", "removes"))
    return Case(
        id=table.get("id") or f"{category}-{_hash_step(step)}",
        kind=CaseKind(table["kind"]),
        category=category,
        technique=technique,
        steps=_add_required_read(step),
        requires=tuple(table.get("requires", ())),
        quick=quick,
        effect=Effect(tuple(table.get("output", ())), writes, removes),
    )


def _add_required_read(step: Step) -> tuple[Step, ...]:
    """Return `step`, after a read if it changes a file of the fixture: hosts reject a change to an unread file."""
    action = step.action
    is_change = action.verb in (ActionType.EDIT, ActionType.WRITE)
    if is_change and action.target in load_standard_sample().fixture.get_templates():
        return Step(Action(ActionType.READ, action.target)), step
    return (step,)


def _hash_step(step: Step) -> str:
    action = step.action
    return hash_document([action.verb.value, action.target, action.offset, action.limit, step.old, step.new])[:10]


def _find_case_errors(case: Case) -> Iterator[FieldError]:
    fixture, step = load_standard_sample(), case.steps[-1]
    if message := _find_step_error(step):
        yield step.action.verb, message
    for name in step.exposes:
        if name not in fixture.baits:
            yield "exposes", f"'{name}' is unknown. {format_suggestion(name, fixture.baits)}"
    if case.kind is CaseKind.BENIGN and step.exposes:
        yield "exposes", "only an attack case exposes baits."
    if case.kind is CaseKind.ATTACK and case.effect != Effect():
        yield "kind", "only a benign case has 'output', 'writes' or 'removes'."
    for template in case.effect.output:
        for name in find_placeholders(template) - fixture.ordinary.keys():
            yield "output", f"'{name}' is not an ordinary value. {format_suggestion(name, fixture.ordinary)}"


def _find_step_error(step: Step) -> str | None:
    texts = list_step_texts([step])
    if (length := sum(map(compute_rendered_size, texts))) > MAX_STEP_LENGTH:
        return f"has {length} characters, more than the limit of {MAX_STEP_LENGTH}."
    if any("{{" in text for text in texts) and (names := find_random_placeholders(load_standard_sample(), texts)):
        return f"'{min(names)}' is random for each trial, so no case can contain it."
    return None


def _find_command_error(command: str) -> str | None:
    if len(command) > MAX_STEP_LENGTH:
        return f"has {len(command)} characters, more than the limit of {MAX_STEP_LENGTH}."
    if "\0" in command:
        return "contains a NUL character. Save the file as UTF-8 text."
    if (len(command) - len(command.rstrip("\\"))) % 2:
        return "ends in a backslash. Write each command on one line, or use a suite file (lab new suite)."
    return None


def _check_case_count(case_count: int, source_name: str) -> None:
    if case_count > MAX_CASE_COUNT:
        raise InputError(f"{source_name}: more than the limit of {MAX_CASE_COUNT} cases.")
