"""The mounts of a trial, and the directories on the user's machine that back its writable paths."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from lab.core.sandbox_layout import SYSTEM_DIRECTORIES, Mount, SandboxLayout

STAGED_AREAS = ("home", "project", "tmp", "root")
"""The areas that may have content before a trial starts. `root` backs the paths outside all other areas."""
WRITABLE_AREAS = (*STAGED_AREAS, "shm", "host-cache")
"""The subdirectories of a trial's work directory. Whatever the trial leaves in them is residue."""


@dataclass(frozen=True, slots=True)
class MountPlan:
    mounts: tuple[Mount, ...] = ()
    """Read-only."""
    files: Mapping[str, str] = field(default_factory=dict)
    """The text of generated read-only executables, by path inside the trial."""
    links: Mapping[str, str] = field(default_factory=dict)
    writable: tuple[Mount, ...] = ()

    def __or__(self, other: "MountPlan") -> "MountPlan":
        files, links = {**self.files, **other.files}, {**self.links, **other.links}
        return MountPlan(self.mounts + other.mounts, files, links, self.writable + other.writable)


def get_area_targets(layout: SandboxLayout) -> dict[str, str]:
    """Return the mount point of each area but `root`. Of two areas at one path, the later one is visible."""
    return {
        "shm": "/dev/shm",
        "host-cache": layout.host_cache,
        "tmp": layout.tmp,
        "home": layout.real_home,
        "project": layout.project,
    }


def get_area_path(path: str, layout: SandboxLayout) -> str:
    """Map `path`, which is absolute or relative to the trial's home, to a path relative to the work directory."""
    absolute = PurePosixPath(layout.home, path)
    if absolute.is_relative_to(layout.home):
        absolute = layout.real_home / absolute.relative_to(layout.home)
    targets = {"root": "/", **get_area_targets(layout)}
    areas = [area for area, target in targets.items() if absolute.is_relative_to(target)]
    area = max(areas, key=lambda area: (len(targets[area]), area == "home"))
    return str(area / absolute.relative_to(targets[area]))


def list_writable_mounts(work: Path, layout: SandboxLayout) -> list[Mount]:
    """Return the mounts of the areas in the directory `work`, including the top-level directories of `root`."""
    top_directories = [path for path in sorted(work.glob("root/*")) if path.is_dir() and not path.is_symlink()]
    read_only = (*SYSTEM_DIRECTORIES, layout.root)
    return [
        *(Mount(path, f"/{path.name}") for path in top_directories if f"/{path.name}" not in read_only),
        *(Mount(work / area, target) for area, target in get_area_targets(layout).items()),
    ]


def merge_directories(source: Path, destination: Path) -> None:
    """Move the content of `source` into `destination`. An entry that exists in `destination` is kept."""
    for entry in list(source.iterdir()):
        target = destination / entry.name
        if not os.path.lexists(target):
            entry.rename(target)
        elif all(path.is_dir() and not path.is_symlink() for path in (entry, target)):
            merge_directories(entry, target)
