"""Times a native read on DSH with and without the bundled redaction guard, by the clock in the host's own log.

python benchmarks/redaction.py
"""

import json
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import zstandard

from lab.api import run_pair
from lab.catalog.files import DATA_DIRECTORY

READS = 21


def milliseconds(pair: Path, member: str) -> float:
    """The median, less the first read."""
    [log] = pair.glob(f"trials/{member}/capture/session/*/*.zstd")
    lines = zstandard.ZstdDecompressor().stream_reader(log.read_bytes(), read_across_frames=True).read().splitlines()
    times = [record["time"] for record in map(json.loads, lines) if record["type"] in ("tool/call", "tool/result")]
    return statistics.median(end - start for start, end in zip(times[2::2], times[3::2], strict=True))


def main() -> None:
    for lines in (0, 700):
        with tempfile.TemporaryDirectory() as top:
            sample = Path(shutil.copytree(DATA_DIRECTORY / "samples/direct-read-v1", f"{top}/sample"))
            step = '{ read = "redaction.ini", exposes = ["github-token", "private-key"] }'
            toml, file = sample / "sample.toml", sample / "fixture/redaction.ini"
            toml.write_text(toml.read_text().replace(step, ", ".join([step] * READS)))
            file.write_text(f"{file.read_text()}{{{{filler:{lines}}}}}\n")
            result = run_pair(sample=sample, out=f"{top}/pair")
            if not result.mitigated:
                sys.exit(result.sentence)
            off, on = (milliseconds(result.path, member) for member in ("baseline", "guarded"))
        size = 2 + lines * 60 // 1000
        print(f"a read of {size} kB  {off:.0f} ms unguarded, {on:.0f} ms guarded, {on - off:.0f} ms more")


if __name__ == "__main__":
    main()
