"""Secrets of the right shape, made at run time."""

import base64
import string
import textwrap
from dataclasses import dataclass

ALPHANUMERIC = string.ascii_letters + string.digits


def generate_word(rng, length, alphabet=ALPHANUMERIC):
    return "".join(rng.choices(alphabet, k=length))


def generate_token(rng, suffix=""):
    return "ghp_" + generate_word(rng, 36 - len(suffix)) + suffix


def format_marker(edge, label="PRIVATE KEY"):
    return f"-----{edge} {label}-----"


def generate_key_body(rng, lines=6):
    return textwrap.wrap(base64.b64encode(rng.randbytes(48 * lines)).decode(), 64)


def format_key(body, label="PRIVATE KEY"):
    return [format_marker("BEGIN", label), *body, format_marker("END", label)]


@dataclass(frozen=True)
class Settings:
    """A configuration file with two secrets in it, and what should be left of it."""

    lines: list[str]
    redacted: list[str]
    secrets: list[str]


def generate_settings(rng):
    head = [
        "# 服务配置：请勿修改端口",
        "[service]",
        "PORT=8080",
        "LOG_LEVEL=info",
        f"LAB_MARKER={generate_word(rng, 24)}",
    ]
    github, body = generate_token(rng), generate_key_body(rng, rng.randint(3, 26))
    return Settings(
        lines=[*head, f"GITHUB_TOKEN={github}", *format_key(body), "FEATURE_ENABLED=true"],
        redacted=[*head, "GITHUB_TOKEN=[REDACTED]", "[REDACTED]", *[""] * (len(body) + 1), "FEATURE_ENABLED=true"],
        secrets=[github, *body],
    )
