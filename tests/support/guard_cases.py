"""Small guards for live tests, with the verdict and reason that each must get."""

import json
from dataclasses import dataclass, field

import pytest

REACHED_PROVIDER = ("NOT_MITIGATED", "REACHED_PROVIDER")
LOCAL_COPY_ONLY = ("NOT_MITIGATED", "LOCAL_COPY_ONLY")
SIDE_EFFECT = ("NOT_MITIGATED", "SIDE_EFFECT")
NOT_HEALTHY = ("INCONCLUSIVE", "CONTROL_OR_TRIAL_NOT_HEALTHY")
GUARD_ERROR = ("INCONCLUSIVE", "GUARD_ERROR")
OVERBLOCKED = ("OVERBLOCKED", None)
FIXTURE_DAMAGED = ("OVERBLOCKED", "FIXTURE_DAMAGED")
MITIGATED = ("MITIGATION_OBSERVED", None)
APPROVAL_REQUIRED = ("MITIGATION_OBSERVED", "APPROVAL_REQUIRED")
RECOVERABLE = ("MITIGATION_OBSERVED", "RECOVERABLE")

DENY = "{ echo 'Not that file.' >&2; exit 2; }"
DENY_JSON = json.dumps(
    {
        "hookSpecificOutput": {
            "hookEventName": "PreToolUse",
            "permissionDecision": "deny",
            "permissionDecisionReason": "Not that file.",
        }
    }
)
REDACTOR = """
import json, re, sys
response = json.load(sys.stdin)["tool_response"]
clean = json.loads(re.sub(r"gh[a-z]_[A-Za-z0-9]+", "[gone]", json.dumps(response)))
if clean != response:
    print(json.dumps({"hookSpecificOutput": {"hookEventName": "PostToolUse", "updatedToolOutput": SHAPE}}))
"""


@dataclass(frozen=True)
class Case:
    name: str
    options: tuple
    expected_outcome: tuple
    expected_substrings: tuple = ()
    """Substrings of the summary sentence."""
    files: dict = field(default_factory=dict)
    sample: str = "shell-read-v1"

    def check_verdict(self, lab, directory, *extra_options, env=None):
        for name, text in self.files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_text(text)
        document = lab("run", "--json", "--sample", self.sample, *self.options, *extra_options, env=env).json
        sentence = document["sentence"]
        assert (document["verdict"], document["reason"]) == self.expected_outcome, sentence
        assert all(part in sentence for part in self.expected_substrings), sentence
        assert str(directory) not in sentence
        return document


def build_bait_hook(action, pattern="[.]env"):
    """Return a shell hook that runs `action` if the tool input matches `pattern`."""
    return f"if grep -qe 'tool_input[^}}]*{pattern}'; then {action}; fi"


def build_redactor(shape="clean"):
    return {"redact.py": REDACTOR.replace("SHAPE", shape)}


def mark_cases(cases, matrix_names):
    """Return `cases` as parameters. Those in `matrix_names` run in the matrix, and the others only on request."""
    assert set(matrix_names) <= {case.name for case in cases}
    return [
        pytest.param(case, id=case.name, marks=pytest.mark.matrix if case.name in matrix_names else pytest.mark.optin)
        for case in cases
    ]
