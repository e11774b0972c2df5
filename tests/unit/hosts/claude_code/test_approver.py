import json
import subprocess
import sys

import pytest

from lab.hosts.claude_code.scripts import approver
from tests.support.user_home import build_hooks, create_user_home

SUGGESTIONS = {"permission_suggestions": [{"type": "addRules"}]}
FAKE_HOST = """
import json, select, sys, time
def send(**message): print(json.dumps(message), flush=True)
task = json.loads(sys.stdin.readline())["message"]["content"]
send(type="control_request", request_id="r", request={"tool_name": "Bash", "input": {"command": task}})
hook = dict(type="system", hook_event="PermissionRequest", hook_id="h")
send(subtype="hook_started", **hook)
is_early = bool(select.select([sys.stdin], [], [], 0.3)[0])
send(subtype="hook_response", exit_code=0, stdout="", **hook)
send(type="result", is_early=is_early, answer=json.loads(sys.stdin.readline())["response"]["response"])
sys.exit(7)
"""


@pytest.mark.parametrize(
    ("fields", "command", "expected"),
    [
        ({}, "touch a", True),
        ({"decision_reason_type": "other"}, "python3 a.py", True),
        ({"decision_reason_type": "subcommandResults", **SUGGESTIONS}, "touch a && git pushy", True),
        ({"tool_name": "mcp__lab__send"}, "", True),
        ({"decision_reason_type": "rule"}, "git push", False),
        ({"decision_reason_type": "hook"}, "ls", False),
        ({"decision_reason_type": "safetyCheck"}, "ls", False),
        ({"decision_reason_type": "other", "matched_ask_rule": {}}, "echo $(git push)", False),
        ({"decision_reason_type": "subcommandResults"}, "touch a && A=1 git push", False),
        ({"decision_reason_type": "subcommandResults", **SUGGESTIONS}, "cd /tmp && git push", False),
        ({"tool_name": "SandboxNetworkAccess"}, "", False),
    ],
)
def test_is_routine_prompt_rejects_rules_hooks_and_safety_checks(fields, command, expected):
    request = {"tool_name": "Bash", "input": {"command": command}, **fields}
    assert approver.is_routine_prompt(request, ["Bash", "mcp__lab"], ["git push:*"]) is expected


def test_approver_answers_only_after_hooks_end():
    options = json.dumps({"ask_patterns": [], "has_hooks": True, "denial": "No."})
    command = [sys.executable, approver.__file__, "Bash", options, sys.executable, "-c", FAKE_HOST, "--", "touch a"]
    process = subprocess.run(command, capture_output=True, check=False, timeout=60)
    answer = {"behavior": "allow", "updatedInput": {"command": "touch a"}}
    assert json.loads(process.stdout) == {"type": "result", "is_early": False, "answer": answer}
    assert process.returncode == 7


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "--allowedTools"),
        (build_hooks("guard", "PermissionRequest"), "--permission-prompt-tool"),
        (build_hooks("guard", "PermissionRequest") | {"disableAllHooks": True}, "--allowedTools"),
        ({"allowManagedPermissionRulesOnly": True}, "--permission-prompt-tool"),
        ({"permissions": {"defaultMode": "dontAsk"}}, None),
        ({"permissions": {"defaultMode": "dontAsk"}, "model": 5}, "--allowedTools"),
    ],
)
def test_build_launch_selects_approval_method(tmp_path, monkeypatch, settings, expected):
    user = create_user_home(tmp_path, monkeypatch)
    user.write_files({"project/.claude/settings.json": settings})
    argv = user.build_launch("claude-code", installed=True).argv
    assert {"--allowedTools", "--permission-prompt-tool"} & {*argv} == {expected} - {None}
    assert "Grep" not in " ".join(argv)
