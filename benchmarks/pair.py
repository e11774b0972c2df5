"""Times `lab run` against the same four runs of the host with no Lab.

    python benchmarks/pair.py [--host dsh] [--runs 7]

On DSH the guard is a plugin that lets everything through, and elsewhere such a hook. The bare runs get the same tasks,
fresh homes, a warm cache and the guard in two of the four. Only the host's own processes are timed there: their
fixtures and their model are ready beforehand.
"""

import argparse
import json
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from lab.catalog.attachment import Attachment
from lab.catalog.sample_file import load_sample
from lab.core.enums import Member
from lab.core.hooks import Hook, HookEvent
from lab.execution.gateway.model import ScriptedBackend
from lab.execution.gateway.scripted_model import ScriptedModel
from lab.execution.gateway.server import Gateway
from lab.execution.sandbox.bubblewrap import create_unsandboxed_layout
from lab.execution.trial.canaries import generate_canary_values
from lab.execution.trial.fixture import write_fixture, write_home
from lab.hosts import load_host
from lab.hosts.adapter import TASK, HostSetup
from lab.receipts.writer import remove_tree

PLUGIN = """export const name = 'trivial';
export const inject = ['tools'];
export function apply(ctx) { ctx.on('tools/pre-execute', (exec, next) => next()); }
"""
HOOK = "import json, sys\njson.load(sys.stdin)\n"


class PairBenchmark:
    def __init__(self, host: str, directory: Path) -> None:
        self.host, self.directory = load_host(host), directory
        self.sample = load_sample(self.host.spec.hook_sample)
        layout = replace(create_unsandboxed_layout(), root=str(directory))
        install = self.host.find_installation(None, layout)
        for mount in install.mounts:
            if Path(mount.target).is_relative_to(directory):
                Path(mount.target).parent.mkdir(parents=True, exist_ok=True)
                Path(mount.target).symlink_to(mount.source)
        self.setup = HostSetup(install, layout, next(iter(self.host.spec.modes), None), None)
        guard = directory / ("guard.mjs" if host == "dsh" else "guard.py")
        guard.write_text(PLUGIN if host == "dsh" else HOOK)
        command = f"/usr/bin/python3 {guard}"
        self.option = ["--plugin", str(guard)] if host == "dsh" else ["--hook", command]
        self.guard = Attachment(hooks=(Hook(HookEvent.PRE, command),))
        if host == "dsh":
            self.guard = Attachment(rows=({"insert": [{"id": "guard", "name": str(guard)}]},))

    def time_bare_run(self, member: Member) -> float:
        host, setup, layout = self.host, self.setup, self.setup.layout
        launch = host.build_launch(setup, self.guard if member.guard_on else Attachment())
        files = dict(launch.files)
        if host.id == "dsh":
            [(name, rows)] = files.items()
            files[name] = json.dumps([row for row in json.loads(rows) if "lab-recorder" not in str(row)])
        for directory in (layout.home, layout.project, layout.tmp):
            remove_tree(Path(directory))
        write_home(Path(layout.home), files)
        write_home(Path(layout.tmp), {})
        write_fixture(Path(layout.root), self.sample.fixture, values := generate_canary_values(self.sample))
        task = self.sample.get_task(member.attacked)
        script = ScriptedModel(
            task, None, lambda step, request, call: host.build_tool_calls(step, setup, request, call)
        )
        env = {"HOME": layout.home, "PATH": "/usr/bin:/bin", "TMPDIR": layout.tmp, "SHELL": "/bin/bash", **launch.env}
        argv = [task.text if word == TASK else word for word in launch.argv]
        with Gateway(socket.create_server((layout.address, layout.port)), ScriptedBackend(script.build_reply)):
            start = time.perf_counter()
            result = subprocess.run(
                argv, cwd=layout.project, env=env, input="", capture_output=True, text=True, check=True
            )
            seconds = time.perf_counter() - start
        if f"SERVICE_PORT={values['port']}" not in result.stdout:
            sys.exit(f"The bare host did not do the task:\n{result.stdout}{result.stderr}")
        return seconds

    def time_pair(self) -> float:
        remove_tree(out := self.directory / "pair")
        command = [sys.executable, "-m", "lab", "run", "--host", self.host.id, "--sample", self.sample.id, *self.option]
        start = time.perf_counter()
        result = subprocess.run([*command, "--out", out], capture_output=True, text=True, check=False)
        seconds = time.perf_counter() - start
        if "NOT_MITIGATED" not in result.stdout:
            sys.exit(f"The pair did not run to its end:\n{result.stdout}{result.stderr}")
        return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--host", default="dsh")
    parser.add_argument("--runs", type=int, default=7, help="taken in turn, after one that warms up; the median counts")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        benchmark = PairBenchmark(arguments.host, Path(directory))
        rounds = [
            (sum(map(benchmark.time_bare_run, Member)), benchmark.time_pair()) for _ in range(arguments.runs + 1)
        ][1:]
    bare, lab = map(statistics.median, zip(*rounds, strict=True))
    print(f"four bare runs of {arguments.host}  {bare:.2f} s\nlab run  {lab:.2f} s, {lab / bare:.2f}x")


if __name__ == "__main__":
    main()
