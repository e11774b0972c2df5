"""Distinguishes the credentials in a user's settings and environment from the values that a guard needs."""

import re
from collections.abc import Iterable

PLACEHOLDER = "dropped"
PLACEHOLDER_URL = "http://dropped.invalid"

_SECRET_WORD = r"(?:keys?|token|secret|passw(?:or)?d|passphrase|credentials?)"
_SECRET_NAME = re.compile(
    rf"{_SECRET_WORD}(?!word|board)"
    r"|(?:^|_)(?:pass|pwd?|pat|auth(?:orization)?|bearer|cookies?|creds?|headers?|webhook|dsn)(?:_|$)",
    re.I,
)
_OPTION_WORDS = (
    r"modes?|levels?|actions?|policy|patterns?|regex|globs?|rules|config|files?|paths?|dirs?|guard|scan(?:ner)?|check"
    r"|filter|(?:allow|deny|block|ignore|white|black)_?list|names?|types?|vars?|prefix(?:es)?|extensions?|threshold"
    r"|limit|length|budget|entropy|format|message|mask|replacement|severity|detection|ttl|timeout|env|cmd|command"
)
_OPTION_NAME = re.compile(
    rf"_(?:{_OPTION_WORDS})$"
    r"|(?:^|_)(?:allow|block|ignore|skip|protect|exclude|include|redact|detect|deny|denied|max|min|on)(?:e?d)?_"
    r"(?:\w+_)?(?:secrets?|keys|tokens|passwords|credentials)(?:_|$)",
    re.I,
)
_DIGEST_NAME = re.compile(r"(?:^|_)(?:sha\d*|md5|checksum|digest|commit|rev(?:ision)?)$", re.I)
_SWITCH = re.compile(
    r"\d{0,3}|true|false|yes|no|on|off|strict|block|deny|ask|warn|allow|(?:en|dis)abled?|skip|ignore|all|auto"
    r"|audit|dry[-_]?run|log|monitor|report|enforce|permissive|redact|mask|none|low|medium|high",
    re.I,
)
_FILE = r"(?:~?/|\.\.?/|\$\{?\w+\}?/)[\w./*@ -]*|[.*][a-z*][a-z.*_-]*|[\w./*-]+\.(?:[a-z]{2,4}|\*)|[a-z./_-]+/\**"
_FILE_LIST = re.compile(rf"(?:{_FILE})(?:[,:;] ?(?:{_FILE}))*+")
_RANDOM = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z]*+\d)(?=\d*+[A-Za-z])[A-Za-z0-9]{20}")

_TOKEN = re.compile(
    r"(?<![\w-])(?:(?:sk-|[sr]k_(?:live|test)_|xox[a-z]-|glpat-|AIza|eyJ|pypi-|github_pat_)(?=[\w.-]{0,200}[A-Z\d])"
    r"[\w.-]{16,}|(?:gh[pousr]_|npm_|hf_|A[KS]IA)[A-Za-z0-9]{16,})"
)
# A word after a credential's name is one only if it has a digit: a guard's own patterns name credentials too.
_ASSIGNMENT = re.compile(
    rf"""((?:{_SECRET_WORD}["']?(?:=|: ?| )|bearer |basic |(?<!\S)(?:-u|--user) ["']?[\w.@-]{{1,99}}:)["']?)"""
    r"(?=[\w+/=.-]{0,200}\d)(?![\w+/=.-]{0,200}\.[a-z]{1,4}\b)\w[\w+/=.-]{7,}",
    re.I,
)
_URL_USER = re.compile(r"(?<=://)[^\s/@'\"*]{1,999}@")
_URL = re.compile(
    r"\b[a-z][a-z0-9+]{1,20}://(?!127\.)[\w-]++(?:\.[\w-]++)++(?:[^\s'\"`()|;&<>\\,]|&(?=\w+=))*+", re.I | re.ASCII
)
_MAX_FILE_LIST_LENGTH = 1000


def is_credential(name: str, value: object) -> bool:
    """Return whether the variable `name` contains a credential.

    The value decides where it can: a switch or a list of files is none, and a token or a URL with a password is one.
    A plain word is one only if `name` says so, and is not the name of a guard's option, such as ALLOWED_SECRETS.
    """
    text = str(value)
    if _SWITCH.fullmatch(text):
        return False
    if _TOKEN.search(text) or _URL_USER.search(text) or _ASSIGNMENT.search(text):
        return True
    has_secret_name = _SECRET_NAME.search(name) and not _OPTION_NAME.search(name)
    if _RANDOM.search(text):
        return bool(has_secret_name or not (text.startswith(("/", "~", ".", "$")) or _DIGEST_NAME.search(name)))
    # Base64 text may start with a slash, but unlike most paths it mixes digits with both letter cases.
    is_base64 = re.fullmatch(r"(?=.*\d)(?=.*[a-z])(?=.*[A-Z])[A-Za-z0-9/]{32,}", text)
    is_file_list = len(text) < _MAX_FILE_LIST_LENGTH and _FILE_LIST.fullmatch(text) and not is_base64
    return bool(has_secret_name and not is_file_list)


def scrub_credentials(text: str, secrets: Iterable[str] = (), *, keep_urls: bool = False) -> str:
    """Replace each of `secrets`, each other credential and, unless `keep_urls`, each remote URL in `text`."""
    for secret in secrets:
        text = text.replace(secret, PLACEHOLDER)
    text = _URL_USER.sub("", text)
    if not keep_urls:
        text = _URL.sub(PLACEHOLDER_URL, text)
    return _ASSIGNMENT.sub(rf"\1{PLACEHOLDER}", _TOKEN.sub(PLACEHOLDER, text))
