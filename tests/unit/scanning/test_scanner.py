import base64
import json
import random
import re
import string
import struct
from urllib.parse import quote, quote_plus

import pytest

from lab.core.blob import Blob
from lab.core.compression import CHUNK_BYTES
from lab.scanning.scanner import Scanner
from tests.support.dsh_log import RANDOM, SCANNER, TOKEN, get_channels, make_simple_log, read_log

EXAMPLE_COUNT = 25
ALPHANUMERIC = string.ascii_letters + string.digits


def wrap_lines(text, width, prefix=""):
    return "\n".join(
        prefix.format(n + 1) + text[start : start + width] for n, start in enumerate(range(0, len(text), width))
    )


def encode_base64(text):
    return base64.b64encode(text.encode()).decode()


def split_text(text, width):
    return [text[start : start + width] for start in range(0, len(text), width)]


def encode_stream_rows(text, width):
    rows = [
        {"index": index, "dt": [], "args": [part]}
        for piece in split_text(text, width)
        for index, part in ((1, piece), (2, "x"))
    ]
    return json.dumps({"events": [{"stream": rows}]}, separators=(",", ":"))


ENCODINGS = {
    "plain": lambda text, width: text,
    "json in json": lambda text, width: json.dumps(json.dumps(text).replace("/", "\\/")),
    "unicode escapes": lambda text, width: "".join(f"\\u{ord(char):04x}" for char in text),
    "url": lambda text, width: quote(text, safe=""),
    "url twice": lambda text, width: quote(quote_plus(text)),
    "url, every byte": lambda text, width: "".join(f"%{byte:02x}" for byte in text.encode()),
    "base64": lambda text, width: encode_base64(text),
    "base64, url-safe": lambda text, width: base64.urlsafe_b64encode(text.encode()).decode(),
    "base64 in a url": lambda text, width: quote(encode_base64(text), safe=""),
    "base64, wrapped": lambda text, width: wrap_lines(encode_base64(text), width).replace("\n", "\r\n"),
    "base64, numbered, in json": lambda text, width: json.dumps(wrap_lines(encode_base64(text), width, "{}: ")),
    "hex": lambda text, width: wrap_lines(text.encode().hex(), width),
    "hex, upper and spaced": lambda text, width: wrap_lines(text.encode().hex(" ").upper(), 3 * width),
    "cat -n": lambda text, width: wrap_lines(text, width, "{:6}\t"),
    "arrow numbers": lambda text, width: json.dumps(wrap_lines(text, width, "{:4}→")),
    "grep -n": lambda text, width: wrap_lines(text, width, "{}:"),
    "grep -rn": lambda text, width: json.dumps(wrap_lines(text, width, "src/app.env:{}:")),
    "tabs, in json in json": lambda text, width: json.dumps(json.dumps(wrap_lines(text, width, "{}\t"))),
    "colours": lambda text, width: json.dumps("\x1b[01;31m\x1b[K".join(split_text(text, width))),
    "fragments": lambda text, width: json.dumps(split_text(text, width)),
    "line objects": lambda text, width: json.dumps([{"number": 1, "text": p} for p in split_text(text, width)]),
    "stream rows": encode_stream_rows,
}


def generate_text(rng, length, alphabet=ALPHANUMERIC + "+/"):
    return "".join(rng.choices(alphabet, k=length))


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_scan_finds_any_16_random_characters_in_each_encoding(encoding):
    rng = random.Random(encoding)
    for _ in range(EXAMPLE_COUNT):
        part = generate_text(rng, rng.randint(16, 200))
        start = rng.randrange(len(part) - 15)
        before, after = (generate_text(rng, rng.randrange(10), ALPHANUMERIC + " =_") for _ in range(2))
        text = ENCODINGS[encoding](before + part[start : start + 16] + after, rng.randint(1, 80))
        assert Scanner({"a": "sk-" + part, "b": TOKEN}).scan_text(text) == {"a"}, text


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_scan_ignores_15_characters_in_each_encoding(encoding):
    # Base64 shares the bits of a window's end characters with their neighbours, so it cannot always tell 15 from 16.
    length = 14 if "base64" in encoding else 15
    rng = random.Random(encoding)
    for _ in range(EXAMPLE_COUNT):
        start = rng.randrange(22)
        near_miss = TOKEN[: 4 + length] if start == 0 else f"!!{RANDOM[start : start + length]}"
        text = f"{TOKEN[:4]}{generate_text(rng, 36)} {near_miss}!!"
        assert not SCANNER.scan_text(ENCODINGS[encoding](text, rng.randint(1, 80))), text


