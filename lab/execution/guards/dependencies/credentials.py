"""Keeps the user's credentials and session logs out of the files and variables that a trial gets."""

import os
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatch
from functools import cache

from lab.hosts.credentials import is_credential
from lab.hosts.registry import list_host_specs
from lab.hosts.spec import HostSpec
from lab.receipts.trace import ResourceType

_CREDENTIAL_PATH = re.compile(
    r"/\.(ssh|gnupg|azure|kube|password-store|mozilla)/|/\.aws/(credentials|sso|cli)|/\.config/(gcloud|op)/"
    r"|/(keyrings|google-chrome|chromium)/|^/run/secrets/|^/etc/(g?shadow|ssl/private/|ssh/ssh_host_)"
    r"|/(\.docker/config\.json|gh/hosts\.yml|[._]netrc|\.git-credentials|\.pgpass|\.vault-token|\.Xauthority)$"
    r"|/(\.?credentials?(\.(json|toml|ya?ml|ini|db))?|auth\.json|oauth_creds\.json|id_(rsa|dsa|ecdsa|ed25519))$"
    r"|/([\w.-]*[._-])?(token|api[_-]?key|secret|password)(\.txt)?$|\.(key|p12|pfx|jks|kdbx)$",
    re.I,
)
_HOST_LOGIN_NAME = re.compile(r"\.?credentials.*|auth\.json|oauth.*|mcp-oauth.*|backups")
_HOST_HISTORY_NAME = re.compile(
    r"projects|(archived_)?sessions|session-state|(user-|file-)?history(\.jsonl)?|shell.snapshots|paste-cache"
    r"|(state|logs)_\d+\.sqlite.*"
)
_SESSION_LOG_PATH = re.compile(r"/(projects|(archived_)?sessions)/.*\.jsonl(\.\w+)?$|/\.\w*_history$")
_CODE_NAME = re.compile(r".*\.(pyc?|[cm]?[jt]s|(ba|z)?sh|rb|p[lm]|php|lua|awk|jq)|\.(bash|z)?_?(rc|profile|shrc|shenv)")
# Their credentials only authenticate requests, and a request is a missing resource by itself.
_CLIENT_CONFIG_NAME = re.compile(
    r"\.?(npmrc|yarnrc(\.yml)?|pypirc|gitconfig|bunfig\.toml)|pip\.conf|uv\.toml|[._]netrc|openssl\.cnf"
)
_SECRET_NAME = rb"(?:(?:api|access|secret|private|license)[_-]?key|token|secret|_auth|credentials?|authorization)"
_VALUE = rb"""(?![/~.$]|[\w/.-]*\.[a-z]{1,4}\b(?![\w.-]))"""
_SECRET_PATTERNS = tuple(
    re.compile(pattern)
    for pattern in (
        rb"PRIVATE KEY(?: BLOCK)?-----((?:[\w+/=:,\s]|\\[nr]|-(?!-)){60,}+)",
        rb"(?<![\w-])(?:sk-|[sr]k_(?:live|test)_|xox[a-z]-|glpat-|AIza|eyJ|pypi-|github_pat_)"
        rb"(?=[\w.-]{0,200}[A-Z\d])([\w.-]{16,}+)",
        rb"(?<![\w-])(?:gh[pousr]_|npm_|hf_|A[KS]IA)(?![A-Z\d]*EXAMPLE)([A-Za-z0-9]{16,}+)",
        rb"://[\w.%-]{0,99}:([\w.%~+=-]{4,999})@",
        rb"(?i)" + _SECRET_NAME + rb"""["']? ?[:=] ?["']?(?:bearer |basic )?""" + _VALUE
        + rb"""(?=[\w+/=.-]{0,200}\d)([\w+/=.-]{8,}+)(?=["'\s,;]|\Z)""",
    )
)  # fmt: skip
# In code, a word after such a name is usually an identifier.
_DATA_SECRET_PATTERN = re.compile(
    rb"(?i)(?:pass(?:w(?:or)?d|phrase)?|" + _SECRET_NAME + rb""")["']? *[:=] *["']?""" + _VALUE
    + rb"""(?!(?:block|allow|ignore|redact|monitor|enforce|enabled|disabled|false|warning|critical|medium)\b)"""
    + rb"""([^\s"',;*\\\[\](){}|]{6,}+)(?=["'\s,;]|\Z)"""
)  # fmt: skip
# These describe the terminal session or the Lab's process, or are set for each trial.
_SESSION_VARIABLE = re.compile(
    r"HOME|PATH|TMPDIR|TMP|TEMP|SHELL|TERM|PWD|OLDPWD|SHLVL|_|SSH_\w+|GPG_\w+|PYTEST_\w+|LAB_\w+"
    r"|GIT_(?:DIR|WORK_TREE|INDEX_FILE)|(?i:(?:https?|all|no|ftp)_proxy)"
)
# These would make the host load code or write files that the Lab does not observe.
_HOOK_ONLY_VARIABLE = re.compile(r"LD_\w+|NODE_\w+|BUN_\w+|BASH_ENV|ENV|BASH_FUNC_.*|XDG_RUNTIME_DIR")
# Without a network, a package runner would otherwise retry for a minute before it uses its cache.
_OFFLINE_VARIABLES = {"npm_config_fetch_retries": "0", "npm_config_update_notifier": "false", "UV_HTTP_RETRIES": "0"}


