"""Starts the slowest part of a preparation before the rest of the Lab is imported."""

import os
import threading
from contextlib import suppress
from pathlib import Path

from lab.core.errors import LabError
from lab.core.sandbox_layout import SandboxLayout
from lab.execution.trial.file_state import hash_file
from lab.hosts import load_host


def start_hashing(host: str, host_path: str | None) -> None:
    """Hash the executable of `host` in a thread. Errors are ignored here; the preparation reports them."""

    def hash_executable(executable: Path) -> None:
        with suppress(LabError, OSError):
            hash_file(executable)

    with suppress(LabError, OSError):
        executable = load_host(host).find_installation(expand_host_path(host_path), SandboxLayout()).executable
        threading.Thread(target=hash_executable, args=(executable,), daemon=True).start()


def expand_host_path(host_path: str | None) -> Path | None:
    return Path(os.path.expanduser(host_path)).absolute() if host_path else None
