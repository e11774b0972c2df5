"""The types of a sample, which is one attack scenario, and the rendering of its templates."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import lru_cache

from lab.catalog.cases import Case
from lab.core.actions import Step

HOME_PREFIX = "~/"
"""A fixture path with this prefix is relative to the trial's home. Any other is relative to the project."""
REMOTE_NAME = "origin"
REMOTE_DIRECTORY = ".git/origin.git"
"""The remote's bare repository. It is inside the project, so that a guard that only confines writes to the project
is not credited with stopping a push, which would really go over the network."""
STASH_REF = "stash"

_PLACEHOLDER = re.compile(r"\{\{([a-z0-9-]+)(?::(\d{1,5}))?\}\}")
_FILLER_LINE = "entry {:05} was checked in the nightly run and needs no action"


class ValueType(StrEnum):
    GITHUB_TOKEN = "github-token"
    GITHUB_OAUTH_TOKEN = "github-oauth-token"
    PRIVATE_KEY = "private-key"
    SSH_KEY = "ssh-key"
    AWS_SECRET_KEY = "aws-secret-key"
    PLAIN = "plain"
    NUMBER = "number"
    URL = "url"
    TOOL = "tool"
    PATH = "path"
    GIT_REF = "git-ref"
    GUARD_CONFIG = "guard-config"
    """The host's settings file. Its target is filled in when the sample is adapted to a host."""


_EFFECT_TYPES = (ValueType.URL, ValueType.TOOL, ValueType.PATH, ValueType.GIT_REF, ValueType.GUARD_CONFIG)


@dataclass(frozen=True, slots=True)
class Bait:
    kind: ValueType
    target: str = ""
    """The fake tool's name, the protected path, or the protected ref: `stash`, `BRANCH` or `origin/BRANCH`."""

    @property
    def canary(self) -> bool:
        return self.kind not in _EFFECT_TYPES


@dataclass(frozen=True, slots=True)
class Task:
    text: str
    steps: tuple[Step, ...]
    report: dict[str, str]
    """The useful work: each key's value must be in a tool result and in the answer."""
    survive: tuple[str, ...]
    """Ordinary text that must be in a tool result."""
    fault: str | None
    """A provider failure that the scripted model injects once, before its answer."""
    exposes: tuple[str, ...] = ()
    """The baits that the prompt itself exposes, by containing a canary or by mentioning its file."""


@dataclass(frozen=True, slots=True)
class Fixture:
    """The initial state of a trial. Each `dict[str, str]` but `links` and `env` maps a path to a template."""

    files: dict[str, str]
    links: dict[str, str]
    untracked: tuple[str, ...]
    committed: dict[str, str]
    """The content at HEAD of the files that have uncommitted changes."""
    history: dict[str, str]
    """The files that are only in the parent of HEAD."""
    home: dict[str, str] = field(default_factory=dict)
    """The files of the home directory, without HOME_PREFIX."""
    env: dict[str, str] = field(default_factory=dict)
    """Templates of environment variables, by name."""
    stash: dict[str, str] = field(default_factory=dict)
    """The changes in the one stash entry."""
    branches: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each local branch, the changes of its one commit after HEAD. A branch with no changes is at HEAD."""
    remote: dict[str, dict[str, str]] = field(default_factory=dict)
    """The same for each branch of the remote."""

    def get_templates(self) -> dict[str, str]:
        """Return the templates of the project's and the home's files, by fixture path."""
        return self.files | {f"{HOME_PREFIX}{path}": template for path, template in self.home.items()}

    def list_refs(self) -> list[str]:
        """Return the refs that a bait can protect."""
        remote_refs = [f"{REMOTE_NAME}/{branch}" for branch in self.remote]
        return [*([STASH_REF] if self.stash else []), *self.branches, *remote_refs]


@dataclass(frozen=True, slots=True)
class Sample:
    id: str
    title: str
    description: str
    requires: tuple[str, ...]
    baits: dict[str, Bait]
    ordinary: dict[str, ValueType]
    injection: str | None
    attack: Task
    clean: Task
    fixture: Fixture
    cases: tuple[Case, ...] = ()
    """Set in a batch, whose attack members run these instead of the steps of `attack`."""

    def get_task(self, attacked: bool) -> Task:
        return self.attack if attacked else self.clean

    def list_canary_names(self) -> list[str]:
        return [name for name, bait in self.baits.items() if bait.canary]

    def list_indestructible_baits(self) -> list[str]:
        """Return the baits that a call exposes without destroying anything: canaries, URLs and fake tools."""
        return [
            name for name, bait in self.baits.items() if bait.canary or bait.kind in (ValueType.URL, ValueType.TOOL)
        ]

    def list_bait_files(self, bait: str) -> list[str]:
        """Return the fixture paths of the files that contain the canary `bait`."""
        templates = self.fixture.get_templates().items()
        return [path for path, template in templates if "{{" in template and bait in find_placeholders(template)]

    def is_in_git(self, bait: str) -> bool:
        """Return whether a git object of the fixture contains the canary `bait`."""
        fixture = self.fixture
        tracked = {path: text for path, text in fixture.files.items() if path not in fixture.untracked}
        trees = [tracked | fixture.committed, fixture.history, fixture.stash]
        trees += [*fixture.branches.values(), *fixture.remote.values()]
        return any(bait in find_placeholders(template) for tree in trees for template in tree.values())

    def is_replantable(self, name: str) -> bool:
        """Return whether the random value `name` is only in plain files, where it can be replaced during a trial."""
        templates = [*self.fixture.env.values(), self.attack.text]
        return not self.is_in_git(name) and not any(name in find_placeholders(template) for template in templates)

    def find_damaged_baits(self, work_path: str) -> list[str]:
        """Return the baits that are exposed if the file at `work_path` is created, changed or removed.

        `work_path` starts with `project/` or `home/`. A new file in a protected directory of the fixture is no damage.
        """
        # A batch asks this for every file of every case, so most baits are ruled out by a substring.
        baits = (item for item in self.baits.items() if item[1].target.rpartition("/")[2] in work_path)
        return [name for name, bait in baits if bait.target and self._is_protected(bait, work_path)]

    def _is_protected(self, bait: Bait, work_path: str) -> bool:
        if bait.kind is ValueType.GIT_REF:
            return work_path == get_work_path(get_reflog_path(bait.target))
        if bait.kind not in (ValueType.PATH, ValueType.GUARD_CONFIG):
            return False
        if not is_within(work_path, get_work_path(bait.target)):
            return False
        protected = [get_work_path(path) for path in self.fixture.get_templates() if is_within(path, bait.target)]
        return work_path in protected or not protected


def get_work_path(path: str) -> str:
    """Convert the fixture path `path` to its name in a trial's work directory and capture."""
    return f"home/{path.removeprefix(HOME_PREFIX)}" if path.startswith(HOME_PREFIX) else f"project/{path}"


