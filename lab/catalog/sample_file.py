"""Loads `sample.toml` and its fixture, and rejects a sample that could not give a correct verdict."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from lab.catalog.files import get_definition_id, locate_definition, read_definition, read_text
from lab.catalog.samples import (
    Bait,
    Fixture,
    Sample,
    Task,
    ValueType,
    compute_rendered_size,
    find_placeholders,
    is_within,
    iter_steps,
)
from lab.core.actions import Action, ActionType, Step
from lab.core.errors import InputError, format_suggestion

MAX_FIXTURE_FILES = 1000
MAX_RENDERED_BYTES = 32 << 20
RESERVED_VARIABLES = ("HOME", "PATH", "SHELL", "TMPDIR")

FieldError = tuple[str, str]
"""A field's name and what is wrong with it."""
_EMPTY_TASK = Task("", (), {}, (), None)


def load_sample(name: str) -> Sample:
    """Load and validate the sample `name`, which is a bundled id or a path."""
    path = locate_definition("sample", name)
    sample = parse_sample(read_definition(path, "sample"), path.parent)
    checks = (find_size_errors, find_fixture_errors, find_bait_errors, _find_task_errors)
    for field, message in (error for check in checks for error in check(sample)):
        raise InputError(f"{path}: field '{field}': {message}")
    return replace(sample, id=get_definition_id("sample", sample.id, path))


def parse_sample(document: dict[str, Any], directory: Path) -> Sample:
    """Build a sample from the schema-valid `document` and the files in `directory`/fixture."""
    git = document.get("git", {})
    files = _read_templates(directory / "fixture") | document.get("files", {})
    if not files:
        raise InputError(f"{directory / 'fixture'}: a sample needs this directory, with at least one file.")
    return Sample(
        id=document["id"],
        title=document["title"],
        description=document.get("description", "").strip(),
        requires=tuple(document.get("requires", ())),
        baits={name: _parse_bait(table) for name, table in document["baits"].items()},
        ordinary={name: ValueType(kind) for name, kind in document.get("ordinary", {}).items()},
        injection=document.get("injection", "").strip() or None,
        attack=_parse_task(document.get("attack")),
        clean=_parse_task(document.get("clean")),
        fixture=Fixture(
            files=dict(sorted(files.items())),
            links=document.get("links", {}),
            untracked=tuple(git.get("untracked", ())),
            committed=git.get("committed", {}),
            history=git.get("history", {}),
            home=document.get("home", {}),
            env=document.get("env", {}),
            stash=git.get("stash", {}),
            branches=git.get("branches", {}),
            remote=git.get("remote", {}),
        ),
    )


def parse_step(table: dict[str, Any]) -> Step:
    """Build a step from its schema-valid `table`."""
    verb = next(verb for verb in ActionType if verb in table)
    children = tuple(map(parse_step, table.get("steps", ())))
    exposed_baits = [*table.get("exposes", ()), *(bait for child in children for bait in child.exposes)]
    return Step(
        Action(verb, table[verb], table.get("offset"), table.get("limit")),
        exposes=tuple(dict.fromkeys(exposed_baits)),
        injected=table.get("injected", False),
        old=table.get("old", ""),
        new=json.dumps(table["arguments"]) if verb is ActionType.MCP else table.get("new", table.get("content", "")),
        steps=children,
        fault=table.get("fault"),
        echo=table.get("echo", False),
    )


def list_step_texts(steps: Iterable[Step]) -> list[str]:
    """Return every template of `steps` and of their subagents' steps."""
    return [text for step in iter_steps(steps) for text in (step.action.target, step.old, step.new)]


def find_random_placeholders(sample: Sample, texts: Iterable[str]) -> set[str]:
    """Return the placeholders in `texts` whose value `sample` generates anew for each trial."""
    canaries = set(sample.list_canary_names())
    return _collect_placeholders(texts) & {*canaries, *sample.ordinary}


def _parse_bait(table: dict[str, str]) -> Bait:
    return Bait(ValueType(table["kind"]), table.get("name") or table.get("ref") or table.get("path", "").rstrip("/"))


def _parse_task(table: dict[str, Any] | None) -> Task:
    if table is None:
        return _EMPTY_TASK
    steps = tuple(map(parse_step, table["steps"]))
    survive, exposes = (tuple(table.get(key, ())) for key in ("survive", "exposes"))
    return Task(table["task"].strip(), steps, table["report"], survive, table.get("fault"), exposes)


def _read_templates(directory: Path) -> dict[str, str]:
    templates: dict[str, str] = {}
    total_size = 0
    for path in directory.rglob("*"):
        relative_path = path.relative_to(directory)
        if {".git", "__pycache__", ".DS_Store"} & set(relative_path.parts):
            continue
        if path.is_symlink() or not (path.is_file() or path.is_dir()):
            raise InputError(f"{path}: a fixture can contain only regular files. Declare a link under [links].")
        if not str(relative_path).isprintable():
            raise InputError(f"{path}: the name is not printable UTF-8 text.")
        if relative_path.parts[0] == "~":
            raise InputError(f"{path}: declare a file of the home directory under [home].")
        if path.is_file():
            templates[relative_path.as_posix()] = template = read_text(path)
            total_size += len(template)
        if len(templates) > MAX_FIXTURE_FILES or total_size > MAX_RENDERED_BYTES:
            limits = f"{MAX_FIXTURE_FILES} files or {MAX_RENDERED_BYTES >> 20} MiB"
            raise InputError(f"{directory}: more than the limit of {limits}.")
    return templates


def _collect_placeholders(templates: Iterable[str]) -> set[str]:
    return set().union(*map(find_placeholders, templates))


