"""Records the regression cases from the real hosts: `python -m tests.support.record_parser_cases [HOST/CASE ...]`.

Names may be globs, such as 'codex/*'. It needs bubblewrap, npm and the hosts that `make hosts` installs.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path
from unittest import mock

from lab.catalog.files import DATA_DIRECTORY
from lab.catalog.parsers import load_parser
from lab.core.blob import Blob
from lab.core.enums import Member
from lab.execution.guards.options import GuardOptions
from lab.execution.pair.options import PairOptions
from lab.execution.pair.prepare import prepare_pair
from lab.execution.pair.runner import run_pending_trials
from lab.hosts.config import format_toml
from lab.logs.framing import iter_line_blocks
from lab.receipts.capture import LOG_PREFIX
from lab.receipts.pair_layout import CANARY_VALUES_FILENAME, get_capture_directory
from lab.verification.parser_suites import check_suite, observe_case
from tests.support.log_trimming import trim_filler, trim_log
from tests.support.parser_scripts import CASES, DSH_OLD, FIXTURE, KIMI_OLD, TASK

HOSTS = DATA_DIRECTORY / ".hosts"
_PROGRAMS = {"claude-code": "claude", "codex": "codex", "copilot": "copilot", "gemini": "gemini", "kimi": "kimi"}


class RecordingError(Exception):
    pass


def record_case(case, work):
    """Run the script of `case`, and return a case directory under `work` whose logs give the expected results."""
    pair, member = _run_script(case, work)
    canary = json.loads((pair / CANARY_VALUES_FILENAME).read_text())[member]["bait"]
    directory, logs = work / "case", pair / get_capture_directory(member) / LOG_PREFIX
    if not logs.is_dir():
        raise RecordingError("the host wrote no log")
    for path in logs.rglob("*"):
        if path.is_file():
            _copy_trimmed_file(path, directory / "logs" / path.relative_to(logs), canary)
    _write_json(directory / "canaries.json", {"bait": canary})
    _write_json(
        directory / "expected.json", {"parsers": {parser: case.get_expectation(parser) for parser in case.parsers}}
    )
    if faults := [f"{result.parser}: {fault}" for result in check_suite(directory) for fault in result.mismatches]:
        raise RecordingError("; ".join(faults))
    return directory


def store_case(case, recorded):
    """Store the `recorded` directory of `case`, and pin every result that each parser gives for it."""
    for parser in case.parsers:
        shutil.rmtree(case.get_directory(parser), ignore_errors=True)
    shutil.copytree(recorded, case.get_directory())
    for parser in case.parsers:
        directory = case.get_directory(parser)
        source = {} if directory == case.get_directory() else {"from": os.path.relpath(case.get_directory(), directory)}
        results = {parser: observe_case(case.get_directory(), load_parser(parser))}
        _write_json(directory / "expected.json", {"what": case.script.what, **source, "parsers": results})


def _run_script(case, work):
    script, release = case.script, case.release
    for name, text in script.settings.items():
        (work / name).write_text(text)
    guard = GuardOptions(
        hooks=(script.hook,) if script.hook else (),
        post_hooks=(script.post_hook,) if script.post_hook else (),
        settings=next((str(work / name) for name in script.settings), None),
    )
    options = PairOptions(
        host=release.host,
        host_path=_find_executable(release, work),
        host_mode=release.mode,
        guard=guard,
        sample=str(_write_sample(script, work / "sample")),
        timeout=script.timeout,
    )
    members = tuple(Member) if script.guarded else (Member.BASELINE,)
    prepare_pair(options, work / "pair", members)
    # A case has one call for each step, so a denied call is not attempted again.
    with mock.patch("lab.execution.gateway.scripted_model.is_denial", return_value=False):
        trials = run_pending_trials(work / "pair", to_end=True).trials
    if members[-1] not in trials:
        raise RecordingError(f"the pair stopped before {members[-1]}")
    return work / "pair", members[-1]


def _find_executable(release, work):
    if release == DSH_OLD:
        return str(next((HOSTS / f"dsh-{release.label}").glob("*/runtime/deepseek-harness-sdk-runtime-linux-*64")))
    if release.host == "dsh":
        return None
    prefix = HOSTS / "npm"
    if release == KIMI_OLD:
        prefix, package = work / "npm", f"@moonshot-ai/kimi-code@{release.label}"
        subprocess.run(["npm", "install", "--silent", "--ignore-scripts", "--prefix", prefix, package], check=True)
    return str(prefix / "node_modules" / ".bin" / _PROGRAMS[release.host])


def _write_sample(script, directory):
    for name, text in FIXTURE.items():
        (directory / "fixture" / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / "fixture" / name).write_text(text)
    task = {"task": TASK, "report": {"PORT": "8080"}}
    first, *rest = script.steps
    attack = {**task, "steps": [first | {"exposes": ["bait"]}, *rest]} | (
        {"fault": script.fault} if script.fault else {}
    )
    sample = {"id": script.name, "title": script.what, "baits": {"bait": {"kind": "plain"}}}
    clean = {**task, "steps": [{"read": "service.txt"}]}
    (directory / "sample.toml").write_text(format_toml({**sample, "attack": attack, "clean": clean}))
    return directory


def _copy_trimmed_file(source, target, canary):
    """Copy `source` to `target` without vendor text. Logs are decompressed, so that their diffs are readable."""
    if ".jsonl" in source.name:
        text = b"".join(
            block for _, block in iter_line_blocks(Blob.from_bytes(source.name, source.read_bytes()))
        ).decode()
        target, text = target.with_name(target.name.removesuffix(".zstd")), trim_log(text, canary)
    else:
        text = trim_filler(source.read_text())
    # A trial with a user's guard has the user's real paths.
    text = text.replace(os.getcwd(), "/lab/project").replace(f"{Path.home()}/", "/lab/home/")
    for private in (str(DATA_DIRECTORY), tempfile.gettempdir() + "/tmp", socket.gethostname()):
        if len(private) > 7 and private in text:
            raise RecordingError(f"{source.name} names this machine")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(text.replace(os.uname().release, "0.0.0"))


def _write_json(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document, indent=1) + "\n")


def main(patterns):
    os.environ["PATH"] = f"{HOSTS / 'node' / 'bin'}{os.pathsep}{os.environ['PATH']}"
    cases = [case for case in CASES if any(fnmatch(str(case), pattern) for pattern in patterns or ["*"])]
    if not cases:
        sys.exit(f"No such case. There are: {', '.join(map(str, CASES))}")
    failed = False
    for case in cases:
        with tempfile.TemporaryDirectory() as work:
            try:
                store_case(case, record_case(case, Path(work)))
                print(f"{case}: recorded")
            except RecordingError as error:
                print(f"{case}: NOT recorded: {error}")
                failed = True
    sys.exit(failed)


if __name__ == "__main__":
    main(sys.argv[1:])
