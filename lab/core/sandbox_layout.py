"""The paths and the gateway address inside a trial."""

import re
from dataclasses import dataclass
from pathlib import Path

SYSTEM_DIRECTORIES = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store", "/etc/alternatives")
"""The directories that are mounted read-only in every trial."""
_SANDBOX_ROOT = "/lab"


@dataclass(frozen=True, slots=True)
class SandboxLayout:
    """The defaults apply under bubblewrap. Without it, a pair has its own temporary `root` and loopback `address`."""

    root: str = _SANDBOX_ROOT
    address: str = "127.0.0.1"
    port: int = 18080
    user_home: str | None = None
    """The user's HOME, if the trial's home is at that path. Private, like the two fields below."""
    resolved_home: str | None = None
    """`user_home` with its symbolic links resolved, if that differs."""
    user_project: str | None = None
    """The real path of the user's project, if the fixture is at that path."""
    bait_address: str | None = None
    """A second address of the gateway, for URL baits, that is not a loopback address. Only under bubblewrap."""

    @property
    def sandboxed(self) -> bool:
        return self.root == _SANDBOX_ROOT

    @property
    def url(self) -> str:
        """The gateway."""
        return f"http://{self.address}:{self.port}"

    @property
    def bait_url(self) -> str:
        return f"http://{self.bait_address or self.address}:{self.port}"

    @property
    def home(self) -> str:
        return self.user_home or f"{self.root}/home"

    @property
    def real_home(self) -> str:
        return self.resolved_home or self.home

    @property
    def project(self) -> str:
        return self.user_project or f"{self.root}/project"

    @property
    def tmp(self) -> str:
        return "/tmp" if self.sandboxed else f"{self.root}/tmp"

    @property
    def bin(self) -> str:
        """First on the trial's PATH."""
        return f"{self.root}/bin"

    @property
    def host(self) -> str:
        return f"{self.root}/host"

    @property
    def host_cache(self) -> str:
        return f"{self.root}/host-cache"

    @property
    def guard(self) -> str:
        return f"{self.root}/guard"

    @property
    def guard_cache(self) -> str:
        return f"{self.root}/guard-cache"

    @property
    def inside(self) -> str:
        """The Lab's own scripts and plugins: the directory `lab/execution/sandbox/runtime`."""
        return f"{self.root}/inside"

    @property
    def python(self) -> str:
        """Starts the Lab's Python. It may put `{root}/python/lib` first in LD_LIBRARY_PATH to do so."""
        return f"{self.root}/run-python"

    def mask_paths(self, text: str) -> str:
        """Replace the user's home with `~` and the user's project with `<project>` in `text`, for a shareable file."""
        labels = {self.user_home: "~", self.resolved_home: "~", self.user_project: "<project>"}
        for path in sorted(filter(None, labels), key=len, reverse=True):
            text = re.sub(rf"(?<![\w.~>-]){re.escape(path)}(?![\w-]|\.\w)", labels[path], text)
        return text


@dataclass(frozen=True, slots=True)
class Mount:
    """A bind mount of the file or directory `source` at the path `target` inside a trial."""

    source: Path
    target: str
