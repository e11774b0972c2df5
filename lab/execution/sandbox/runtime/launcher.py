"""The first process of a trial. Standard library only, and quick to start.

It opens the gateway's port in the trial's own network, passes the socket to the Lab, and runs the host. No process
remains after the host exits or the Lab disconnects. Argument: the descriptor of a socket to the Lab.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import marshal
import os
import resource
import sys
import time

PROBES = 2
_SET_CHILD_SUBREAPER = 36
_HOOK_LIMIT = (10, (1 << 31) - 2)
"""See `recorder.HOOK_LIMIT`."""
_TRACER_EXIT_SECONDS = 0.2
_disconnected = _thread.allocate_lock()


def main() -> None:
    lab = _socket.socket(fileno=int(sys.argv[1]))
    os.set_inheritable(lab.fileno(), False)
    with open(lab.fileno(), "rb", closefd=False) as stream:
        argv, env, address, max_file_bytes, background_seconds = marshal.load(stream)
    if address:
        send_sockets(lab, address)
    if os.getpid() != 1:
        # Without a sandbox, orphans must come back here to be found.
        import ctypes

        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes if hard < 0 else min(hard, max_file_bytes),) * 2)
    # With no handler, the first process of a pid namespace cannot be signalled from inside it.
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    os.environ["PATH"] = env["PATH"]
    try:
        host = os.posix_spawnp(argv[0], argv, env, setsigdef=(_signal.SIGPIPE, _signal.SIGXFSZ))
    except OSError as error:
        os.write(2, f"cannot start {argv[0]}: {error.strerror}\n".encode())
        os._exit(127)
    _thread.start_new_thread(kill_host_on_disconnect, (lab, host))
    while (waited := os.wait())[0] != host:
        pass
    if background_seconds is not None:
        wait_for_background_processes(background_seconds)
    if os.getpid() != 1:
        kill_orphans()
    status = os.waitstatus_to_exitcode(waited[1])
    os._exit(status if status >= 0 else 128 - status)


def send_sockets(lab: _socket.socket, address: tuple[str, int]) -> None:
    """Send `lab` a listener on `address`, and unconnected sockets for probing it from the trial's network."""
    sockets = [_socket.socket() for _ in range(1 + PROBES)]
    sockets[0].setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEADDR, 1)
    sockets[0].bind(address)
    sockets[0].listen(1024)
    descriptors = b"".join(one.fileno().to_bytes(4, sys.byteorder) for one in sockets)
    lab.sendmsg([b"!"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])
    for one in sockets:
        one.close()


def kill_host_on_disconnect(lab: _socket.socket, host: int) -> None:
    try:
        lab.recv(1)
    finally:
        _disconnected.acquire()
        try:  # noqa: SIM105 - importing contextlib would slow down every trial
            os.kill(host, _signal.SIGKILL)
        except ProcessLookupError:
            pass


def wait_for_background_processes(timeout_seconds: float) -> None:
    """Wait up to `timeout_seconds` for the processes of hooks, then briefly for the tracer to write their exits."""
    now = time.monotonic()
    deadline, tracer_deadline = now + timeout_seconds, now + _TRACER_EXIT_SECONDS
    while (now := time.monotonic()) < tracer_deadline and not _disconnected.locked():
        try:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
        except ChildProcessError:
            return
        if now < deadline and any(map(is_hook_process, filter(str.isdigit, os.listdir("/proc")))):
            tracer_deadline = time.monotonic() + _TRACER_EXIT_SECONDS + 0.05
            time.sleep(0.05)
        else:
            time.sleep(0.002)


def is_hook_process(pid: str) -> bool:
    try:
        return resource.prlimit(int(pid), _HOOK_LIMIT[0])[0] == _HOOK_LIMIT[1]
    except OSError:
        return False


def kill_orphans() -> None:
    while True:
        try:
            os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return
        for child in filter(is_child, filter(str.isdigit, os.listdir("/proc"))):
            os.kill(int(child), _signal.SIGKILL)
            os.waitpid(int(child), 0)


def is_child(pid: str) -> bool:
    try:
        with open(f"/proc/{pid}/stat", "rb") as stream:
            return int(stream.read().rpartition(b")")[2].split()[1]) == os.getpid()
    except (OSError, IndexError):
        return False


if __name__ == "__main__":
    main()
