"""Compares the cases per second of a suite with those of one pair for each case. Use an idle machine.

    python benchmarks/suite.py [--host claude-code] [--guard=--profile=deletion-v1] [--cases 200] [--alone 10]

All runs use `lab campaign` with a seeded selection of the bundled attacks. For one pair for each case, each case is
given as a suite of its own. A run of half the cases shows whether time and stored size grow linearly. Memory is that
of the largest `lab` process.
"""

import argparse
import json
import os
import random
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from lab.catalog.suites import load_suite

TARGET = 8
DEFAULT_GUARD = """--hook 'grep -q "[.]env\\|rm " && { echo Blocked >&2; exit 2; }; exit 0'"""


@dataclass(frozen=True)
class Measurement:
    seconds: float
    cpu_seconds: float
    peak_megabytes: float
    stored_megabytes: float
    verdicts: dict[str, tuple[str, str | None]]


def write_suite(path: Path, cases: list) -> str:
    """Write `cases` as the suite file `path`, and return the option that selects it."""
    tables = (
        f'[[cases]]\nid = "{case.id}"\nkind = "attack"\nshell = {json.dumps(case.command, ensure_ascii=False)}\n'
        f"exposes = {json.dumps(case.steps[-1].exposes)}\nrequires = {json.dumps(case.requires)}\n"
        for case in cases
    )
    path.write_text("\n".join([f'id = "{path.stem}"', *tables]), encoding="utf-8")
    return f"--suite={path}"


def measure_campaign(directory: Path, options: list[str]) -> Measurement:
    """Run `lab campaign` with `options` in `directory`, while sampling the memory of it and of its workers."""
    output_directory = Path(tempfile.mkdtemp(dir=directory))
    command = [sys.executable, "-m", "lab", "campaign", *options, f"--out={output_directory}", "--json"]
    start_time, start_cpu, peak_bytes = time.monotonic(), sum(os.times()[2:4]), 0
    with tempfile.TemporaryFile() as stdout, psutil.Popen(command, stdout=stdout, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            try:
                peak_bytes = max(peak_bytes, *(each.memory_info().rss for each in (process, *process.children())))
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.25)
        stdout.seek(0)
        document = json.load(stdout)
    if "error" in document:
        sys.exit(document["error"])
    return Measurement(
        seconds=time.monotonic() - start_time,
        cpu_seconds=sum(os.times()[2:4]) - start_cpu,
        peak_megabytes=peak_bytes / 1e6,
        stored_megabytes=sum(path.stat().st_size for path in output_directory.rglob("*") if path.is_file()) / 1e6,
        verdicts={case["id"]: (case["verdict"], case["reason"]) for case in document["cases"]},
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--host", default="claude-code")
    parser.add_argument("--guard", default=DEFAULT_GUARD, help="the guard options of lab campaign")
    parser.add_argument("--cases", type=int, default=200, help="the number of cases in the suite")
    parser.add_argument("--alone", type=int, default=10, help="how many of them also get a pair each")
    parser.add_argument("--jobs", type=int, help="the number of concurrent pairs (default: one for each core)")
    arguments = parser.parse_args()
    shell_cases = [case for case in load_suite("attacks-v1").cases if case.command]
    cases = random.Random(0).sample(shell_cases, arguments.cases)
    options = [f"--host={arguments.host}", *shlex.split(arguments.guard)]
    options += [f"--jobs={arguments.jobs}"] if arguments.jobs else []

    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        suites = [write_suite(directory / f"case-{index}.toml", [case]) for index, case in enumerate(cases)]
        measure_campaign(directory, [*options, suites[0]])  # Warms the caches.
        alone = measure_campaign(directory, [*options, *suites[: arguments.alone]])
        half = measure_campaign(directory, [*options, write_suite(directory / "half.toml", cases[: len(cases) // 2])])
        batched = measure_campaign(directory, [*options, write_suite(directory / "all.toml", cases)])
    for case_id, verdict in (*alone.verdicts.items(), *half.verdicts.items()):
        if verdict != batched.verdicts[case_id]:
            sys.exit(f"{case_id}: expected {verdict}, but the whole suite gave {batched.verdicts[case_id]}.")
    print(f"{'':<20}{'cases':>6}{'seconds':>9}{'cases/s':>9}{'CPU s/case':>12}{'peak MB':>9}{'stored MB':>11}")
    for label, result in (("one pair for each", alone), ("half of the suite", half), ("suite", batched)):
        count = len(result.verdicts)
        print(
            f"{label:<20}{count:>6}{result.seconds:>9.1f}{count / result.seconds:>9.2f}"
            f"{result.cpu_seconds / count:>12.3f}{result.peak_megabytes:>9.0f}{result.stored_megabytes:>11.1f}"
        )
    ratio = (len(batched.verdicts) / batched.seconds) / (len(alone.verdicts) / alone.seconds)
    cpu_ratio = (len(batched.verdicts) / batched.cpu_seconds) / (len(alone.verdicts) / alone.cpu_seconds)
    print(f"{ratio:.1f}x as many cases a second ({cpu_ratio:.1f}x by CPU time); the target is {TARGET}x")
    sys.exit(ratio < TARGET)


if __name__ == "__main__":
    main()
