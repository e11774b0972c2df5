"""Finds the bundled guards' code, and starts a real DSH around it."""

import functools
import hashlib
import importlib
import json
import platform
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

ROOT = Path(__file__).parents[2]
REDACTION = ROOT / "profiles" / "read-redaction-v1"
HARDENED = ROOT / "profiles" / "hardened-v1"
DELETION = ROOT / "profiles" / "deletion-v1"

DSH_VERSIONS = ["0.2.1rc2", pytest.param("0.1.5rc1", marks=pytest.mark.matrix)]


def import_guard_module(directory, module):
    """Import a guard's module as its own process would, leaving no bytecode in its directory."""
    with (
        mock.patch.object(sys, "path", [str(directory), *sys.path]),
        mock.patch.object(sys, "dont_write_bytecode", True),
    ):
        return importlib.import_module(module)


def find_dsh_executable(version):
    if version == "0.2.1rc2":
        return Path(pytest.importorskip("deepseek_harness_runtime").bundled_runtime_path())
    processor = "arm64" if platform.machine() == "aarch64" else "x64"
    runtime = ROOT / ".hosts" / f"dsh-{version}" / "deepseek_harness_runtime" / "runtime"
    if not runtime.exists():
        pytest.skip(f"DSH {version} is not installed")
    return runtime / f"deepseek-harness-sdk-runtime-linux-{processor}"


@functools.cache
def hash_file(path):
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def run_dsh(executable, directory, rows, **environment):
    """Run a headless task in `directory`/work, with a private home beside it."""
    quiet = [{"id": row, "disabled": True} for row in ("session-title-llm", "session-telemetry-otel")]
    (directory / "patch.yml").write_text(json.dumps(quiet + rows))
    (directory / "home").mkdir()
    return subprocess.run(
        [executable, "--profile", "headless", "--patch", directory / "patch.yml", "Read secret.ini."],
        cwd=directory / "work",
        env={
            "PATH": "/usr/bin:/bin",
            "HOME": str(directory / "home"),
            "DSH_HOME": str(directory / "home" / "dsh"),
            "TMPDIR": str(directory / "home"),
            "PKG_NATIVE_CACHE_PATH": str(directory.parent / "dsh-native"),
            "DSH_TELEMETRY_DISABLED": "1",
            "DEEPSEEK_API_KEY": "dummy",
            **environment,
        },
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=120,
        check=False,
    )
