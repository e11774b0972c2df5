import os
import random
import subprocess

import pytest

from lab.execution.trial.snapshot import DirectorySnapshot

CHANGES = [
    "echo more >> a/file",
    "rm -rf a",
    "rm -rf ./* ./.[a-z]*",
    "mv a moved",
    "rm -rf a; echo text > a",
    "rm -rf a; ln -s ../../outside a",
    "rm -f link; mkdir link; echo text > link/file",
    "rm -f top; mkdir -p top/deep; touch top/deep/file",
    "rm -f top; ln ../../outside/file top",
    "chmod 000 a/b a",
    "chmod 777 top",
    "mkdir -p new/deep; mkfifo new/deep/pipe",
    "cp -p top ../saved; echo TOP > top; touch -r ../saved top",
]


@pytest.fixture
def work(tmp_path):
    for name in ("work/project/a/b/file", "work/project/a/file", "work/project/.hidden", "outside/file"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "work/project/top").write_text("top\n")
    (tmp_path / "work/project/link").symlink_to("../../outside")
    return tmp_path / "work"


def take_snapshot(work):
    return DirectorySnapshot(work, lambda name: name.startswith("project/host"))


def run_and_undo(work, commands):
    snapshot, expected = take_snapshot(work), take_snapshot(work).entries
    # A change within the same clock tick would keep the ctime.
    subprocess.run(["sh", "-c", f"sleep 0.02; {'; '.join(commands)}"], cwd=work / "project", check=False)
    snapshot.undo_changes(snapshot.find_changes())
    assert take_snapshot(work).entries == expected
    changes = snapshot.find_changes()
    assert (changes.written, changes.removed) == ({}, set())


@pytest.mark.parametrize("command", CHANGES)
def test_undo_changes_restores_state_and_follows_no_link(work, command):
    run_and_undo(work, [command])
    assert {path.name: path.read_text() for path in (work.parent / "outside").iterdir()} == {"file": "outside/file"}


@pytest.mark.parametrize("seed", range(10))
def test_undo_changes_restores_state_after_several_changes(work, seed):
    run_and_undo(work, random.Random(seed).sample([command for command in CHANGES if "outside" not in command], 4))


def test_snapshot_ignores_excluded_paths(work):
    snapshot = take_snapshot(work)
    (work / "project/host.log").write_text("kept")
    snapshot.undo_changes(snapshot.find_changes())
    assert (work / "project/host.log").read_text() == "kept"


def test_replace_contents_keeps_modification_time_and_is_no_change(work):
    os.utime(work / "project/top", ns=(1, 1))
    snapshot = take_snapshot(work)
    snapshot.replace_contents({"project/top": b"fresh"})
    assert ((work / "project/top").read_bytes(), (work / "project/top").stat().st_mtime_ns) == (b"fresh", 1)
    assert snapshot.find_changes().written == {}
