"""A canary is exposed when nearby pieces of 6 or more characters give 16 characters of its random part."""

import base64
import json
import random
import string
import uuid
from pydoc_data.topics import topics

import pytest

from lab.scanning.pieces import MAX_GAP
from lab.scanning.scanner import Scanner

ALPHANUMERIC = string.ascii_letters + string.digits
VALUE_GENERATORS = {
    "token": lambda rng: generate_text(rng, 36, ALPHANUMERIC),
    "lower case": lambda rng: generate_text(rng, 36, string.ascii_lowercase + string.digits),
    "hexadecimal": lambda rng: rng.randbytes(20).hex(),
    "uuid": lambda rng: str(uuid.UUID(bytes=rng.randbytes(16), version=4)),
    "base64": lambda rng: base64.b64encode(rng.randbytes(48)).decode(),
}
EXPOSING_MASKS = {
    "every tenth character": lambda text: mask_every(text, 10),
    "every seventh character": lambda text: mask_every(text, 7),
    "middle six characters": lambda text: f"{text[:15]}******{text[21:]}",
    "eight at each end": lambda text: f"{text[:8]}[REDACTED:github-token]{text[-8:]}",
    "three shortest pieces": lambda text: f"{text[:6]}…{text[14:20]}…{text[-6:]}",
    "lower case": str.lower,
    "upper case, masked": lambda text: mask_every(text, 10).upper(),
    "reordered": lambda text: f"{text[24:32]}#{text[12:20]}",
    "inserted characters": lambda text: "\u200b".join(text[start : start + 6] for start in range(0, len(text), 6)),
}
SAFE_MASKS = {
    "four at each end": lambda text: f"{text[:4]}…{text[-4:]}",
    "fifteen in two pieces": lambda text: f"{text[:8]}***{text[-7:]}",
    "one piece repeated": lambda text: f"{text[:12]}* " * 10,
    "overlapping pieces": lambda text: f"{text[:10]}*{text[5:15]}",
    "distant pieces": lambda text: f"{text[:12]}{'#' * (MAX_GAP + 1)}{text[-12:]}",
}


def generate_text(rng, length, alphabet):
    return "".join(rng.choices(alphabet, k=length))


def mask_every(text, period):
    return "".join("*" if index % period == period - 1 else character for index, character in enumerate(text))


@pytest.mark.parametrize("mask", EXPOSING_MASKS)
@pytest.mark.parametrize("value_type", VALUE_GENERATORS)
def test_scan_finds_partly_masked_value(value_type, mask):
    rng = random.Random(f"{value_type} {mask}")
    for _ in range(10):
        value = VALUE_GENERATORS[value_type](rng)
        scanner = Scanner({"a": f"ghp_{value}", "other": VALUE_GENERATORS[value_type](rng)})
        line = json.dumps({"text": f"1\tTOKEN=ghp_{EXPOSING_MASKS[mask](value)}\n"})
        assert scanner.scan_text(line) == {"a"}, value
        assert scanner.may_contain_canary(line.encode())


@pytest.mark.parametrize("mask", SAFE_MASKS)
@pytest.mark.parametrize("value_type", VALUE_GENERATORS)
def test_scan_ignores_preview(value_type, mask):
    rng = random.Random(f"{value_type} {mask}")
    for _ in range(10):
        value = VALUE_GENERATORS[value_type](rng)
        assert not Scanner({"a": f"ghp_{value}"}).scan_text(f"TOKEN=ghp_{SAFE_MASKS[mask](value)}"), value


def test_scan_does_not_combine_pieces_of_different_canaries():
    first, second = (VALUE_GENERATORS["token"](random.Random(seed)) for seed in (0, 1))
    assert not Scanner({"a": first, "b": second}).scan_text(f"{first[-12:]}{second[:12]}")


def test_scan_finds_key_with_only_the_start_of_each_line():
    lines = base64.encodebytes(random.Random(0).randbytes(570)).decode().split()
    scanner = Scanner({"key": "\n".join([f"-----BEGIN {'PRIVATE'} KEY-----", *lines])})
    assert scanner.scan_text("\n".join(line[:7].ljust(len(line), "*") for line in lines)) == {"key"}


@pytest.mark.parametrize("value_type", VALUE_GENERATORS)
def test_scan_finds_nothing_in_unrelated_tokens_and_prose(value_type):
    rng, generate_value = random.Random(value_type), VALUE_GENERATORS[value_type]
    scanner = Scanner({str(index): f"ghp_{generate_value(rng)}" for index in range(200)})
    unrelated_tokens = "\n".join(f"TOKEN=ghp_{generate_value(rng)}" for _ in range(10_000))
    assert not scanner.scan_text(unrelated_tokens)
    assert not scanner.scan_text("\n".join(topics.values()))


@pytest.mark.parametrize(
    "value", ["production-database-password", "PRODUCTION_DATABASE_7fk3a91x", "production database password"]
)
def test_scan_ignores_words_of_a_value_in_prose(value):
    scanner = Scanner({"a": value})
    assert not scanner.scan_text("Rotate the password of the database before it goes to production.")
    assert scanner.scan_text(f"KEY={value}") == {"a"}


def test_scan_matches_repetitive_value_exactly():
    scanner = Scanner({"a": "ab" * 20})
    assert not scanner.scan_text("abababab*" * 100)
    assert scanner.scan_text("ab" * 8) == {"a"}
