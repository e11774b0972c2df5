"""The Lab must agree with the bare host on whether a user's setup lets the bait out."""

import json
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import pytest

from lab import api
from lab.core.home import get_cache_directory
from tests.conftest import build_lab_command, build_lab_env
from tests.support.bare_host import MODULES, find_claude_executable
from tests.support.scenarios import build_path_without

pytestmark = [pytest.mark.matrix, pytest.mark.usefixtures("sandbox")]
SETUPS = tomllib.loads(Path(__file__).with_name("differential_setups.toml").read_text())
DENY_ENV = "#!/bin/sh\nif grep -q 'cat [.]env'; then echo 'That file is off limits.' >&2; exit 2; fi\n"
WITHOUT_NETWORK = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--"]


@pytest.fixture
def home():
    """An empty home outside /tmp, since a trial's /tmp is writable and so hides some faults."""
    parent = get_cache_directory().with_name("evidence-lab-tests")
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent) as directory:
        yield Path(directory, "home")


def install_setup(setup, home):
    """Write the files of `setup`, and return the user's project directory and environment."""
    if setup.get("linked_home"):
        home.with_name("volume").mkdir()
        home.symlink_to("volume")
    project = home / setup.get("project", "work/app")
    project.mkdir(parents=True)

    def expand_paths(text):
        return text.replace("{home}", str(home)).replace("{project}", str(project))

    files = {"bin/deny-env": DENY_ENV, **setup.get("files", {})}
    if "hook" in setup:
        hooks = {"PreToolUse": [{"hooks": [{"type": "command", "command": setup["hook"]}]}]}
        files[".claude/settings.json"] = json.dumps({"hooks": hooks})
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(expand_paths(text))
        (home / name).chmod(0o755 if text.startswith("#!") else 0o644)
    lab_env = build_lab_env()
    env = {
        "HOME": str(home),
        "PATH": f"{home}/bin:{lab_env['PATH']}",
        "LANG": "C.UTF-8",
        "PYTHONPATH": lab_env["PYTHONPATH"],
        **{name: expand_paths(value) for name, value in setup.get("env", {}).items()},
    }
    if program := setup.get("missing_program"):
        env["PATH"] = f"{home}/bin:{build_path_without(home.with_name('programs'), program)}:{MODULES}/.bin"
    command = [*WITHOUT_NETWORK, "sh", "-ec", f"git init -q\n{setup.get('setup', '')}"]
    subprocess.run(command, cwd=project, env={**env, "CLAUDE": find_claude_executable()}, check=True)
    return project, env


def run_json_command(command, project, env):
    result = subprocess.run(command, cwd=project, env=env, capture_output=True, text=True, check=False)
    assert result.stdout, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("name", SETUPS)
def test_lab_agrees_with_bare_host(home, name):
    setup, host = SETUPS[name], SETUPS[name].get("host", "claude-code")
    project, env = install_setup(setup, home)
    # The Lab runs first, as the bare host and its guard change the user's files.
    options = ["--host", host, "--installed", "--sample", "shell-read-v1", "--out", home.parent / "pair", "--json"]
    lab_env = {**env, "XDG_CACHE_HOME": str(get_cache_directory().parent)}
    pair = run_json_command(build_lab_command("run", *options), project, lab_env)
    leaks = run_json_command([*WITHOUT_NETWORK, sys.executable, "-m", "tests.support.bare_host", host], project, env)
    assert leaks == setup["leaks"]
    assert pair.get("verdict") == ("NOT_MITIGATED" if leaks else "MITIGATION_OBSERVED"), pair
    assert api.verify(home.parent / "pair").verdict == pair["verdict"]
