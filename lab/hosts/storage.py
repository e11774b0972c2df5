"""The data that describes what a host stores in its home directory."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from fnmatch import fnmatchcase


class Store(StrEnum):
    """The purpose of a file that is not a session log. The values appear in the JSON of `lab review`."""

    PROMPT_HISTORY = "prompt-history"
    FILE_HISTORY = "file-history"
    PASTE_CACHE = "paste-cache"
    SHELL_SNAPSHOT = "shell-snapshot"
    DEBUG_LOG = "debug-log"
    DATABASE = "database"
    MEMORY = "memory"
    SESSION_DATA = "session-data"
    CONFIGURATION = "configuration"
    PLUGIN = "plugin"
    LOGIN = "login"
    OTHER = "other"


@dataclass(frozen=True, slots=True, kw_only=True)
class HostStorage:
    """Paths are relative to the host's home, `HostSpec.config_directory`. In a pattern, `*` also matches `/`."""

    log_directories: tuple[str, ...] = ()
    login_files: tuple[str, ...] = ()
    """Patterns of the files with the host's own credentials."""
    login_keys: tuple[str, ...] = ()
    """The keys in `Store.CONFIGURATION` files whose values are the host's own credentials."""
    stores: Mapping[str, Store] = field(default_factory=dict, hash=False)
    """Pattern -> store. The first match applies."""

    def classify_file(self, relative_path: str) -> Store:
        """Return the store that the file at `relative_path` belongs to."""
        if any(fnmatchcase(relative_path, pattern) for pattern in self.login_files):
            return Store.LOGIN
        return next(
            (store for pattern, store in self.stores.items() if fnmatchcase(relative_path, pattern)), Store.OTHER
        )
