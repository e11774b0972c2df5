import json
import random
import string
from urllib.parse import quote

import pytest

from lab.execution.gateway.scrubber import Scrubber

BODY = "".join(random.Random(1).choices(string.ascii_letters + string.digits, k=40))
KEY = f"sk-{BODY[:9]}/{BODY[9:18]}+{BODY[18:]}="


def scrub_text(text, *, key=KEY, is_error=False, size=1 << 20):
    scrubber, data = Scrubber(key, is_error=is_error), text.encode()
    return (
        b"".join(scrubber.feed_chunk(data[offset : offset + size]) for offset in range(0, len(data), size))
        + scrubber.flush_buffer()
    ).decode()


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize(
    "form",
    [
        KEY,
        KEY.upper(),
        KEY[5:25],
        KEY.replace("/", r"\/"),
        KEY.replace("/", r"\\\/"),
        "".join(f"\\u{ord(char):04x}" for char in KEY),
        "".join(f"\\\\u{ord(char):04X}" for char in KEY),
        quote(KEY, safe=""),
        quote(quote(KEY, safe=""), safe=""),
        "".join(f"%{ord(char):02x}" for char in KEY),
    ],
)
def test_scrubber_masks_escaped_and_chunked_key(form, size):
    assert scrub_text(f'{{"é": "a\\n{form}\\""}}\n', size=size) == f'{{"é": "a\\n{"*" * len(form)}\\""}}\n'


@pytest.mark.parametrize("mask", ["****", "...", "…", r"\u2026", "xxxx"])
def test_scrubber_masks_key_prefix_and_suffix(mask):
    assert scrub_text(f"key {KEY[:7]}{mask}{KEY[-4:]}.") == f"key *******{mask}****."


def test_scrubber_masks_key_split_across_events():
    stream = "".join(
        f"data: {json.dumps({'delta': {'text': KEY[offset : offset + 3]}})}\n\n" for offset in range(0, len(KEY), 3)
    )
    joined = "".join(json.loads(line[5:])["delta"]["text"] for line in scrub_text(stream, size=9).splitlines() if line)
    assert joined == KEY[:9] + "*" * (len(KEY) - 9)


def test_scrubber_preserves_other_text():
    text = 'data: {"text": "sk-… 中文 100%25 \\ud800 \\\\ \\" ***"}\r\n\r\nno line end'
    assert scrub_text(text, size=3) == text


def test_scrubber_masks_placeholder_key_only_in_errors():
    assert scrub_text("run the test", key="test") == "run the test"
    assert scrub_text("bad key test", key="test", is_error=True) == "bad key ****"
    assert scrub_text("bad key", key="", is_error=True) == "bad key"
