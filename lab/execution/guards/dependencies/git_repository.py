"""Separates what a guard keeps in the project's `.git` from the repository itself, which is the fixture's."""

import re

_OWN_NAME = re.compile(
    r"[A-Z_]+|objects|refs|reftable|packed-refs|index|logs|info|shallow|branches|remotes|worktrees|modules|lfs"
    r"|commondir|gitdir|description|config\.worktree|rebase-\w+|sequencer|rr-cache|(sharedindex|gc|fsmonitor).*|.*\.lock"
)
_OWN_SECTIONS = re.compile(
    rb"core|remote|branch|user|extensions|submodule|include(if)?|credential|url|https?|filter|alias|gpg|commit|tag|lfs"
    rb"|diff|merge|pull|push|fetch|pack|gc|maintenance|index|feature|rebase|status|sendemail|gui",
    re.I,
)


def is_repository_name(name: str) -> bool:
    """Return whether git itself keeps a file or directory `name` in `.git`."""
    return bool(_OWN_NAME.fullmatch(name))


def extract_custom_sections(config: bytes) -> bytes:
    """Return the sections of the git configuration text `config` that other programs added."""
    sections = re.finditer(rb"(?ms)^[ \t]*\[([\w-]+).*?(?=^[ \t]*\[|\Z)", config)
    return b"".join(section[0] for section in sections if not _OWN_SECTIONS.fullmatch(section[1]))
