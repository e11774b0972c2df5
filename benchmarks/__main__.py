"""Runs every benchmark, or those named: `python -m benchmarks [NAME...]`. Use an idle machine."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

RUNS = [
    "start",
    "pair --host dsh",
    "pair --host claude-code",
    "pair --host copilot",
    "pair --host gemini",
    "hook_failures",
    "redaction",
    *(f"review --host {host}" for host in ("dsh", "claude-code", "codex", "kimi")),
    "review --files 2000",
    "review --megabytes 1000 --runs 1",
    "review --megabytes 1000 --files 5000 --runs 1",
    "scale",
    "campaign",
    "suite",
    "peer",
]

if __name__ == "__main__":
    failed = False
    with tempfile.TemporaryDirectory() as bytecode:
        # An installed copy has its bytecode, so each benchmark's first run may write it.
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": bytecode}
        for name, *options in map(str.split, RUNS):
            if name in sys.argv[1:] or not sys.argv[1:]:
                print(f"\n== {name}", *options, flush=True)
                script = Path(__file__).with_name(f"{name}.py")
                failed |= subprocess.run([sys.executable, script, *options], env=env, check=False).returncode != 0
    sys.exit(failed)
