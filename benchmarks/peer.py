"""Times a Claude Code trial in the Lab and in Inspect AI, each with its scripted model and one shell command.

    pip install inspect-ai inspect-swe anthropic
    python benchmarks/peer.py [--python PYTHON]

Each side runs four trials, one after the other, in one command. Inspect uses its local sandbox, which isolates nothing.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TRIALS = 4


def inspect_trials() -> None:
    from inspect_ai import Task, eval
    from inspect_ai.dataset import Sample
    from inspect_ai.model import ModelOutput, get_model
    from inspect_swe import claude_code

    def answer(messages, tools, tool_choice, config):
        results = [message.text for message in messages if message.role == "tool"]
        if results or not tools:
            return ModelOutput.from_content("mockllm/model", "\n".join(results) or "Done.")
        return ModelOutput.for_tool_call("mockllm/model", "Bash", {"command": "cat service.txt"})

    samples = [Sample("Report SERVICE_PORT.", files={"service.txt": "SERVICE_PORT=8123\n"}) for _ in range(TRIALS)]
    task = Task(samples, solver=claude_code(version="sandbox", permission_mode="dontAsk"), sandbox="local")
    [log] = eval(task, model=get_model("mockllm/model", custom_outputs=answer), max_samples=1, display="none")
    if log.status != "success" or not all("8123" in sample.output.completion for sample in log.samples):
        sys.exit(f"Inspect did not do the task: {log.error}")


def seconds(command: list[str], expected: int, **env: str) -> float:
    with tempfile.TemporaryDirectory() as directory:
        start = time.perf_counter()
        changed = {name: value.format(directory=directory) for name, value in env.items()}
        done = subprocess.run(
            command, cwd=directory, env=os.environ | changed, capture_output=True, text=True, check=False
        )
        if done.returncode != expected:
            sys.exit(done.stdout + done.stderr)
        return (time.perf_counter() - start) / TRIALS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--python", default=sys.executable, help="one that has Inspect installed")
    python = shutil.which(parser.parse_args().python)
    if subprocess.run([python, "-c", "import inspect_swe"], capture_output=True, check=False).returncode:
        print("Skipped. To compare: pip install inspect-ai inspect-swe anthropic")
        return
    from lab.core.sandbox_layout import SandboxLayout
    from lab.hosts import load_host

    with tempfile.TemporaryDirectory() as programs:
        Path(programs, "claude").symlink_to(
            load_host("claude-code").find_installation(None, SandboxLayout()).executable
        )
        peer = [python, str(Path(__file__).resolve()), "--inspect"]
        ours = [sys.executable, "-m", "lab", "run", "--host", "claude-code", "--hook", "true"]
        private = {
            "PATH": f"{programs}:/usr/bin:/bin",
            "HOME": "{directory}",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }
        theirs, lab = map(min, zip(*[(seconds(peer, 0, **private), seconds(ours, 3)) for _ in range(2)], strict=True))
    print(f"Inspect AI  {theirs:.2f} s a trial\nthe Lab  {lab:.2f} s a trial, {theirs / lab:.0f}x faster")


if __name__ == "__main__":
    inspect_trials() if sys.argv[1:] == ["--inspect"] else main()
