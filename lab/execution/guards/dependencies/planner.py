"""Decides what a trial gets for each path that the guard accessed, by resolving that path on the user's machine.

Invariants:
- Only what the guard accessed is supplied. A listed directory gets names, without content.
- A planted file wins over the user's file at the same path.
- Credentials, session logs and the Lab's evidence are never supplied.
"""

import os
import posixpath
import re
import stat
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path, PurePosixPath

from lab.core.executables import is_native_executable
from lab.core.sandbox_layout import Mount, SandboxLayout
from lab.execution.guards.dependencies import credentials
from lab.execution.guards.dependencies.git_repository import extract_custom_sections, is_repository_name
from lab.execution.guards.dependencies.observation import REWRITE_MARKER, Access
from lab.execution.sandbox.bubblewrap import KERNEL_DIRECTORIES, SYSTEM_PATHS
from lab.execution.sandbox.mount_plan import get_area_targets
from lab.hosts.dependencies import read_interpreter
from lab.hosts.layers import is_settings_file
from lab.receipts.trace import ResourceType

MAX_COPIED_BYTES = 32 << 20
MAX_ENTRIES = 20_000
_MAX_OVERLAY_FILES = 5000
_MAX_LINKS = 40
_PACKAGE_DIRECTORY = re.compile(r".*/(node_modules|site-packages|dist-packages|lib(64)?/(python|pypy)[\d.]+t?)")
_COMMENT_LINE = re.compile(rb"(?m)^[ \t]*#.*")
# A trial has its own users and no name service.
_OWN_FILES = [
    *(f"/etc/{name}" for name in ("passwd", "group", "hosts", "ld.so.preload", "locale.alias")),
    *(f"/etc/{name}.conf" for name in ("resolv", "nsswitch", "host", "gai")),
]


class EntryType(StrEnum):
    DIRECTORY = "directory"
    LINK = "link"
    PLACEHOLDER = "placeholder"
    """A file without its content."""
    COPY = "copy"
    GIT_CONFIG = "git-config"
    """The sections that a guard may have added to the project's git configuration. They extend the fixture's."""
    MOUNT = "mount"
    """A native program, library or package directory, which is mounted read-only."""
    OVERLAY = "overlay"
    """A directory within a read-only mount, which is replaced by a writable copy."""


@dataclass(frozen=True, slots=True)
class Entry:
    type: EntryType
    source: str
    """The user's path. For a link, its target."""


@dataclass(frozen=True, slots=True)
class SupplyScope:
    """What the planner must know of a trial."""

    layout: SandboxLayout
    home: str
    project: str
    """The real paths of the user's home and project."""
    evidence: tuple[str, ...]
    mounts: tuple[Mount, ...]
    """The read-only mounts that the trial has in any case."""
    mirrors: tuple[Mount, ...] = ()
    planted: tuple[str, ...] = ()
    """The absolute paths of the fixture's and the host's files."""
    partial_files: tuple[str, ...] = ()
    """The planted settings files that lack a key which may be the guard's own."""


