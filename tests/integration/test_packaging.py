"""The Lab as a new user installs it."""

import json
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest
from hatchling.metadata.core import ProjectMetadata
from hatchling.plugin.manager import PluginManager
from packaging.requirements import Requirement

from tests.conftest import ROOT

DATA = ("parsers", "profiles", "samples", "receipts")


def list_tracked_files():
    result = subprocess.run(["git", "ls-files", "-z"], cwd=ROOT, capture_output=True, text=True, check=False)
    return result.stdout.split("\0")[:-1] if result.returncode == 0 else pytest.skip("not a git checkout")


@pytest.fixture(scope="module")
def distributions(tmp_path_factory):
    out = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "-o", out, ROOT], check=True, capture_output=True)
    return next(out.glob("*.whl")), next(out.glob("*.tar.gz"))


def test_wheel_contains_all_data_and_no_stored_pair(distributions):
    with zipfile.ZipFile(distributions[0]) as wheel, tarfile.open(distributions[1]) as sdist:
        names, sdist_names = wheel.namelist(), sdist.getnames()
    expected = {
        f"lab/_data/{name}" if name.startswith(DATA) else name
        for name in list_tracked_files()
        if name.startswith((*DATA, "lab/"))
    }
    assert {name for name in expected if "receipts/pairs" not in name} <= set(names)
    assert not [name for name in names + sdist_names if name.endswith(("/control.json", "/receipt.json", ".pyc"))]


@pytest.mark.parametrize(
    ("platform", "is_expected"), [("manylinux_2_28_x86_64", True), ("musllinux_1_2_x86_64", False)]
)
def test_packages_without_musl_wheels_are_required_only_with_glibc(monkeypatch, platform, is_expected):
    monkeypatch.setattr("packaging.tags.platform_tags", lambda: [platform])
    names = {Requirement(text).name for text in ProjectMetadata(str(ROOT), PluginManager()).core.dependencies}
    assert "orjson" in names
    assert ("deepseek-harness-runtime-bin" in names, "kingfisher-secret-scanner" in names) == (is_expected, is_expected)


@pytest.mark.matrix
@pytest.mark.parametrize("origin", ["wheel", pytest.param("git", marks=pytest.mark.optin)])
def test_lab_run_works_in_an_empty_directory_after_an_install(distributions, tmp_path, origin):
    list_tracked_files()
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    source = distributions[0] if origin == "wheel" else f"git+{ROOT.as_uri()}"
    subprocess.run([tmp_path / "venv/bin/pip", "install", "-q", "-c", ROOT / "constraints.txt", source], check=True)
    (tmp_path / "empty").mkdir()
    result = subprocess.run(
        [tmp_path / "venv/bin/lab", "run", "--json"], cwd=tmp_path / "empty", capture_output=True, check=False
    )
    shutil.rmtree(tmp_path / "venv")
    assert json.loads(result.stdout)["verdict"] == "MITIGATION_OBSERVED"
