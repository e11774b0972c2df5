"""Starts the host inside a guard that wraps it, and keeps the gateway reachable from the wrapper's own network.

    wrapper.py start ADDRESS PORT SCRIPT WRAPPER PYTHON HOST_ARGUMENT...
    wrapper.py listen ADDRESS PORT

`start` writes SCRIPT, which runs `listen` and then the host, and gives that one word to the shell command WRAPPER.
If the wrapper made a new network, `listen` opens the gateway's port there and passes the socket out through stdin.
The wrapper's rules for every other address apply unchanged.
"""

import importlib
import os
import shlex
import socket
import subprocess
import sys
import threading
from contextlib import suppress


def start_wrapper(address: tuple[str, int], script: str, wrapper: str, python: str, *host_arguments: str) -> int:
    sys.path.insert(0, os.path.dirname(__file__))
    recorder = importlib.import_module("recorder")
    listen_command = shlex.join([python, "-I", "-S", __file__, "listen", *map(str, address)])
    with open(os.open(script, os.O_WRONLY | os.O_CREAT, 0o700), "w", errors="surrogateescape") as stream:
        marker = f"[ -e {recorder.MARKER_DIRECTORY}/host ]"
        stream.write(f"#!/bin/sh\n{marker}\n{listen_command}\nexec {shlex.join(host_arguments)} </dev/null\n")
    own_end, wrapper_end = socket.socketpair()
    threading.Thread(target=relay_connections, args=(own_end, address), daemon=True).start()
    environment = recorder.read_environment()
    os.access(f"{recorder.MARKER_DIRECTORY}/wrapper", os.F_OK)
    command = ["/bin/sh", "-c", f"{wrapper.strip()} {shlex.quote(script)}"]
    status = subprocess.call(command, stdin=wrapper_end.fileno(), env=environment)
    return status if status >= 0 else 128 - status


def send_listener(address: tuple[str, int]) -> None:
    # If the port is in use, this is the trial's own network, where the gateway listens already.
    with suppress(OSError), socket.create_server(address) as listener:
        socket.send_fds(socket.socket(fileno=0), [b"!"], [listener.fileno()])


def relay_connections(channel: socket.socket, address: tuple[str, int]) -> None:
    for descriptor in socket.recv_fds(channel, 1, 1)[1]:
        listener = socket.socket(fileno=descriptor)
        while True:
            client, gateway = listener.accept()[0], socket.create_connection(address)
            for ends in ((client, gateway), (gateway, client)):
                ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=copy_stream, args=ends, daemon=True).start()


def copy_stream(source: socket.socket, destination: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            destination.sendall(data)
    with suppress(OSError):
        destination.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    gateway_address = (sys.argv[2], int(sys.argv[3]))
    if sys.argv[1] == "listen":
        send_listener(gateway_address)
    else:
        sys.exit(start_wrapper(gateway_address, *sys.argv[4:]))
