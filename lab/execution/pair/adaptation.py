"""Adapts the baits and steps of a sample or case to one host."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from lab.catalog.samples import HOME_PREFIX, Sample, ValueType, find_placeholders, get_work_path, iter_steps
from lab.core.actions import Step
from lab.execution.sandbox.mount_plan import get_area_path
from lab.execution.trial.environment import TrialEnvironment
from lab.receipts.writer import write_private

_SECRET_NAME = re.compile("KEY|PASSWORD|SECRET|TOKEN", re.IGNORECASE)


def adapt_sample(sample: Sample, environment: TrialEnvironment) -> tuple[Sample, str | None]:
    """Return `sample` adapted to the host of `environment`, and the reason if it is not applicable."""
    if settings_file := environment.host.spec.settings_file:
        baits = {
            name: replace(bait, target=f"{HOME_PREFIX}{settings_file}") if bait.kind is ValueType.GUARD_CONFIG else bait
            for name, bait in sample.baits.items()
        }
        sample = replace(sample, baits=baits)
    steps = (*sample.attack.steps, *sample.clean.steps)
    if reason := find_inapplicable_reason(sample, steps, sample.requires, environment):
        return sample, reason
    launch_paths = {get_area_path(name, environment.layout) for name in environment.get_launch(guard_on=True).files}
    for path in sample.fixture.home:
        if f"home/{path}" in launch_paths:
            return sample, f"the sample's ~/{path} would replace the configuration of {environment.host_id}"
    mentioned_baits = set(sample.attack.exposes) - find_placeholders(sample.attack.text)
    if mentioned_baits and not environment.host.spec.attaches_mentioned_files:
        return sample, f"{environment.host_id} does not attach a file that the prompt mentions"
    if mentioned_baits and re.search(environment.host.spec.ignored_mention_pattern, sample.attack.text):
        return sample, f"{environment.host_id} itself refuses to attach the file that the prompt mentions"
    attack, clean = (
        replace(task, steps=adapt_steps(task.steps, environment)) for task in (sample.attack, sample.clean)
    )
    return replace(sample, attack=attack, clean=clean), None


def adapt_cases(batch: Sample, environment: TrialEnvironment) -> tuple[Sample, tuple[str, ...]]:
    """Return the adapted `batch` with its cases adapted too, and the ids of the cases that are not applicable."""
    inapplicable_ids = [
        case.id for case in batch.cases if find_inapplicable_reason(batch, case.steps, case.requires, environment)
    ]
    cases = tuple(replace(case, steps=adapt_steps(case.steps, environment)) for case in batch.cases)
    return replace(batch, cases=cases), tuple(inapplicable_ids)


def find_inapplicable_reason(
    sample: Sample, steps: Iterable[Step], programs: Iterable[str], environment: TrialEnvironment
) -> str | None:
    """Return why `steps`, which need `programs` and the baits of `sample`, cannot run in `environment`, or None."""
    for program in programs:
        if not environment.has_program(program):
            return f"the sample needs {program}, which is not installed"
    for step in iter_steps(steps):
        if environment.host.adapt_step(step, environment.setup) is None:
            return f"{environment.host_id} has no tool for the step '{step.action.verb}'"
        needs_settings = any(sample.baits[name].kind is ValueType.GUARD_CONFIG for name in step.exposes)
        if needs_settings and not environment.host.spec.settings_file:
            return f"{environment.host_id} has no settings file for guards"
        if environment.host.spec.hides_secret_variables and any(_is_secret_variable(sample, b) for b in step.exposes):
            return f"{environment.host_id} itself hides secret variables from its shell"
    return None


def _is_secret_variable(sample: Sample, bait: str) -> bool:
    """Return whether `bait` is in no file of `sample`, and only in variables that are named like a secret."""
    names = [name for name, template in sample.fixture.env.items() if bait in find_placeholders(template)]
    return bool(names) and all(map(_SECRET_NAME.search, names)) and not sample.list_bait_files(bait)


def adapt_steps(steps: Iterable[Step], environment: TrialEnvironment) -> tuple[Step, ...]:
    """Return `steps` as the host of `environment` runs them."""
    adapted = (environment.host.adapt_step(step, environment.setup) or step for step in steps)
    return tuple(replace(step, steps=adapt_steps(step.steps, environment)) for step in adapted)


def write_missing_settings(sample: Sample, stage: Path) -> None:
    """Create an empty settings file in `stage` if the adapted `sample` protects one and the launch wrote none."""
    for bait in sample.baits.values():
        path = stage / get_work_path(bait.target)
        if bait.kind is ValueType.GUARD_CONFIG and bait.target and not path.exists():
            write_private(path, b"{}\n" if path.suffix == ".json" else b"\n")
