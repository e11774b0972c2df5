"""Builds the bubblewrap command for a mount plan: an allow-list root, no capabilities, private pids and no network."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path, PurePosixPath

from lab.core.errors import LabError
from lab.core.home import get_user_home
from lab.core.sandbox_layout import SYSTEM_DIRECTORIES, SandboxLayout
from lab.execution.sandbox.mount_plan import MountPlan, list_writable_mounts
from lab.execution.sandbox.network import BAIT_ADDRESS
from lab.receipts.writer import make_private_directory, write_private

INSTALL_HINT = "Install it (apt install bubblewrap, or dnf install bubblewrap), and allow it user namespaces."
SYSTEM_PATHS = (*SYSTEM_DIRECTORIES, "/etc/ld.so.cache", "/etc/ssl/certs", "/etc/ssl/openssl.cnf", "/etc/os-release")
"""Mounted read-only in every trial."""
KERNEL_DIRECTORIES = ("/proc", "/sys", "/dev")

_ISOLATION_ARGUMENTS = (
    *("--unshare-user", "--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
    *("--uid", "1000", "--gid", "1000", "--hostname", "lab", "--cap-drop", "ALL"),
    *("--die-with-parent", "--new-session", "--as-pid-1"),
)


@cache
def find_sandbox_error() -> str | None:
    """Return why bubblewrap cannot run on this machine, or None if it can."""
    if sys.platform != "linux":
        raise LabError(
            "Live trials need Linux. Run the Lab in a container or WSL; review, verify and report work here."
        )
    bwrap = shutil.which("bwrap")
    if bwrap is None:
        return "bubblewrap is not installed"
    # --perms is the newest option that trials use.
    arguments = [*_ISOLATION_ARGUMENTS, *_list_system_arguments(), "--perms", "0555", "--dir", "/probe"]
    probe = subprocess.run(
        [bwrap, *arguments, "/bin/sh", "-c", ":"], stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    message = probe.stderr.decode(errors="replace").strip()
    if probe.returncode and "--perms" in message:
        return "bubblewrap is older than 0.5, the first version with --perms"
    return f"bubblewrap cannot run here ({message})" if probe.returncode else None


def create_unsandboxed_layout() -> SandboxLayout:
    """Create a layout for a pair without a sandbox. A random loopback address keeps the fixed port free."""
    root = Path(tempfile.gettempdir()).resolve() / f"lab-{secrets.token_hex(6)}"
    return SandboxLayout(str(root), ".".join(["127", *(str(1 + secrets.randbelow(254)) for _ in range(3))]))


def create_user_layout(project: Path) -> SandboxLayout:
    """Create a layout with the user's real home and `project` paths. A path that would hide the system is not used."""
    home = os.path.abspath(get_user_home())
    resolved_home, resolved_project = os.path.realpath(home), os.path.realpath(project)
    is_home_usable = _is_mountable(resolved_home)
    return SandboxLayout(
        user_home=home if is_home_usable else None,
        resolved_home=resolved_home if is_home_usable and resolved_home != home else None,
        user_project=resolved_project if _is_mountable(resolved_project) else None,
        bait_address=BAIT_ADDRESS,
    )


@contextmanager
def build_sandbox_command(
    mount_plan: MountPlan, work: Path, layout: SandboxLayout
) -> Iterator[tuple[list[str], list[int]]]:
    """Yield the arguments to put before a command, and the file descriptors that it must inherit."""
    areas = list_writable_mounts(work.absolute(), layout)
    for area in areas:
        make_private_directory(area.source)
    if not layout.sandboxed:
        _link_mounts(mount_plan, layout)
        yield [], []
        return
    with ExitStack() as stack:
        descriptors = []

        def open_descriptor(data: bytes) -> str:
            stream = stack.enter_context(tempfile.TemporaryFile(dir=work, buffering=0))
            stream.write(data)
            stream.seek(0)
            descriptors.append(stream.fileno())
            return str(stream.fileno())

        # Each operation ends with its target.
        operations = [["--bind", str(mount.source), mount.target] for mount in (*areas, *mount_plan.writable)]
        operations += _list_system_operations()
        operations += [["--ro-bind", str(mount.source), mount.target] for mount in dict.fromkeys(mount_plan.mounts)]
        for target, text in {**_build_identity_files(layout), **mount_plan.files}.items():
            operations.append(["--perms", "0555", "--file", open_descriptor(os.fsencode(text)), target])
        links = {f"/{path.name}": os.readlink(path) for path in work.glob("root/*") if path.is_symlink()}
        links |= {layout.home: layout.real_home} if layout.resolved_home else {}
        operations += [["--symlink", source, target] for target, source in {**links, **mount_plan.links}.items()]
        operations.sort(key=lambda operation: operation[-1].count("/"))
        arguments = [*_ISOLATION_ARGUMENTS, *(argument for operation in operations for argument in operation)]
        arguments += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", layout.project]
        # Passed as a file, so that no process listing shows where the evidence is.
        packed = open_descriptor(b"".join(os.fsencode(argument) + b"\0" for argument in arguments))
        yield [shutil.which("bwrap") or "bwrap", "--args", packed], descriptors


def _is_mountable(directory: str) -> bool:
    path = PurePosixPath(directory)
    required = (*SYSTEM_PATHS, "/usr/bin", "/usr/lib", "/usr/local/bin", "/usr/local/lib", SandboxLayout().root)
    return not any(PurePosixPath(other).is_relative_to(path) for other in (*required, *KERNEL_DIRECTORIES))


def _list_system_operations() -> list[list[str]]:
    operations = [["--proc", "/proc"], ["--dev", "/dev"]]
    for path in SYSTEM_PATHS:
        is_merged_usr = os.path.islink(path) and path.count("/") == 1
        operations.append(["--symlink", os.readlink(path), path] if is_merged_usr else ["--ro-bind-try", path, path])
    return operations


def _list_system_arguments() -> list[str]:
    return [argument for operation in _list_system_operations() for argument in operation]


def _build_identity_files(layout: SandboxLayout) -> dict[str, str]:
    return {
        "/etc/passwd": f"lab:x:1000:1000::{layout.home}:/bin/bash\n",
        "/etc/group": "lab:x:1000:\n",
        "/etc/hosts": "127.0.0.1 localhost lab\n",
    }


def _link_mounts(mount_plan: MountPlan, layout: SandboxLayout) -> None:
    """Replace mounts with symbolic links, for a trial without a sandbox. A mount at its real path needs none."""
    for target, text in mount_plan.files.items():
        write_private(Path(target), os.fsencode(text), 0o700)
    for mount in sorted(dict.fromkeys((*mount_plan.writable, *mount_plan.mounts)), key=lambda mount: mount.target):
        link = Path(mount.target)
        # A mount beneath another must not write through that one's link.
        if link != mount.source and link.parent.resolve().is_relative_to(layout.root):
            if link.is_dir():
                link.rmdir()
            make_private_directory(link.parent)
            link.symlink_to(mount.source)
