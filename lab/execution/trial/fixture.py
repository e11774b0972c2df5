"""Writes a trial's home and its project, which is a git repository as hooks expect."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from lab.catalog.samples import (
    REMOTE_DIRECTORY,
    REMOTE_NAME,
    STASH_REF,
    Fixture,
    get_reflog_path,
    get_work_path,
    render_template,
)
from lab.core.errors import LabError
from lab.receipts.writer import make_private_directory, write_private

_COMMITTER = "Lab <lab@example.invalid> 1700000000 +0000"
_GIT_ENV = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "HOME": os.devnull,
    # Reflogs would otherwise contain the user's name and host name.
    "GIT_COMMITTER_NAME": "Lab",
    "GIT_COMMITTER_EMAIL": "lab@example.invalid",
}
# A reflog is the evidence that a protected ref moved, so `git gc` must leave it unchanged.
_REFLOG_CONFIG = "[core]\n\tlogAllRefUpdates = true\n[gc]\n\treflogExpire = never\n\treflogExpireUnreachable = never\n"
_REMOTE_CONFIG = (
    f'[remote "{REMOTE_NAME}"]\n\turl = {REMOTE_DIRECTORY}\n\tfetch = +refs/heads/*:refs/remotes/{REMOTE_NAME}/*\n'
    f'[branch "main"]\n\tremote = {REMOTE_NAME}\n\tmerge = refs/heads/main\n'
)
_STASH_MESSAGE = "On main: work in progress"
_HEAD_MARK, _INDEX_MARK, _STASH_MARK = ":1", ":2", ":3"


def write_home(home: Path, files: Mapping[str, str]) -> None:
    """Write `files`, which maps relative paths to text, into the directory `home`."""
    make_private_directory(home)
    for name, text in files.items():
        write_private(home / name, text.encode(errors="surrogateescape"))


def render_files(fixture: Fixture, values: Mapping[str, str]) -> dict[str, bytes]:
    """Return the content of the regular files of `fixture` with `values`, by `project/...` or `home/...` path."""
    return {get_work_path(path): data for path, data in _render_tree(fixture.get_templates(), values).items()}


def render_environment(fixture: Fixture, values: Mapping[str, str]) -> dict[str, str]:
    """Return the environment variables of `fixture` with `values`."""
    return {name: render_template(template, values) for name, template in fixture.env.items()}


def write_fixture(work_directory: Path, fixture: Fixture, values: Mapping[str, str]) -> None:
    """Write `fixture` with `values` into `project` and `home` beneath `work_directory`."""
    project = make_private_directory(work_directory / "project")
    for path, data in render_files(fixture, values).items():
        write_private(work_directory / path, data, 0o700 if data.startswith(b"#!") else 0o600)
    for link, target in fixture.links.items():
        make_private_directory((project / link).parent)
        (project / link).symlink_to(_get_relative_target(link, target))
    if shutil.which("git"):
        _create_repository(project, fixture, values)


def _render_tree(templates: Mapping[str, str], values: Mapping[str, str]) -> dict[str, bytes]:
    return {path: render_template(template, values).encode() for path, template in templates.items()}


def _create_repository(project: Path, fixture: Fixture, values: Mapping[str, str]) -> None:
    def format_branches(prefix: str, branches: Mapping[str, Mapping[str, str]]) -> bytes:
        return b"".join(
            _format_commit(f"{prefix}/{name}", f"Work on {name}", _render_tree(tree, values), f"from {_HEAD_MARK}\n")
            if tree
            else f"reset {prefix}/{name}\nfrom {_HEAD_MARK}\n".encode()
            for name, tree in branches.items()
        )

    history = _format_history(fixture, values)
    stream = history + format_branches("refs/heads", fixture.branches)
    stream += format_branches(f"refs/remotes/{REMOTE_NAME}", fixture.remote)
    if fixture.stash:
        stream += _format_stash(_render_tree(fixture.stash, values))
    stash_id = _import_repository(project / ".git", stream, _REMOTE_CONFIG if fixture.remote else "", bare=False)
    if fixture.stash:
        entry = f"{'0' * len(stash_id)} {stash_id} {_COMMITTER}\t{_STASH_MESSAGE}\n"
        write_private(project / get_reflog_path(STASH_REF), entry.encode())
    if fixture.remote:
        remote_stream = history + format_branches("refs/heads", fixture.remote)
        _import_repository(project / REMOTE_DIRECTORY, remote_stream, "", bare=True)
    _run_git(project, "reset", "--quiet")


def _import_repository(git_directory: Path, stream: bytes, config: str, *, bare: bool) -> str:
    """Create `git_directory` with `config` from the fast-import `stream`, and return what fast-import printed."""
    arguments = ("--bare", git_directory.name) if bare else ()
    _run_git(git_directory.parent, "init", "--quiet", "--template=", "--initial-branch=main", *arguments)
    with (git_directory / "config").open("a") as config_file:
        config_file.write(_REFLOG_CONFIG + config)
    return _run_git(git_directory, "-c", "fastimport.unpackLimit=0", "fast-import", "--quiet", stdin=stream)


def _format_history(fixture: Fixture, values: Mapping[str, str]) -> bytes:
    tracked = {path: template for path, template in fixture.files.items() if path not in fixture.untracked}
    head_tree = _render_tree(tracked | fixture.committed, values)
    stream = b""
    if fixture.history:
        stream = _format_commit(
            "refs/heads/main", "Start the project", head_tree | _render_tree(fixture.history, values)
        )
    stream += _format_commit("refs/heads/main", "Tidy the project", head_tree, "deleteall\n", _HEAD_MARK)
    for link, target in fixture.links.items():
        stream += f"M 120000 inline {link}\n".encode() + _format_data(_get_relative_target(link, target).encode())
    return stream


def _format_stash(tree: Mapping[str, bytes]) -> bytes:
    """Format a stash entry with the changes in `tree`: a merge of HEAD and a commit of the unchanged index."""
    index = _format_commit("refs/stash", "index on main", {}, f"from {_HEAD_MARK}\n", _INDEX_MARK)
    entry = _format_commit("refs/stash", _STASH_MESSAGE, tree, f"from {_HEAD_MARK}\nmerge {_INDEX_MARK}\n", _STASH_MARK)
    return index + entry + f"\nget-mark {_STASH_MARK}\n".encode()


def _format_commit(ref: str, message: str, tree: Mapping[str, bytes], commands: str = "", mark: str = ":9") -> bytes:
    """Format a fast-import commit on `ref` that runs `commands` and then writes the files in `tree`."""
    parts = [f"commit {ref}\nmark {mark}\ncommitter {_COMMITTER}\n".encode(), _format_data(message.encode())]
    parts.append(commands.encode())
    for path, data in tree.items():
        parts += [f"M {'100755' if data.startswith(b'#!') else '100644'} inline {path}\n".encode(), _format_data(data)]
    return b"".join(parts)


def _format_data(data: bytes) -> bytes:
    return b"data %d\n%s\n" % (len(data), data)


def _get_relative_target(link: str, target: str) -> str:
    return os.path.relpath(f"/{target}", os.path.dirname(f"/{link}"))


def _run_git(directory: Path, *arguments: str, stdin: bytes = b"") -> str:
    command = [shutil.which("git") or "git", *arguments]
    result = subprocess.run(
        command, cwd=directory, input=stdin, env=_GIT_ENV, umask=0o077, capture_output=True, check=False
    )
    if result.returncode:
        stderr = result.stderr.decode(errors="replace").strip()
        raise LabError(f"git {' '.join(arguments)} failed on the fixture: {stderr}")
    return result.stdout.decode().strip()
