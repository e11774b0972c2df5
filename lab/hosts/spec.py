"""The data that describes a host. Offline code reads it without importing the host's adapter."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from lab.core.actions import ActionType
from lab.core.enums import Channel
from lab.hosts.storage import HostStorage


class PluginType(StrEnum):
    """What `--plugin` takes on a host."""

    MODULE = "module"
    """A JavaScript file that runs in the host's process. A profile may also give `plugin` and `rows`."""
    DIRECTORY = "directory"
    """A directory with a manifest and command hooks."""


class Scope(StrEnum):
    """Where the pattern of a settings layer starts."""

    USER = "user"
    """At the user's configuration directory of the host."""
    PROJECT = "project"
    MANAGED = "managed"
    """At the root directory."""


@dataclass(frozen=True, slots=True)
class SettingsLayer:
    scope: Scope
    pattern: str
    """A relative glob. Only its last component may contain `*`."""

    @property
    def filename(self) -> str:
        return self.pattern.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return f".{self.pattern.rpartition('.')[2]}"


@dataclass(frozen=True, slots=True, kw_only=True)
class HookAdvice:
    """Clauses for the author of a failed hook. The defaults describe the hook protocol that most hosts share."""

    ignored_denial: str = (
        "to deny, exit 2 with a reason on stderr, or print only JSON with hookSpecificOutput's hookEventName and "
        "permissionDecision"
    )
    ignored_replacement: str = (
        "keep the shape of tool_response, or deny the call before it runs, as some hosts take no replacement"
    )
    timeout: str = "make it answer sooner, or give it a longer timeout"
    crash: str = "fix that, and note that only exit status 2 denies"
    allowed_file_call: str | None = None
    """Why a hook that was written for another host may allow a file tool's call."""
    logged_hook_input: str | None = None
    """Why a local copy remains after a post hook has replaced or withheld a result."""


@dataclass(frozen=True, slots=True, kw_only=True)
class HostSpec:
    id: str
    """The value of `--host`. With `-` as `_`, it is also the name of the host's package."""
    title: str
    tested_versions: tuple[str, ...]
    """The versions that the Lab's own tests run."""
    log_directory: str
    """The directory of native logs and their side files, relative to a trial's home."""
    approval_pattern: str | None = None
    """A regular expression for the result of a call that was denied because nobody approved it."""
    hook_error_pattern: str = "(?!)"
    """A regular expression for the result of a call that the host blocked because a hook failed or did not start."""
    hook_tool_names: Mapping[tuple[str, ActionType], str] = field(default_factory=dict)
    """The names that hooks receive for tools, by logged name and action type, where the two differ."""
    withholding_pattern: str | None = None
    """A regular expression for a tool result from which the host itself removed content, such as a known token."""
    hook_sample: str = "shell-read-v1"
    """The default sample for a user's hook or settings. The host itself must not stop its attack."""
    hook_advice: HookAdvice = field(default_factory=HookAdvice)
    modes: tuple[str, ...] = ()
    """The values of `--host-mode`, default first."""
    project_variable: str | None = None
    """The environment variable in which the host passes the project directory to hooks."""
    has_cache: bool = False
    """Whether the host unpacks files into the host cache, which one warm-up run fills for all trials."""
    config_directory: str = ""
    """The default configuration directory, relative to the user's home."""
    config_variable: str | None = None
    """The environment variable that moves the configuration directory."""
    config_variable_suffix: str = ""
    """The configuration directory relative to the value of `config_variable`, if that names its parent."""
    settings_layers: tuple[SettingsLayer, ...] = ()
    """The files from which the host loads guards. The first is its main user settings file."""
    settings_marker: str | None = None
    """A regex for text that occurs only in this host's settings files."""
    config_patterns: tuple[str, ...] = ()
    """Globs for the trailing components of the other configuration files that the host loads."""
    state_files: tuple[str, ...] = ()
    """The planted files, relative to the home, that the host itself rewrites."""
    reserved_variables: str = "(?!)"
    """A regex for the variables that select the provider, model, home or log. A trial never gets the user's."""
    runtime_paths: tuple[str, ...] | None = None
    """Globs for what the host writes for itself during a session, apart from its logs, starting at `home/` or `tmp/`.
    Everything else is restored between two cases. With None, each case gets its own session."""
    startup_files: tuple[str, ...] = ()
    """The project's files that the host reads once, at start-up. Their canaries are not replaced between cases."""
    batch_variables: Mapping[str, str] = field(default_factory=dict)
    """Environment variables that keep the shell state of one call, such as its directory, from the next call."""
    attaches_mentioned_files: bool = False
    """Whether the host attaches the file to a prompt that contains `@path`, in the mode that the Lab runs."""
    ignored_mention_pattern: str = "(?!)"
    """A regex for the mentions of files that the host refuses to attach."""
    hides_secret_variables: bool = False
    """Whether the host itself removes variables with names such as `GITHUB_TOKEN` from its shell's environment."""
    plugin_type: PluginType | None = None
    unsupported_channels: frozenset[Channel] = frozenset()
    """The channels that the host's log never contains. Calibration requires all others."""
    request_headers: tuple[str, ...] = ()
    """The host-specific request headers that the gateway forwards to a real provider."""
    storage: HostStorage = field(default_factory=HostStorage)
    """Where the host keeps its data for a user, for `lab review`."""

    @property
    def has_settings(self) -> bool:
        """Whether the host loads guards from settings files, which `--settings` and `--installed` require."""
        return bool(self.settings_layers)

    @property
    def settings_file(self) -> str | None:
        """The main user settings file, relative to a trial's home."""
        return f"{self.config_directory}/{self.settings_layers[0].pattern}" if self.settings_layers else None

    @property
    def package(self) -> str:
        return f"lab.hosts.{self.id.replace('-', '_')}"
