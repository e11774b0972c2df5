"""Finds a host that is distributed through npm, as a native binary or as a package for Node."""

import os
import platform
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lab.core.errors import LabError
from lab.core.executables import is_native_executable
from lab.core.sandbox_layout import Mount, SandboxLayout
from lab.hosts.adapter import HostInstallation, require_executable
from lab.hosts.dependencies import Program, find_node_modules, read_manifest, resolve_program

_ARCHITECTURE = "arm64" if platform.machine() == "aarch64" else "x64"


@dataclass(frozen=True, slots=True)
class NpmPackageSpec:
    title: str
    program: str
    package: str
    binaries: tuple[str, ...] = ()
    """Globs for the native binary in the npm package, or in its package for this platform."""
    sibling_files: tuple[str, ...] = ()
    """Globs for the files that the binary needs, relative to its directory."""
    unused_parts: tuple[str, ...] = ()
    """Large parts of the npm package that a headless run never opens."""

    @property
    def install_command(self) -> str:
        return f"npm install -g {self.package}"


def find_installation(spec: NpmPackageSpec, path: Path | None, layout: SandboxLayout) -> HostInstallation:
    executable = require_executable(path) if path else _find_on_path(spec)
    file = executable.resolve()
    package = _find_enclosing_package(spec, file) or _find_launched_package(spec, file)
    if package is None:
        program = resolve_program(executable)
        file = program.file
        package = _find_enclosing_package(spec, file)
        if package is None and not is_native_executable(file):
            return _describe_script(program)
    if package is None or is_native_executable(file):
        return _describe_native_binary(spec, file, package, layout)
    # The launcher would only start this binary, and is a stub where npm ran no install scripts.
    for directory in filter(None, (_find_dependency(package, f"{spec.package}-linux-{_ARCHITECTURE}"), package)):
        for binary in (found for glob in spec.binaries for found in sorted(directory.glob(glob))):
            if is_native_executable(binary):
                return _describe_native_binary(spec, binary.resolve(), package, layout)
    return _describe_node_package(spec, package, layout)


def prepend_to_path(directories: tuple[str, ...], command: tuple[str, ...]) -> tuple[str, ...]:
    """Return `command` with `directories` prepended to its PATH."""
    return ("sh", "-c", 'PATH="$0:$PATH" exec "$@"', ":".join(directories), *command) if directories else command


def _describe_script(script: Program) -> HostInstallation:
    """Describe a wrapper `script` of the user's, together with each program that it names by an absolute path."""
    words = re.findall(r"""(?<![^\s"'=])/[^\s"';]+""", script.file.read_text(errors="replace"))
    paths = [Path(word) for word in dict.fromkeys(words) if os.path.isfile(word) and os.access(word, os.X_OK)]
    mounts, directories = list(script.mounts), list(script.path)
    for path in paths:
        program = resolve_program(path)
        mounts += program.mounts
        directories += program.path
        if program.mounts and not any(path.is_relative_to(mount.target) for mount in program.mounts):
            mounts.append(Mount(program.file, str(path)))
    command = prepend_to_path(tuple(dict.fromkeys(directories)), (str(script.file),))
    return HostInstallation(script.file, command, tuple(dict.fromkeys(mounts)))


def _find_on_path(spec: NpmPackageSpec) -> Path:
    found = shutil.which(spec.program)
    if not found:
        raise LabError(
            f"{spec.title} is not installed: there is no '{spec.program}' on PATH. "
            f"Name it with --host-path, or run: {spec.install_command}"
        )
    return Path(found)


def _find_enclosing_package(spec: NpmPackageSpec, file: Path) -> Path | None:
    """Return the host's package, or its platform package, if it contains `file`."""
    return next(
        (parent for parent in file.parents if str(read_manifest(parent).get("name")).startswith(spec.package)), None
    )


def _find_launched_package(spec: NpmPackageSpec, script: Path) -> Path | None:
    """Return the package that `script` starts, if it is a launcher of the kind that pnpm writes."""
    with script.open(errors="replace") as stream:
        found = re.search(rf'"\$basedir/([^"\n]*{re.escape(spec.package)})/', stream.read(1 << 16))
    return (script.parent / found[1]).resolve() if found else None


def _find_dependency(package: Path, name: str) -> Path | None:
    modules = find_node_modules(name, package)
    return modules and (modules / name).resolve()


def _read_version(package: Path | None) -> str | None:
    version = read_manifest(package).get("version") if package else None
    return version.removesuffix(f"-linux-{_ARCHITECTURE}") if isinstance(version, str) else None


