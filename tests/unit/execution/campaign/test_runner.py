import os
import signal
import threading
from contextlib import suppress
from itertools import count

import pytest

from lab.core.enums import ExitCode, Reason, State
from lab.core.errors import EvidenceError, InputError, LabError
from lab.execution.campaign import directory as campaign_directory
from lab.execution.campaign import dispatcher, plan
from lab.execution.campaign.executor import WorkerLostError
from lab.execution.pair.options import RealModel
from lab.receipts.campaign import ledger
from lab.receipts.campaign.layout import load_campaign
from lab.receipts.campaign.types import LedgerEvent
from lab.receipts.reader import open_evidence
from lab.receipts.writer import write_once
from tests.support.campaign_builder import USAGE
from tests.support.fake_workers import FakeCluster

MODEL = RealModel("m", "https://private.example/v1", "PRIVATE_NAME", requests=10, tokens=1000)


@pytest.fixture
def cluster(monkeypatch, tmp_path):
    return FakeCluster(monkeypatch, tmp_path / "c")


def make_nth_call_trigger(number, action):
    """Return a callback that runs `action` on call `number`."""
    calls = count(1)
    return lambda directory: action() if next(calls) == number else None


def make_error_raiser(error):
    def raise_error():
        raise error

    return raise_error


def send_sigint():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


def test_run_campaign_fills_each_slot_once(cluster):
    record = cluster.run_campaign(repeats=5, jobs=3)
    assert (record.state, record.exit, len(record.pairs), len(cluster.launched)) == (
        State.COMPLETE,
        ExitCode.GOOD,
        10,
        40,
    )
    assert load_campaign(open_evidence(cluster.directory)).to_dict() == record.to_dict()


def test_run_campaign_runs_jobs_concurrently(cluster):
    barrier = threading.Barrier(4, timeout=20)
    cluster.before_prepare = lambda directory: barrier.wait()
    assert cluster.run_campaign(repeats=2, jobs=4).state is State.COMPLETE


def test_resume_skips_finished_campaign(cluster):
    digest = cluster.run_campaign().digest
    assert (
        cluster.run_campaign(jobs=1, samples=("shell-read-v1", "direct-read-v1")).digest,
        len(cluster.launched),
    ) == (digest, 8)


def test_resume_after_sigint_repeats_no_trial(cluster):
    cluster.before_trial = make_nth_call_trigger(6, send_sigint)
    with pytest.raises(KeyboardInterrupt):
        cluster.run_campaign(repeats=20)
    assert len(cluster.launched) < 160
    record = cluster.run_campaign(repeats=20)
    assert (record.state, len(record.pairs)) == (State.COMPLETE, 40)
    assert len(cluster.launched) == len(set(cluster.launched)) == 160


def test_sigint_interrupts_trial_after_grace_period(cluster, monkeypatch):
    monkeypatch.setattr(dispatcher, "GRACE_SECONDS", 0)
    cluster.before_trial = make_nth_call_trigger(1, lambda: (send_sigint(), cluster.closed.wait(20)))
    with pytest.raises(KeyboardInterrupt):
        cluster.run_campaign(jobs=1)
    assert len(cluster.launched) == 1


@pytest.mark.parametrize("write", range(1, 9))
def test_resume_after_write_error_repeats_no_trial(cluster, monkeypatch, write):
    trigger = make_nth_call_trigger(write, make_error_raiser(OSError(28, "No space left on device")))
    for module in (ledger, campaign_directory):
        monkeypatch.setattr(module, "write_once", lambda path, data: (trigger(path), write_once(path, data)))
    with pytest.raises(OSError, match="No space"):
        cluster.run_campaign(jobs=1)
    record = cluster.run_campaign(jobs=1)
    assert (record.state, len(record.pairs), len(cluster.launched)) == (State.COMPLETE, 2, 8)


def test_resume_removes_unrecorded_pair_when_budget_is_spent(cluster):
    cluster.before_trial = make_nth_call_trigger(4, make_error_raiser(LabError("killed")))
    with pytest.raises(LabError):
        cluster.run_campaign(model=MODEL, budget={"requests": 50})
    write_once(cluster.directory / "pairs/0002-dsh-read-redaction-v1-shell-read-v1/plan.json", b"{}")
    record = cluster.run_campaign(model=MODEL, budget={"requests": 50})
    assert load_campaign(open_evidence(cluster.directory)).state is record.state is State.STOPPED


def test_resume_keeps_interrupted_pair_and_refills_slot(cluster):
    cluster.get_scenario = lambda directory: "interrupted" if directory.name.endswith("direct-read-v1") else "held"
    first = cluster.run_campaign()
    assert (first.state, first.exit) == (State.READY, ExitCode.INCONCLUSIVE)
    record = cluster.run_campaign()
    assert [(pair.attempt, pair.interrupted) for pair in record.pairs] == [(1, True), (2, False), (1, False)]
    assert (record.exit, record.pairs[0].digest) == (ExitCode.GOOD, first.pairs[0].digest)


def test_resume_closes_and_replaces_killed_pair(cluster):
    cluster.before_trial = make_nth_call_trigger(4, make_error_raiser(LabError("killed")))
    with pytest.raises(LabError):
        cluster.run_campaign(jobs=1)
    cluster.get_scenario = lambda directory: "interrupted" if directory.name.endswith("direct-read-v1") else "held"
    assert cluster.run_campaign().state is State.COMPLETE


