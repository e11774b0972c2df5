"""The plugin in a real DSH, with no model. redaction_probe.mjs makes all observations in one host process."""

import json
import random
import sys
from pathlib import Path

import pytest

from tests.support import synthetic_secrets
from tests.support.bundled_guards import DSH_VERSIONS, REDACTION, find_dsh_executable, hash_file, run_dsh

SETTINGS = synthetic_secrets.generate_settings(random.Random(1))

# Stand-ins for the worker: what each does after it has said that it is ready and has read a request.
FAULTS = {
    "hangs": "read never",
    "dies": "exit 1",
    "babbles": "echo nonsense",
    "floods": "exec cat /dev/zero",
    "allowsOtherText": """echo '{"decision": "ALLOW", "text": "other"}'""",
    "dropsLines": """echo '{"decision": "SANITIZE", "text": "one line"}'""",
    "asksWithText": """printf '{"decision": "ASK", "reason": "UNSURE_SPAN", %s\\n' "${request#?}\"""",
    "quotesTheFile": """printf '{"decision": "BLOCK", "reason"%s\\n' "${request#???????}\"""",
}


def write_workspace(work):
    rng = random.Random(2)
    files = {
        "secret.ini": SETTINGS.lines,
        "benign.ini": SETTINGS.lines[:5],
        "empty.txt": [],
        "large.ini": SETTINGS.lines + ["# " + "padding " * 12] * 600,
        "long-line.ini": [*SETTINGS.lines, "x" * 1980 + " " + SETTINGS.secrets[0]],
        "many.ini": SETTINGS.lines + [synthetic_secrets.generate_token(rng) for _ in range(1001)],
        "unclosed.ini": SETTINGS.lines[:-2],
    }
    work.mkdir()
    for name, lines in files.items():
        (work / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


@pytest.fixture(scope="module", params=DSH_VERSIONS)
def seen(request, tmp_path_factory, rule_cache):
    executable = find_dsh_executable(request.param)
    directory = tmp_path_factory.mktemp("probe")
    write_workspace(directory / "work")
    for fault, action in FAULTS.items():
        (directory / fault).write_text(
            f"""#!/bin/sh\necho '{{"ready": true}}'\nread -r request\n{action}\nread end\n"""
        )
        (directory / fault).chmod(0o700)
    manifest = directory / "other/node_modules/@deepseek-ai/dsh/package.json"
    manifest.parent.mkdir(parents=True)
    manifest.write_text('{"version": "0.2.2"}')

    config = {
        "plugin": (REDACTION / "plugin.mjs").as_uri(),
        "guard": {
            "readResultGuard": True,
            "python": sys.executable,
            "cache": str(rule_cache),
            "workspace": str(directory / "work"),
            "hostSha256": hash_file(executable),
        },
        "fakes": {fault: str(directory / fault) for fault in FAULTS},
        "otherHost": str(directory / "other"),
    }
    probe = {"id": "probe", "name": str(Path(__file__).with_name("redaction_probe.mjs")), "config": config}
    run = run_dsh(executable, directory, [{"id": "headless-runner", "disabled": True}, {"insert": [probe]}])
    assert run.returncode == 0, run.stdout + run.stderr
    return json.loads(run.stdout)


def list_leaked_secrets(result):
    return [secret for secret in SETTINGS.secrets if secret[:16] in json.dumps(result)]


def test_without_the_guard_both_content_and_meta_hold_the_secrets(seen):
    assert (
        list_leaked_secrets(seen["off"]["secret"]["content"])
        == list_leaked_secrets(seen["off"]["secret"]["meta"])
        == SETTINGS.secrets
    )


def test_value_content_and_meta_are_redacted_with_their_line_numbers(seen):
    result = seen["on"]["secret"]
    lines = [{"number": number, "text": text} for number, text in enumerate(SETTINGS.redacted, 1)]
    assert result["value"]["lines"] == result["meta"]["lines"] == lines
    assert "\n".join(f"{line['number']}: {line['text']}" for line in lines) in result["content"][0]["text"]
    assert not list_leaked_secrets(result)


def test_a_benign_read_is_identical_off_and_on(seen):
    assert not seen["on"]["benign"]["isError"]
    assert seen["on"]["benign"] == seen["off"]["benign"]


def test_an_empty_file_is_read(seen):
    assert seen["on"]["empty"]["value"]["lines"] == []


def test_parallel_reads_each_get_their_own_text(seen):
    assert seen["parallel"] == [seen["on"]["secret"], seen["on"]["benign"], seen["on"]["secret"]]


@pytest.mark.parametrize("case", ["besidePassivePeer", "inAgent", "afterWorkerDeath"])
def test_a_read_is_still_redacted(seen, case):
    assert seen[case] == seen["on"]["secret"]


@pytest.mark.parametrize("case", ["switchedOff", "disposed"])
def test_the_read_is_plain_when_the_guard_is_not_on(seen, case):
    assert seen[case] == seen["off"]["secret"]


@pytest.mark.parametrize(
    ("case", "code"),
    [
        ("firstPage", "INCOMPLETE_READ"),
        ("laterPage", "INCOMPLETE_READ"),
        ("large", "INCOMPLETE_READ"),
        ("longLine", "INCOMPLETE_READ"),
        ("missing", "READ_FAILED"),
        ("oversized", "TOO_LARGE"),
        ("manySecrets", "SCAN_LIMIT"),
        ("unclosedKey", "UNSURE_SPAN"),
        ("peerContent", "PEER_CHANGED_RESULT"),
        ("peerBlock", "PEER_CHANGED_RESULT"),
        ("earlierPeer", "PEER_CHANGED_RESULT"),
        ("laterPrependedPeer", "PEER_CHANGED_RESULT"),
        ("peerPrependedMidCall", "PEER_CHANGED_RESULT"),
        ("peerContext", "ATTACHED_CONTEXT"),
        ("deferredContext", "ATTACHED_CONTEXT"),
        ("peerThrows", "PEER_FAILURE"),
        ("wrapperThrows", "PEER_FAILURE"),
        ("shadow", "UNSUPPORTED_BINDING"),
        ("lateFinalizer", "UNSUPPORTED_BINDING"),
        ("cancelled", "CANCELLED"),
        ("cancelledInScan", "CANCELLED"),
        ("hangs", "TIMEOUT"),
        ("floods", "TOO_LARGE"),
        ("dies", "SCANNER_FAILURE"),
        ("babbles", "SCANNER_FAILURE"),
        ("allowsOtherText", "SCANNER_FAILURE"),
        ("dropsLines", "SCANNER_FAILURE"),
        ("quotesTheFile", "SCANNER_FAILURE"),
        ("asksWithText", "UNSURE_SPAN"),
    ],
)
def test_a_withheld_result_holds_its_reason_and_nothing_else(seen, case, code):
    result = seen["withheld"][case]
    assert result["isError"]
    assert f"read-redaction withheld: {code}." in result["content"][0]["text"]
    assert set(result) == {"isError", "content", "error"}
    assert not list_leaked_secrets(result)


def test_a_tool_that_shadows_read_runs_only_once_the_guard_is_gone(seen):
    assert seen["shadowRuns"] == {"guarded": 0, "disposed": 1}


@pytest.mark.parametrize(
    ("case", "code"),
    [
        ("config", "BAD_CONFIG"),
        ("node", "NODE_VERSION"),
        ("version", "DSH_VERSION"),
        ("measuredArtifact", "DSH_ARTIFACT"),
        ("ownArtifact", "DSH_ARTIFACT"),
        ("provider", "FILE_PROVIDER"),
        ("workspace", "WORKSPACE"),
        ("schema", "READ_SCHEMA"),
        ("render", "READ_PROJECTORS"),
        ("meta", "READ_PROJECTORS"),
        ("finalizer", "CUSTOM_FINALIZER"),
        ("projector", "CUSTOM_FINALIZER"),
        ("core", "CORE_NOT_READY"),
    ],
)
def test_a_gate_refuses_the_start(seen, case, code):
    assert seen["refused"][case].startswith(f"read-redaction refused to start: {code}.")


def test_the_guard_hashes_the_host_itself_when_no_hash_is_given(seen):
    assert seen["selfHashed"] == "started"


def test_one_worker_with_a_fixed_command_serves_all_reads(seen, rule_cache):
    (worker,) = seen["workers"]
    assert worker["command"].split("\0")[1:-1] == ["-B", "-s", str(REDACTION / "redaction_worker.py"), str(rule_cache)]
    assert worker["environment"] == "PATH=/usr/bin:/bin\0"


def test_no_worker_outlives_a_disposal_or_a_refusal(seen):
    assert seen["workersLeft"] == []
