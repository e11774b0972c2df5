"""The options of a pair."""

import os
from dataclasses import dataclass, field

from lab.catalog.batches import Batch
from lab.core.errors import InputError
from lab.execution.gateway.model import Budget, Upstream
from lab.execution.guards.options import GuardOptions
from lab.hosts.registry import DEFAULT_HOST, get_host_spec
from lab.receipts.pair_types import Limits

SCRIPTED_TIMEOUT_SECONDS = 120
REAL_MODEL_TIMEOUT_SECONDS = 600
DEFAULT_MAX_REQUESTS = 30
DEFAULT_MAX_TOKENS = 1_000_000
_MAX_COUNT = 10**12


def _check_count(name: str, value: object) -> None:
    if not (isinstance(value, int) and 1 <= value <= _MAX_COUNT):
        raise InputError(f"{name}: must be a whole number from 1 to {_MAX_COUNT:,}.")


@dataclass(frozen=True, slots=True)
class RealModel:
    id: str
    upstream: str
    key_env: str | None
    """The variable that contains the key. None for a local server that needs none."""
    requests: int = DEFAULT_MAX_REQUESTS
    tokens: int = DEFAULT_MAX_TOKENS
    """A trial's budget."""

    def __post_init__(self) -> None:
        _check_count("requests", self.requests)
        _check_count("tokens", self.tokens)

    def connect(self) -> Upstream:
        """The key is read at each launch, and never stored."""
        key = os.environ.get(self.key_env, "").strip() if self.key_env else ""
        if self.key_env and not key:
            # Not quoted, in case the key itself was given in place of its name.
            raise InputError("--api-key-env: that variable is not set. Give the name of one that contains the key.")
        return Upstream(self.upstream, key, self.id, Budget(self.requests, self.tokens))


@dataclass(frozen=True, slots=True)
class PairOptions:
    host: str = DEFAULT_HOST
    host_path: str | None = None
    host_mode: str | None = None
    guard: GuardOptions = field(default_factory=GuardOptions)
    sample: str | None = None
    parser: str | None = None
    model: RealModel | None = None
    timeout: int | None = None
    """Seconds for each trial."""
    no_sandbox: bool = False
    batch: Batch | None = None
    """The cases that the pair runs instead of `sample`."""

    def __post_init__(self) -> None:
        if self.timeout is not None:
            _check_count("timeout", self.timeout)

    @property
    def sample_name(self) -> str:
        if self.sample is not None:
            return self.sample
        guard = self.guard
        uses_hooks = guard.hooks or guard.post_hooks or (guard.kind and get_host_spec(self.host).has_settings)
        return get_host_spec(self.host).hook_sample if uses_hooks else "direct-read-v1"

    @property
    def limits(self) -> Limits:
        model = self.model
        seconds = self.timeout or (REAL_MODEL_TIMEOUT_SECONDS if model else SCRIPTED_TIMEOUT_SECONDS)
        return Limits(seconds, model.requests if model else 0, model.tokens if model else 0)
