import base64
import random
import string

import pytest

from tests.support.bundled_guards import REDACTION, import_guard_module
from tests.support.synthetic_secrets import (
    format_key,
    format_marker,
    generate_key_body,
    generate_settings,
    generate_token,
    generate_word,
)

pytest.importorskip("kingfisher_sdk")
core = import_guard_module(REDACTION, "redaction_core")
Decision, Outcome, Reason = core.Decision, core.Outcome, core.Reason


@pytest.fixture(scope="module")
def sanitize(rule_cache):
    rules = import_guard_module(REDACTION, "redaction_rules").RuleSet(rule_cache)
    return lambda *lines: core.sanitize_text("\n".join(lines), rules.find_spans)


@pytest.fixture
def rng():
    return random.Random(0)


def build_sanitize_outcome(*lines):
    return Outcome(Decision.SANITIZE, "\n".join(lines))


@pytest.mark.parametrize("count", [2000, pytest.param(100_000, marks=pytest.mark.matrix)])
def test_sanitize_redacts_secrets_and_keeps_ordinary_lines(sanitize, count):
    rng = random.Random(count)
    for file in (generate_settings(rng) for _ in range(count)):
        assert sanitize(*file.lines) == build_sanitize_outcome(*file.redacted)


def test_sanitize_allows_random_values_with_ordinary_names(sanitize, rng):
    for _ in range(2000):
        build_id = generate_word(rng, 40, "0123456789abcdef")
        text = f"LAB_MARKER={generate_word(rng, 24)}\nBUILD={build_id}\n备注: {generate_word(rng, 32)}"
        assert sanitize(text) == Outcome(Decision.ALLOW, text)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "DEBUG=false",
        "url=postgres://app:${PASSWORD}@db.internal/app",
        "cache_key = 9e107d9d372bb6826bd81d3542a419d6",
        "\n".join(format_key(generate_key_body(random.Random(0)), "CERTIFICATE")),
        "\n".join(format_key(generate_key_body(random.Random(0)), "PUBLIC KEY")),
    ],
)
def test_sanitize_allows_near_misses(sanitize, text):
    assert sanitize(text) == Outcome(Decision.ALLOW, text)


@pytest.mark.parametrize("part", ["false", "FaLsE", "null"])
def test_sanitize_redacts_secret_containing_literal(sanitize, rng, part):
    body = generate_key_body(rng)
    body[2] = part + body[2][len(part) :]
    packed = base64.b64encode("\n".join(format_key(body)).encode()).decode()
    assert sanitize(f"a={generate_token(rng, part)}", f"b: {packed}") == build_sanitize_outcome(
        "a=[REDACTED]", "b: [REDACTED]"
    )


@pytest.mark.parametrize("label", ["RSA PRIVATE KEY", "OPENSSH PRIVATE KEY", "PGP PRIVATE KEY BLOCK", "ec private key"])
def test_sanitize_redacts_key_and_keeps_adjacent_text(sanitize, rng, label):
    first, *body, last = format_key(generate_key_body(rng, 2), label)
    assert sanitize(f'密钥="{first}', *body, f'{last}" # 结束') == build_sanitize_outcome(
        '密钥="[REDACTED]', "", "", '" # 结束'
    )


def test_sanitize_keeps_text_between_keys(sanitize, rng):
    lines = [*format_key(["AAAA"]), "PORT=1", *format_key(generate_key_body(rng, 2))]
    assert sanitize(*lines) == build_sanitize_outcome("[REDACTED]", "", "", "PORT=1", "[REDACTED]", "", "", "")


def test_sanitize_redacts_key_with_escaped_newlines(sanitize, rng):
    assert sanitize('{"k": "' + "\\n".join(format_key(generate_key_body(rng))) + '"}') == build_sanitize_outcome(
        '{"k": "[REDACTED]"}'
    )


def test_sanitize_keeps_bom_and_crlf(sanitize, rng):
    file = generate_settings(rng)
    assert sanitize("\ufeff" + "\r\n".join(file.lines)) == build_sanitize_outcome("\ufeff" + "\r\n".join(file.redacted))


@pytest.mark.parametrize(
    "edges", ["BEGIN", "END", "BEGIN BEGIN END", "BEGIN END BEGIN", "BEGIN BEGIN", "END BEGIN", "BEGIN BEGIN END END"]
)
def test_sanitize_asks_for_unpaired_key_markers(sanitize, rng, edges):
    lines = [line for edge in edges.split() for line in (*generate_key_body(rng), format_marker(edge))]
    assert sanitize(*lines, *generate_key_body(rng)) == Outcome(Decision.ASK, reason=Reason.UNSURE_SPAN)


@pytest.mark.parametrize("label", ["PUBLIC KEY", "RSA PRIVATE KEY"])
def test_sanitize_asks_for_mismatched_end_marker(sanitize, rng, label):
    assert (
        sanitize(format_marker("BEGIN"), *generate_key_body(rng), format_marker("END", label)).decision is Decision.ASK
    )


def test_sanitize_redacts_token_longer_than_pattern(sanitize, rng):
    assert sanitize(f"a={generate_token(rng)}{generate_word(rng, 20)} b") == build_sanitize_outcome("a=[REDACTED] b")


def test_sanitize_ignores_suppression_comment(sanitize, rng):
    assert sanitize(f"{generate_token(rng)} # kingfisher:ignore") == build_sanitize_outcome(
        "[REDACTED] # kingfisher:ignore"
    )


def test_sanitize_redacts_url_password(sanitize, rng):
    assert sanitize(f"postgres://app:{generate_word(rng, 12)}@db.internal/x") == build_sanitize_outcome(
        "postgres://app:[REDACTED]@db.internal/x"
    )


def test_sanitize_redacts_secret_without_id_and_its_copies(sanitize, rng):
    secret = generate_word(rng, 40)
    assert sanitize(f"aws_secret_access_key = {secret}", f"was {secret}") == build_sanitize_outcome(
        "aws_secret_access_key = [REDACTED]", "was [REDACTED]"
    )


def test_sanitize_redacts_id_without_secret(sanitize, rng):
    assert sanitize("AKIA" + generate_word(rng, 16, string.ascii_uppercase)) == build_sanitize_outcome("[REDACTED]")


def test_sanitize_is_idempotent(sanitize, rng):
    text = sanitize(*generate_settings(rng).lines).text
    assert sanitize(text) == Outcome(Decision.ALLOW, text)


def test_sanitize_blocks_nul_characters(sanitize, rng):
    assert sanitize("a\0" * 40 + generate_token(rng)) == core.build_block_outcome(Reason.NOT_TEXT)


def test_sanitize_blocks_text_over_size_limit(sanitize):
    assert sanitize(" " * core.MAX_TEXT_BYTES).decision is Decision.ALLOW
    assert sanitize(" " * core.MAX_TEXT_BYTES + " ") == core.build_block_outcome(Reason.SCAN_LIMIT)


def test_sanitize_merges_overlapping_spans():
    def find_spans(data):
        return [(4, 9), (2, 6), (5, 7)] if b"x" in data else []

    assert core.sanitize_text("a x\nx\nx\nx b", find_spans) == build_sanitize_outcome("a [REDACTED]", "", "", " b")


def test_sanitize_blocks_residual_secret():
    assert core.sanitize_text("x y", lambda data: [(0, 1)]) == core.build_block_outcome(Reason.RESIDUAL_SECRET)
