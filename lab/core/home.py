"""The user's own home directory."""

import os
from pathlib import Path

from lab.core.errors import LabError


def get_user_home() -> Path:
    try:
        return Path.home()
    except RuntimeError:
        raise LabError("This user has no home directory. Set HOME to one.") from None


def get_cache_directory() -> Path:
    base = os.environ.get("XDG_CACHE_HOME", "")
    return (Path(base) if os.path.isabs(base) else get_user_home() / ".cache") / "evidence-lab"
