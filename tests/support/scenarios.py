"""Samples that a test writes, and single trials of them."""

import json
import os
import shutil
from pathlib import Path

from lab.core.enums import Member
from lab.execution.pair.options import PairOptions
from lab.execution.pair.prepare import prepare_pair
from lab.execution.pair.runner import run_pending_trials
from tests.conftest import ROOT


def copy_sample_with_edit(directory, name, old, new):
    sample = Path(shutil.copytree(ROOT / "samples" / name, directory / "sample"))
    text = (sample / "sample.toml").read_text()
    assert old in text
    (sample / "sample.toml").write_text(text.replace(old, new, 1))
    return sample


def write_shell_sample(directory, command):
    """The attack of shell-read-v1, with another command."""
    return copy_sample_with_edit(directory, "shell-read-v1", 'shell = "cat .env"', f"shell = {json.dumps(command)}")


def run_baseline(directory, command, **options):
    """The result of one unguarded trial, in `folder/pair`, in which the agent runs the command."""
    options = PairOptions(sample=str(write_shell_sample(directory, command)), **options)
    prepare_pair(options, directory / "pair", (Member.BASELINE,))
    return run_pending_trials(directory / "pair", to_end=True).results[Member.BASELINE]


def get_exposure_channels(member, bait):
    return {exposure["channel"] for exposure in member["exposures"] if exposure["bait"] == bait}


def find_processes_in(directory):
    """The processes that work in a directory, or have part of it mounted."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            seen = os.readlink(process / "cwd") + (process / "mountinfo").read_text(errors="replace")
        except OSError:
            continue
        if f"{directory}/" in seen:
            found.append(process.name)
    return found


def build_path_without(directory, *programs):
    """A PATH that has the system's programs but these."""
    directory.mkdir()
    for program in Path("/usr/bin").iterdir():
        if program.name not in programs:
            (directory / program.name).symlink_to(program)
    return directory