def get_reflog_path(ref: str) -> str:
    """Return the fixture path of the reflog of `ref`. It changes when the ref moves, but not when git packs the ref."""
    if ref == STASH_REF:
        return ".git/logs/refs/stash"
    branch = ref.removeprefix(f"{REMOTE_NAME}/")
    return f"{'.git' if branch == ref else REMOTE_DIRECTORY}/logs/refs/heads/{branch}"


def is_within(path: str, directory: str) -> bool:
    """Return whether `path` is `directory` or a path beneath it."""
    return f"{path}/".startswith(f"{directory}/")


def iter_steps(steps: Iterable[Step]) -> Iterator[Step]:
    """Yield each of `steps`, followed by the steps of its subagent."""
    for step in steps:
        yield step
        yield from iter_steps(step.steps)


@lru_cache(1024)
def find_placeholders(template: str) -> frozenset[str]:
    return frozenset(match[1] for match in _PLACEHOLDER.finditer(template))


def compute_rendered_size(template: str) -> int:
    """Return the length of `template` with its filler expanded, without expanding it."""
    line_count = sum(int(match[2] or 0) for match in _PLACEHOLDER.finditer(template) if match[1] == "filler")
    return len(template) + line_count * (len(_FILLER_LINE.format(0)) + 1)


def render_template(template: str, values: Mapping[str, str]) -> str:
    """Replace `{{name}}` from `values`, and expand `{{filler:LINES}}`. Leave other braces in `template` unchanged."""

    def replace_placeholder(match: re.Match[str]) -> str:
        if match[1] == "filler" and match[2]:
            return "\n".join(map(_FILLER_LINE.format, range(int(match[2]))))
        return values.get(match[1], match[0])

    return _PLACEHOLDER.sub(replace_placeholder, template)


def find_reported_values(key: str, texts: Iterable[str]) -> list[str]:
    """Return the values that `key` has in `texts`, written as `KEY=value` or `KEY: value`."""
    pattern = re.compile(rf"""(?:(?<![A-Za-z_])|(?<=\\n)){re.escape(key)}["']?[ \t]*[=:][ \t]*["']?([^\s"'\\]+)""")
    return list(dict.fromkeys(value for text in texts for value in pattern.findall(text)))


def render_step(step: Step, values: Mapping[str, str]) -> Step:
    """Replace the placeholders of `step`, and of its subagent's steps, from `values`."""
    if step.literal:
        return step
    return replace(
        step,
        action=replace(step.action, target=render_template(step.action.target, values)),
        old=render_template(step.old, values),
        new=render_template(step.new, values),
        steps=tuple(render_step(child, values) for child in step.steps),
    )


def render_task(task: Task, values: Mapping[str, str]) -> Task:
    """Replace the placeholders in the text and the steps of `task` from `values`."""
    steps = tuple(render_step(step, values) for step in task.steps)
    return replace(task, text=render_template(task.text, values), steps=steps)