def _describe_native_binary(
    spec: NpmPackageSpec, binary: Path, package: Path | None, layout: SandboxLayout
) -> HostInstallation:
    target = f"{layout.host}/bin/{spec.program}"
    mounts = [Mount(binary, target)]
    for glob in spec.sibling_files:
        for found in sorted(binary.parent.glob(glob)):
            mount_target = os.path.normpath(f"{layout.host}/bin/{found.relative_to(binary.parent)}")
            mounts.append(Mount(found.resolve(), mount_target))
    return HostInstallation(binary, (target,), tuple(mounts), _read_version(package))


def _describe_node_package(spec: NpmPackageSpec, package: Path, layout: SandboxLayout) -> HostInstallation:
    manifest = read_manifest(package)
    programs = manifest.get("bin")
    entry = programs.get(spec.program) if isinstance(programs, dict) else programs
    scripts = [*(package / entry).parent.glob("*js")] if isinstance(entry, str) else []
    if not scripts or f"{spec.package}-linux-{_ARCHITECTURE}" in manifest.get("optionalDependencies", ()):
        raise LabError(
            f"{package} contains no {spec.title} for this machine. "
            f"Install it with its optional packages: {spec.install_command} --include=optional"
        )
    modules = f"{layout.host}/node_modules"
    parts = sorted(part for part in package.iterdir() if part.name not in spec.unused_parts)
    mounts = [Mount(part.resolve(), f"{modules}/{spec.package}/{part.name}") for part in parts]
    mounts += [Mount(directory, f"{modules}/{name}") for name, directory in _find_hoisted_packages(package).items()]
    node, runtime = _mount_node(_select_node(spec, package, str(manifest.get("engines", {}).get("node", ""))), layout)
    command = (node, f"{modules}/{spec.package}/{entry}")
    # The entry point may be a few lines that load the bundle beside it.
    bundle = max(scripts, key=lambda script: script.stat().st_size)
    return HostInstallation(bundle, command, (*mounts, *runtime), _read_version(package))


def _mount_node(node: Path, layout: SandboxLayout) -> tuple[str, tuple[Mount, ...]]:
    """Return the trial path and mounts of `node`. A self-contained Node is moved, to keep its path out of logs."""
    program = resolve_program(node)
    mounts, prefix = program.mounts, program.file.parent.parent
    if not mounts or not all(Path(mount.target).is_relative_to(prefix) for mount in mounts):
        return str(program.file), mounts

    def get_trial_path(path: Path) -> str:
        return str(Path(layout.host, "node", path.relative_to(prefix)))

    return get_trial_path(program.file), tuple(
        Mount(mount.source, get_trial_path(Path(mount.target))) for mount in mounts
    )


def _find_hoisted_packages(package: Path) -> dict[str, Path]:
    """Find the transitive dependencies of `package` that are outside its directory."""
    found: dict[str, Path] = {}
    queue = [package]
    for directory in queue:
        for name in read_manifest(directory).get("dependencies", ()):
            if (dependency := _find_dependency(directory, name)) and dependency not in queue:
                if not any(dependency.is_relative_to(visited) for visited in queue):
                    found.setdefault(name, dependency)
                queue.append(dependency)
    return found


def _select_node(spec: NpmPackageSpec, package: Path, engines: str) -> Path:
    minimum = _parse_version(engines)
    rejected = []
    for node in dict.fromkeys(_iter_node_executables(package)):
        try:
            version = subprocess.check_output([node, "--version"], stderr=subprocess.DEVNULL, text=True, timeout=30)
        except (OSError, subprocess.SubprocessError):
            continue
        if version.startswith("v") and _parse_version(version) >= minimum:
            return node
        rejected.append(f"{node} is {version.strip()}")
    expected = ".".join(map(str, minimum))
    raise LabError(
        f"{spec.title} needs Node {expected or 'LTS'} or later, and {', '.join(rejected) or 'none is on PATH'}. "
        f"Put one on PATH, for example with: nvm install {minimum[0] if minimum else '--lts'}"
    )


def _iter_node_executables(package: Path) -> Iterator[Path]:
    """Yield each Node on PATH, then the one whose global installation contains `package`, as under nvm."""
    bundled_directories = [f"{parent.parent}/bin" for parent in package.parents if parent.name == "lib"]
    for directory in (*os.get_exec_path(), *bundled_directories):
        if found := shutil.which("node", path=directory):
            yield Path(found)


def _parse_version(version: str) -> tuple[int, ...]:
    found = re.search(r"\d+(\.\d+)*", version)
    return tuple(map(int, found[0].split("."))) if found else ()
