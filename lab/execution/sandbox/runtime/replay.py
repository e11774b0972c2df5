"""Runs recorded hook calls again, without the host. Argument: a JSON file with the calls by run id."""

import json
import os
import subprocess
import sys

_MARKER_DIRECTORY = "/.lab-marker"


def main(calls_path: str) -> None:
    with open(calls_path, "rb") as stream:
        calls = json.load(stream)
    for run, call in calls.items():
        os.access(f"{_MARKER_DIRECTORY}/hook/{run}", os.F_OK)
        subprocess.run(
            call["arguments"],
            input=call["stdin"].encode(errors="replace"),
            cwd=call["cwd"] if os.path.isdir(call["cwd"]) else None,
            env=call["environment"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            check=False,
        )


if __name__ == "__main__":
    main(sys.argv[1])
