"""Reproduces Codex's trust in the files of a plugin, which is separate from its trust in a hook's definition."""

import hashlib
import os
import stat
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lab.hosts.config import Table

_IGNORED_PATTERNS = ("__pycache__", ".venv", "*.pyc", "*.egg-info")


@dataclass(frozen=True, slots=True)
class PluginContent:
    current_hash: str | None
    """None if Codex cannot hash the plugin."""
    baseline_hash: str | None
    """What Codex recorded on first use, for an approval that has no content hash of its own."""

    def is_trusted(self, hook_state: Table) -> bool:
        """Return whether the approval in `hook_state`, an entry of `hooks.state`, covers the present files."""
        expected_hash = hook_state.get("trusted_content_hash", self.baseline_hash or self.current_hash)
        return self.current_hash is not None and expected_hash == self.current_hash


def read_plugin_content(config_directory: Path, plugin_id: str, root: Path) -> PluginContent:
    """Return the hashes of the plugin `plugin_id` at `root`, for the Codex home `config_directory`."""
    current_hash = baseline_hash = None
    with suppress(OSError):
        current_hash = compute_content_hash(root)
    # Codex resolves the links in CODEX_HOME, but not those in its default directory.
    directory = config_directory.resolve() if os.environ.get("CODEX_HOME") else config_directory
    name = hashlib.sha256(_encode_name(str(directory / "config.toml")) + _encode_name(plugin_id)).hexdigest()
    with suppress(OSError):
        baseline_hash = (directory / ".hook-trust" / name).read_text(errors="replace")
    return PluginContent(current_hash, baseline_hash)


def compute_content_hash(root: Path) -> str:
    """Compute the `trusted_content_hash` of the plugin at `root`. Raise OSError for a link or a special file."""
    digest = hashlib.sha256(b"codex-plugin-bundle-v1")
    for chunk in _iter_chunks(root, ""):
        digest.update(chunk)
    return f"sha256:{digest.hexdigest()}"


def _iter_chunks(root: Path, name: str) -> Iterator[bytes]:
    path = root / name
    status = path.lstat()
    if stat.S_ISREG(status.st_mode):
        yield _encode_name(name) + b"file" + struct.pack("<Q", status.st_size)
        yield path.read_bytes()
    elif stat.S_ISDIR(status.st_mode):
        yield _encode_name(name) + b"directory"
        for child in sorted(path.iterdir(), key=os.fsencode):
            if not any(map(child.match, _IGNORED_PATTERNS)):
                yield from _iter_chunks(root, os.path.join(name, child.name))
    else:
        raise OSError(f"{path} is neither a regular file nor a directory")


def _encode_name(name: str) -> bytes:
    data = os.fsencode(name)
    return struct.pack("<Q", len(data)) + data
