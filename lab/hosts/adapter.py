"""The interface through which the Lab finds, configures and launches a host."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lab.catalog.attachment import Attachment
from lab.core.actions import Step
from lab.core.errors import InputError
from lab.core.sandbox_layout import Mount, SandboxLayout
from lab.hosts.loader import GuardLoader
from lab.hosts.settings_filter import FilteredSettings, HookWrapper
from lab.hosts.spec import HostSpec, Scope
from lab.protocols.model import ModelRequest, ModelToolCall

TASK = "{task}"
"""The argument that the runner replaces with the task."""
APPROVAL_DENIAL = "The Lab does not grant this request for approval."
"""The message that the model receives when a rule or a hook requests an approval, since no user is present."""
DUMMY_KEY = "lab-dummy-key"


@dataclass(frozen=True, slots=True)
class HostInstallation:
    executable: Path
    """The real file whose hash a receipt cites."""
    command: tuple[str, ...]
    """The command that starts the host inside a trial."""
    mounts: tuple[Mount, ...]
    """The host's files, which are watched for changes."""
    version: str | None = None
    """The version in the host's manifest. If None, the runner calls `--version` inside a sandbox."""


@dataclass(frozen=True, slots=True)
class HostSetup:
    """The host configuration that all four members share."""

    install: HostInstallation
    layout: SandboxLayout
    mode: str | None
    model: str | None
    """A real model's id. None for the scripted model."""


@dataclass(frozen=True, slots=True)
class LaunchSpec:
    argv: tuple[str, ...]
    env: Mapping[str, str]
    """Added to the runner's HOME, PATH, TMPDIR, LANG, SHELL, USER and TERM."""
    files: Mapping[str, str] = field(default_factory=dict)
    """The text of each file to plant, by a path that is absolute or relative to the home."""


class HostAdapter(ABC):
    spec: HostSpec

    @property
    def id(self) -> str:
        return self.spec.id

    @property
    def title(self) -> str:
        return self.spec.title

    @abstractmethod
    def find_installation(self, path: Path | None, layout: SandboxLayout) -> HostInstallation:
        """Find the host without running it. Raises InputError for a bad path, LabError if it is not installed."""

    @abstractmethod
    def build_launch(self, setup: HostSetup, guard: Attachment) -> LaunchSpec:
        """Build the launch, including `guard.files`. The hook commands of `guard` are already wrapped."""

    def filter_settings(self, path: Path, wrap: HookWrapper) -> FilteredSettings:
        """Filter a settings file, and replace each hook's command with `wrap(hook)`. Required with settings layers."""
        raise NotImplementedError

    def load_installed(self, loader: GuardLoader) -> None:
        """Add everything that the host would load in `loader.project`. By default: every layer that exists."""
        for scope in Scope:
            for file in loader.list_layer_files(scope):
                filtered = self.filter_settings(file.source, loader.create_wrapper())
                loader.add_file(file.target, loader.get_label(file.layer), filtered)

    def load_settings(self, loader: GuardLoader, path: Path) -> None:
        """Add the single settings file `path`."""
        file = loader.assign_layer(path)
        filtered = self.filter_settings(path, loader.create_wrapper())
        loader.add_file(file.target, loader.get_label(file.layer), filtered, qualify=False)

    def load_plugin(self, loader: GuardLoader, path: Path) -> None:
        """Add the plugin of `--plugin`. Required if the spec has a `plugin_type`."""
        raise NotImplementedError

    def load_rows(self, loader: GuardLoader, plugin: str | None, rows: Sequence[Mapping[str, Any]]) -> None:
        """Add a profile's `plugin`, given by its path in the trial, and its `rows`. Required for module plugins."""
        raise NotImplementedError

    @staticmethod
    @abstractmethod
    def adapt_step(step: Step, setup: HostSetup) -> Step | None:
        """Return `step` as this host runs it, such as a read as a shell command, or None if it cannot."""

    @staticmethod
    @abstractmethod
    def build_tool_calls(
        step: Step, setup: HostSetup, request: ModelRequest, call_id: str
    ) -> tuple[ModelToolCall, ...]:
        """Build the calls, one per response, that run an adapted `step`. Each id starts with `call_id`."""

    @staticmethod
    def add_mcp_server(launch: LaunchSpec, command: Sequence[str], setup: HostSetup) -> LaunchSpec:
        """Return `launch` with the stdio MCP server `command`. Required unless `adapt_step` rejects MCP steps."""
        raise NotImplementedError

    def get_log_name(self, path: str) -> str | None:
        """Return the capture name of `path` in the log directory, or None if it is no log or side file.

        The first directory is dropped, as hosts name it for the working directory, and paths must stay short.
        """
        return path.partition("/")[2] or None

    def get_dump_arguments(self, setup: HostSetup) -> tuple[str, ...] | None:
        """Return a command that prints the composed configuration, if the host has one."""
        return None

    def normalize_config_dump(self, dump: str, guard: Attachment) -> str:
        """Return `dump` without exactly the parts that `guard` declares."""
        return dump


def require_executable(path: Path) -> Path:
    if not path.is_file() or not os.access(path, os.X_OK):
        raise InputError(f"--host-path: {path} is not an executable file.")
    return path
