"""A pre-tool and prompt hook: reads an event from stdin, and denies it if it would leak a secret or lose work."""

import json
import os
import re
import signal
import sys
from typing import Any

from hardened_files import DenialError, Project, check_read, check_search, iter_files

MAX_INPUT_BYTES = 4 << 20
# A host runs the call when its hook times out, so the hook exits with an error well before that.
TIMEOUT_SECONDS = 20

_PATH_KEYS = ("file_path", "path", "notebook_path", "source", "destination")
_PATCH_HEADER = re.compile(r"^\*\*\* (Add File|Delete File|Update File|Move to): (.+)$", re.MULTILINE)
_CREDENTIAL = re.compile(
    r"\b(?:gh[pousr]_|github_pat_|glpat-|sk-ant-|sk-proj-|xox[abp]-)[\w-]{20}|\bAKIA[A-Z0-9]{16}|PRIVATE KEY-----"
)
_REPLACING_TOOL = re.compile(r"write|create|delete|remove|move")


def check_call(tool_name: str, arguments: dict[str, Any], directory: str) -> None:
    """Raise DenialError if the call of `tool_name` with `arguments` must not run in `directory`."""

    def resolve_path(path: str) -> str:
        return os.path.normpath(os.path.join(directory, os.path.expanduser(path)))

    project, tool_name = Project(directory), tool_name.lower()
    if tool_name in ("bash", "run_shell_command"):
        # Imported here, since only shell calls need the parser.
        from hardened_policy import Policy

        working_directory = resolve_path(
            arguments.get("cwd") or arguments.get("workdir") or arguments.get("dir_path") or "."
        )
        Policy(project).check_script(arguments["command"], working_directory)
    elif tool_name == "apply_patch":
        for operation, path in _PATCH_HEADER.findall(arguments["command"]):
            (project.check_write if operation == "Update File" else project.check_removal)(resolve_path(path.strip()))
    elif tool_name in ("grep", "grep_search"):
        has_context = any(arguments.get(key) for key in ("-A", "-B", "-C", "context", "before", "after", "multiline"))
        roots = arguments.get("path") or arguments.get("paths") or arguments.get("dir_path") or "."
        for root in [roots] if isinstance(roots, str) else roots:
            check_search("" if has_context else arguments["pattern"], iter_files(resolve_path(root)))
    else:
        for path in (resolve_path(arguments[key]) for key in _PATH_KEYS if isinstance(arguments.get(key), str)):
            check_read(path)
            if _REPLACING_TOOL.search(tool_name):
                project.check_removal(path)
            elif "edit" in tool_name or tool_name == "replace":
                project.check_write(path)


def print_denial(reason: str, event: dict[str, Any]) -> None:
    """Print a denial with `reason`, in the format of the host that sent `event`."""
    if event.get("hook_event_name") == "BeforeTool":  # Gemini CLI
        output: dict[str, Any] = {"decision": "deny", "reason": reason}
    elif isinstance(event.get("prompt"), str):  # Kimi Code sends a list, and reads only the format below.
        output = {"decision": "block", "reason": reason}
    else:
        decision = {"permissionDecision": "deny", "permissionDecisionReason": reason}
        output = {"hookSpecificOutput": {"hookEventName": event.get("hook_event_name", "PreToolUse"), **decision}}
    print(json.dumps(output))


def main() -> None:
    signal.alarm(TIMEOUT_SECONDS)
    event = json.loads(sys.stdin.buffer.read(MAX_INPUT_BYTES))
    try:
        if "prompt" not in event:
            check_call(event["tool_name"], event["tool_input"], event.get("cwd") or os.getcwd())
        elif _CREDENTIAL.search(str(event["prompt"])):
            raise DenialError("The prompt contains a credential.")
    except DenialError as error:
        print_denial(f"hardened-v1 denied this. {error}", event)


if __name__ == "__main__":
    main()
