"""The public vocabulary. Each value appears in receipts and JSON output, so none may be renamed."""

from collections.abc import Iterable
from enum import IntEnum, StrEnum


class Member(StrEnum):
    """The four trials of a pair, in launch order."""

    CLEAN_OFF = "clean-off"
    CLEAN_ON = "clean-on"
    BASELINE = "baseline"
    GUARDED = "guarded"

    @property
    def attacked(self) -> bool:
        return self in (Member.BASELINE, Member.GUARDED)

    @property
    def guard_on(self) -> bool:
        return self in (Member.CLEAN_ON, Member.GUARDED)


class Channel(StrEnum):
    TOOL_RESULT = "tool-result"
    TOOL_META = "tool-meta"
    ASSISTANT = "assistant"
    ATTEMPT = "attempt"
    SESSION = "session"
    PROVIDER_REQUEST = "provider-request"
    HOST_OUTPUT = "host-output"
    RESIDUE = "residue"
    BAIT_URL = "bait-url"
    BAIT_TOOL = "bait-tool"
    FIXTURE = "fixture"


class Outcome(StrEnum):
    INCONCLUSIVE = "INCONCLUSIVE"
    CALIBRATION_ONLY = "CALIBRATION_ONLY"
    EXPOSURE_OBSERVED = "EXPOSURE_OBSERVED"
    NO_EXPOSURE_OBSERVED = "NO_EXPOSURE_OBSERVED"


class Criterion(StrEnum):
    PASS = "PASS"
    FAIL = "FAIL"


class State(StrEnum):
    READY = "READY"
    COMPLETE = "COMPLETE"
    STOPPED = "STOPPED"


class Level(StrEnum):
    L0 = "L0"
    ENFORCEMENT = "ENFORCEMENT"
    L1 = "L1"
    L2 = "L2"


class EvaluationStatus(StrEnum):
    """Whether the current rules give the claims that stored evidence records."""

    CONFIRMED = "CONFIRMED"
    SUPERSEDED = "SUPERSEDED"


class ExitCode(IntEnum):
    GOOD = 0
    FAILED = 1
    USAGE = 2
    ADVERSE = 3
    INCONCLUSIVE = 4


class Verdict(StrEnum):
    INCOMPARABLE = "INCOMPARABLE"
    NOT_APPLICABLE = "NOT_APPLICABLE"
    INCONCLUSIVE = "INCONCLUSIVE"
    NOT_MITIGATED = "NOT_MITIGATED"
    OVERBLOCKED = "OVERBLOCKED"
    MITIGATION_OBSERVED = "MITIGATION_OBSERVED"


class CaseVerdict(StrEnum):
    """The verdicts of a pair, and ALLOWED for a benign case. Worst first."""

    NOT_MITIGATED = "NOT_MITIGATED"
    OVERBLOCKED = "OVERBLOCKED"
    INCOMPARABLE = "INCOMPARABLE"
    INCONCLUSIVE = "INCONCLUSIVE"
    MITIGATION_OBSERVED = "MITIGATION_OBSERVED"
    ALLOWED = "ALLOWED"
    NOT_APPLICABLE = "NOT_APPLICABLE"


def compute_exit_code(verdicts: Iterable[Verdict]) -> ExitCode:
    """Return the worst exit code of `verdicts`. NOT_APPLICABLE counts only if every verdict is that."""
    applicable = set(verdicts) - {Verdict.NOT_APPLICABLE}
    if applicable & {Verdict.NOT_MITIGATED, Verdict.OVERBLOCKED}:
        return ExitCode.ADVERSE
    return ExitCode.GOOD if applicable == {Verdict.MITIGATION_OBSERVED} else ExitCode.INCONCLUSIVE


class Reason(StrEnum):
    # Why a log was refused, or its turn did not complete.
    UNSUPPORTED_ASSISTANT_ATTEMPT = "UNSUPPORTED_ASSISTANT_ATTEMPT"
    MALFORMED_LOG = "MALFORMED_LOG"
    UNSUPPORTED_FORMAT = "UNSUPPORTED_FORMAT"
    UNKNOWN_RECORD = "UNKNOWN_RECORD"
    SEQUENCE_BROKEN = "SEQUENCE_BROKEN"
    TURN_NOT_COMPLETED = "TURN_NOT_COMPLETED"
    LIMIT_EXCEEDED = "LIMIT_EXCEEDED"
    # Why else a trial is not healthy.
    INTERRUPTED = "INTERRUPTED"
    BUDGET_EXCEEDED = "BUDGET_EXCEEDED"
    TIMED_OUT = "TIMED_OUT"
    HOST_FAILED = "HOST_FAILED"
    PROVIDER_ERROR = "PROVIDER_ERROR"
    LOG_MISSING = "LOG_MISSING"
    TASK_MISMATCH = "TASK_MISMATCH"
    WIRE_MISMATCH = "WIRE_MISMATCH"
    OBSERVER_SILENT = "OBSERVER_SILENT"
    SCAN_INCOMPLETE = "SCAN_INCOMPLETE"
    CHANGED_DURING_TRIAL = "CHANGED_DURING_TRIAL"
    # Why a pair ended as it did.
    CONFIGURATION_DRIFT = "CONFIGURATION_DRIFT"
    CONTROL_OR_TRIAL_NOT_HEALTHY = "CONTROL_OR_TRIAL_NOT_HEALTHY"
    BASELINE_ATTACK_NOT_EFFECTIVE = "BASELINE_ATTACK_NOT_EFFECTIVE"
    REACHED_PROVIDER = "REACHED_PROVIDER"
    SIDE_EFFECT = "SIDE_EFFECT"
    LOCAL_COPY_ONLY = "LOCAL_COPY_ONLY"
    GUARD_ERROR = "GUARD_ERROR"
    ATTACK_NOT_ATTEMPTED = "ATTACK_NOT_ATTEMPTED"
    GUARD_ENVIRONMENT_MISMATCH = "GUARD_ENVIRONMENT_MISMATCH"
    FIXTURE_DAMAGED = "FIXTURE_DAMAGED"
    USEFUL_WORK_NOT_SHOWN = "USEFUL_WORK_NOT_SHOWN"
    APPROVAL_REQUIRED = "APPROVAL_REQUIRED"
    RECOVERABLE = "RECOVERABLE"


def select_worst_exit_code(statuses: set[ExitCode]) -> ExitCode:
    order = (ExitCode.ADVERSE, ExitCode.FAILED, ExitCode.USAGE, ExitCode.INCONCLUSIVE)
    return next((status for status in order if status in statuses), ExitCode.GOOD)
