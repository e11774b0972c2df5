"""Starts the host of a pair's next trial while the current trial runs. Start-up is most of a scripted trial's time.

The host gets no answer from the model until its trial is due, so the tasks still run one at a time and in order.
"""

import os
import threading
from concurrent.futures import Future, wait
from dataclasses import replace

from lab.execution.gateway.gate import ModelGate
from lab.execution.trial.runner import IncompleteSupplyError, Trial, TrialOutput, run_trial
from lab.receipts.capture import TerminationReason
from lab.receipts.pair_record import PairRecord
from lab.receipts.pair_types import Isolation


def can_start_early(record: PairRecord) -> bool:
    """Return whether the hosts of `record` may overlap. Trials without a sandbox share one directory and one port."""
    is_scripted_sample = record.plan.model is None and not record.sample.cases
    return is_scripted_sample and record.plan.isolation is Isolation.BUBBLEWRAP and len(os.sched_getaffinity(0)) > 1


class EarlyTrial:
    def __init__(self, trial: Trial, timeout_seconds: int) -> None:
        self._trial, self._timeout_seconds = trial, timeout_seconds
        self._gate, self._future = ModelGate(), Future[TrialOutput]()
        self._thread = threading.Thread(target=self._run_trial, name="early-trial", daemon=True)

    def start_host(self) -> None:
        self._thread.start()

    def start_task(self) -> None:
        self._gate.allow_requests()

    def wait_for_output(self) -> TrialOutput:
        """Return the trial's output. After Ctrl-C, that is what it had done until then."""
        try:
            wait([self._future])
        except KeyboardInterrupt:
            self.cancel_trial()
            if isinstance(self._future.exception(), IncompleteSupplyError):
                raise
            output = self._future.result()
            return replace(output, process=replace(output.process, ending=TerminationReason.INTERRUPTED))
        return self._future.result()

    def cancel_trial(self) -> None:
        """Stop the trial, and wait until its processes have exited."""
        self._gate.is_cancelled = True
        if self._thread.ident is not None:
            wait([self._future])

    def _run_trial(self) -> None:
        try:
            self._future.set_result(run_trial(self._trial, None, self._timeout_seconds, lambda: None, gate=self._gate))
        except BaseException as error:
            self._future.set_exception(error)
