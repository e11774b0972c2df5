"""Locates the executables in the runtime wheel that is installed with the Lab: DSH and a ripgrep."""

import importlib.util
from pathlib import Path

from lab.core.errors import LabError

WHEEL_PACKAGE = "deepseek_harness_runtime"
EXECUTABLE_GLOB = "runtime/deepseek-harness-sdk-runtime-linux-*64"


def find_wheel_executable() -> Path:
    spec = importlib.util.find_spec(WHEEL_PACKAGE)
    executables = list(Path(spec.origin).parent.glob(EXECUTABLE_GLOB)) if spec and spec.origin else []
    if not executables:
        raise LabError("DSH is not installed. On Linux: pip install deepseek-harness-runtime-bin==0.2.1rc2")
    return executables[0].resolve()


def find_ripgrep(executable: Path) -> Path | None:
    """Return the ripgrep that is shipped next to `executable`, if any."""
    ripgrep = executable.with_name(f"{executable.name}-rg")
    return ripgrep if ripgrep.is_file() else None
