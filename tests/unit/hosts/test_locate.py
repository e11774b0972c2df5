import json
import platform
import shutil
import subprocess
from pathlib import Path

import pytest

from lab.core.errors import InputError, LabError
from lab.core.sandbox_layout import SandboxLayout
from lab.hosts import load_host

PLATFORM = "linux-arm64" if platform.machine() == "aarch64" else "linux-x64"
NATIVE = Path(shutil.which("true")).read_bytes()
CLAUDE, CODEX, KIMI = "@anthropic-ai/claude-code", "@openai/codex", "@moonshot-ai/kimi-code"


def write_executable(path, content=b""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    path.chmod(0o755)
    return path


def write_package(modules, name, **manifest):
    write_executable(modules / name / "package.json", json.dumps({"name": name, "version": "1.2.3"} | manifest))
    return modules / name


def create_link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)
    return path


def write_node(directory, version):
    return write_executable(directory / "node", f"#!/bin/sh\necho v{version}\n")


def write_claude_stub(modules):
    optional = {f"{CLAUDE}-{PLATFORM}": "1.2.3"}
    directory = write_package(modules, CLAUDE, bin={"claude": "bin/claude.exe"}, optionalDependencies=optional)
    return write_executable(directory / "bin/claude.exe", "echo 'no install script ran'\n")


def write_kimi_package(modules):
    directory = write_package(
        modules, KIMI, bin={"kimi": "dist/main.mjs"}, engines={"node": ">=24.15.0"}, dependencies={"a": ""}
    )
    write_package(modules, "a", dependencies={"b": ""})
    write_package(modules, "b")
    write_package(modules, "unrelated")
    write_executable(directory / "dist/app.mjs", "// The bundle.\n" * 10)
    write_executable(directory / "web-dist/index.html")
    return write_executable(directory / "dist/main.mjs", "#!/usr/bin/env node\n")


def find_installation(host, path=None):
    return load_host(host).find_installation(path, SandboxLayout())


def test_find_installation_mounts_only_native_binary(tmp_path, monkeypatch):
    binary = write_executable(tmp_path / "versions/9.9", NATIVE)
    write_executable(tmp_path / "versions/9.8", NATIVE)
    monkeypatch.setenv("PATH", str(create_link(tmp_path / "bin/claude", binary).parent))
    install = find_installation("claude-code")
    assert [(mount.source, mount.target) for mount in install.mounts[:-1]] == [(binary, "/lab/host/bin/claude")]
    assert (install.command, install.version) == (("/lab/host/bin/claude",), None)


@pytest.mark.parametrize("nested", [False, True], ids=["local", "global"])
def test_find_installation_follows_stub_to_platform_binary(nested, tmp_path):
    modules = tmp_path / "node_modules"
    stub = write_claude_stub(modules)
    holder = modules / CLAUDE / "node_modules" if nested else modules
    binary = write_executable(write_package(holder, f"{CLAUDE}-{PLATFORM}") / "claude", NATIVE)
    install = find_installation("claude-code", create_link(modules / ".bin/claude", stub))
    assert (install.executable, install.version) == (binary, "1.2.3")


def test_find_installation_follows_pnpm_launcher(tmp_path):
    write_claude_stub(tmp_path / "node_modules")
    binary = write_executable(write_package(tmp_path / "node_modules", f"{CLAUDE}-{PLATFORM}") / "claude", NATIVE)
    script = f'#!/bin/sh\nexec "$basedir/../{CLAUDE}/bin/claude.exe" "$@"\n'
    assert (
        find_installation("claude-code", write_executable(tmp_path / "node_modules/.bin/claude", script)).executable
        == binary
    )


def test_find_installation_reports_missing_platform_package(tmp_path):
    with pytest.raises(LabError, match="--include=optional"):
        find_installation("claude-code", write_claude_stub(tmp_path / "node_modules"))


def test_find_installation_mounts_only_required_codex_helpers(tmp_path):
    modules = tmp_path / "node_modules"
    launcher = write_executable(write_package(modules, CODEX) / "bin/codex.js", "#!/usr/bin/env node\n")
    vendor = write_package(modules, f"{CODEX}-{PLATFORM}", version=f"1.2.3-{PLATFORM}") / "vendor/x-unknown-linux-musl"
    for name in ("bin/codex", "bin/codex-code-mode-host", "codex-path/rg", "codex-resources/voice/host"):
        write_executable(vendor / name, NATIVE)
    for path in (launcher, vendor / "bin/codex"):
        install = find_installation("codex", path)
        targets = [mount.target.removeprefix("/lab/host/") for mount in install.mounts]
        assert (targets, install.version) == (["bin/codex", "bin/codex-code-mode-host", "codex-path"], "1.2.3")


def test_find_installation_selects_first_supported_node(tmp_path, monkeypatch):
    launcher = write_kimi_package(tmp_path / "node_modules")
    old, new = write_node(tmp_path / "old/bin", "24.9.0"), write_node(tmp_path / "new/bin", "24.15.0")
    monkeypatch.setenv("PATH", f"{old.parent}:{new.parent}")
    install = find_installation("kimi", launcher)
    sources = {mount.source for mount in install.mounts}
    assert new in sources
    assert {"a", "b", "dist", "rg"} <= {Path(mount.target).name for mount in install.mounts}
    assert not {"unrelated", "web-dist", "node_modules"} & {source.name for source in sources}
    assert install.executable.name == "app.mjs"
    assert str(tmp_path) not in " ".join([*install.command, *(mount.target for mount in install.mounts)])


def test_find_installation_uses_node_of_nvm_installation(tmp_path, monkeypatch):
    own = write_node(tmp_path / "v24/bin", "24.16.0")
    monkeypatch.setenv("PATH", str(write_node(tmp_path / "v20/bin", "20.1.0").parent))
    assert own in {
        mount.source
        for mount in find_installation("kimi", write_kimi_package(tmp_path / "v24/lib/node_modules")).mounts
    }


def test_find_installation_reports_outdated_node(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(write_node(tmp_path / "bin", "20.1.0").parent))
    with pytest.raises(LabError, match=r"needs Node 24\.15\.0 or later, and .* is v20\.1\.0.*nvm install 24"):
        find_installation("kimi", write_kimi_package(tmp_path / "node_modules"))


def test_find_installation_mounts_program_of_wrapper_script(tmp_path):
    binary = write_executable(tmp_path / "real/claude", NATIVE)
    install = find_installation(
        "claude-code", write_executable(tmp_path / "bin/claude", f'#!/bin/sh\nexec {binary} "$@"\n')
    )
    assert binary in {mount.source for mount in install.mounts}
    assert subprocess.call(install.command) == 0


@pytest.mark.parametrize("host", ["claude-code", "codex", "kimi"])
def test_find_installation_distinguishes_missing_host_from_invalid_path(host, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(LabError, match="npm install -g @") as missing:
        find_installation(host)
    assert not isinstance(missing.value, InputError)
    with pytest.raises(InputError, match="--host-path"):
        find_installation(host, tmp_path)
