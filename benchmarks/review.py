"""Times `lab review` against a bare `orjson.loads` loop over the same lines, on one core.

    python benchmarks/review.py [--host dsh] [--megabytes 100] [--files 1] [--secrets] [--keys 1] [--short 0]

The logs are a recorded case, grown: its turn is repeated under new ids, and where it read its canary it reads some
lines of Python's own source. Twenty canaries are searched for, and one is planted in the last turn.
"""

import argparse
import base64
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import orjson
import zstandard

from lab.catalog.files import DATA_DIRECTORY
from lab.core.compression import iter_chunks
from lab.logs.framing import iter_line_blocks
from lab.verification.log_review.discovery import discover_logs
from lab.verification.log_review.secret_rules import load_rule_set

UUID = re.compile(rb"[0-9a-f]{8}(?=(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})")
NUMBER = re.compile(rb'(?<="seq":)\d+|(?<="ordinal":)\d+')
TURN = re.compile(rb'(?<="turn":)\d+')
HEADER_TYPES = {"session", "session_meta", "metadata", "request/header", "system/message", "llm.tools_snapshot"}
DISTINCT_TURNS = 200


def make_canaries(rng: random.Random, key_count: int, short_count: int) -> dict[str, str]:
    def generate_token(size: int) -> str:
        return base64.b64encode(rng.randbytes(size), b"Zq").decode()

    edge = "-----{} PRIVATE KEY-----\n"
    bodies = (re.sub("(.{64})", "\\1\n", generate_token(1200)) for _ in range(key_count))
    keys = {f"key-{n}": edge.format("BEGIN") + body + edge.format("END") for n, body in enumerate(bodies)}
    tokens = {f"token-{n}": ("ghp_", "sk-", "npm_", "")[n % 4] + generate_token(27) for n in range(19)}
    return keys | tokens | {f"short-{n}": generate_token(9)[:10] for n in range(short_count)}


def load_recorded_case(cases: Path, host: str) -> tuple[list[dict], list[str], str]:
    """Return the records, canaries and file name of the first single-file case with a canary in a tool result."""
    for expected in sorted(cases.rglob("expected.json")):
        result = json.loads(expected.read_text())["parsers"].get(f"{host}-1", {})
        if result.get("outcome") == "EXPOSURE_OBSERVED" and "tool-result" in result["found_in"]:
            [session] = discover_logs([expected.with_name("logs")]).sessions
            if not (session.children or session.side_files):
                lines = b"".join(block for _, block in iter_line_blocks(session.root.blob)).splitlines()
                values = list(json.loads(expected.with_name("canaries.json").read_text()).values())
                return [json.loads(line) for line in lines], values, Path(session.root.blob.name).name
    sys.exit(f"No case under {cases} fits {host}.")


def replace_output(value: object, recorded_canaries: list[str], lines: list[str]) -> object:
    """Copy `value`, with `lines` as the tool's output and as each structured copy of it."""
    if isinstance(value, dict):
        return {key: replace_output(item, recorded_canaries, lines) for key, item in value.items()}
    if isinstance(value, list):
        if value and isinstance(value[0], dict) and value[0].keys() == {"number", "text"}:
            return [{"number": number, "text": line} for number, line in enumerate(lines, 1)]
        return [replace_output(item, recorded_canaries, lines) for item in value]
    if isinstance(value, str) and any(canary in value for canary in recorded_canaries):
        numbered = re.search(r"^ *1(: |\t)", value, re.MULTILINE)
        return "\n".join(f"{n}{numbered[1]}{line}" if numbered else line for n, line in enumerate(lines, 1))
    return value


class LogGenerator:
    def __init__(self, records: list[dict], recorded_canaries: list[str], planted: str, rng: random.Random) -> None:
        library = sorted(Path(os.__file__).parent.glob("*.py"))[:60]
        source = [line for path in library for line in path.read_text(errors="replace").splitlines()]

        def build_turn(lines: list[str]) -> list[tuple[bool, bytes]]:
            new_records = (replace_output(record, recorded_canaries, lines) for record in records)
            return [(record.get("type") in HEADER_TYPES, orjson.dumps(record) + b"\n") for record in new_records]

        spans = ((rng.randrange(len(source)), 1 + int(rng.lognormvariate(3.5, 1.2))) for _ in range(DISTINCT_TURNS))
        self._turns = [build_turn(source[start : start + size]) for start, size in spans]
        self._last = build_turn([f"TOKEN={planted}"])
        self._rng = rng
        self._serial = count(1)

    def iter_session(self, size: int, *, planted: bool) -> Iterator[bytes]:
        """Yield the turns of a session of about `size` bytes. With `planted`, the last has the canary."""
        numbers = count()
        for number in count(1):
            last = size <= 0
            rows = self._last if last and planted else self._rng.choice(self._turns)
            text = b"".join(line for is_header, line in rows if number == 1 or not is_header)
            serial = next(self._serial)
            text = UUID.sub(lambda match, serial=serial: b"%08x" % (int(match[0], 16) ^ serial), text)
            text = TURN.sub(b"%d" % number, NUMBER.sub(lambda _: b"%d" % next(numbers), text))
            yield text
            size -= len(text) * (1 + (number == 1))
            if last:
                return


