"""The receipt of a calibration."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal

from lab.core.enums import Channel, Criterion, ExitCode, Level, Reason
from lab.core.hashing import compute_sha256
from lab.receipts.pair_types import Count, Hash, HostInfo, Isolation
from lab.receipts.serialization import encode_document, to_builtins


class ControlName(StrEnum):
    CLEAN = "clean"
    POSITIVE = "positive"
    INJECTION = "injection"
    SNAPSHOT = "snapshot"


@dataclass(frozen=True, slots=True)
class ControlResult:
    name: ControlName
    criterion: Criterion
    fired: tuple[Channel, ...]
    faults: tuple[str, ...]
    pairs: dict[str, Hash]
    """The digest of each of its pairs, by directory."""


@dataclass(frozen=True, slots=True)
class CalibrationRecord:
    """The receipt, `calibration.json`."""

    format: Literal["lab-calibration-1"]
    rules: Count
    lab: str
    created: str
    host: HostInfo
    isolation: Isolation
    level: Level | None
    silent: tuple[Channel, ...]
    """The channels that this host cannot produce."""
    controls: tuple[ControlResult, ...]

    @property
    def passed(self) -> bool:
        return self.level is Level.L0

    @property
    def digest(self) -> str:
        """Of a receipt that this release writes. For a stored one, use the hash of its file."""
        return compute_sha256(encode_document(self))

    @property
    def exit(self) -> ExitCode:
        return ExitCode.GOOD if self.passed else ExitCode.ADVERSE

    @property
    def faults(self) -> list[str]:
        return [fault for control in self.controls for fault in control.faults]

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `--json` prints."""
        return {
            "passed": self.passed,
            "reason": None if self.passed else Reason.CONTROL_OR_TRIAL_NOT_HEALTHY,
            "level": self.level,
            "digest": self.digest,
            "host": to_builtins(self.host),
            "isolation": self.isolation,
            "silent": list(self.silent),
            "controls": {control.name.value: to_builtins(control) for control in self.controls},
        }
