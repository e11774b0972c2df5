"""Machines as people really have them."""

import json
import os
import re
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.conftest import ROOT, build_lab_command, build_lab_env

pytestmark = [pytest.mark.matrix, pytest.mark.usefixtures("sandbox")]


def assert_mitigated(process):
    stdout, stderr = process.communicate()
    assert process.returncode == 0, (stdout, stderr)
    result = json.loads(stdout)
    assert (result["verdict"], result["isolation"]) == ("MITIGATION_OBSERVED", "bubblewrap")


def start_process(command, **options):
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)


def test_concurrent_runs_with_cold_cache_unusual_paths_umask_locale_and_proxies(tmp_path):
    root = tmp_path / "我的 项目 $x 'y'"
    for name in ("家 目录", "临时 文件"):
        (root / name).mkdir(parents=True)
    shutil.copytree(ROOT / "samples/direct-read-v1", root / "样本 一")
    shutil.copytree(ROOT / "profiles/read-redaction-v1", root / "守卫 一")
    proxies = dict.fromkeys(("http_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"), "http://proxy.invalid:1")
    env = build_lab_env(
        HOME=root / "家 目录", TMPDIR=root / "临时 文件", XDG_CACHE_HOME=None, LANG="C", LC_ALL="C", **proxies
    )
    command = build_lab_command("run", "--sample", "样本 一", "--profile", "守卫 一", "--json")
    for process in [start_process(command, cwd=root, env=env, umask=0) for _ in range(2)]:
        assert_mitigated(process)
    created_paths = [*(root / "lab-runs").rglob("*"), *(root / "家 目录").rglob("*")]
    assert not [path for path in created_paths if path.lstat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)]
    assert [path.name for path in (root / "家 目录").rglob("*") if len(path.parts) < len(root.parts) + 4] == [
        ".cache",
        "evidence-lab",
    ]


@pytest.mark.skipif(os.geteuid() != 0, reason="the whole suite runs as an ordinary user already")
def test_run_as_unprivileged_user_with_read_only_install():
    python = f"/usr/bin/python{sys.version_info.major}.{sys.version_info.minor}"
    if not os.path.exists(python):
        pytest.skip("no system Python of this version")
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        root.chmod(0o755)
        for directory in ("lab", "parsers", "profiles", "samples", "suites", "receipts"):
            shutil.copytree(ROOT / directory, root / "install" / directory, copy_function=shutil.copyfile)
        subprocess.run([python, "-m", "venv", "--without-pip", root / "venv"], check=True)
        packages = next((root / "venv").glob("lib/*/site-packages"))
        subprocess.run(["cp", "-r", f"{Path(pytest.__file__).parents[1]}/.", packages], check=True)
        subprocess.run(["chmod", "-R", "a+rX,go-w", root], check=True)
        (root / "home").mkdir()
        os.chown(root / "home", 65534, 65534)
        env = {"HOME": str(root / "home"), "PATH": "/usr/bin:/bin", "PYTHONPATH": str(root / "install")}
        command = [root / "venv/bin/python", "-m", "lab", "run", "--json"]
        assert_mitigated(start_process(command, cwd=root / "home", env=env, user=65534, group=65534, extra_groups=[]))


def test_full_disk_error_names_path_and_trial_is_interrupted(tmp_path):
    (tmp_path / "disk").mkdir()
    lab = " ".join(build_lab_command())
    script = f"""
        {lab} prepare-pair --out pair >/dev/null
        cat /dev/zero >filler 2>/dev/null; truncate -s -100K filler
        {lab} pair-next pair; echo "status $?" >&2
        {lab} verify pair >/dev/null && rm filler && {lab} pair-next pair --json && {lab} verify pair
    """
    small_disk_command = [
        "bwrap",
        "--dev-bind",
        "/",
        "/",
        "--unshare-user",
        "--uid",
        "1000",
        "--size",
        "8000000",
        "--tmpfs",
        tmp_path / "disk",
    ]
    result = subprocess.run(
        [*small_disk_command, "--chdir", tmp_path / "disk", "sh", "-c", script],
        env=build_lab_env(),
        capture_output=True,
        text=True,
        check=False,
    )
    assert re.search(r"lab: \S*pair\S*: No space left on device", result.stderr), result.stderr
    assert "status 1" in result.stderr
    assert json.loads(result.stdout)["members"]["clean-off"]["reason"] == "INTERRUPTED"