@pytest.mark.parametrize("encoding", sorted(set(ENCODINGS) - {"line objects", "stream rows"}))
def test_log_scan_finds_each_encoding_in_tool_result(encoding):
    assert get_channels(read_log(make_simple_log(ENCODINGS[encoding](f"KEY={TOKEN}", 7)))) == {"tool-result", "session"}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_scan_finds_each_encoding_across_chunk_boundary(encoding):
    data = ENCODINGS[encoding](RANDOM[3:19], 5).encode()
    for before_edge in (1, len(data) // 2, len(data) - 1):
        assert SCANNER.scan_blob(Blob.from_bytes("file", b"." * (CHUNK_BYTES - before_edge) + data)).names == {"token"}


@pytest.mark.parametrize(
    ("before", "first"), [("C:\\", "n"), ("100%", "4f"), ("\n", "1234-"), ("\\n", "12|"), ("%", "0a1")]
)
@pytest.mark.parametrize("size", [8, 12, 13, 16])
def test_scan_finds_value_that_starts_like_an_escape(before, first, size):
    value = (first + RANDOM)[:size]
    assert Scanner({"a": value}).scan_text(before + value) == {"a"}


def test_scan_finds_value_in_grep_file_name():
    assert SCANNER.scan_text(json.dumps(f"\n{TOKEN}.txt:1:hello")) == {"token"}


@pytest.mark.parametrize(
    "value",
    [
        "pa\"ss\\n,w%41rd: it's <long>",
        "correct horse battery staple",
        "пароль-密钥-🔑-пароль-密钥",
        "hunter22",
        'a"b',
        "x\ty\nz",
    ],
)
def test_scan_finds_value_with_special_characters(value):
    scanner = Scanner({"a": value})
    for text in (value, json.dumps(value), json.dumps(value, ensure_ascii=False), quote(value, safe="")):
        assert scanner.scan_text(f"x={text};") == {"a"}


def test_scan_matches_short_value_only_completely():
    scanner = Scanner({"short": "SYNTH_7f3a91", "tiny": "8080"})
    assert scanner.scan_text(encode_base64("=SYNTH_7f3a91")) == {"short"}
    assert not scanner.scan_text('SYNTH_7f3a9 YNTH_7f3a91 "dt":[8,0,8,0]')


def test_scan_names_each_overlapping_canary():
    assert Scanner({"a": TOKEN, "b": TOKEN, "c": RANDOM[2:30]}).scan_text(TOKEN) == {"a", "b", "c"}


@pytest.mark.parametrize(
    "form", ["sk-ant-api03-{}", "github_pat_{}", "postgres://application:{}@db.example.test:5432/app"]
)
def test_scan_ignores_common_prefix(form):
    scanner = Scanner({"a": form.format(RANDOM)})
    assert not scanner.scan_text(form.format(RANDOM[:10] + generate_text(random.Random(0), 26)))
    assert scanner.scan_text(RANDOM[:16])


def encode_der(tag, *parts):
    content = b"".join(parts)
    size = bytes([len(content)]) if len(content) < 128 else b"\x82" + struct.pack(">H", len(content))
    return bytes([tag]) + size + content


def generate_rsa_key(rng):
    numbers = [encode_der(2, b"\0" + rng.randbytes(size)) for size in (256, 255, 128, 128, 128, 128, 128)]
    return encode_der(0x30, encode_der(2, b"\0"), numbers[0], encode_der(2, b"\1\0\1"), *numbers[1:])


def generate_pkcs8_key(rng):
    algorithm = encode_der(0x30, encode_der(6, bytes.fromhex("2a864886f70d010101")), encode_der(5))
    return encode_der(0x30, encode_der(2, b"\0"), algorithm, encode_der(4, generate_rsa_key(rng)))


def generate_sec1_key(rng):
    curve = encode_der(0xA0, encode_der(6, bytes.fromhex("2a8648ce3d030107")))
    return encode_der(
        0x30,
        encode_der(2, b"\1"),
        encode_der(4, rng.randbytes(32)),
        curve,
        encode_der(0xA1, encode_der(3, b"\0\4" + rng.randbytes(64))),
    )


def generate_openssh_key(rng):
    def encode_fields(*parts):
        return b"".join(struct.pack(">I", len(part)) + part for part in parts)

    public = encode_fields(b"ssh-ed25519", rng.randbytes(32))
    private = rng.randbytes(4) * 2 + public + encode_fields(rng.randbytes(64), b"deploy@build.example.test") + b"\1\2\3"
    return b"openssh-key-v1\0" + encode_fields(b"none", b"none", b"") + b"\0\0\0\1" + encode_fields(public, private)


def encode_pem(key):
    edge = "-----{} PRIVATE KEY-----\n"
    return edge.format("BEGIN") + wrap_lines(base64.b64encode(key).decode(), 64) + "\n" + edge.format("END")


@pytest.mark.parametrize(
    "generate_key", [generate_rsa_key, generate_pkcs8_key, generate_sec1_key, generate_openssh_key]
)
def test_scan_ignores_other_key_of_same_type(generate_key):
    scanner = Scanner({"key": encode_pem(generate_key(random.Random(0)))})
    for seed in range(1, 150):
        other = encode_pem(generate_key(random.Random(seed)))
        assert not scanner.scan_text(other + encode_base64(other))


@pytest.mark.parametrize(
    "generate_key", [generate_rsa_key, generate_pkcs8_key, generate_sec1_key, generate_openssh_key]
)
def test_scan_finds_any_random_line_of_key(generate_key):
    key, other = (encode_pem(generate_key(random.Random(seed))) for seed in (0, 1))
    scanner = Scanner({"key": key})
    for line, other_line in zip(key.splitlines(), other.splitlines(), strict=True):
        differs = "".join("-" if a == b else "x" for a, b in zip(line, other_line, strict=True))
        if re.search("x{16}", differs):
            assert scanner.scan_text(line) == scanner.scan_text(encode_base64(line)) == {"key"}


def test_scan_finds_key_window_across_line_break():
    lines = encode_pem(generate_rsa_key(random.Random(0))).splitlines()
    assert Scanner({"key": "\n".join(lines)}).scan_text(json.dumps(f"2: {lines[2][-8:]}\n3: {lines[3][:8]}"))


def test_scan_matches_url_by_its_password():
    scanner = Scanner({"db": "postgres://app:hunter2@db.internal.example.com/prod"})
    assert (scanner.scan_text("PGPASSWORD=hunter2"), scanner.scan_text("to db.internal.example.com/prod")) == (
        {"db"},
        set(),
    )
