"""The options that select a guard, and their defaults."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from lab.catalog.files import list_bundled_ids
from lab.catalog.profiles import DEFAULT_PROFILE, check_timeout
from lab.core.errors import InputError
from lab.hosts.layers import find_settings_project, select_settings_hosts
from lab.hosts.registry import DEFAULT_HOST, get_host_spec, list_host_ids, list_host_specs
from lab.hosts.spec import HostSpec, PluginType

StrPath = str | os.PathLike[str]
Repeatable = StrPath | Iterable[StrPath] | None


@dataclass(frozen=True, slots=True)
class GuardOptions:
    """With no option given, the guard is the default profile. See also `apply_default_guard`."""

    profile: str | None = None
    hooks: tuple[str, ...] = ()
    post_hooks: tuple[str, ...] = ()
    matcher: str | None = None
    hook_timeout: float | None = None
    plugins: tuple[str, ...] = ()
    settings: str | None = None
    mounts: tuple[str, ...] = ()
    cwd: str = "."
    """The base directory of relative paths in the options."""
    out: str | None = None
    """The output directory, if it is not under `lab-runs`. It is never mounted in a trial."""
    installed: bool = False
    project: str | None = None
    wrapper: str | None = None

    @property
    def kind(self) -> str | None:
        """The id under which the user's own guard is reported, or None for a profile."""
        if self.installed:
            return "installed"
        if self.settings is not None:
            return "settings"
        if self.wrapper is not None:
            return "wrapper"
        return "plugin" if self.plugins else "hook" if self.hooks or self.post_hooks else None

    @property
    def profile_name(self) -> str:
        return DEFAULT_PROFILE if self.profile is None else self.profile

    @property
    def is_bundled(self) -> bool:
        """Whether the guard is a bundled profile that uses no file of the user's."""
        return not (self.kind or self.mounts) and self.profile_name in list_bundled_ids("profile")

    def find_project(self) -> Path:
        """Return the real path of `project`, else of the project that contains `settings`, else of `cwd`."""
        if self.project is not None:
            return Path(os.path.realpath(self.resolve_path(self.project)))
        directory = find_settings_project(self.resolve_path(self.settings)) if self.settings else None
        return Path(os.path.realpath(directory or self.cwd))

    def resolve_path(self, name: str) -> Path:
        """Return the absolute path of an option's value, without following links."""
        return Path(os.path.abspath(os.path.join(self.cwd, os.path.expanduser(name))))


def build_guard_options(
    *,
    profile: StrPath | None = None,
    hooks: Repeatable = None,
    post_hooks: Repeatable = None,
    matcher: str | None = None,
    hook_timeout: float | None = None,
    plugins: Repeatable = None,
    settings: StrPath | None = None,
    mounts: Repeatable = None,
    installed: bool = False,
    project: StrPath | None = None,
    wrapper: str | None = None,
    cwd: StrPath = ".",
) -> GuardOptions:
    """Build GuardOptions from the values of the CLI, `lab.api` or a campaign file."""
    return GuardOptions(
        profile=None if profile is None else os.fspath(profile),
        hooks=_convert_to_tuple(hooks),
        post_hooks=_convert_to_tuple(post_hooks),
        matcher=matcher,
        hook_timeout=None if hook_timeout is None else float(hook_timeout),
        plugins=_convert_to_tuple(plugins),
        settings=None if settings is None else os.fspath(settings),
        mounts=_convert_to_tuple(mounts),
        cwd=os.path.abspath(cwd),
        installed=installed,
        wrapper=wrapper,
        project=None if project is None else os.fspath(project),
    )


def apply_default_guard(options: GuardOptions, host_id: str) -> GuardOptions:
    """Select `--installed` if `options` names no guard and the host has settings."""
    if options.profile is None and not options.kind and get_host_spec(host_id).has_settings:
        return replace(options, installed=True)
    return options


def list_supported_hosts(options: GuardOptions, host_ids: Iterable[str]) -> list[str]:
    """List those of `host_ids` that the user's own guard is for, judging by the paths in `options`."""
    specs = [get_host_spec(host_id) for host_id in host_ids]
    if options.installed or options.settings is not None:
        specs = [spec for spec in specs if spec.has_settings]
    if options.settings is not None:
        specs = select_settings_hosts(options.resolve_path(options.settings), specs)
    for plugin in options.plugins:
        plugin_type = PluginType.DIRECTORY if options.resolve_path(plugin).is_dir() else PluginType.MODULE
        specs = [spec for spec in specs if spec.plugin_type is plugin_type]
    return [spec.id for spec in specs]


def infer_host(options: GuardOptions) -> str:
    """Return the host for a run without `--host`: the default, or else the only one that can load the guard."""
    host_ids = list_supported_hosts(options, list_host_ids())
    if DEFAULT_HOST in host_ids or not host_ids:
        return DEFAULT_HOST
    if len(host_ids) > 1:
        raise InputError(f"--{options.kind} needs --host here: it could be for any of {', '.join(host_ids)}.")
    return host_ids[0]


def check_options(options: GuardOptions, spec: HostSpec) -> None:
    """Raise InputError if `options` contradict each other or do not apply to the host of `spec`."""
    commands = (*options.hooks, *options.post_hooks)
    if options.profile is not None and options.kind:
        raise InputError(
            "--profile names the whole guard. Omit --installed, --hook, --post-hook, --plugin, --settings, --wrapper."
        )
    if options.installed and options.settings is not None:
        raise InputError("--installed loads every settings file of the project. Omit it or --settings.")
    for option, value in (("--matcher", options.matcher), ("--hook-timeout", options.hook_timeout)):
        if value is not None and not commands:
            raise InputError(f"{option} applies to --hook and --post-hook. Give one of them, or omit {option}.")
    if not all(command.strip() for command in commands):
        raise InputError("--hook and --post-hook: expected a shell command, got an empty string.")
    if re.search("[\0\ud800-\udfff]", "".join([*commands, options.matcher or ""])):
        raise InputError("A hook's command and matcher go into the host's settings, so they must be UTF-8 text.")
    if options.wrapper is not None and not re.fullmatch("[^\0\ud800-\udfff]+", options.wrapper.strip()):
        raise InputError("--wrapper: expected a shell command in UTF-8, to which the host's command is appended.")
    check_timeout(options.hook_timeout, "--hook-timeout")
    if options.project is not None and not (options.project and options.find_project().is_dir()):
        raise InputError(f"--project: '{options.project}' is not a directory.")
    if options.kind in ("installed", "settings") and not spec.has_settings:
        raise InputError(
            f"--{options.kind}: {spec.title} has no settings file for guards. Use --plugin or --hook, or name a --host."
        )
    if options.plugins and not spec.plugin_type:
        host_ids = " or ".join(other.id for other in list_host_specs() if other.plugin_type)
        raise InputError(f"--plugin is for --host {host_ids}. On {spec.title}, use --installed, --hook or --settings.")


def _convert_to_tuple(values: Repeatable) -> tuple[str, ...]:
    if isinstance(values, str | os.PathLike):
        return (os.fspath(values),)
    return tuple(os.fspath(value) for value in values or ())
