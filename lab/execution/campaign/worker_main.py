"""The entry point of a local worker process.

The process has its own session, so a terminal's Ctrl-C reaches only the controller. On EOF on stdin, which also
occurs when the controller is killed, it writes the receipt of the running trial and exits.
"""

import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

from lab.core.errors import LabError


def serve_requests(descriptor: int) -> None:
    """Call each function that arrives on the socket `descriptor`, and send back its result or error."""
    connection = Connection(descriptor)
    with suppress(KeyboardInterrupt):
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, _handle_first_signal)
        threading.Thread(target=_wait_for_stdin_eof, daemon=True).start()
        with suppress(EOFError, ConnectionError):
            while True:
                connection.send(_call_function(*connection.recv()))
        _ignore_interrupts()


def _call_function(function: Callable[..., object], arguments: tuple[object, ...]) -> object:
    try:
        return function(*arguments)
    except (LabError, OSError) as error:
        return error


def _wait_for_stdin_eof() -> None:
    os.read(0, 1)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


def _handle_first_signal(*_: object) -> None:
    """Raise KeyboardInterrupt once, so that a second signal cannot interrupt the write of the receipt."""
    _ignore_interrupts()
    raise KeyboardInterrupt


def _ignore_interrupts() -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
