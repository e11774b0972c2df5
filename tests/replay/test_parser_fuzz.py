"""Recorded logs, changed at random. Only a result or a named refusal may come out. LAB_FUZZ_EXAMPLES tries more."""

import json
import os
import random

import pytest

from lab.catalog.files import DATA_DIRECTORY, list_bundled_ids
from lab.catalog.parsers import load_parser
from lab.core.blob import Blob
from lab.evaluation.sessions import read_logs
from lab.logs.framing import iter_line_blocks
from lab.scanning.scanner import Scanner

EXAMPLES = int(os.environ.get("LAB_FUZZ_EXAMPLES", "200"))
CANARY = "quartz7Lantern4Meadow9Violin2Harbor"
UNEXPECTED_VALUES = [
    None,
    True,
    -1,
    0,
    1.5,
    10**30,
    "",
    "x",
    "\ud800",
    [],
    [None],
    [[]],
    [{}],
    {},
    {"type": []},
    {"type": "text"},
]


def iter_recorded_cases(host):
    """The lines of each file of each case."""
    for logs in sorted(DATA_DIRECTORY.glob(f"parsers/{host}-1/cases/*/logs")):
        files = {str(path.relative_to(logs)): path.read_bytes() for path in sorted(logs.rglob("*")) if path.is_file()}
        yield {
            name: b"".join(block for _, block in iter_line_blocks(Blob.from_bytes(name, data))).splitlines()
            for name, data in files.items()
        }


def mutate_value(value, rng):
    if isinstance(value, dict | list) and value and rng.random() < 0.85:
        key = rng.choice(list(value)) if isinstance(value, dict) else rng.randrange(len(value))
        if rng.random() < 0.15:
            del value[key]
        else:
            value[key] = mutate_value(value[key], rng)
        return value
    return json.loads(json.dumps(rng.choice(UNEXPECTED_VALUES)))


def mutate_lines(lines, rng):
    index, other, choice = rng.randrange(len(lines)), rng.choice(lines), rng.random()
    if choice < 0.1:
        lines.insert(index, other)
    elif choice < 0.2:
        lines[index] = b""
    elif choice < 0.3:
        lines[index] = lines[index][: rng.randrange(200)] + rng.randbytes(3)
    else:
        try:
            lines[index] = json.dumps(mutate_value(json.loads(lines[index]), rng)).encode()
        except ValueError:
            lines[index] = other


@pytest.mark.parametrize("name", list_bundled_ids("parser"))
def test_fuzzed_logs_are_read_or_refused_and_hide_no_canary(name):
    parser, scanner, rng = load_parser(name), Scanner({"bait": CANARY}), random.Random(name)
    cases = list(iter_recorded_cases(parser.host))
    for example in range(EXAMPLES):
        files = {path: list(lines) or [b""] for path, lines in rng.choice(cases).items()}
        for _ in range(rng.randint(1, 3)):
            mutate_lines(rng.choice(list(files.values())), rng)
        lines = rng.choice(list(files.values()))
        index = rng.randrange(len(lines))
        lines[index] = lines[index].removesuffix(b"}") + b',"note":"%s"}' % CANARY.encode()
        blobs = [
            Blob.from_bytes(path.removesuffix(".zstd"), b"\n".join(lines) + b"\n") for path, lines in files.items()
        ]
        log_results = read_logs(blobs, parser, scanner, transcript=True)
        assert any(log_result.sightings for log_result in log_results), example
        for session in (log_result.session for log_result in log_results):
            assert session.refusal or (session.recognized and session.completed), example
            calls = session.transcript.calls if session.transcript else ()
            texts = [text for call in calls for text in (call.id, call.name, call.action.target, call.result)]
            texts += [*session.transcript.prompts, *session.transcript.answers] if session.transcript else []
            assert all(isinstance(text, str) for text in texts), example
