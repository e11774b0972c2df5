"""Fake workers whose pairs follow a scenario instead of running a host, with callbacks to inject failures."""

import threading
from dataclasses import replace

from lab.catalog.sample_file import load_sample
from lab.execution.campaign import runner
from lab.execution.campaign.executor import WorkerLostError
from lab.execution.campaign.options import CampaignOptions
from lab.receipts.campaign.types import LedgerEvent
from lab.receipts.pair_layout import load_pair_record
from lab.receipts.pair_record import PairRecord
from lab.receipts.reader import open_evidence
from tests.support.campaign_builder import make_column_config, make_fake_hash, make_pair_plan, run_scenario, write_pair

SAMPLES = {name: load_sample(name) for name in ("direct-read-v1", "shell-read-v1")}


class FakeCluster:
    def __init__(self, monkeypatch, directory):
        self.directory = directory
        self.open_event = LedgerEvent.OPENED
        self.versions = {"host": "1", "profile": "1"}
        self.get_scenario = lambda directory: "held"
        self.before_trial = self.before_prepare = lambda directory: None
        self.launched = []
        self.closed = threading.Event()
        monkeypatch.setattr(runner, "LocalPool", lambda jobs: FakePool(self, jobs))

    def run_campaign(self, **options):
        self.closed.clear()
        return runner.run_campaign(CampaignOptions(**{"samples": tuple(SAMPLES), "jobs": 2, **options}), self.directory)


class FakePool:
    def __init__(self, cluster, jobs):
        self._cluster = cluster
        self._workers = [FakeWorker(cluster) for _ in range(jobs)]

    def list_workers(self):
        self._workers = [FakeWorker(self._cluster) if worker.lost else worker for worker in self._workers]
        return self._workers

    def close(self):
        self._cluster.closed.set()


class FakeWorker:
    def __init__(self, cluster):
        self._cluster = cluster
        self.open_event = cluster.open_event
        self.lost = False

    def probe_pair(self, options):
        config = make_column_config(options.host, "guard", options.model and options.model.id)
        parts = {
            name: replace(getattr(config, name), sha256=make_fake_hash(v)) for name, v in self._cluster.versions.items()
        }
        return make_pair_plan(replace(config, limits=options.limits, **parts), SAMPLES[options.sample])

    def prepare_pair(self, options, directory):
        self._run_callback(self._cluster.before_prepare, directory)
        write_pair(directory, PairRecord(self.probe_pair(options), SAMPLES[options.sample], {}, None))

    def run_next_trial(self, directory):
        self._run_callback(self._cluster.before_trial, directory)
        record = load_pair_record(open_evidence(directory))
        finished = run_scenario(replace(record, trials={}), self._cluster.get_scenario(directory))
        trials = dict(list(finished.trials.items())[: len(record.trials) + 1])
        self._cluster.launched.append((directory.name, record.next_member))
        write_pair(directory, replace(finished, trials=trials, end=finished.end if trials == finished.trials else None))

    def _run_callback(self, callback, directory):
        try:
            callback(directory)
        except WorkerLostError:
            self.lost = True
            raise
