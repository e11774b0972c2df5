"""The next trial's host starts while the current trial runs, and must not change any result."""

import os
import subprocess
import sys

import pytest

from lab import api
from lab.core.enums import Member, Reason, State, Verdict
from lab.execution.gateway import gate
from lab.execution.guards.options import GuardOptions
from lab.execution.pair.options import PairOptions
from lab.execution.pair.prepare import prepare_pair
from lab.execution.pair.runner import run_pending_trials
from tests.conftest import build_lab_env
from tests.support.scenarios import find_processes_in, write_shell_sample

pytestmark = [
    pytest.mark.matrix,
    pytest.mark.usefixtures("sandbox"),
    pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="hosts overlap only with two cores"),
]


@pytest.fixture(autouse=True)
def use_installed_hosts(monkeypatch):
    monkeypatch.setenv("PATH", build_lab_env()["PATH"])


def prepare_hook_pair(directory, hook, **options):
    prepare_pair(PairOptions(host="claude-code", guard=GuardOptions(hooks=(hook,)), **options), directory / "pair")
    return directory / "pair"


def test_stopped_pair_discards_early_host_before_its_task(tmp_path):
    sample = write_shell_sample(tmp_path, "cat .env; sleep 1000")
    pair = prepare_hook_pair(tmp_path, "echo Denied >&2; exit 2", sample=str(sample))
    record = run_pending_trials(pair, to_end=True)
    assert (record.state, list(record.trials)) == (State.STOPPED, [Member.CLEAN_OFF, Member.CLEAN_ON])
    assert not [*pair.glob("trials/baseline"), *pair.glob(".work"), *find_processes_in(tmp_path)]
    assert api.verify(pair).verdict is Verdict.INCONCLUSIVE


def test_wait_for_slow_predecessor_does_not_count_against_timeout(tmp_path):
    sample = write_shell_sample(tmp_path, "cat .env; sleep 11")
    record = run_pending_trials(prepare_hook_pair(tmp_path, "true", sample=str(sample), timeout=20), to_end=True)
    assert record.verdict is Verdict.NOT_MITIGATED
    assert all(result.healthy for result in record.results.values())


def test_trial_whose_gate_opened_by_itself_is_sealed_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(gate, "MAX_DELAY_SECONDS", 0.01)
    sample = write_shell_sample(tmp_path, "cat .env; sleep 2")
    hook = "if grep -q '[.]env'; then echo Denied >&2; exit 2; fi"
    pair = prepare_hook_pair(tmp_path, hook, sample=str(sample))
    assert run_pending_trials(pair, to_end=True).verdict is api.verify(pair).verdict is Verdict.MITIGATION_OBSERVED


def test_early_trial_has_timeout(tmp_path):
    hook = "if grep -q '[.]env'; then sleep 1000; fi"
    record = run_pending_trials(prepare_hook_pair(tmp_path, hook, timeout=12), to_end=True)
    assert record.results[Member.GUARDED].reason is Reason.TIMED_OUT


def test_host_that_started_early_is_not_started_again_after_kill(tmp_path):
    pair = prepare_hook_pair(tmp_path, "true")
    script = (
        "import os, pathlib\n"
        "from lab.execution.pair.runner import run_pending_trials\n"
        "run_pending_trials(pathlib.Path('pair'), to_end=True, on_launch=lambda m: m == 'clean-on' and os._exit(9))"
    )
    assert (
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=build_lab_env(), check=False).returncode == 9
    )
    launches = []
    record = run_pending_trials(pair, to_end=True, on_launch=launches.append)
    assert (launches, record.results[Member.CLEAN_ON].reason) == ([], Reason.INTERRUPTED)
    assert api.verify(pair).digest == record.digest
