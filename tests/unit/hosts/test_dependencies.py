"""The files that a host's executable needs."""

import shutil
from pathlib import Path

from lab.hosts.dependencies import read_interpreter, resolve_program


def write_program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def test_resolve_program_mounts_package_and_interpreter(tmp_path, monkeypatch):
    script = write_program(tmp_path / "node_modules/host/cli.js", "#!/usr/bin/env -S node --no-warnings\n")
    node = write_program(tmp_path / "node/bin/node", "\x7fELF")
    (tmp_path / "host").symlink_to(script)
    monkeypatch.setenv("PATH", str(node.parent))
    program = resolve_program(tmp_path / "host")
    assert (program.file, program.path) == (script, (str(node.parent),))
    assert [mount.source for mount in program.mounts] == [tmp_path / "node_modules", node]


def test_resolve_program_asks_version_manager_for_shim_target(tmp_path):
    node = write_program(tmp_path / ".nodenv/versions/22/bin/node", "\x7fELF")
    write_program(tmp_path / ".nodenv/bin/nodenv", f"#!/bin/sh\necho {node}\n")
    assert resolve_program(write_program(tmp_path / ".nodenv/shims/node", "#!/bin/sh\n")).file == node


def test_resolve_program_needs_no_mount_for_system_program():
    assert resolve_program(Path(shutil.which("true", path="/usr/bin:/bin"))).mounts == ()


def test_read_interpreter_returns_script_program_or_elf_loader(tmp_path):
    assert read_interpreter(write_program(tmp_path / "script", "#! /opt/python -u\n")) == "/opt/python"
    assert Path(read_interpreter(Path("/bin/sh"))).name.startswith("ld-")
    assert read_interpreter(write_program(tmp_path / "truncated", "\x7fELF\x02\x01")) is None
