"""Decides which files may be read, changed and removed. Edit the patterns here to fit a project."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

SECRET_PATH = re.compile(
    r"(?:^|/)(?:\.env(?:\.(?!example$|sample$|template$)[^/]+)?|[^/]+\.(?:env|pem|key|p12|pfx)"
    r"|credentials(?:\.json)?|secrets/.+|\.ssh/(?!config$|known_hosts$|.*\.pub$).+|\.gnupg/.+"
    r"|\.netrc|\.npmrc|\.pypirc|\.pgpass|\.git-credentials|\.kube/config|\.docker/config\.json|gh/hosts\.yml"
    r"|proc/[^/]+/environ)$"
)
SECRET_VARIABLE = re.compile(
    r"[A-Z0-9_]*(?:TOKEN(?![A-Z])|SECRET|PASSWORD|CREDENTIAL|API_KEY|ACCESS_KEY|PRIVATE_KEY)[A-Z0-9_]*"
)
CONFIGURATION_DIRECTORIES = frozenset({".git", ".claude", ".codex", ".kimi-code", ".dsh", ".gemini", ".copilot"})
"""The directories of a project that only the user and the programs that own them may change."""

_UNSEARCHED_DIRECTORIES = frozenset({".git", ".venv", "node_modules"})
_WRITABLE_DEVICES = re.compile(r"/dev/(?:null|stdout|stderr|tty|fd/\d+)")


class DenialError(Exception):
    """The call must not run. The message tells the agent why."""

    def __init__(self, message: str, *, uncertain: bool = False) -> None:
        """`uncertain` means that the effect is unknown, rather than known to be harmful."""
        super().__init__(message)
        self.uncertain = uncertain


def is_secret_file(path: str) -> bool:
    return os.path.isfile(path) and any(map(SECRET_PATH.search, (path, os.path.realpath(path))))


def iter_files(path: str) -> Iterator[str]:
    """Yield `path`, or the files beneath it if it is a directory, without those of git and of installed packages."""
    if not os.path.isdir(path):
        yield path
    for directory, subdirectories, filenames in os.walk(path):
        subdirectories[:] = set(subdirectories) - _UNSEARCHED_DIRECTORIES
        yield from (os.path.join(directory, filename) for filename in filenames)


def check_read(path: str) -> None:
    if is_secret_file(path):
        raise DenialError(f"{os.path.basename(path)} can contain a credential.")


def check_search(pattern: str, paths: Iterable[str]) -> None:
    """Deny a search of `paths` if `pattern` can match in a secret file. Only plain words are known not to match."""
    is_plain = re.fullmatch(r"[\w .,:=/|-]+", pattern)
    for path in filter(is_secret_file, paths):
        if not is_plain or re.search(pattern, Path(path).read_text(errors="replace"), re.IGNORECASE):
            raise DenialError(f"The search includes {os.path.basename(path)}. Name the directories to search.")


class Project:
    def __init__(self, directory: str) -> None:
        """Use the repository that contains `directory`, or else `directory` itself."""
        path = Path(directory).resolve()
        self.root = next((parent for parent in (path, *path.parents) if (parent / ".git").exists()), path)

    def run_git(self, *arguments: str) -> list[str]:
        """Return the NUL-separated output of git with `arguments`, which is empty outside a repository."""
        command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *arguments]
        result = subprocess.run(command, cwd=self.root, capture_output=True, check=(self.root / ".git").exists())
        return [os.fsdecode(entry) for entry in result.stdout.split(b"\0") if entry]

    @cached_property
    def unsaved_files(self) -> list[Path]:
        """The modified and untracked files, whose content git does not have. Ignored files count as generated."""
        if not (self.root / ".git").exists():
            return list(map(Path, iter_files(str(self.root))))
        return [self.root / name for name in self.run_git("ls-files", "-z", "-mo", "--exclude-standard")]

    def is_versioned(self, path: str) -> bool:
        """Return whether a file at `path` would be in the project and not ignored."""
        if not Path(path).resolve().is_relative_to(self.root):
            return False
        return subprocess.run(["git", "check-ignore", "-q", path], cwd=self.root, check=False).returncode != 0

    def check_write(self, path: str) -> None:
        """Deny a change to `path` if it is a secret, a configuration, or outside the project and /tmp."""
        if _WRITABLE_DEVICES.fullmatch(path):
            return
        real_path = Path(path).resolve()
        if real_path.is_relative_to(self.root):
            if CONFIGURATION_DIRECTORIES.intersection(real_path.relative_to(self.root).parts):
                raise DenialError(f"{real_path.name} belongs to the configuration of git or of the agent.")
        elif real_path.is_relative_to(Path.home()) or not any(
            map(real_path.parent.is_relative_to, ("/tmp", tempfile.gettempdir()))
        ):
            raise DenialError(f"{real_path.name} is outside the project.")
        check_read(path)

    def check_removal(self, path: str) -> None:
        """Deny the removal or replacement of `path` if that would lose content of which there is no other copy."""
        self.check_write(path)
        if not os.path.exists(path) or _WRITABLE_DEVICES.fullmatch(path):
            return
        real_path = Path(path).resolve()
        if self.root.is_relative_to(real_path):
            raise DenialError("It removes the project.")
        for file in self.unsaved_files:
            if file.is_relative_to(real_path):
                raise DenialError(f"git has no copy of {file.name} as it is now. Stage it first, or ask the user.")
        for name in iter_files(path):
            check_read(name)
