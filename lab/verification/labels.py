"""Checks the labels of a plan, which reports repeat, against the rest of the evidence."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass

from lab.catalog.samples import Sample
from lab.core.blob import Blob
from lab.core.enums import Member
from lab.core.errors import EvidenceError
from lab.evaluation.labels import strip_model_path
from lab.receipts.capture import Capture
from lab.receipts.pair_layout import CANARY_VALUES_FILENAME, LAUNCH_FILENAME, SAMPLE_FILENAME, CanaryValues
from lab.receipts.pair_record import PairRecord
from lab.receipts.pair_types import Isolation, Plan
from lab.receipts.reader import PLAN_FILENAME
from lab.receipts.serialization import decode_document
from lab.verification.integrity import FieldValues, require_equal


# The part of launch.json that every release writes.
@dataclass(frozen=True, slots=True)
class _Installation:
    version: str | None


@dataclass(frozen=True, slots=True)
class _HostSetup:
    install: _Installation
    mode: str | None
    model: str | None


@dataclass(frozen=True, slots=True)
class _Guard:
    id: str
    title: str
    bundled: bool
    failure_texts: tuple[str, ...] = ()
    record_types: tuple[str, ...] = ()
    loaded: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()
    faults: tuple[str, ...] = ()
    unsupported: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class _Environment:
    host_id: str
    setup: _HostSetup
    guard: _Guard


@dataclass(frozen=True, slots=True)
class _LaunchLabels:
    environment: _Environment | None = None
    rig: _Environment | None = None
    """The key of `environment` in the first release."""
    scenario_sha256: str | None = None
    """Absent in the first release."""


def check_shareable_labels(prefix: str, record: PairRecord) -> None:
    """Check the labels that the shareable files confirm. `prefix` is the pair's directory."""
    plan, sample, filename = record.plan, record.sample, f"{prefix}{PLAN_FILENAME}"
    values: FieldValues = {
        "sample.id": (plan.sample.id, sample.id),
        "sample.title": (plan.sample.title, sample.title),
        "sample.baits": (sorted(plan.sample.baits), sorted(sample.baits)),
        "sample.injection": (plan.sample.injection, bool(sample.injection)),
    }
    require_equal(filename, SAMPLE_FILENAME, values)
    require_equal(filename, "its parser", {"host.id": (plan.host.id, plan.parser.id.rpartition("-")[0])})
    if plan.model is not None and not plan.limits.requests:
        raise EvidenceError(f"{filename}: recorded model is {plan.model}, but its limits are the scripted model's.")
    # A receipt that omits a case which ran differs from its re-evaluation, so the stored results suffice.
    run_ids = {trial.id for result in record.results.values() for trial in result.cases}
    for case_id in sorted(run_ids.intersection(plan.inapplicable_cases)):
        raise EvidenceError(f"{filename}: recorded inapplicable_cases has {case_id}, but that case ran.")


def check_canary_names(prefix: str, sample: Sample, canary_values: CanaryValues) -> None:
    """Check that `sample` declares the values in `canary_values`, so that none is left out of the scan."""
    names = sorted([*sample.list_canary_names(), *sample.ordinary])
    for values in canary_values.values():
        require_equal(f"{prefix}{SAMPLE_FILENAME}", CANARY_VALUES_FILENAME, {"list of values": (names, sorted(values))})


def check_private_labels(prefix: str, plan: Plan, launch_file: Blob, captures: Mapping[Member, Capture]) -> None:
    """Check the labels that `launch_file` and `captures` confirm."""
    labels = decode_document(launch_file, _LaunchLabels, exact=False)
    environment = labels.environment or labels.rig
    if environment is None:
        raise EvidenceError(f"{launch_file.name}: does not match its schema: it has no field `environment`.")
    setup, guard, filename = environment.setup, environment.guard, f"{prefix}{PLAN_FILENAME}"
    values: FieldValues = {
        "host.id": (plan.host.id, environment.host_id),
        "host.version": (plan.host.version, setup.install.version or ""),
        "host.mode": (plan.host.mode, setup.mode),
        "model": (plan.model, setup.model and strip_model_path(setup.model)),
        **{f"profile.{key}": (getattr(plan.profile, key), value) for key, value in asdict(guard).items()},
        "scenario_sha256": (plan.scenario_sha256, labels.scenario_sha256 or plan.scenario_sha256),
    }
    require_equal(filename, LAUNCH_FILENAME, values)
    for member, capture in captures.items():
        if capture.process.site.sandboxed != (plan.isolation is Isolation.BUBBLEWRAP):
            raise EvidenceError(f"{filename}: recorded isolation is {plan.isolation}, unlike the {member} capture's.")


def check_model_label(prefix: str, record: PairRecord) -> None:
    """Check that each healthy trial of `record` requested the real model that its plan names."""
    if record.plan.model is None:
        return
    # A host removes a suffix such as "[1m]", and may expand an alias to an id that contains it.
    stem = record.plan.model.partition("[")[0].casefold()
    for member, result in record.results.items():
        # "?" replaces a name that a receipt cannot show.
        if result.healthy and not any(name == "?" or stem in name.casefold() for name in result.models):
            raise EvidenceError(
                f"{prefix}{PLAN_FILENAME}: recorded model is {record.plan.model}, "
                f"but the {member} trial used {', '.join(result.models) or 'none'}."
            )
