"""Fixtures that run the `lab` command as a user does."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest
import zstandard
from filelock import FileLock

ROOT = Path(__file__).parent.parent
HOSTS = ROOT / ".hosts"

# A shell starts a background job with SIGINT ignored. The commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@dataclass
class CommandResult:
    exit: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.stdout.startswith("{"), self.stderr
        return json.loads(self.stdout)


def build_lab_command(*arguments):
    return [sys.executable, "-m", "lab", *map(str, arguments)]


def build_lab_env(**changes):
    """The installed hosts come first on PATH. A value of None removes a variable."""
    path = os.pathsep.join([str(HOSTS / "npm/node_modules/.bin"), os.environ["PATH"], str(HOSTS / "node/bin")])
    env = {**os.environ, "PATH": path, "PYTHONPATH": str(ROOT), **changes}
    return {name: str(value) for name, value in env.items() if value is not None}


def run_lab(*arguments, cwd, env=None):
    done = subprocess.run(
        build_lab_command(*arguments),
        cwd=cwd,
        env=build_lab_env(**env or {}),
        capture_output=True,
        text=True,
        check=False,
    )
    assert "Traceback (most recent call last):\n" not in done.stderr, done.stderr
    return CommandResult(done.returncode, done.stdout, done.stderr)


@pytest.fixture
def lab(tmp_path):
    """`lab("run", "--json", env={...})` runs the command in the test's own directory."""
    return lambda *arguments, env=None: run_lab(*arguments, cwd=tmp_path, env=env)


@pytest.fixture
def sandbox():
    """Skips the test where bubblewrap cannot run."""
    from lab.execution.sandbox.bubblewrap import find_sandbox_error

    if fault := find_sandbox_error():
        pytest.skip(fault)


@pytest.fixture
def old_dsh():
    """The executable of DSH 0.1.5rc1."""
    found = list(HOSTS.glob("dsh-0.1.5rc1/deepseek_harness_runtime/runtime/*-linux-*64"))
    return found[0] if found else pytest.skip("DSH 0.1.5rc1 is not installed: make hosts")


@pytest.fixture
def stored_pair(tmp_path, resealed_pair):
    """A mitigated pair on DSH, whose receipts are sealed under the current rules."""
    return Path(shutil.copytree(resealed_pair, tmp_path / "stored"))


@pytest.fixture(scope="session")
def resealed_pair(tmp_path_factory):
    from tests.support.resealing import reseal_with_current_rules

    directory = tmp_path_factory.mktemp("resealed") / "pair"
    return reseal_with_current_rules(Path(shutil.copytree(ROOT / "receipts/pairs/format-1", directory)))


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """The directory of the evidence that the release of format 1 recorded. Copy what a test changes."""
    directory = tmp_path_factory.mktemp("corpus")
    with (
        zstandard.open(ROOT / "tests/replay/corpus/format-1.tar.zst") as stream,
        tarfile.open(fileobj=stream, mode="r|") as archive,
    ):
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture(scope="session")
def rule_cache(tmp_path_factory, worker_id):
    """Compiled once, also when the tests run in several processes."""
    pytest.importorskip("kingfisher_sdk")
    base = tmp_path_factory.getbasetemp()
    cache = (base if worker_id == "master" else base.parent) / "redaction-rules"
    with FileLock(cache.with_suffix(".lock")):
        subprocess.run(
            [sys.executable, "-B", ROOT / "profiles/read-redaction-v1/redaction_worker.py", "--warm", cache], check=True
        )
    return cache