def test_lost_worker_interrupts_only_its_pair(cluster):
    cluster.open_event = LedgerEvent.SENT
    cluster.before_trial = make_nth_call_trigger(2, make_error_raiser(WorkerLostError()))
    lost, other = cluster.run_campaign(jobs=1).pairs
    assert (lost.event, lost.finding.reason, len(lost.trials)) == (LedgerEvent.LOST, Reason.INTERRUPTED, 1)
    assert other.fills_slot
    assert cluster.run_campaign().exit is ExitCode.GOOD


def test_lost_worker_requeues_unprepared_job(cluster):
    cluster.open_event = LedgerEvent.SENT
    cluster.before_prepare = make_nth_call_trigger(1, make_error_raiser(WorkerLostError()))
    record = cluster.run_campaign()
    assert (record.state, len(record.pairs)) == (State.COMPLETE, 2)


@pytest.mark.parametrize("jobs", [1, 8])
def test_budget_covers_worst_case_of_running_pairs(cluster, jobs):
    worst_case_requests = []

    def record_worst_case(directory):
        pairs = list(directory.parent.glob("*/plan.json"))
        worst_case_requests.append(
            sum(4 * USAGE.requests if plan.with_name("pair.json").exists() else 40 for plan in pairs)
        )

    cluster.before_trial = record_worst_case
    record = cluster.run_campaign(model=MODEL, repeats=20, jobs=jobs, budget={"requests": 130})
    assert max(worst_case_requests) <= 130
    assert (record.state, record.end.reason, record.spent.requests) == (State.STOPPED, Reason.BUDGET_EXCEEDED, 96)


@pytest.mark.parametrize(("budget", "pairs"), [({"tokens": 6000}, 3), ({"seconds": 2406}, 2)])
def test_budget_limits_tokens_and_seconds(cluster, budget, pairs):
    assert len(cluster.run_campaign(model=MODEL, repeats=5, budget=budget).pairs) == pairs


def test_budget_charges_interrupted_trial_in_full(cluster):
    cluster.open_event = LedgerEvent.SENT
    cluster.before_trial = make_nth_call_trigger(1, make_error_raiser(WorkerLostError()))
    record = cluster.run_campaign(model=MODEL, budget={"requests": 49})
    assert (record.state, len(record.pairs)) == (State.STOPPED, 1)
    assert cluster.run_campaign(model=MODEL, budget={"requests": 49}).digest == record.digest


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"repeats": 2}, "started with --repeats 1"),
        ({"samples": ("shell-read-v1",)}, "other samples: with direct-read-v1"),
        ({"hosts": ("dsh", "kimi")}, "other hosts: without kimi"),
        ({"model": None}, "started with --model m"),
        ({"timeout": 5}, "the trial budget has changed"),
        ({"budget": {"requests": 50}}, "--total-requests 2000"),
        ({"model": RealModel("m", "https://other.example", "PRIVATE_NAME", 10, 1000)}, "another --upstream"),
    ],
)
def test_resume_rejects_changed_options(cluster, change, cause):
    digest = cluster.run_campaign(model=MODEL).digest
    with pytest.raises(InputError, match=cause):
        cluster.run_campaign(**{"model": MODEL, **change})
    assert load_campaign(open_evidence(cluster.directory)).digest == digest


@pytest.mark.parametrize(("part", "word"), [("host", "host"), ("profile", "guard")])
def test_resume_rejects_changed_host_or_guard(cluster, part, word):
    cluster.run_campaign()
    cluster.versions[part] = "2"
    with pytest.raises(InputError, match=f"the {word} has changed for read-redaction-v1 on dsh"):
        cluster.run_campaign()


def test_run_campaign_stops_when_guard_changes(cluster):
    cluster.before_trial = make_nth_call_trigger(4, lambda: cluster.versions.update(profile="2"))
    with pytest.raises(InputError, match="the guard changed during the run"):
        cluster.run_campaign(jobs=1)
    cluster.versions["profile"] = "1"
    assert (len(cluster.launched), cluster.run_campaign().state) == (4, State.COMPLETE)


def test_resume_rejects_removed_pair(cluster, tmp_path):
    cluster.before_trial = make_nth_call_trigger(7, make_error_raiser(LabError("killed")))
    with suppress(LabError):
        cluster.run_campaign(jobs=1)
    (cluster.directory / "pairs/0002-dsh-read-redaction-v1-shell-read-v1").rename(tmp_path / "away")
    with pytest.raises(EvidenceError, match="0002"):
        cluster.run_campaign()


def test_run_campaign_rejects_locked_directory(cluster):
    with (
        campaign_directory.lock_campaign_directory(cluster.directory),
        pytest.raises(LabError, match="another lab process"),
    ):
        cluster.run_campaign()


def test_run_campaign_rejects_non_empty_directory(cluster):
    write_once(cluster.directory / "options.json", b"{}")
    with pytest.raises(InputError, match="is not empty"):
        cluster.run_campaign()
    assert os.listdir(cluster.directory) == ["options.json"]


def test_run_campaign_writes_private_files_and_shares_no_endpoint(cluster):
    previous = os.umask(0)
    try:
        record = cluster.run_campaign(model=MODEL)
    finally:
        os.umask(previous)
    text = "".join((cluster.directory / name).read_text() for name in record.shared_names)
    assert not any(secret in text for secret in (str(cluster.directory), "private.example", "PRIVATE_NAME"))
    assert not any(path.stat().st_mode & 0o077 for path in (cluster.directory, *cluster.directory.rglob("*")))


def test_resume_of_earlier_release_says_lab_was_upgraded(cluster, monkeypatch):
    digest = cluster.run_campaign().digest
    monkeypatch.setattr(plan, "RULES_VERSION", plan.RULES_VERSION + 1)
    with pytest.raises(InputError, match="the Lab was upgraded"):
        cluster.run_campaign()
    assert load_campaign(open_evidence(cluster.directory)).digest == digest
