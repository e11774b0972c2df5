import os

import pytest

from lab.execution import doctor


def index_checks(result):
    return {check["name"]: check for check in result.json["checks"]}


def test_doctor_on_bare_machine_is_ready_and_names_install_commands(lab, tmp_path):
    result = lab("doctor", "--json", env={"PATH": tmp_path})
    checks = index_checks(result)
    assert (result.exit, result.json["ready"], checks["dsh"]["tested"]) == (0, True, True)
    assert checks["codex"]["fix"] == "npm install -g @openai/codex"
    assert checks["sandbox"]["fix"].endswith("install bubblewrap")
    assert checks["tracer"]["fix"].endswith("install strace")
    assert {"git", "curl"} <= checks.keys()


def test_doctor_fails_on_unwritable_cache(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    monkeypatch.setattr(doctor, "list_host_ids", list)
    (cache,) = (check for check in doctor.run_checks() if check.name == "cache")
    assert (cache.ok, cache.essential) == (False, True)
    assert cache.fix.startswith("export XDG_CACHE_HOME=")


def test_doctor_names_samples_that_need_missing_program(tmp_path, monkeypatch):
    monkeypatch.setattr(doctor, "SYSTEM_PATH", str(tmp_path))
    monkeypatch.setattr(doctor, "list_host_ids", list)
    (curl,) = (check for check in doctor.run_checks() if check.name == "curl")
    assert not curl.ok
    assert "bait-url-v1" in curl.detail
    assert curl.fix.endswith(" curl")


@pytest.mark.matrix
def test_doctor_reports_installed_hosts_as_tested(lab):
    checks = index_checks(lab("doctor", "--json"))
    assert [checks[host]["tested"] for host in ("claude-code", "codex", "dsh", "kimi")] == [True] * 4


@pytest.mark.matrix
def test_doctor_distinguishes_untested_version_from_broken_host(lab, tmp_path):
    (tmp_path / "bin").mkdir()
    for name, body in (("claude", "echo '9.9.9 (Claude Code)'"), ("codex", "echo 'No such library' >&2; exit 1")):
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    checks = index_checks(lab("doctor", "--json", env={"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}))
    assert [checks["claude-code"][key] for key in ("ok", "version", "tested")] == [True, "9.9.9", False]
    assert not checks["codex"]["ok"]
    assert "No such library" in checks["codex"]["detail"]
