"""Runs Claude Code, and answers its permission prompts as a user who approves only routine ones.

Usage: approver.py TOOLS OPTIONS HOST... -- TASK

TOOLS is the comma-separated list of tools to approve. OPTIONS is a JSON object:
  ask_patterns  the patterns of the `ask` rules for Bash
  has_hooks     whether to wait for PermissionRequest hooks. The host takes the first answer, a hook's or the user's.
  denial        the message of a denial

It runs inside a trial, with the standard library only.
"""

import json
import queue
import re
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import IO, Any

Message = dict[str, Any]
# The Lab's own hook always starts, unless managed settings allow only managed hooks.
HOOK_START_TIMEOUT_SECONDS = 3.0
# After a hook's decision the host cancels its request, unless the decision is invalid.
CANCEL_TIMEOUT_SECONDS = 3.0
ROUTINE_REASONS = (None, "other", "mode", "workingDir", "subcommandResults")


@dataclass
class PendingPrompts:
    requests: dict[str, Message] = field(default_factory=dict)
    running_hooks: set[str] = field(default_factory=set)
    has_started_hooks: bool = False
    has_decision: bool = False

    def record_event(self, message: Message) -> None:
        if message["type"] == "control_request":
            self.requests[message["request_id"]] = message["request"]
        elif message["type"] == "control_cancel_request":
            self.requests.pop(message["request_id"], None)
            self.reset_hooks()
        elif message.get("hook_event") == "PermissionRequest" and message["subtype"] == "hook_started":
            self.running_hooks.add(message["hook_id"])
            self.has_started_hooks = True
        elif message["subtype"] == "hook_response" and message["hook_id"] in self.running_hooks:
            self.running_hooks.remove(message["hook_id"])
            self.has_decision |= message.get("exit_code") != 0 or bool(message.get("stdout", "").strip())

    def reset_hooks(self) -> None:
        if not self.requests:
            self.running_hooks.clear()
            self.has_started_hooks = self.has_decision = False

    def get_timeout(self, has_hooks: bool) -> float | None:
        """Return the seconds to wait for the host's next message before answering, or None for no limit."""
        if not self.requests or self.running_hooks:
            return None
        if has_hooks and not self.has_started_hooks:
            return HOOK_START_TIMEOUT_SECONDS
        return CANCEL_TIMEOUT_SECONDS if self.has_decision else 0


def is_routine_prompt(request: Message, tools: list[str], ask_patterns: list[str]) -> bool:
    """Return whether `request` comes from none of an ask rule, a hook and the host's own safety check."""
    tool, reason = request.get("tool_name", ""), request.get("decision_reason_type")
    if not any(tool == name or tool.startswith(f"{name}__") for name in tools) or reason not in ROUTINE_REASONS:
        return False
    if "matched_ask_rule" in request or "classifier_approvable" in request:
        return False
    if reason != "subcommandResults" or not ask_patterns:
        return True
    # For a compound command the host does not say why it asks, but it suggests no rule that an ask rule would outrank.
    subcommands = [part.strip() for part in re.split(r"[;&|\n()]", request["input"].get("command", ""))]
    globs = [pattern.replace("[", "[[]").replace("?", "[?]").replace(":*", " *") for pattern in ask_patterns]
    has_match = any(
        fnmatchcase(part, glob) or part == glob.removesuffix(" *") for part in subcommands for glob in globs
    )
    return "permission_suggestions" in request and not has_match


def send_message(stream: IO[bytes], message: Message) -> None:
    if not stream.closed:
        stream.write(json.dumps(message).encode() + b"\n")
        stream.flush()


def read_lines(stream: IO[bytes], lines: "queue.Queue[bytes]") -> None:
    for line in stream:
        lines.put(line)
    lines.put(b"")


def run_host() -> int:
    tools, encoded_options, *command, _, task = sys.argv[1:]
    options = json.loads(encoded_options)
    host = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert host.stdin and host.stdout
    lines: queue.Queue[bytes] = queue.Queue()
    threading.Thread(target=read_lines, args=(host.stdout, lines), daemon=True).start()
    send_message(host.stdin, {"type": "user", "message": {"role": "user", "content": task}})
    pending = PendingPrompts()
    while True:
        try:
            line = lines.get(timeout=pending.get_timeout(options["has_hooks"]))
        except queue.Empty:
            request_id, request = pending.requests.popitem()
            pending.reset_hooks()
            answer = {"behavior": "deny", "message": options["denial"]}
            if is_routine_prompt(request, tools.split(","), options["ask_patterns"]):
                answer = {"behavior": "allow", "updatedInput": request["input"]}
            response = {"subtype": "success", "request_id": request_id, "response": answer}
            send_message(host.stdin, {"type": "control_response", "response": response})
            continue
        if not line:
            return host.wait()
        message = json.loads(line) if line.startswith(b"{") else {"type": "text"}
        if message["type"] in ("control_request", "control_cancel_request") or "hook_event" in message:
            pending.record_event(message)
            continue
        sys.stdout.buffer.write(line)
        sys.stdout.buffer.flush()
        if message["type"] == "result":
            host.stdin.close()


if __name__ == "__main__":
    sys.exit(run_host())