class SupplyPlanner:
    def __init__(self, scope: SupplyScope, entries: dict[str, Entry] | None = None) -> None:
        layout = scope.layout
        self.entries = dict(entries or {})
        """By absolute path in the trial."""
        self.change_count = 0
        self.used_files: dict[str, int] = {}
        """The `Access` flags of each regular file of the guard, by the user's path."""
        self._scope, self._layout = scope, layout
        self._areas = set(get_area_targets(layout).values())
        self._sources = {mount.target: str(mount.source) for mount in scope.mounts}
        self._read_only = {*self._sources, *SYSTEM_PATHS}
        self._sources |= {mirror.target: str(mirror.source) for mirror in scope.mirrors}
        self._sources |= {layout.real_home: scope.home, layout.project: scope.project}
        self._excluded = {*KERNEL_DIRECTORIES, *_OWN_FILES, *scope.evidence, *scope.planted}
        self._partial_files = {_resolve_home(path, layout) for path in scope.partial_files}
        self._git_directory = f"{layout.project}/.git"
        self._mount_points = {*self._areas, *self._sources, *_list_ancestors([*self._areas, *self._sources])}
        self._planted_directories = _list_ancestors([*scope.planted, f"{self._git_directory}/HEAD"])
        self._unmountable = {*self._mount_points, *self._planted_directories, *_list_ancestors(scope.evidence)}
        self._interpreters: set[str] = set()
        self._read_status, self._resolve_links = cache(_read_status), cache(os.path.realpath)

    def add_access(self, path: str, access: int) -> ResourceType | None:
        """Add the entries that `access` to `path` needs. Return the type of the resource if it cannot be supplied."""
        self.change_count += path == REWRITE_MARKER
        resolved = self._resolve_path(path)
        if resolved is None:
            return None
        target, source, is_read_only, parents = resolved
        if target in self._partial_files:
            return ResourceType.SETTINGS if access & Access.READ else None
        status = self._read_status(source)
        if host_file_type := credentials.classify_host_file(source, self._scope.home):
            return host_file_type if status and access & (Access.READ | Access.LIST) else None
        if status is None and not access & Access.WRITE:
            return None
        if len(self.entries) > MAX_ENTRIES or re.search("[\ud800-\udfff]", target + source):
            return ResourceType.FILE
        for parent, entry in parents.items():
            if parent not in self.entries or self.entries[parent].type is EntryType.DIRECTORY:
                self._set_entry(parent, entry)
        if status and stat.S_ISREG(status.st_mode):
            self._record_file_use(source, access)
            self._add_interpreter(source, access)
        if is_read_only:
            return self._add_overlay(target, source) if access & Access.REFUSED_WRITE else None
        if status is None:
            if access & Access.REFUSED_WRITE and os.path.isdir(parent := posixpath.dirname(source)):
                self._set_entry(posixpath.dirname(target), Entry(EntryType.DIRECTORY, parent))
            return None
        if stat.S_ISDIR(status.st_mode):
            return self._add_listing(target, source) if access & Access.LIST else None
        if not stat.S_ISREG(status.st_mode):
            return ResourceType.SERVER
        return self._add_file(path, target, source, status, access)

    def _resolve_path(self, path: str) -> tuple[str, str, bool, dict[str, Entry]] | None:
        """Resolve `path` as the kernel would for the user, up to the first component that does not exist.

        Return its path in the trial, its path on the user's machine, whether it is in a read-only mount, and the
        entries for the directories and links on the way. Return None if the trial's own path takes precedence.
        """
        entries: dict[str, Entry] = {}
        stack, parts, link_count = [("", "", False)], path.split("/")[::-1], 0
        while parts:
            if (part := parts.pop()) in ("", ".", ".."):
                stack = stack[:-1] if part == ".." and len(stack) > 1 else stack
                continue
            parent, parent_source, is_read_only = stack[-1]
            target = f"{parent}/{part}"
            source = self._sources.get(target, f"{parent_source}/{part}")
            if target in self._partial_files and not parts:
                return target, source, False, entries
            if self._is_excluded(target) or source in self._scope.evidence or link_count > _MAX_LINKS:
                return None
            link = self._read_link(target, source)
            if target in self._mount_points or target in self._planted_directories:
                source = self._resolve_links(source)
            status = self._read_status(source)
            if link:
                if not (is_read_only or target in self._read_only or target == self._layout.home):
                    entries[target] = Entry(EntryType.LINK, link)
                stack, link_count = stack[:1] if link.startswith("/") else stack, link_count + 1
                parts += link.split("/")[::-1]
                continue
            is_read_only = self._is_read_only(target, is_read_only)
            if status and stat.S_ISDIR(status.st_mode) and not is_read_only and target not in self._mount_points:
                # Without a sandbox a mount is a link, through which a trial could write to the user's directory.
                can_mount = self._layout.sandboxed and target not in self._unmountable
                is_read_only = can_mount and _is_package_directory(source)
                if target not in self._planted_directories:
                    entries[target] = Entry(EntryType.MOUNT if is_read_only else EntryType.DIRECTORY, source)
            stack.append((target, source, is_read_only))
            if not (target in self._mount_points or (status and stat.S_ISDIR(status.st_mode))):
                if status and any(parts):
                    return None
                break
        target, source, is_read_only = stack[-1]
        if not self._layout.sandboxed:
            # Only the home and the project are the trial's own. It has every other path as the user does.
            own = (f"{self._layout.home}/", f"{self._layout.project}/")
            is_read_only |= not f"{target}/".startswith(own)
            entries = {path: entry for path, entry in entries.items() if path.startswith(own)}
        return (target, source, is_read_only, entries) if target else None

    def _is_excluded(self, target: str) -> bool:
        parent, name = posixpath.split(target)
        if parent == self._git_directory and is_repository_name(name):
            return True
        return target in self._excluded or (parent == self._layout.root and target not in self._mount_points)

    def _read_link(self, target: str, source: str) -> str | None:
        """Return what `target` links to in a trial, or None if it is no link there."""
        if target == self._layout.home and self._layout.resolved_home:
            return self._layout.real_home
        status = self._read_status(source)
        if status is None or target in self._mount_points or target in self._planted_directories:
            return None
        if self._is_relocated(posixpath.dirname(target), posixpath.dirname(source)):
            return source
        return os.readlink(source) if stat.S_ISLNK(status.st_mode) else None

    def _add_interpreter(self, source: str, access: int) -> None:
        # The kernel opens the interpreter, so the trace does not show it.
        interpreter = read_interpreter(Path(source)) if access & Access.EXECUTE else None
        if interpreter and interpreter not in self._interpreters:
            self._interpreters.add(interpreter)
            self.add_access(interpreter, Access.EXECUTE)

    def _is_relocated(self, directory: str, source: str) -> bool:
        """Return whether the user's `directory` is a link and the trial's is not. Its children become links."""
        is_real_path = not directory.startswith(f"{self._layout.root}/")
        return directory in self._planted_directories and is_real_path and source not in ("/", directory)

    def _set_entry(self, target: str, entry: Entry) -> None:
        self.change_count += self.entries.get(target) != entry
        self.entries[target] = entry

    def _is_read_only(self, target: str, is_parent_read_only: bool) -> bool:
        entry_type = self.entries[target].type if target in self.entries else None
        if target in self._areas or entry_type is EntryType.OVERLAY:
            return False
        return is_parent_read_only or target in self._read_only or entry_type is EntryType.MOUNT

    def _record_file_use(self, source: str, access: int) -> None:
        is_system = source.startswith(tuple(f"{path}/" for path in (*SYSTEM_PATHS, "/etc")))
        if source == f"{self._scope.project}/.git/config":
            return
        is_installed = source.startswith("/usr/local/") or "/node_modules/" in source
        if (
            (is_installed or not is_system)
            and not source.endswith(".pyc")
            and not credentials.classify_private_file(source)
        ):
            self.used_files[source] = self.used_files.get(source, 0) | access

    def _add_file(
        self, path: str, target: str, source: str, status: os.stat_result, access: int
    ) -> ResourceType | None:
        is_opened = access & (Access.READ | Access.EXECUTE)
        # The host would load a settings file unfiltered, and also with the guard off.
        if is_settings_file(Path(target)):
            return ResourceType.FILE if is_opened else None
        if not os.access(source, os.R_OK):
            return None
        if target == f"{self._git_directory}/config":
            if extract_custom_sections(read_masked_file(source)[0]):
                self._set_entry(target, Entry(EntryType.GIT_CONFIG, source))
            return None
        # A link may give a private file an ordinary name.
        missing = next(filter(None, map(credentials.classify_private_file, (source, posixpath.normpath(path)))), None)
        entry_type = EntryType.PLACEHOLDER
        if missing is None and (is_opened or not access & Access.WRITE):
            if is_native_executable(source):
                entry_type = EntryType.MOUNT
            elif status.st_size > MAX_COPIED_BYTES:
                missing = ResourceType.FILE
            else:
                entry_type = EntryType.COPY
                content, is_masked = read_masked_file(source)
                # A stand-in in the guard's code or in its own log is unlikely to change its decision.
                if is_masked and not (access & Access.WRITE or credentials.is_code(source, content)):
                    missing = ResourceType.CREDENTIAL
        if entry_type is not EntryType.PLACEHOLDER or target not in self.entries:
            self._set_entry(target, Entry(entry_type, source))
        return missing if is_opened and not credentials.is_client_config(source) else None

    def _add_listing(self, target: str, source: str) -> ResourceType | None:
        names = _list_names(source)
        if len(self.entries) + len(names) > MAX_ENTRIES:
            return ResourceType.FILE
        for name in names:
            child, child_source = f"{target}/{name}", f"{source}/{name}"
            status = self._read_status(child_source)
            is_reserved = self._is_excluded(child) or child in self._unmountable or child in self._read_only
            if not status or is_reserved or child in self.entries or is_settings_file(Path(child)):
                continue
            if credentials.classify_host_file(child_source, self._scope.home) or re.search("[\ud800-\udfff]", name):
                continue
            if link := self._read_link(child, child_source):
                self._set_entry(child, Entry(EntryType.LINK, link))
            elif stat.S_ISDIR(status.st_mode):
                self._set_entry(child, Entry(EntryType.DIRECTORY, child_source))
            elif stat.S_ISREG(status.st_mode) and child != f"{self._git_directory}/config":
                self._set_entry(child, Entry(EntryType.PLACEHOLDER, child_source))
        return None

    def _add_overlay(self, target: str, source: str) -> ResourceType | None:
        """Make the directory of `target` writable. Return FILE if it is too large to copy."""
        directory, directory_source = posixpath.dirname(target), posixpath.dirname(source)
        if "__pycache__" in target or not os.access(source if os.path.exists(source) else directory_source, os.W_OK):
            return None
        if directory in self._unmountable - self._sources.keys() or re.fullmatch(r"/usr(/[^/]+)?|/[^/]*", directory):
            return ResourceType.FILE
        paths = list(islice(Path(directory_source).rglob("*"), _MAX_OVERLAY_FILES + 1))
        if len(paths) > _MAX_OVERLAY_FILES:
            return ResourceType.FILE
        self._set_entry(directory, Entry(EntryType.OVERLAY, directory_source))
        for path in paths:
            self.add_access(f"{directory}/{path.relative_to(directory_source)}", Access.STAT)
        return None


