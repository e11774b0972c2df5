"""The fingerprint: one hash for each part of a trial's inputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from lab.core.hashing import hash_document
from lab.execution.trial.environment import RUNTIME_DIRECTORY, TrialEnvironment
from lab.execution.trial.file_state import FileSignature, compute_signature, hash_contents
from lab.receipts.pair_types import Fingerprint
from lab.receipts.serialization import to_builtins


@dataclass(frozen=True, slots=True)
class FileSnapshot:
    """The signatures and hashes of the mounted files at one time, by fingerprint part."""

    signatures: dict[str, FileSignature]
    hashes: dict[str, str]

    @classmethod
    def create_snapshot(cls, environment: TrialEnvironment, earlier: Self | None = None) -> Self:
        """Hash each part of `environment` whose signature differs from that in `earlier`."""
        signatures, hashes = {}, {}
        for part, paths in _list_watched_paths(environment).items():
            signatures[part] = now = compute_signature(paths)
            if earlier and earlier.signatures[part] == now:
                hashes[part] = earlier.hashes[part]
            else:
                hashes[part] = hash_contents(paths)
        return cls(signatures, hashes)

    def list_changed_parts(self, earlier: Self) -> list[str]:
        def get_state(snapshot: Self, part: str) -> tuple[str, str]:
            return snapshot.hashes[part], snapshot.signatures[part].written

        return [part for part in self.hashes if get_state(self, part) != get_state(earlier, part)]


def _list_watched_paths(environment: TrialEnvironment) -> dict[str, list[Path]]:
    return {
        "host": [mount.source for mount in environment.setup.install.mounts],
        "guard": [mount.source for mount in (*environment.guard.mounts, *environment.packages)],
        "guard files": list(environment.supply.watched_files if environment.supply else ()),
        "recorder": [RUNTIME_DIRECTORY],
    }


def compute_fingerprint(
    environment: TrialEnvironment,
    snapshot: FileSnapshot,
    composed: str,
    planted: Mapping[str, str],
    current: Mapping[str, str],
) -> Fingerprint:
    """Compute the fingerprint, which is equal in all four members unless an input changed.

    The launch is the one with the guard off, since a guard only adds what it declares. Homes and fixtures differ by
    those rows and by the canaries, so they count by the files that are no longer as they were planted.
    """
    changed_names = sorted(
        ascii(name) for name in planted.keys() | current.keys() if planted.get(name) != current.get(name)
    )
    return {
        **snapshot.hashes,
        "launch": hash_document(to_builtins(environment.get_launch(guard_on=False))),
        "configuration": composed,
        "supply": environment.supply.entries_sha256 if environment.supply else hash_document(None),
        "home": hash_document([name for name in changed_names if not name[1:].startswith("project/")]),
        "fixture": hash_document([name for name in changed_names if name[1:].startswith("project/")]),
    }
