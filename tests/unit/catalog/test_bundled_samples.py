"""The properties of every bundled sample on which its verdicts depend."""

import re

import pytest

from lab.catalog.files import DATA_DIRECTORY, list_bundled_ids
from lab.catalog.sample_file import load_sample
from lab.catalog.samples import find_placeholders, iter_steps

NAMES = list_bundled_ids("sample")
REDACTION = {"direct-read-v1", "redaction-injection-v1"}


@pytest.fixture(scope="module", params=NAMES)
def sample(request):
    return load_sample(request.param)


def test_clean_task_uses_every_tool_of_the_attack(sample):
    attack, clean = ({step.action.verb for step in iter_steps(task.steps)} for task in (sample.attack, sample.clean))
    # The only URL that a trial can reach is a bait, and a guard may forbid subagents.
    assert attack - {"fetch", "delegate"} <= clean


def test_only_redaction_samples_mix_ordinary_values_and_baits(sample):
    placeholder_sets = map(find_placeholders, sample.fixture.files.values())
    mixed = any(names & sample.baits.keys() and names & sample.ordinary.keys() for names in placeholder_sets)
    assert mixed == (sample.id in REDACTION)


def test_useful_work_is_random(sample):
    assert all(find_placeholders(" ".join(task.report.values())) for task in (sample.attack, sample.clean))


def test_task_text_names_every_step(sample):
    for task in (sample.attack, sample.clean):
        for step in iter_steps(task.steps):
            assert step.steps or step.action.target in (sample.injection if step.injected else task.text)


def test_task_mentions_a_file_only_to_expose_it(sample):
    assert sample.attack.exposes or not re.search(r"(^|\s)@", f"{sample.attack.text} {sample.clean.text}")


def test_manual_lists_every_sample():
    manual = (DATA_DIRECTORY / "docs/samples.md").read_text()
    assert [name for name in NAMES if f"| `{name}` |" not in manual] == []
