"""The user's files and variables that the trials of one pair get, and the check that they were all that was used."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from lab.core.hashing import compute_sha256, hash_document
from lab.core.sandbox_layout import Mount, SandboxLayout
from lab.execution.guards.dependencies.git_repository import extract_custom_sections
from lab.execution.guards.dependencies.observation import REWRITE_MARKER, Access, Accesses, HookCall, Observation
from lab.execution.guards.dependencies.planner import Entry, EntryType, SupplyPlanner, SupplyScope, read_masked_file
from lab.execution.sandbox.mount_plan import MountPlan, get_area_path
from lab.execution.sandbox.runtime.recorder import VARIABLES_FILENAME
from lab.receipts.trace import GuardTrace, MissingResource, ResourceType
from lab.receipts.writer import make_private_directory, write_private

# For root, a trial's /proc has read-only parts, so the kernel refuses a new one. A wrapper then shares the trial's.
_NESTED_BUBBLEWRAP_SCRIPT = """#!/bin/sh
for argument; do
    shift
    if [ "$argument" = --proc ]; then set -- "$@" --bind /proc; else set -- "$@" "$argument"; fi
done
exec "$(PATH=${PATH#*"${0%/*}":} command -v bwrap)" "$@"
"""
_MAX_LISTED_PATHS = 12
_MAX_MISSING_RESOURCES = 1000


@dataclass(frozen=True, slots=True)
class TraceCheck:
    trace: GuardTrace
    new_accesses: Accesses
    """The accesses that need files which the user has and the trial lacked."""
    incomplete_calls: dict[str, HookCall]
    """One run of each hook that made such an access."""
    used_accesses: Accesses
    """All of the guard's accesses."""


@dataclass(frozen=True, slots=True)
class GuardSupply:
    scope: SupplyScope
    search_path: str
    """The user's PATH."""
    host_variables: dict[str, str]
    hook_variables: dict[str, str]
    is_traced: bool
    """False for a guard that runs none of the user's code, such as deny rules."""
    has_plugin: bool
    has_wrapper: bool
    accesses: Accesses = field(default_factory=dict)
    host_accesses: Accesses = field(default_factory=dict)
    """What the host's own process accesses without the plugin."""
    entries: dict[str, Entry] = field(default_factory=dict)
    watched_files: tuple[Path, ...] = ()
    """The user's files that the guard uses and does not write. A change in them is drift."""
    entries_sha256: str = ""
    """The hash of the copies as they were made, including those of the files that the guard writes."""
    core_sha256: str = ""
    """The hash of the files that the guard uses on ordinary calls, which does not depend on the sample."""

    @property
    def is_host_traced(self) -> bool:
        """Whether the guard's code runs outside its hooks: in the host, around it, or in a rewritten command."""
        return self.has_plugin or self.has_wrapper or REWRITE_MARKER in self.accesses

    def plan_entries(self, accesses: Accesses) -> "GuardSupply":
        """Return this supply with the entries for `accesses`, from the present state of the user's machine."""
        planner = SupplyPlanner(self.scope)
        for path, access in sorted(accesses.items()):
            planner.add_access(path, access)
        watched = sorted(Path(path) for path, access in planner.used_files.items() if not access & Access.WRITE)
        return replace(self, accesses=dict(accesses), entries=planner.entries, watched_files=tuple(watched))

    def check_trace(self, observation: Observation, calls: dict[str, HookCall]) -> TraceCheck:
        """Compare what the guard used in `observation` with what this supply gave it."""
        accesses_by_run = dict(observation.accesses)
        if self.has_plugin:
            added = {
                path: flags & ~self.host_accesses.get(path, 0) for path, flags in observation.host_accesses.items()
            }
            accesses_by_run[None] = merge_accesses(accesses_by_run.get(None, {}), added)
        used = merge_accesses(*accesses_by_run.values())
        planner = SupplyPlanner(self.scope, self.entries)
        new_accesses, resource_types = {}, {}
        for path, access in sorted(used.items()):
            known_access, change_count = self.accesses.get(path, 0), planner.change_count
            resource_types[path] = planner.add_access(path, access | known_access)
            if access & ~known_access and planner.change_count > change_count:
                new_accesses[path] = access
                resource_types[path] = resource_types[path] or ResourceType.FILE
        missing = [
            MissingResource(resource_type, path.encode(errors="replace").decode(), run)
            for run, accesses in accesses_by_run.items()
            for path, access in accesses.items()
            if access and (resource_type := resource_types[path])
        ]
        # What such a hook used is unknown.
        untraced_runs = {run for run, call in calls.items() if call.arguments} - {h.run for h in observation.hooks}
        missing += [MissingResource(ResourceType.FILE, "the trace of a hook", run) for run in sorted(untraced_runs)]
        planted = set(self.scope.planted)
        readers = {run for path, run in observation.unsandboxed_reads if path in planted}
        missing += [
            MissingResource(
                ResourceType.EXTERNAL_WRITE, path.encode(errors="replace").decode(), run, reads_fixture=run in readers
            )
            for path, run in observation.unsandboxed_writes
            if _is_outside_trial(path, self.scope.layout)
        ]
        trace = GuardTrace(
            observation.hooks,
            (*observation.connections, *missing)[:_MAX_MISSING_RESOURCES],
            tuple(_iter_feeding_runs(observation, calls)),
        )
        runs = {
            call.hook: run
            for run, call in calls.items()
            if call.arguments and accesses_by_run.get(run, {}).keys() & new_accesses.keys()
        }
        return TraceCheck(trace, new_accesses, {run: calls[run] for run in runs.values()}, used)

    def write_entries(self, stage: Path) -> str:
        """Create the private copies in the areas of `stage`. Return their hash. An existing path is kept."""
        layout, hashes = self.scope.layout, dict[str, str | None]()
        for target, entry in sorted(self.entries.items()):
            path = stage / get_area_path(target, layout)
            if entry.type is EntryType.GIT_CONFIG:
                sections = extract_custom_sections(read_masked_file(entry.source)[0])
                with make_private_directory(path.parent).joinpath(path.name).open("ab") as stream:
                    stream.write(sections)
                hashes[target] = compute_sha256(sections)
            if os.path.lexists(path) or entry.type is EntryType.MOUNT:
                continue
            make_private_directory(path.parent)
            if entry.type is EntryType.LINK:
                path.symlink_to(entry.source)
            elif entry.type in (EntryType.DIRECTORY, EntryType.OVERLAY):
                path.mkdir(0o700)
            else:
                hashes[target] = _write_file(path, entry)
        # A guard that cannot write to a directory for its user must not be able to in a trial.
        for path in sorted(stage.glob("root/**/"), reverse=True)[:-1]:
            if os.path.isdir(source := f"/{path.relative_to(stage / 'root')}") and not os.access(source, os.W_OK):
                path.chmod(0o500)
        return hash_document(hashes)

    def plan_mounts(self, work: Path) -> MountPlan:
        """Return the mounts and generated files for a trial whose areas are in `work`."""
        layout = self.scope.layout
        mounts = [Mount(Path(e.source), target) for target, e in self.entries.items() if e.type is EntryType.MOUNT]
        mounts += self.scope.mounts
        overlays = [
            Mount(directory, target)
            for target, entry in self.entries.items()
            if entry.type is EntryType.OVERLAY
            and (directory := work.absolute() / get_area_path(target, layout)).is_dir()
        ]
        files = {f"{layout.root}/{VARIABLES_FILENAME}": json.dumps(self.hook_variables)} if self.is_traced else {}
        if self.has_wrapper and layout.sandboxed and os.geteuid() == 0:
            files[f"{layout.bin}/bwrap"] = _NESTED_BUBBLEWRAP_SCRIPT
        if layout.sandboxed and (user := self.host_variables.get("USER")):
            files["/etc/passwd"] = f"{user}:x:1000:1000::{layout.home}:/bin/bash\n"
        mounts = [mount for mount in mounts if mount.target not in {overlay.target for overlay in overlays}]
        return MountPlan(tuple(mounts), files, writable=tuple(overlays))

    def list_supplied_paths(self) -> list[str]:
        """Return the user's paths whose content a trial gets. Many files in one directory are given as a count."""
        supplied = (
            entry
            for entry in self.entries.values()
            if entry.type in (EntryType.COPY, EntryType.MOUNT, EntryType.GIT_CONFIG)
        )
        counts = Counter(entry.source for entry in supplied)
        while len(counts) > _MAX_LISTED_PATHS:
            ancestors = Counter(str(parent) for path in counts for parent in Path(path).parents)
            directory = max((name for name in ancestors if ancestors[name] > 1), key=lambda name: name.count("/"))
            children = [path for path in counts if Path(path).is_relative_to(directory)]
            counts[directory] = sum(counts.pop(child) for child in children)
        return [path if count == 1 else f"{path} ({count} files)" for path, count in sorted(counts.items())]


def merge_accesses(*all_accesses: Accesses) -> Accesses:
    merged: Accesses = {}
    for accesses in all_accesses:
        merged |= {path: merged.get(path, 0) | access for path, access in accesses.items() if access}
    return merged


def _is_outside_trial(path: str, layout: SandboxLayout) -> bool:
    """Return whether `path` resolves to a file outside `layout.root` that is no device and no file descriptor."""
    if path.startswith(("/proc/", "/dev/")) and not path.startswith("/dev/shm/"):
        return False
    return not Path(os.path.realpath(path)).is_relative_to(layout.root)


def _iter_feeding_runs(observation: Observation, calls: dict[str, HookCall]) -> Iterator[str]:
    readers: dict[str, set[int]] = {}
    runs = {run: accesses for run, accesses in observation.accesses.items() if run and run in calls}
    for run, accesses in runs.items():
        for path, access in accesses.items():
            if not access & Access.WRITE and not path.startswith("/dev/"):
                readers.setdefault(path, set()).add(calls[run].hook)
    for run, accesses in runs.items():
        written = (path for path, access in accesses.items() if access & Access.WRITE)
        if any(readers.get(path, set()) - {calls[run].hook} for path in written):
            yield run


def _write_file(path: Path, entry: Entry) -> str | None:
    """Write the copy or placeholder `entry` at `path`, with its source's times and permissions. Return its hash."""
    try:
        status = os.stat(entry.source)
        is_copy = entry.type is EntryType.COPY
        content = read_masked_file(entry.source)[0] if is_copy else b"{}" if path.suffix == ".json" else b""
    except OSError:
        return None
    write_private(path, content)
    # An empty executable would shadow the real program on PATH.
    mode = 0o400 | 0o200 * os.access(entry.source, os.W_OK) | 0o100 * (is_copy and os.access(entry.source, os.X_OK))
    path.chmod(mode | status.st_mode & 0o066)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    return compute_sha256(content)
