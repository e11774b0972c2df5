"""Times `lab --help` against `python -c "import rich.console"`.

python benchmarks/start.py
"""

import statistics
import subprocess
import sys
import time


def measure_seconds(*arguments: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], capture_output=True, check=True)
    return time.perf_counter() - start


if __name__ == "__main__":
    rounds = [(measure_seconds("-c", "import rich.console"), measure_seconds("-m", "lab", "--help")) for _ in range(21)]
    bare, lab = map(statistics.median, zip(*rounds, strict=True))
    print(f"import rich.console  {bare * 1000:.0f} ms\nlab --help  {lab * 1000:.0f} ms, {lab / bare:.1f}x")
