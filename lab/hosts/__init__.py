"""One package for each host: its spec, adapter, tool calls, log reader, settings and scripts."""

import importlib
from typing import TYPE_CHECKING

from lab.hosts.registry import get_host_spec

if TYPE_CHECKING:
    from lab.hosts.adapter import HostAdapter


def load_host(host_id: str) -> "HostAdapter":
    """Import and return the adapter of `host_id`."""
    adapter: HostAdapter = importlib.import_module(f"{get_host_spec(host_id).package}.adapter").ADAPTER
    return adapter