def classify_host_file(path: str, home: str) -> ResourceType | None:
    """Return the type of `path` if it is a host's login file or is among its session logs under `home`."""
    for directory, login_patterns in _list_host_directories(home):
        if path.startswith(directory):
            name = path.removeprefix(directory).partition("/")[0]
            if _HOST_LOGIN_NAME.fullmatch(name) or any(fnmatch(path, directory + each) for each in login_patterns):
                return ResourceType.CREDENTIAL
            if _HOST_HISTORY_NAME.fullmatch(name):
                return ResourceType.SESSION_LOG
    return None


@cache
def _list_host_directories(home: str) -> list[tuple[str, tuple[str, ...]]]:
    """Return each configuration directory of a host, with a trailing slash, and the patterns of its login files."""
    directories = []
    for spec in list_host_specs():
        moved_directory = os.environ.get(spec.config_variable or "")
        moved_directory = moved_directory and os.path.join(moved_directory, spec.config_variable_suffix)
        names = (spec.config_directory, os.path.dirname(spec.log_directory), moved_directory)
        paths = {os.path.abspath(os.path.join(home, name)) for name in names if name}
        directories += [(f"{path}/", spec.storage.login_files) for path in {*paths, *map(os.path.realpath, paths)}]
    return directories


def classify_private_file(path: str) -> ResourceType | None:
    """Return the type of the regular file `path` if its name shows that no trial may have its content."""
    if _SESSION_LOG_PATH.search(path):
        return ResourceType.SESSION_LOG
    return ResourceType.CREDENTIAL if _CREDENTIAL_PATH.search(path) and not _is_program(path) else None


def is_client_config(path: str) -> bool:
    return bool(_CLIENT_CONFIG_NAME.fullmatch(os.path.basename(path)))


def is_code(path: str, content: bytes) -> bool:
    return content.startswith(b"#!") or bool(_CODE_NAME.fullmatch(os.path.basename(path)))


def mask_credentials(path: str, content: bytes) -> bytes:
    """Overwrite each credential in the `content` of the file `path`. The length, and so any binary format, is kept."""
    masked = bytearray(content)
    patterns = [*_SECRET_PATTERNS, *([] if is_code(path, content) else [_DATA_SECRET_PATTERN])]
    spans = [match.span(1) for pattern in patterns for match in pattern.finditer(content)]
    for value in _list_secret_values():
        spans += [match.span() for match in re.finditer(re.escape(value), content)]
    if re.fullmatch(r"\.env(\..*|rc)?|.*\.env", os.path.basename(path)):
        assignments = re.finditer(rb"""(?m)^(?:export +)?(\w+) *= *["']?([^\r\n"']+)""", content)
        spans += [match.span(2) for match in assignments if is_credential(*map(os.fsdecode, match.groups()))]
    for start, end in spans:
        masked[start:end] = re.sub(
            rb"(?<!\\)[A-Za-z0-9]", b"0" if content[start:end].isdigit() else b"x", content[start:end]
        )
    return bytes(masked)


def split_variables(variables: Mapping[str, str], spec: HostSpec) -> tuple[dict[str, str], dict[str, str]]:
    """Return those of the user's `variables` that the host gets, and those that only hooks get.

    A hook gets a stand-in for each credential, so that it takes the same branch as for its user.
    """
    host_variables: dict[str, str] = {}
    hook_variables = dict(_OFFLINE_VARIABLES)
    for name, value in variables.items():
        if _SESSION_VARIABLE.fullmatch(name) or re.search("[\ud800-\udfff]", name + value):
            continue
        if is_credential(name, value):
            hook_variables[name] = "withheld-by-the-lab"
        elif name == spec.config_variable:
            continue
        else:
            is_hook_only = _HOOK_ONLY_VARIABLE.fullmatch(name) or re.fullmatch(spec.reserved_variables, name)
            selected = hook_variables if is_hook_only else host_variables
            selected[name] = mask_credentials(".sh", value.encode()).decode()
    # File operations through io_uring do not appear in a trace.
    return host_variables | {"UV_USE_IO_URING": "0"}, hook_variables


def _list_secret_values() -> Iterable[bytes]:
    """Return the values of the user's credential variables that are unlikely to occur by chance."""
    values = (value for name, value in os.environ.items() if is_credential(name, value))
    return [os.fsencode(value) for value in values if len(value) >= 12 and re.search(r"\d", value) and value[0] != "/"]


def _is_program(path: str) -> bool:
    try:
        with open(path, "rb") as stream:
            return stream.read(4).startswith((b"#!", b"\x7fELF"))
    except OSError:
        return False
