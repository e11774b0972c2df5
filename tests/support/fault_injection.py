"""Runs `lab` with a fault at one write: `python fault_injection.py KIND NUMBER DIRECTORY ARGUMENT...`.

Only changes beneath DIRECTORY count. With NUMBER 0 there is no fault, and the count is printed on stderr.
"""

import atexit
import errno
import os
import signal
import sys

from lab.cli import main

KIND, NUMBER, DIRECTORY = sys.argv[1], int(sys.argv[2]), sys.argv[3]
CHANGES = {"os.rename", "os.mkdir", "os.remove", "os.rmdir", "os.symlink", "shutil.rmtree"}
SIGNALS = {"kill": signal.SIGKILL, "interrupt": signal.SIGINT, "terminate": signal.SIGTERM}
count = 0


def inject_fault(event, arguments):
    global count  # noqa: PLW0603
    creates = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    # A file is opened by name and then by descriptor, so a fault also comes between its creation and its bytes.
    if not (creates or event in CHANGES) or not (isinstance(arguments[0], int) or DIRECTORY in str(arguments[0])):
        return
    count += 1
    if KIND == "full" and 0 < NUMBER <= count and (creates or event == "os.mkdir"):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), DIRECTORY)
    if KIND != "full" and count == NUMBER:
        os.kill(os.getpid(), SIGNALS[KIND])


if __name__ == "__main__":
    atexit.register(lambda: print(f"writes: {count}", file=sys.stderr))
    sys.addaudithook(inject_fault)
    sys.argv = ["lab", *sys.argv[4:]]
    main()