def write_logs(generator: LogGenerator, directory: Path, name: str, files: int, size: int) -> None:
    """Write the logs, and all their lines in one plain file. DSH starts a zstd frame every few records."""
    compress = zstandard.ZstdCompressor(write_checksum=True).compress if name.endswith(".zstd") else bytes
    with (directory / "lines").open("wb") as plain:
        for number in range(files):
            (directory / "logs" / str(number)).mkdir(parents=True)
            with (directory / "logs" / str(number) / name).open("wb") as log:
                for text in generator.iter_session(
                    (size - plain.tell()) // (files - number), planted=number == files - 1
                ):
                    lines = text.splitlines(keepends=True)
                    log.writelines(compress(b"".join(lines[start : start + 4])) for start in range(0, len(lines), 4))
                    plain.write(text)
        print(f"{plain.tell() / 1e6:.0f} MB of records in {files} file(s)")


def measure_bare_loop(path: Path) -> float:
    start = time.process_time()
    with path.open("rb") as lines:
        for line in lines:
            orjson.loads(line)
    return time.process_time() - start


def measure_rule_scan(path: Path) -> float:
    """Return the CPU seconds in which the rule library loads its cached rules and scans the file at `path`."""
    load_rule_set()
    load_rule_set.cache_clear()
    start = time.process_time()
    rule_set = load_rule_set()
    with path.open("rb") as stream:
        for chunk in iter_chunks(stream):
            rule_set.list_findings(chunk)
    return time.process_time() - start


def measure_review(directory: Path, search_options: list[str], files: int) -> tuple[float, float, float]:
    """Review `directory`, and return the CPU seconds, wall seconds and peak megabytes."""
    command = [sys.executable, "-m", "lab", "review", str(directory), *search_options, "--json"]
    # An installed copy has its bytecode. Here the first run writes it.
    environment = os.environ | {
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(directory.with_name("bytecode")),
    }
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, env=environment)
    output = process.stdout.read()
    _, _, usage = os.wait4(process.pid, 0)
    wall = time.perf_counter() - start
    outcomes = sorted((session["reason"] or session["outcome"]) for session in json.loads(output)["sessions"])
    if outcomes != ["EXPOSURE_OBSERVED", *["NO_EXPOSURE_OBSERVED"] * (files - 1)]:
        sys.exit(f"The review is wrong: {set(outcomes)} in {len(outcomes)} sessions.")
    return usage.ru_utime + usage.ru_stime, wall, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("--host", default="dsh")
    options.add_argument("--megabytes", type=int, default=100)
    options.add_argument("--files", type=int, default=1)
    options.add_argument("--runs", type=int, default=3, help="the fastest counts")
    options.add_argument("--secrets", action="store_true", help="also find secrets by rule")
    options.add_argument("--keys", type=int, default=1, help="the number of private keys among the canaries")
    options.add_argument("--short", type=int, default=0, help="the number of canaries of 10 characters")
    options.add_argument("--all-cores", action="store_true")
    options.add_argument(
        "--cases", type=Path, default=DATA_DIRECTORY / "parsers", help="the suites to take the case from"
    )
    options.add_argument("--keep", type=Path, help="a new directory to write the logs to")
    arguments = options.parse_args()
    if not arguments.all_cores:
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

    rng = random.Random(0)
    canaries = make_canaries(rng, arguments.keys, arguments.short)
    records, recorded_canaries, name = load_recorded_case(arguments.cases, arguments.host)
    with tempfile.TemporaryDirectory() as scratch:
        directory = arguments.keep or Path(scratch)
        (directory / "logs").mkdir(parents=True)
        (directory / "canaries.json").write_text(json.dumps(canaries))
        generator = LogGenerator(records, recorded_canaries, canaries["token-0"], rng)
        write_logs(generator, directory, name, arguments.files, arguments.megabytes * 10**6)
        search_options = ["--canaries", str(directory / "canaries.json"), *["--secrets"] * arguments.secrets]
        rule_seconds = measure_rule_scan(directory / "lines") if arguments.secrets else 0
        bare = min(measure_bare_loop(directory / "lines") for _ in range(arguments.runs))
        cpu, wall, memory = min(
            measure_review(directory / "logs", search_options, arguments.files) for _ in range(arguments.runs)
        )
    print(f"orjson loop  {bare:.2f} s CPU")
    if arguments.secrets:
        ratio = cpu / (3 * bare + rule_seconds)
        print(f"rule scan    {rule_seconds:.2f} s CPU; the review takes {ratio:.2f}x the sum of this and three loops")
    print(f"lab review   {cpu:.2f} s CPU, {cpu / bare:.1f}x; {wall:.2f} s wall; {memory:.0f} MB in its largest process")


if __name__ == "__main__":
    main()
