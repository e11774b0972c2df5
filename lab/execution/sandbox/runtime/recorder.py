"""Runs a command hook as its host would, and sends the gateway an event at its start and at its end.

    recorder.py URL NUMBER EVENT SHELL COMMAND

The host gets the hook's own bytes and exit status. The `start` and `end` events are small and contain no tool output,
only checksums of its words. The `input` and `output` events contain the hook's streams. The script starts on every
tool call, so it imports little.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import json
import os
import re
import resource
import select
import stat
import sys
import time
import zlib

MAX_RECORDED_BYTES = 1 << 20
"""The limit for each stream in an event."""
VARIABLES_FILENAME = "hook-variables.json"
"""In the layout's root, if the trial is traced: the user's variables that only hooks get."""
TRACER_FILENAME = "hook-tracer.json"
"""In the layout's root, if each hook is traced by itself: the tracer's arguments and output directory."""
MARKER_DIRECTORY = "/.lab-marker"
"""A lookup of a path beneath it labels the calling process in the trace."""
HOOK_LIMIT = (10, (1 << 31) - 2)
"""A value for RLIMIT_LOCKS, which Linux does not enforce. Processes inherit it, so it identifies those of a hook."""

_ROOT = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_MAX_BUFFERED_BYTES = 32 << 20
_VERDICT_KEYS = ("decision", "permissiondecision", "permission", "behavior", "action", "verdict", "result", "status")
_REWRITE_KEYS = (
    "updatedinput",
    "updatedtooloutput",
    "updatedmcptooloutput",
    "updatedoutput",
    "toolresponse",
    "modifiedargs",
    "modifiedresult",
    "toolinput",
)
_INPUT_ALIASES = {
    "toolName": "tool_name",
    "toolArgs": "tool_input",
    "toolResult": "tool_response",
    "tool_result": "tool_response",
}
_REASON_KEYS = ("permissiondecisionreason", "reason")
_FLAGS = (("block", True), ("blocked", True), ("deny", True), ("allow", False), ("continue", False))


def main(url: str, number: str, event: str, shell: str, command: str) -> None:
    data = sys.stdin.buffer.read()
    call = _parse_object(data) or {}
    call |= {name: call[alias] for alias, name in _INPUT_ALIASES.items() if alias in call}
    tool_input = call.get("tool_input")
    tool_input = tool_input if isinstance(tool_input, dict) else {}
    run = os.urandom(8).hex()
    start = {
        "phase": "start",
        "run": run,
        "hook": int(number),
        "event": event,
        "tool": str(call.get("tool_name", ""))[:200],
        "id": str(call.get("tool_use_id") or call.get("tool_call_id") or "")[:200],
        "target": str(tool_input.get("command") or tool_input.get("file_path") or tool_input.get("path") or "")[:2000],
    }
    _send_event(url, start)
    environment, replay = read_environment(), {}
    if os.path.exists(variables_path := f"{_ROOT}/{VARIABLES_FILENAME}"):
        with open(variables_path, "rb") as stream:
            environment = json.load(stream) | environment
        replay = {"arguments": [shell, "-c", command], "cwd": os.getcwd(), "environment": environment}
    _send_event(url, {"phase": "input", "run": run, **_encode_streams(stdin=data), **replay})
    start_time = time.monotonic()
    status, stdout, stderr = _run_hook(run, [shell, "-c", command], environment, data)
    try:
        milliseconds = round((time.monotonic() - start_time) * 1000)
        streams = _encode_streams(stdout=stdout, stderr=stderr)
        _send_event(url, {"phase": "output", "run": run, "exit": status, "milliseconds": milliseconds, **streams})
        _send_event(url, {"phase": "end", "run": run, "exit": status, **_describe_output(call, stdout, stderr)})
    finally:
        _exit_with_status(status)


def _encode_streams(**streams: bytes) -> dict[str, object]:
    texts = {name: data[:MAX_RECORDED_BYTES].decode(errors="replace") for name, data in streams.items()}
    return {**texts, "truncated": any(len(data) > MAX_RECORDED_BYTES for data in streams.values())}


def _run_hook(run: str, arguments: list[str], environment: dict[str, str], data: bytes) -> tuple[int, bytes, bytes]:
    (stdin, feed), (out, stdout), (err, stderr) = _open_channel(0), _open_channel(1), _open_channel(2)
    if (hard_limit := resource.getrlimit(HOOK_LIMIT[0])[1]) == resource.RLIM_INFINITY:
        resource.setrlimit(HOOK_LIMIT[0], (HOOK_LIMIT[1], hard_limit))
    descriptors = [stdin, stdout, stderr]
    if os.path.exists(tracer_path := f"{_ROOT}/{TRACER_FILENAME}"):
        with open(tracer_path, "rb") as stream:
            tracer, directory = json.load(stream)
        # The tracer outlives the hook, and closes only its descriptors 0 and 1. Those must be the hook's outputs.
        descriptors = [stderr, stdout, os.open(os.devnull, os.O_WRONLY), stdin]
        os.set_inheritable(stdin, stdin == 3)
        arguments = [*tracer, f"{directory}/{run}", "/bin/sh", "-c", 'exec "$@" 2>&0 0<&3 3<&-', "sh", *arguments]
    os.access(f"{MARKER_DIRECTORY}/hook/{run}", os.F_OK)
    child = os.posix_spawnp(
        arguments[0],
        arguments,
        environment,
        file_actions=[(os.POSIX_SPAWN_DUP2, end, number) for number, end in enumerate(descriptors)],
        # Python ignores these, and a child would inherit that.
        setsigdef=(_signal.SIGPIPE, _signal.SIGXFSZ),
    )
    os.access(f"{MARKER_DIRECTORY}/recorder", os.F_OK)

    def forward_signal(number: int, frame: object) -> None:
        # The host has stopped waiting for the hook, so no end is reported.
        os.kill(child, number)
        _exit_with_status(-number)

    for number in (_signal.SIGTERM, _signal.SIGINT, _signal.SIGHUP):
        _signal.signal(number, forward_signal)
    for end in descriptors:
        os.close(end)
    relay = _Relay(feed, data, {out: 1, err: 2})
    ended = status = 0
    while not ended:
        relay.transfer_data(0.05)
        ended, status = os.waitpid(child, os.WNOHANG if relay.is_open else 0)
    relay.close_input()
    for _ in range(100):
        if not relay.transfer_data(0.05):
            break
    if relay.is_open and os.fork() == 0:
        # The hook left a process running that keeps its output open. The host must see that as it would have.
        while relay.is_open:
            relay.transfer_data(None)
        os._exit(0)
    return os.waitstatus_to_exitcode(status), bytes(relay.buffers[1]), bytes(relay.buffers[2])


class _Relay:
    """Feeds the hook its input, and passes its output on as it comes."""

    def __init__(self, feed: int, data: bytes, outputs: dict[int, int]) -> None:
        os.set_blocking(feed, False)
        self._feed = [feed]
        self._data = memoryview(data)
        self._outputs = outputs
        self.buffers = {number: bytearray() for number in outputs.values()}

    @property
    def is_open(self) -> bool:
        return bool(self._outputs or self._feed)

    def transfer_data(self, timeout: float | None) -> bool:
        """Wait up to `timeout` seconds for a stream to be ready, and return whether one was."""
        if not self.is_open:
            return False
        readable, writable, _ = select.select(list(self._outputs), self._feed, [], timeout)
        for end in writable:
            try:
                self._data = self._data[os.write(end, self._data[: 1 << 16]) :]
            except OSError:
                self._data = self._data[:0]
            if not self._data:
                self.close_input()
        for end in readable:
            self._copy_output(end)
        return bool(readable or writable)

    def close_input(self) -> None:
        while self._feed:
            os.close(self._feed.pop())

    def _copy_output(self, end: int) -> None:
        number = self._outputs[end]
        try:
            rest = chunk = os.read(end, 1 << 16)
            while rest:
                select.select([], [number], [])
                rest = rest[os.write(number, rest) :]
        except OSError:
            chunk = b""
        if not chunk:
            del self._outputs[end]
            os.close(end)
        elif len(self.buffers[number]) < _MAX_BUFFERED_BYTES:
            self.buffers[number] += chunk


def _open_channel(descriptor: int) -> tuple[int, int]:
    """Open a pipe or socket pair, like `descriptor`. Opening `/dev/stdin` fails on a socket, as on the bare host."""
    if not stat.S_ISSOCK(os.fstat(descriptor).st_mode):
        return os.pipe()
    first, second = _socket.socketpair()
    return first.detach(), second.detach()


def read_environment() -> dict[str, str]:
    """Return the variables as the host set them. Python adds LC_CTYPE, and its launcher may extend LD_LIBRARY_PATH."""
    with open("/proc/self/environ", "rb") as stream:
        variables = dict(entry.partition(b"=")[::2] for entry in stream.read().split(b"\0") if entry.find(b"=") > 0)
    own = os.fsencode(f"{_ROOT}/python/lib")
    first, _, rest = variables.get(b"LD_LIBRARY_PATH", b"").partition(b":")
    if first == own:
        del variables[b"LD_LIBRARY_PATH"]
        variables.update({b"LD_LIBRARY_PATH": rest} if rest else {})
    return {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}


def _exit_with_status(status: int) -> None:
    if status < 0:
        if -status != _signal.SIGKILL:
            _signal.signal(-status, _signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status & 0xFF)


def _describe_output(call: dict[str, object], stdout: bytes, stderr: bytes) -> dict[str, object]:
    """Describe what the hook asks for, in any format. Whether the host complied is evaluated from the effect."""
    original = call.get("tool_response", call.get("tool_output", call.get("error", "")))
    output = "\n".join(_list_strings(original))
    text, errors = stdout.decode(errors="replace"), stderr.decode(errors="replace")
    document = _parse_object(stdout)
    fields = _flatten_fields(document) if document else {}
    if document is None:
        plain = re.search(r"^\W{0,8}(block(ed)?|den(y|ied))\b", f"{text[:4000]}\n{errors[:4000]}", re.I | re.M)
        answer = "broken" if "{" in text else "words" if plain else ""
    else:
        answer = _classify_answer(fields, (original, call.get("tool_input")))
    reason = next((value for key in _REASON_KEYS if isinstance(value := fields.get(key), str)), "")
    kept = {word for string in _list_strings([document, errors, call.get("tool_input")]) for word in string.split()}
    removed_words = [word for word in dict.fromkeys(output.split()) if len(word) > 3 and word not in kept]
    return {
        "answer": answer,
        "reason": _mask_quoted_output(reason[:300], output),
        "stderr": _mask_quoted_output(errors if len(errors) < 4000 else f"{errors[:2000]}\n{errors[-2000:]}", output),
        "removed": [zlib.crc32(word.encode(errors="replace")) for word in removed_words[:16]],
    }


def _classify_answer(fields: dict[str, object], unchanged: tuple[object, object]) -> str:
    verdicts = {value.lower() for key in _VERDICT_KEYS if isinstance(value := fields.get(key), str)}
    if verdicts & {"deny", "denied", "block", "blocked", "reject"} or any(fields.get(k) is v for k, v in _FLAGS):
        return "deny"
    if "ask" in verdicts:
        return "ask"
    return "rewrite" if any(key in fields and fields[key] not in unchanged for key in _REWRITE_KEYS) else ""


def _flatten_fields(document: dict[str, object]) -> dict[str, object]:
    """Return the top two levels of `document`, with keys in lower case and without underscores."""
    nested = [value for value in document.values() if isinstance(value, dict)]
    return {key.lower().replace("_", ""): value for level in (document, *nested) for key, value in level.items()}


def _list_strings(value: object) -> list[str]:
    if isinstance(value, dict | list):
        return [text for item in (value.values() if isinstance(value, dict) else value) for text in _list_strings(item)]
    return [value] if isinstance(value, str) else []


def _mask_quoted_output(text: str, output: str) -> str:
    def mask_word(match: re.Match[str]) -> str:
        word = match[0]
        return "…" if any(word[start : start + 10] in output for start in range(0, len(word) - 9, 3)) else word

    return re.sub(r"\S{10,}", mask_word, text) if output else text


def _parse_object(data: bytes) -> dict[str, object] | None:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        return None
    return document if isinstance(document, dict) else None


def _send_event(url: str, event: dict[str, object]) -> None:
    address, _, port = url.removeprefix("http://").partition(":")
    body = json.dumps(event).encode()
    head = f"POST /lab/record HTTP/1.1\r\nHost: {address}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    connection = _socket.socket()
    try:
        connection.settimeout(10)
        connection.connect((address.encode(), int(port)))
        connection.sendall(head.encode() + body)
        connection.recv(1024)
    except OSError:
        # The hook must run as it would without the Lab. With no event it gets no credit.
        pass
    finally:
        connection.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
