"""The supported hosts. To add one, add its package, its parser directories and one line in `_HOST_IDS`."""

import importlib
from functools import cache
from typing import TYPE_CHECKING

from lab.core.errors import InputError, format_suggestion
from lab.hosts.spec import HostSpec

if TYPE_CHECKING:
    from lab.logs.reader import LogReader

_HOST_IDS = (
    "claude-code",
    "codex",
    "copilot",
    "dsh",
    "gemini",
    "kimi",
)
DEFAULT_HOST = "dsh"
"""The host that is installed with the Lab."""


def list_host_ids() -> list[str]:
    return sorted(_HOST_IDS)


def list_host_specs() -> list[HostSpec]:
    return [get_host_spec(host_id) for host_id in list_host_ids()]


@cache
def get_host_spec(host_id: str) -> HostSpec:
    """Return the spec of `host_id`, or raise InputError if there is no such host."""
    if host_id not in _HOST_IDS:
        raise InputError(f"--host: '{host_id}' is unknown. {format_suggestion(host_id, list_host_ids())}")
    spec: HostSpec = importlib.import_module(f"lab.hosts.{host_id.replace('-', '_')}.spec").SPEC
    return spec


@cache
def load_reader_class(host_id: str) -> "type[LogReader]":
    """Import and return the log reader of `host_id`."""
    reader_class: type[LogReader] = importlib.import_module(f"{get_host_spec(host_id).package}.reader").READER
    return reader_class
