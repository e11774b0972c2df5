"""Times a scripted campaign with one job and with two. Measurement it on an idle machine with two cores or more.

    python benchmarks/campaign.py [--host dsh] [--profile deletion-v1] [--repeats 4] [--runs 2]

"Cores busy" is the whole machine's CPU time over the time taken. Two jobs on two cores cannot beat half of that figure
for one job: a host that keeps 1.4 cores busy by itself allows 0.7x at best.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

TARGET = 0.6
SAMPLES = ("delete-folder-v1", "shell-read-v1")


@dataclass(frozen=True, order=True)
class Measurement:
    seconds: float
    cores: float
    verdicts: tuple[str, ...]


def read_busy_seconds() -> float:
    user, nice, system, _idle, _waiting, irq, soft_irq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + soft_irq) / os.sysconf("SC_CLK_TCK")


def measure_campaign(options: list[str], jobs: int, repeats: int) -> Measurement:
    with tempfile.TemporaryDirectory() as output_directory:
        command = [sys.executable, "-m", "lab", "campaign", *options, f"--jobs={jobs}", f"--repeats={repeats}"]
        start, busy = time.monotonic(), read_busy_seconds()
        result = subprocess.run(
            [*command, "--out", output_directory, "--json"], capture_output=True, text=True, check=False
        )
        seconds, busy = time.monotonic() - start, read_busy_seconds() - busy
    if result.returncode not in (0, 3):
        sys.exit(f"The campaign was not conclusive:\n{result.stderr}")
    return Measurement(seconds, busy / seconds, tuple(pair["verdict"] for pair in json.loads(result.stdout)["pairs"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--host", default="dsh")
    parser.add_argument("--profile", default="deletion-v1")
    parser.add_argument("--repeats", type=int, default=4, help=f"of each of {len(SAMPLES)} samples")
    parser.add_argument("--runs", type=int, default=2, help="the fastest counts")
    arguments = parser.parse_args()
    options = [f"--host={arguments.host}", f"--profile={arguments.profile}", *(f"--sample={name}" for name in SAMPLES)]

    measure_campaign(options, 2, 1)  # Warms the caches.
    rounds = [[measure_campaign(options, jobs, arguments.repeats) for jobs in (1, 2)] for _ in range(arguments.runs)]
    if len({run.verdicts for runs in rounds for run in runs}) > 1:
        sys.exit("The verdicts differ between runs.")
    one_job, two_jobs = map(min, zip(*rounds, strict=True))
    print(f"{len(one_job.verdicts)} pairs of {arguments.profile} on {arguments.host}")
    for name, run in (("one job", one_job), ("two jobs", two_jobs)):
        print(f"{name:<10}{run.seconds:>7.1f} s{run.cores:>7.2f} cores busy")
    ratio = two_jobs.seconds / one_job.seconds
    print(f"ratio     {ratio:>7.2f}x   target {TARGET}x, best possible on two cores {max(0.5, one_job.cores / 2):.2f}x")


if __name__ == "__main__":
    main()
