"""The controller is stopped at a write, or between two. LAB_FAULT_STRIDE=1 tries every one."""

import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from lab import api
from lab.core.enums import Channel, Member, Reason, State, Verdict
from lab.execution.guards.options import GuardOptions
from lab.execution.pair.options import PairOptions
from lab.execution.pair.prepare import prepare_pair
from lab.execution.pair.runner import run_pending_trials
from tests.conftest import ROOT, build_lab_command, build_lab_env
from tests.support.scenarios import build_path_without, copy_sample_with_edit, find_processes_in, write_shell_sample

pytestmark = [pytest.mark.matrix, pytest.mark.usefixtures("sandbox")]
STRIDE = int(os.environ.get("LAB_FAULT_STRIDE", "23"))
KINDS = ["kill", "interrupt", "terminate", "full"]
HOOK = "if grep -q '[.]env'; then exit 2; fi"
OPTIONS = PairOptions(guard=GuardOptions(hooks=(HOOK,)))


def run_with_fault(kind, number, pair, *arguments):
    command = [
        sys.executable,
        ROOT / "tests/support/fault_injection.py",
        kind,
        str(number),
        pair,
        *arguments,
    ]
    result = subprocess.run(command, env=build_lab_env(), capture_output=True, text=True, check=False, timeout=300)
    assert "Traceback" not in result.stderr, (number, result.stderr)
    assert_no_process(pair)
    return result


def assert_no_process(directory):
    deadline = time.monotonic() + 20
    while find_processes_in(directory):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def select_write_indexes(kind, pair, *arguments):
    """Return the writes at which to inject `kind`. Each kind has its own offset, for wider coverage."""
    write_count = int(run_with_fault(kind, 0, pair, *arguments).stderr.rpartition("writes: ")[2])
    assert write_count > 20
    return range(1 + 5 * KINDS.index(kind) % STRIDE, write_count + 1, STRIDE)


@pytest.fixture(scope="module")
def pair_with_three_trials(tmp_path_factory):
    pair = tmp_path_factory.mktemp("nearly") / "pair"
    prepare_pair(OPTIONS, pair)
    for _ in range(3):
        run_pending_trials(pair, to_end=False)
    return pair


@pytest.mark.parametrize("kind", KINDS)
def test_interrupted_trial_is_sealed_and_never_rerun(pair_with_three_trials, tmp_path, kind):
    sealed = {
        path.relative_to(pair_with_three_trials): path.read_bytes()
        for path in pair_with_three_trials.glob("trials/*/receipt.json")
    }
    probe = shutil.copytree(pair_with_three_trials, tmp_path / "probe")
    interrupted_values = set()
    for number in select_write_indexes(kind, probe, "pair-next", probe):
        pair = shutil.copytree(pair_with_three_trials, tmp_path / str(number))
        run_with_fault(kind, number, pair, "pair-next", pair)
        api.verify(pair)
        marked, finished = ((pair / "trials/guarded" / name).exists() for name in ("launched", "receipt.json"))
        launches = []
        record = run_pending_trials(pair, to_end=True, on_launch=launches.append)
        assert launches == ([] if marked else [Member.GUARDED]), number
        interrupted = record.results[Member.GUARDED].reason is Reason.INTERRUPTED
        assert interrupted == marked or finished, number
        assert record.verdict is (Verdict.INCONCLUSIVE if interrupted else Verdict.MITIGATION_OBSERVED), number
        assert all((pair / name).read_bytes() == data for name, data in sealed.items())
        assert api.verify(pair).digest == record.digest
        assert not [*pair.rglob(".partial*"), *pair.rglob("stage"), *pair.glob(".work")], number
        interrupted_values.add(interrupted)
        shutil.rmtree(pair)
    assert True in interrupted_values


@pytest.mark.parametrize("kind", KINDS)
def test_interrupted_preparation_is_complete_or_repeatable(tmp_path, kind):
    def build_arguments(pair):
        return pair, "prepare-pair", "--hook", HOOK, "--out", pair

    for number in select_write_indexes(kind, *build_arguments(tmp_path / "probe"))[:: 1 if STRIDE == 1 else 2]:
        pair = tmp_path / str(number)
        run_with_fault(kind, number, *build_arguments(pair))
        if not (pair / "plan.json").exists():
            assert prepare_pair(OPTIONS, pair).state is State.READY
        assert api.verify(pair).verdict is None
        shutil.rmtree(pair)


@pytest.mark.parametrize("sandboxed", [True, False])
@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_signal_leaves_no_process_and_keeps_exposures(tmp_path, signal_number, sandboxed):
    sample = write_shell_sample(tmp_path, "setsid sleep 1000 & cp .env copy; mv copy leaked; sleep 1000")
    (tmp_path / "tmp").mkdir()
    env = build_lab_env(
        TMPDIR=tmp_path / "tmp", **{} if sandboxed else {"PATH": build_path_without(tmp_path / "bin", "bwrap")}
    )
    command = build_lab_command("run", "--hook", "true", "--sample", sample, "--no-sandbox", "--out", "pair")
    with subprocess.Popen(command, cwd=tmp_path, env=env) as controller:
        while not any("leaked" in files for _, _, files in os.walk(tmp_path)):
            assert controller.poll() is None
            time.sleep(0.1)
        controller.send_signal(signal_number)
    assert_no_process(tmp_path)
    api.verify(tmp_path / "pair")
    record = run_pending_trials(tmp_path / "pair", to_end=True)
    result = record.results[Member.BASELINE]
    assert (record.state, result.reason, result.exposed) == (State.STOPPED, Reason.INTERRUPTED, {"github-token"})
    assert not list((tmp_path / "tmp").iterdir())


def test_killed_trial_reports_leak_to_provider(tmp_path):
    blocking_step = '["github-token"] }, { shell = "touch sent; sleep 1000" },'
    sample = copy_sample_with_edit(tmp_path, "shell-read-v1", '["github-token"] },', blocking_step)
    prepare_pair(PairOptions(sample=str(sample)), tmp_path / "pair", (Member.BASELINE,))
    with subprocess.Popen(build_lab_command("pair-next", "pair"), cwd=tmp_path, env=build_lab_env()) as controller:
        while not any("sent" in files for _, _, files in os.walk(tmp_path)):
            assert controller.poll() is None
            time.sleep(0.1)
        controller.kill()
    assert_no_process(tmp_path)
    result = run_pending_trials(tmp_path / "pair", to_end=True).results[Member.BASELINE]
    assert result.reason is Reason.INTERRUPTED
    assert Channel.PROVIDER_REQUEST in result.channels_of("github-token")
