"""The host, guard and mounts that all trials of a pair share."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from lab.catalog.attachment import Attachment
from lab.core.errors import LabError
from lab.core.sandbox_layout import Mount, SandboxLayout
from lab.execution.guards.builder import Guard
from lab.execution.guards.dependencies.supply import GuardSupply
from lab.execution.sandbox import runtime
from lab.execution.sandbox.mount_plan import MountPlan, get_area_path
from lab.execution.sandbox.process import ProcessResult, start_process
from lab.execution.sandbox.python import plan_python_mounts
from lab.hosts import load_host
from lab.hosts.adapter import HostAdapter, HostSetup, LaunchSpec
from lab.receipts.writer import make_private_directory, remove_tree, write_private

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
RUNTIME_DIRECTORY = Path(runtime.__file__).parent
SETUP_TIMEOUT_SECONDS = 300
_LINK_DIRECTORY = "system-bin"


@dataclass(frozen=True, slots=True)
class TrialEnvironment:
    host_id: str
    setup: HostSetup
    guard: Guard
    packages: tuple[Mount, ...]
    host_cache: Path | None = None
    guard_cache: Path | None = None
    supply: GuardSupply | None = None
    """None for a bundled guard."""

    @property
    def host(self) -> HostAdapter:
        return load_host(self.host_id)

    @property
    def layout(self) -> SandboxLayout:
        return self.setup.layout

    @property
    def user_variables(self) -> dict[str, str]:
        """The user's environment variables that the host gets, unless the Lab or the fixture sets them."""
        return self.supply.host_variables if self.supply else {}

    def get_attachment(self, guard_on: bool) -> Attachment:
        return self.guard.attachment if guard_on else Attachment()

    def get_launch(self, guard_on: bool) -> LaunchSpec:
        """Return the host's arguments, files and complete environment variables."""
        layout, launch = self.layout, self.host.build_launch(self.setup, self.get_attachment(guard_on))
        search_path = [layout.bin, *(self.supply.search_path if self.supply else SYSTEM_PATH).split(":")]
        if self._find_program_links():
            search_path.append(f"{layout.root}/{_LINK_DIRECTORY}")
        base = {
            "HOME": layout.home,
            "PATH": ":".join(dict.fromkeys(search_path)),
            "TMPDIR": layout.tmp,
            "LANG": "C.UTF-8",
            "SHELL": "/bin/bash",
            # As under a terminal. Without it, a bash whose stdin is a socket, as for a hook, sources ~/.bashrc.
            "SHLVL": "1",
            "USER": self.user_variables.get("USER", "lab"),
            "TERM": "dumb",
        }
        argv = launch.argv
        if wrapper := self.get_attachment(guard_on).wrapper:
            runner = (
                layout.python,
                "-I",
                "-S",
                f"{layout.inside}/wrapper.py",
                "start",
                layout.address,
                str(layout.port),
            )
            argv = (*runner, f"{layout.host_cache}/run-host", wrapper, layout.python, *argv)
        return replace(launch, argv=argv, env={**base, **launch.env})

    def plan_mounts(self, work: Path) -> MountPlan:
        """Return the mounts, which are equal in all four members, so that only the guard's attachment differs."""
        layout = self.layout
        mounts = [
            Mount(RUNTIME_DIRECTORY, layout.inside),
            *self.setup.install.mounts,
            *(() if self.supply else self.guard.mounts),
        ]
        if self.guard_cache:
            mounts.append(Mount(self.guard_cache, layout.guard_cache))
        if self.host_cache:
            # Entry by entry, so that a host can still unpack, into the trial's own directory, what warming did not.
            entries = self.host_cache.glob("*/*")
            mounts += [Mount(entry, f"{layout.host_cache}/{entry.relative_to(self.host_cache)}") for entry in entries]
        supplied = self.supply.plan_mounts(work) if self.supply else MountPlan()
        links = {f"{layout.root}/{_LINK_DIRECTORY}/{name}": path for name, path in self._find_program_links().items()}
        return plan_python_mounts(layout) | MountPlan((*mounts, *self.packages), links=links) | supplied

    def has_program(self, name: str) -> bool:
        """Return whether the agent's commands find the program `name` in a trial."""
        is_on_user_path = not self.supply or shutil.which(name, path=self.supply.search_path)
        return bool(is_on_user_path and shutil.which(name, path=SYSTEM_PATH))

    def _find_program_links(self) -> dict[str, str]:
        # Without a sandbox, a trial has every directory of the user's PATH.
        return find_system_equivalents(self.supply.search_path) if self.supply and self.layout.sandboxed else {}

    def get_work_directory(self, scratch_directory: Path) -> Path:
        return scratch_directory if self.layout.sandboxed else Path(self.layout.root)

    def run_command(
        self,
        argv: Sequence[str],
        scratch_directory: Path,
        *,
        guard_on: bool = False,
        writable_caches: Mount | None = None,
    ) -> ProcessResult:
        """Run `argv` with a trial's home and mounts, but without a gateway."""
        cache_mounts = MountPlan(writable=(writable_caches,) if writable_caches else ())
        with self.create_scratch_home(scratch_directory, guard_on=guard_on) as work:
            mount_plan, variables = self.plan_mounts(work) | cache_mounts, self.get_launch(guard_on).env
            with start_process(argv, variables, mount_plan, work, self.layout, listen=False) as sandbox_process:
                return sandbox_process.wait_for_exit(SETUP_TIMEOUT_SECONDS).raise_if_interrupted()

    @contextmanager
    def create_scratch_home(self, scratch_directory: Path, *, guard_on: bool) -> Iterator[Path]:
        work = self.get_work_directory(scratch_directory)
        create_work_directory(work)
        try:
            self.write_launch_files(work, guard_on=guard_on)
            yield work
        finally:
            remove_tree(work)

    def write_launch_files(self, stage: Path, *, guard_on: bool) -> None:
        """Write the host's configuration into the areas of `stage`. A file that the fixture has there is kept."""
        make_private_directory(stage / "home")
        for name, text in self.get_launch(guard_on).files.items():
            if not os.path.lexists(path := stage / get_area_path(name, self.layout)):
                write_private(path, text.encode(errors="surrogateescape"))

    def query_version(self, scratch_directory: Path) -> str:
        result = self.run_command([*self.setup.install.command, "--version"], scratch_directory)
        found = re.search(rb"\d+\.\d+(?:\.\d+)?(?:[-+][0-9A-Za-z.-]{1,30})?", result.stdout)
        if result.exit or not found:
            name = self.setup.install.executable
            raise LabError(f"{name} does not run as {self.host.title}: `--version` {result.format_failure()}")
        return found[0].decode()


@cache
def find_system_equivalents(search_path: str) -> dict[str, str]:
    """Return the system's path, by name, of each program that `search_path` has only outside the system directories.

    A trial lacks the user's other directories. Appending `SYSTEM_PATH` would add programs that the user cannot run.
    """
    directories = set(map(os.path.realpath, search_path.split(":")))
    system_directories = dict.fromkeys(map(os.path.realpath, SYSTEM_PATH.split(":")))
    shared_path = ":".join(directories & system_directories.keys())
    return {
        path.name: str(path)
        for directory in reversed(system_directories)
        if directory not in directories
        for path in Path(directory).glob("*")
        if shutil.which(path.name, path=search_path) and not shutil.which(path.name, path=shared_path)
    }


def create_work_directory(work: Path) -> None:
    """Make a new private directory. In a shared temp directory, one that someone else made is an error."""
    if os.path.lexists(work) and work.lstat().st_uid == os.getuid():
        remove_tree(work)
    make_private_directory(work.parent)
    work.mkdir(mode=0o700)
