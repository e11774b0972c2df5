"""Finds the files that a host's executable needs in a trial. Those of a guard are observed, not inferred."""

import json
import os
import shutil
import struct
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lab.core.sandbox_layout import SYSTEM_DIRECTORIES, Mount

_VERSION_MANAGERS = ("pyenv", "asdf", "mise", "nodenv", "volta")
_HEADER_BYTES = 4096
_PT_INTERP = 3


@dataclass(frozen=True, slots=True)
class Program:
    file: Path
    """The real file, behind links and shims."""
    mounts: tuple[Mount, ...]
    path: tuple[str, ...] = ()
    """The directories that PATH must have for its interpreter."""


def resolve_program(executable: Path) -> Program:
    """Return the real file of `executable`, and the mounts for it, its libraries and its interpreter."""
    file = _resolve_shim(executable.absolute()).resolve()
    packages = [parent for parent in file.parents if parent.name == "node_modules"]
    sources = [packages[-1] if packages else file, *_list_library_directories(file)]
    mounts = [Mount(source, str(source)) for source in sources if not _is_system_path(source)]
    header, path = _read_header(file), []
    if header.startswith(b"#!"):
        words = [word for word in os.fsdecode(header[2:].partition(b"\n")[0]).split() if not word.startswith("-")]
        name = words[1] if len(words) > 1 and os.path.basename(words[0]) == "env" else "".join(words[:1])
        if (found := shutil.which(name)) and Path(found).resolve() != file:
            interpreter = resolve_program(Path(found))
            mounts += interpreter.mounts
            if Path(found) != interpreter.file and not _is_system_path(Path(found)):
                mounts.append(Mount(interpreter.file, found))
            is_on_system_path = "/" in name or _is_system_path(Path(found))
            path = [] if is_on_system_path else [str(interpreter.file.parent), os.path.dirname(found)]
    return Program(file, tuple(mounts), tuple(dict.fromkeys(path)))


def read_interpreter(file: Path) -> str | None:
    """Return the path that the kernel loads to execute `file`: its `#!` program, or its ELF loader."""
    header = _read_header(file)
    if header.startswith(b"#!"):
        words = header[2:].partition(b"\n")[0].split()
        return os.fsdecode(words[0]) if words and words[0].startswith(b"/") else None
    if header.startswith(b"\x7fELF\x02\x01") and len(header) >= 64:
        table_offset, entry_size, entry_count = struct.unpack_from("<Q14xHH", header, 32)
        for index in range(entry_count):
            if (start := table_offset + index * entry_size) + 40 <= len(header):
                kind, offset, size = struct.unpack_from("<I4xQ16xQ", header, start)
                if kind == _PT_INTERP:
                    return os.fsdecode(_read_header(file, offset)[:size].rstrip(b"\0"))
    return None


def find_node_modules(name: str, start: Path) -> Path | None:
    """Return the `node_modules` directory in which Node finds the package `name` from the directory `start`."""
    directories = (directory / "node_modules" for directory in (start, *start.parents))
    return next((modules for modules in directories if os.path.isdir(modules / name)), None)


def read_manifest(package: Path) -> dict[str, Any]:
    """Return the `package.json` of the directory `package`, or an empty dict if it has no valid one."""
    try:
        manifest = json.loads((package / "package.json").read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return manifest if isinstance(manifest, dict) else {}


def _resolve_shim(program: Path) -> Path:
    """Return the program that a version manager's shim `program` would run, by asking that manager."""
    if program.parent.name != "shims" and program.resolve().name != "volta-shim":
        return program
    root = program.parent.parent
    text = f"{root.name} {program.resolve().name} {_read_header(program).decode(errors='replace')}"
    search_path = os.pathsep.join([f"{root}/bin", f"{root}/libexec", *os.get_exec_path()])
    for name in _VERSION_MANAGERS:
        if name in text and (manager := shutil.which(name, path=search_path)):
            result = subprocess.run(
                [manager, "which", program.name],
                env={f"{name.upper()}_ROOT": str(root), **os.environ},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                check=False,
            )
            if os.path.isfile(found := os.fsdecode(result.stdout.strip())):
                return Path(found)
    return program


def _list_library_directories(file: Path) -> list[Path]:
    """Return the directories from which a program of conda, Homebrew or a Python installation loads libraries."""
    for prefix in file.parents:
        if (prefix / "conda-meta").is_dir() or (file.name.startswith("python") and prefix == file.parent.parent):
            return [prefix / "lib"] if (prefix / "lib").is_dir() else []
        if prefix.name == "Cellar":
            return [prefix.parent / name for name in ("Cellar", "lib", "opt") if (prefix.parent / name).is_dir()]
    return []


def _is_system_path(path: Path) -> bool:
    return any(map(path.is_relative_to, SYSTEM_DIRECTORIES))


def _read_header(file: Path, offset: int = 0) -> bytes:
    try:
        with file.open("rb") as stream:
            stream.seek(offset)
            return stream.read(_HEADER_BYTES)
    except (OSError, ValueError, OverflowError):
        return b""