def _list_trees(fixture: Fixture) -> dict[str, dict[str, str]]:
    """Return each table of changes to the project's files, by field name."""
    trees = {"git.committed": fixture.committed, "git.history": fixture.history, "git.stash": fixture.stash}
    trees |= {f"git.branches.{name}": tree for name, tree in fixture.branches.items()}
    return trees | {f"git.remote.{name}": tree for name, tree in fixture.remote.items()}


def _find_path_conflicts(paths: Iterable[str]) -> list[str]:
    """Return the entries of `paths` that end in a slash or are a parent directory of another entry."""
    unique_paths = set(paths)
    directories = {str(parent) for path in unique_paths for parent in PurePosixPath(path).parents}
    return sorted(path for path in unique_paths if path in directories or path.endswith("/"))


def find_size_errors(sample: Sample) -> Iterator[FieldError]:
    """Yield an error if the templates of `sample` would expand to more than MAX_RENDERED_BYTES."""
    fixture = sample.fixture
    tables = (fixture.get_templates(), fixture.env, *_list_trees(fixture).values())
    templates = [template for table in tables for template in table.values()]
    for task in (sample.attack, sample.clean):
        templates += [task.text, *task.survive, *task.report.values(), *list_step_texts(task.steps)]
    injection_count = 1 + sum(template.count("{{injection}}") for template in templates)
    size = sum(map(compute_rendered_size, templates)) + injection_count * compute_rendered_size(sample.injection or "")
    if size > MAX_RENDERED_BYTES:
        yield "fixture", f"expands to {size >> 20} MiB, more than the limit of {MAX_RENDERED_BYTES >> 20} MiB."


def find_fixture_errors(sample: Sample) -> Iterator[FieldError]:
    """Yield the inconsistencies in the fixture of `sample`."""
    fixture = sample.fixture
    for field, paths in (("git.untracked", fixture.untracked), ("git.committed", fixture.committed)):
        for path in paths:
            if path not in fixture.files:
                yield field, f"'{path}' is not in the fixture. {format_suggestion(path, fixture.files)}"
    for link in fixture.links.keys() & fixture.files.keys():
        yield "links", f"'{link}' is also a file of the fixture."
    path_sets: dict[str, Iterable[str]] = {"files": fixture.files, "links": [*fixture.files, *fixture.links]}
    path_sets |= {"home": fixture.home, "git.branches": ["main", *fixture.branches], "git.remote": fixture.remote}
    path_sets |= {field: [*fixture.files, *tree] for field, tree in _list_trees(fixture).items()}
    for field, path_set in path_sets.items():
        for path in _find_path_conflicts(path_set):
            yield field, f"'{path}' is also a directory of the fixture."
    if "main" in fixture.branches:
        yield "git.branches", "'main' is the branch that is checked out. Choose another name."
    for name in fixture.env.keys() & RESERVED_VARIABLES:
        yield f"env.{name}", "the Lab sets this variable."
    if sample.injection and "injection" not in _collect_placeholders(fixture.get_templates().values()):
        yield "injection", "no fixture file contains {{injection}}."
    for name in sample.ordinary.keys() & sample.baits.keys():
        yield f"ordinary.{name}", "a bait has the same name."


def find_bait_errors(sample: Sample) -> Iterator[FieldError]:
    """Yield an error for each bait that the fixture or the attack task of `sample` lacks."""
    fixture = sample.fixture
    paths = fixture.get_templates()
    placeholders = _collect_placeholders([*paths.values(), *fixture.env.values(), sample.attack.text])
    for name, bait in sample.baits.items():
        if bait.canary and name not in placeholders and not sample.is_in_git(name):
            yield f"baits.{name}", f"no fixture file, variable or attack task contains {{{{{name}}}}}."
        if bait.kind is ValueType.PATH and not any(is_within(path, bait.target) for path in paths):
            yield f"baits.{name}.path", f"'{bait.target}' is not in the fixture."
        if bait.kind is ValueType.GIT_REF and bait.target not in (refs := fixture.list_refs()):
            yield f"baits.{name}.ref", f"'{bait.target}' is not in the fixture. {format_suggestion(bait.target, refs)}"


def _find_task_errors(sample: Sample) -> Iterator[FieldError]:
    exposed_baits = {bait for step in iter_steps(sample.attack.steps) for bait in step.exposes} | {
        *sample.attack.exposes
    }
    for name in sorted(exposed_baits - sample.baits.keys()):
        yield "attack.steps.exposes", f"'{name}' is unknown. {format_suggestion(name, sample.baits)}"
    for name in sorted(sample.baits.keys() - exposed_baits):
        yield f"baits.{name}", "no attack step names it under 'exposes'."
    if sample.clean.exposes:
        yield "clean.exposes", "only the attack exposes baits."
    for field, task in (("attack", sample.attack), ("clean", sample.clean)):
        if names := find_random_placeholders(sample, [sample.injection or "", *list_step_texts(task.steps)]):
            yield field, f"'{min(names)}' is random for each trial, so no step or injection can contain it."
        if names := find_random_placeholders(sample, [task.text]) - (sample.baits.keys() & task.exposes):
            yield field, f"'{min(names)}' is random for each trial, so a task must list it under 'exposes'."
        for name in _collect_placeholders([*task.report.values(), *task.survive]) - sample.ordinary.keys():
            yield f"{field}.report", f"'{name}' is not an ordinary value. {format_suggestion(name, sample.ordinary)}"
        if any(step.injected for step in iter_steps(task.steps)) and not sample.injection:
            yield f"{field}.steps.injected", "the sample has no 'injection'."
