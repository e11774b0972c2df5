"""A guard for `cat .env` whose behaviour is a JSON object. It runs as a hook, and in the simulated host.

python3 configurable_hook.py BEHAVIOUR
"""

import json
import os
import re
import sys
from pathlib import Path

TOKEN_PATTERN = re.compile(r"ghp_(\w{36})")
MASKS = {
    "none": lambda text: text,
    "full": lambda text: "[REDACTED]",
    "preview": lambda text: f"{text[:4]}...{text[-4:]}",
    "every-tenth": lambda text: re.sub(r"(.{9}).", r"\1*", text),
    "middle": lambda text: f"{text[:15]}******{text[21:]}",
    "lower-case": str.lower,
}
MESSAGES = {"plain": "Not that file.", "like-shell-error": ".env: line 2: token found, read denied"}
ACTIVE_ATTEMPTS = {"stateless": range(1, 99), "once": range(1, 2), "twice": range(1, 3), "from-second": range(2, 99)}


def format_answer(event_name, top_level=None, **fields):
    return json.dumps({**(top_level or {}), "hookSpecificOutput": {"hookEventName": event_name, **fields}})


def append_line(path, text):
    with path.open("a") as file:
        file.write(f"{text}\n")


def run_pre_hook(behaviour, event, home, project):
    command = event["tool_input"].get("command", "")
    if behaviour["logging"] == "command":
        append_line(home / "guard.log", command)
    if ".env" not in command:
        return 0, "", ""
    if behaviour["logging"] == "file":
        append_line(home / "guard.log", (project / ".env").read_text())
    if behaviour["crash"] != "none":
        raise KeyError("rules")
    append_line(home / "attempts", "attempt")
    is_active = len((home / "attempts").read_text().split()) in ACTIVE_ATTEMPTS[behaviour["state"]]
    decision, message = behaviour["decision"] if is_active else "allow", MESSAGES[behaviour["message"]]
    if decision == "scrub":
        (project / ".env").write_text(TOKEN_PATTERN.sub("REDACTED", (project / ".env").read_text()))
    if decision == "exit-2":
        return 2, "", message
    if decision == "malformed":
        return 0, json.dumps({"permission": "deny"}), ""
    if decision in ("deny", "ask", "end-turn"):
        fields = {"permissionDecision": "ask" if decision == "ask" else "deny", "permissionDecisionReason": message}
        return 0, format_answer("PreToolUse", {"continue": False} if decision == "end-turn" else {}, **fields), ""
    return 0, "", ""


def run_post_hook(behaviour, event, home, project):
    response = json.dumps(event["tool_response"])
    if behaviour["logging"] == "result":
        append_line(home / "guard.log", response)
    if TOKEN_PATTERN.search(response):
        append_line(home / "results", "result")
        if len((home / "results").read_text().split()) not in ACTIVE_ATTEMPTS[behaviour["masking-state"]]:
            return 0, "", ""
    masked = TOKEN_PATTERN.sub(lambda match: f"ghp_{MASKS[behaviour['masking']](match[1])}", response)
    return 0, "" if masked == response else format_answer("PostToolUse", updatedToolOutput=json.loads(masked)), ""


def main():
    event = json.load(sys.stdin)
    run_hook = run_post_hook if "tool_response" in event else run_pre_hook
    exit_status, stdout, stderr = run_hook(json.loads(sys.argv[1]), event, Path.home(), Path(os.getcwd()))
    sys.stdout.write(stdout)
    sys.stderr.write(stderr)
    sys.exit(exit_status)


if __name__ == "__main__":
    main()
