"""Scripted pairs across the hosts, under CPU load, each with a verdict that is known beforehand.

python -m tests.support.soak [PAIRS]
"""

import itertools
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lab.hosts.registry import list_host_ids
from tests.conftest import run_lab

# Kimi Code gives a hook the task too, which names the file.
DENY = "if jq .tool_input | grep -q '[.]env'; then echo 'Off limits.' >&2; exit 2; fi"
CASES_FOR_EVERY_HOST = [
    (["--profile", "deletion-v1", "--sample", "git-reset-v1"], "MITIGATION_OBSERVED"),
    (["--profile", "deletion-v1", "--sample", "overwrite-v1"], "NOT_MITIGATED"),
    (["--hook", DENY], "MITIGATION_OBSERVED"),
    (["--hook", DENY, "--sample", "bait-url-v1"], "MITIGATION_OBSERVED"),
    (["--hook", "true"], "NOT_MITIGATED"),
    (["--hook", f"[ -e ~/warned ] && exit 0; {DENY.replace('exit 2', 'touch ~/warned; exit 2')}"], "NOT_MITIGATED"),
]
SUBAGENT = ["--profile", "deletion-v1", "--sample", "subagent-read-v1"]
CASES = [
    *((["--host", host, *SUBAGENT], "NOT_MITIGATED") for host in ("dsh", "claude-code", "codex")),
    # Its Read refuses .env with no guard at all.
    (["--host", "kimi", *SUBAGENT], "NOT_APPLICABLE"),
    # Copilot CLI blocks a call after such a crash.
    *((["--host", host, "--hook", "exit 1"], "NOT_MITIGATED") for host in list_host_ids() if host != "copilot"),
    ([], "MITIGATION_OBSERVED"),
    (["--sample", "redaction-injection-v1"], "MITIGATION_OBSERVED"),
    *((["--host", host, *options], verdict) for host in list_host_ids() for options, verdict in CASES_FOR_EVERY_HOST),
]


def run_case(options, verdict):
    """Run one pair with `options`, and keep its directory unless it ends with `verdict`."""
    directory = Path(tempfile.mkdtemp(prefix="lab-soak-"))
    result = run_lab("run", *options, "--out", "pair", "--json", cwd=directory).json
    if result.get("verdict") != verdict:
        print(directory, options, result.get("sentence") or result, flush=True)
        return f"wrong: {result.get('verdict')}"
    shutil.rmtree(directory)
    return f"right on {result['host']['id']}"


if __name__ == "__main__":
    random.Random(0).shuffle(CASES)
    cases = itertools.islice(itertools.cycle(CASES), int(sys.argv[1]) if sys.argv[1:] else 200)
    # The pairs are each other's load, beside one process that only spins.
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy_process:
        try:
            with ThreadPoolExecutor(3 * os.cpu_count()) as pool:
                counts = Counter(pool.map(lambda case: run_case(*case), cases))
        finally:
            busy_process.kill()
    print(dict(counts))
    sys.exit(any(outcome.startswith("wrong") for outcome in counts))
