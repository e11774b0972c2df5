"""The mounts that a guard's options ask for, and the wrapping of its hooks in the recorder."""

import os
import shlex
from pathlib import Path

from lab.catalog.profiles import Profile
from lab.core.errors import InputError
from lab.core.home import get_user_home
from lab.core.hooks import Hook
from lab.core.sandbox_layout import Mount, SandboxLayout
from lab.execution.guards.options import GuardOptions
from lab.receipts.writer import RUNS_DIRECTORY

_RUNTIME_DIRECTORIES = ("/proc", "/sys", "/dev", "/run")


class GuardFiles:
    """Collects the hooks and mounts of one guard."""

    def __init__(self, options: GuardOptions, layout: SandboxLayout) -> None:
        self._layout = layout
        self._project = options.find_project()
        self._evidence = list_evidence_directories(options)
        self.mounts: list[Mount] = []
        self.hooks: list[Hook] = []
        """As the user wrote them. The index is the recorder's hook index."""

    def mount(self, path: Path) -> None:
        """Mount the file or directory `path` at its real path. The links on the way are supplied on use."""
        if self._is_forbidden(real_path := path.resolve()):
            raise InputError(
                f"--mount: {real_path} would show a trial your home, the Lab's evidence or the running system. "
                "Name the files or directories in it that the guard needs."
            )
        self.mounts += [Mount(part, str(part)) for part in self._split_around(real_path, self._project)]

    def mount_profile(self, profile: Profile) -> None:
        if self._is_forbidden(profile.directory):
            raise InputError(f"{profile.file}: a profile's whole directory is mounted. Give it one of its own.")
        for part in self._split_around(profile.directory):
            self.mounts.append(Mount(part, os.path.normpath(self._layout.guard / part.relative_to(profile.directory))))

    def wrap_hook(self, hook: Hook, command: str) -> str:
        """Return the command that runs `command` in the recorder."""
        layout = self._layout
        script = f"{layout.inside}/recorder.py"
        recorder = [layout.python, "-I", "-S", script, layout.url, str(len(self.hooks)), hook.event]
        self.hooks.append(hook)
        # `$0` is the shell in which the host starts the recorder, and so the one that it would have given the hook.
        return f'exec {shlex.join(recorder)} "$0" {shlex.quote(command)}'

    def _is_forbidden(self, path: Path) -> bool:
        is_reserved = any(map(path.is_relative_to, (*map(Path, _RUNTIME_DIRECTORIES), *self._evidence)))
        return is_reserved or path == Path("/tmp") or get_user_home().resolve().is_relative_to(path)

    def _split_around(self, path: Path, *visible: Path) -> list[Path]:
        """Return `path` as parts that contain no evidence, and whose mounts would hide none of `visible`."""
        if path in self._evidence:
            return []
        if not any(directory.is_relative_to(path) for directory in (*self._evidence, *visible)):
            return [path]
        children = (child for child in sorted(path.iterdir()) if child.name != ".git" and not child.is_symlink())
        return [part for child in children for part in self._split_around(child, *visible)]


def list_evidence_directories(options: GuardOptions) -> list[Path]:
    """Return the real paths of the output directories, which no trial may see."""
    return [options.resolve_path(str(name)).resolve() for name in (RUNS_DIRECTORY, options.out) if name]
