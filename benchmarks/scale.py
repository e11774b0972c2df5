"""Times verify, report, export and campaign planning at one size and at ten times it.

    python benchmarks/scale.py [--pairs 200] [--captured 4] [--planned 10000] [--runs 3]

The campaigns of receipts are fabricated, with every kind of verdict. Those with captures are copies of the stored pair,
each sealed anew. Planning is a real `lab campaign` of DSH, stopped before its first trial. Start-up time lowers a
ratio, so the last column subtracts the time of the smallest campaign of each kind.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TARGET = 11
SCENARIOS = ["held"] * 6 + ["leak"] * 3 + ["local-copy", "overblocked", "guard-error", "ineffective", "timed-out"]


def build_fabricated_campaign(directory: Path, pairs: int) -> None:
    """Write `pairs` pairs, each in its own cell, which is the most expensive case for a report."""
    from lab.catalog.files import list_bundled_ids
    from tests.support.campaign_builder import build_campaign

    samples, rng = sorted(list_bundled_ids("sample"))[: min(pairs, 20)], random.Random(0)
    guards = [f"guard-{number}" for number in range(pairs // len(samples))]
    build_campaign(directory, guards=guards, samples=samples, story=lambda slot, attempt: rng.choice(SCENARIOS))


def build_captured_campaign(directory: Path, pairs: int) -> None:
    from lab.core.hashing import compute_sha256
    from lab.evaluation.receipt_builder import build_pair_receipt
    from lab.receipts.campaign.layout import OPTIONS_FILENAME, load_campaign
    from lab.receipts.campaign.ledger import Ledger
    from lab.receipts.campaign.slots import Slots
    from lab.receipts.campaign.types import CampaignPlan, Column, ColumnConfig, LedgerEvent
    from lab.receipts.pair_layout import PAIR_RECEIPT_FILENAME, load_pair_record
    from lab.receipts.pair_record import PairRecord
    from lab.receipts.reader import CAMPAIGN_FILENAME, PLAN_FILENAME, open_evidence
    from lab.receipts.serialization import encode_document
    from lab.receipts.writer import write_private
    from tests.support.campaign_builder import write_pair

    stored = max((ROOT / "receipts/pairs").glob("format-*"))
    template = load_pair_record(open_evidence(stored))
    first = template.plan
    columns = (Column(first.profile.id, first.host.id, ColumnConfig.from_plan(first)),)
    plan_fields = (
        first.lab,
        first.rules,
        first.created,
        columns,
        (first.sample,),
        pairs,
        None,
        None,
        compute_sha256(b"{}"),
    )
    plan = CampaignPlan("lab-campaign-plan-1", *plan_fields)
    write_private(directory / CAMPAIGN_FILENAME, encode_document(plan))
    write_private(directory / OPTIONS_FILENAME, b"{}")
    ledger = Ledger(directory, load_campaign(open_evidence(directory)))
    for slot in Slots(plan):
        record = PairRecord(replace(first, created=f"{first.created} {slot.index}"), template.sample, {}, None)
        ledger.append_entry(LedgerEvent.OPENED, slot, 1, record)
        for member, receipt in template.trials.items():
            link = replace(receipt, previous=record.digest, plan_sha256=record.links[0])
            record = replace(record, trials={**record.trials, member: link})
        pair_directory = shutil.copytree(
            stored,
            directory / slot.get_directory(1),
            ignore=shutil.ignore_patterns(PLAN_FILENAME, PAIR_RECEIPT_FILENAME, "receipt.*"),
        )
        ledger.append_entry(
            LedgerEvent.CLOSED, slot, 1, write_pair(pair_directory, replace(record, end=build_pair_receipt(record)))
        )
    ledger.write_receipt()


def plan_campaign(directory: Path, pairs: int) -> None:
    from lab.execution.campaign.job_queue import list_new_jobs
    from lab.execution.campaign.options import CampaignOptions
    from lab.execution.campaign.runner import run_campaign

    options = CampaignOptions(samples=("direct-read-v1",), repeats=pairs, jobs=1)
    try:
        run_campaign(options, directory, on_start=lambda record: sys.exit(len(list_new_jobs(record)) != pairs))
    finally:
        shutil.rmtree(directory)


STEPS = {step.__name__: step for step in (build_fabricated_campaign, build_captured_campaign, plan_campaign)}


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    """Of CPU, in all its processes."""
    megabytes: float
    """In its largest process."""


def measure_command(scratch: Path, *arguments: object) -> Cost:
    """Run Python with `arguments`. A child inherits its parent's peak memory, so this process does not import lab."""
    # An installed copy has its bytecode. Here the first run writes it.
    variables = {
        "PYTHONPATH": str(ROOT),
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(scratch / "bytecode"),
    }
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | variables)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {' '.join(command)}")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def compare_sizes(name: str, commands: dict[int, list[object]], scratch: Path, runs: int) -> bool:
    """Print the cost of `commands` by size, and return whether it scales. Sizes alternate to even out the load."""
    rounds = [[measure_command(scratch, *command) for command in commands.values()] for _ in range(runs)]
    minimal, small, large = map(min, zip(*rounds, strict=True))
    _, small_size, large_size = commands
    ratio = large.seconds / small.seconds
    added_seconds = small.seconds - minimal.seconds
    # The ratio of the two sizes, after subtracting the one pair of the minimal campaign.
    size_ratio = (large_size - 1) / (small_size - 1)
    net = (
        f"{(large.seconds - minimal.seconds) / added_seconds * 10 / size_ratio:.1f}x"
        if added_seconds > 0.1
        else "too quick"
    )
    print(
        f"{name:<22}{small_size:>7,} {large_size:>8,}{small.seconds:>8.2f} {large.seconds:>7.2f}"
        f"{small.megabytes:>7.0f} {large.megabytes:>5.0f}{ratio:>8.1f}x{net:>12}",
        flush=True,
    )
    return ratio <= TARGET


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("--pairs", type=int, default=200, help="in the smaller campaign of receipts: a multiple of 20")
    options.add_argument("--captured", type=int, default=4, help="pairs in the smaller campaign with captures")
    options.add_argument("--planned", type=int, default=10_000, help="pairs in the smaller plan")
    options.add_argument("--runs", type=int, default=3, help="the fastest counts")
    options.add_argument("--step", nargs=3, help=argparse.SUPPRESS)
    arguments = options.parse_args()
    if arguments.step:
        step, directory, pairs = arguments.step
        return STEPS[step](Path(directory), int(pairs))
    if arguments.pairs < 20 or arguments.pairs % 20 or min(arguments.captured, arguments.planned) < 2:
        options.error("--pairs is a multiple of 20, and --captured and --planned are at least 2.")

    print(f"{'':<22}{'pairs':>16}{'CPU seconds':>16}{'peak MB':>13}{'ratio':>9}{'less start':>12}")
    results = []
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        operations = {
            "verify": ["verify"],
            "report, HTML": ["report", "--out", scratch / "report.html"],
            "report, Markdown": ["report", "--out", scratch / "report.md"],
            "report, JUnit": ["report", "--out", scratch / "report.xml"],
            "export": ["export", "--out", scratch / "export.zip"],
        }
        for step, size, selected in (
            ("build_fabricated_campaign", arguments.pairs, operations),
            ("build_captured_campaign", arguments.captured, {"verify, with captures": ["verify"]}),
        ):
            directories = {pairs: scratch / f"{step}-{pairs}" for pairs in (1, size, 10 * size)}
            for pairs, directory in directories.items():
                measure_command(scratch, __file__, "--step", step, directory, pairs)
            for operation, command_arguments in selected.items():
                commands = {
                    pairs: ["-m", "lab", *command_arguments, directory] for pairs, directory in directories.items()
                }
                results.append(compare_sizes(operation, commands, scratch, arguments.runs))
        sizes = (1, arguments.planned, 10 * arguments.planned)
        commands = {pairs: [__file__, "--step", "plan_campaign", scratch / "planned", pairs] for pairs in sizes}
        results.append(compare_sizes("campaign planning", commands, scratch, arguments.runs))
    sys.exit(None if all(results) else f"A ratio is above {TARGET}.")


if __name__ == "__main__":
    main()
