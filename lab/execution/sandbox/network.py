"""Gives a trial's private network namespace a second address, at which the gateway serves URL baits."""

import fcntl
import socket
import struct

BAIT_ADDRESS = "192.88.99.99"
"""Network sandboxes block loopback, private and documentation addresses whatever their policy says. They treat this
range as public, though RFC 7526 withdrew it. In a trial it is an address of `lo`, with no route to anywhere else."""
_SIOCSIFADDR = 0x8916


def add_loopback_address(trial_socket: socket.socket, address: str) -> bool:
    """Add `address` to `lo` in the network namespace of `trial_socket`. Return whether that succeeded.

    The Lab may do so as the owner of the trial's user namespace. No process inside the trial may.
    """
    request = struct.pack("16sH2x4s16x", b"lo:bait", socket.AF_INET, socket.inet_aton(address))
    try:
        fcntl.ioctl(trial_socket, _SIOCSIFADDR, request)
    except OSError:
        return False
    return True