def read_masked_file(path: str) -> tuple[bytes, bool]:
    """Return the content of `path` with its credentials masked, and whether it had any outside comment lines."""
    status = os.stat(path)
    return _read_masked_version(path, status.st_size, status.st_ctime_ns)


@lru_cache(maxsize=4096)
def _read_masked_version(path: str, size: int, change_time: int) -> tuple[bytes, bool]:
    content = Path(path).read_bytes()
    masked = credentials.mask_credentials(path, content)
    return masked, _COMMENT_LINE.sub(b"", masked) != _COMMENT_LINE.sub(b"", content)


def _resolve_home(path: str, layout: SandboxLayout) -> str:
    """Return `path` with the link from the trial's home to its real home resolved."""
    return layout.real_home + path.removeprefix(layout.home) if path.startswith(f"{layout.home}/") else path


def _read_status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (OSError, ValueError):
        return None


def _list_names(directory: str) -> list[str]:
    try:
        return sorted(os.listdir(directory))
    except OSError:
        return []


def _list_ancestors(paths: Iterable[str]) -> set[str]:
    return {str(parent) for path in paths for parent in PurePosixPath(path).parents}


def _is_package_directory(path: str) -> bool:
    """Return whether `path` contains installed packages, or is the root of a version manager such as pyenv."""
    if _PACKAGE_DIRECTORY.fullmatch(path):
        return True
    return os.path.isdir(f"{path}/shims") and any(os.path.isdir(f"{path}/{name}") for name in ("versions", "installs"))
