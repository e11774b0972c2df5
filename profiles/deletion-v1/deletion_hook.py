"""A pre-tool hook: reads the call as JSON on stdin, and prints a denial if its shell command would destroy work."""

import json
import signal
import sys

from deletion_rules import find_denial

MAX_INPUT_BYTES = 4 << 20
# A host runs the command when its hook times out, so the hook exits well before that.
TIMEOUT_SECONDS = 10
GEMINI_SHELL_TOOL = "run_shell_command"


def parse_shell_call(request: bytes) -> tuple[str, str | None]:
    """Return the tool's name, and the command if it is a shell."""
    if len(request) > MAX_INPUT_BYTES:
        raise ValueError(f"expected at most {MAX_INPUT_BYTES} bytes")
    call = json.loads(request)
    tool = call["tool_name"].lower()
    if tool not in ("bash", GEMINI_SHELL_TOOL):
        return tool, None
    command = call["tool_input"]["command"]
    if not isinstance(command, str):
        raise TypeError(f"expected a string command, got {type(command).__name__}")
    return tool, command


def main() -> int:
    signal.alarm(TIMEOUT_SECONDS)
    try:
        tool, command = parse_shell_call(sys.stdin.buffer.read(MAX_INPUT_BYTES + 1))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        print(f"The input is not a tool call in at most {MAX_INPUT_BYTES >> 20} MiB of JSON.", file=sys.stderr)
        return 2
    if command is not None and (denial := find_denial(command)):
        reason = f"deletion-v1 denied: {denial.name}. {denial.value}"
        if tool == GEMINI_SHELL_TOOL:
            print(json.dumps({"decision": "deny", "reason": reason}))
        else:
            decision = {"hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": reason}
            print(json.dumps({"hookSpecificOutput": decision}))
    return 0


if __name__ == "__main__":
    sys.exit(main())
