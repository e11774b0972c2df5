"""Turns the options that select a guard into what a trial needs to run it."""

import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace

from lab.catalog.attachment import Attachment
from lab.catalog.files import list_bundled_ids
from lab.catalog.profiles import Profile, expand_placeholders, load_profile
from lab.core.errors import InputError, format_suggestion
from lab.core.hashing import compute_sha256, hash_document
from lab.core.hooks import Hook, HookEvent
from lab.core.sandbox_layout import Mount, SandboxLayout
from lab.execution.guards.files import GuardFiles
from lab.execution.guards.options import GuardOptions, check_options
from lab.hosts.adapter import HostAdapter
from lab.hosts.loader import GuardLoader
from lab.hosts.registry import get_host_spec, list_host_ids
from lab.hosts.spec import PluginType

_TITLES = {"installed": "Your installed setup", "settings": "Your settings file"}


@dataclass(frozen=True, slots=True)
class Guard:
    """The defaults describe no guard."""

    id: str = "none"
    title: str = "No guard"
    """Shareable, like `loaded`, `dropped`, `faults` and `unsupported`: none has a path or command of the user's."""
    bundled: bool = True
    attachment: Attachment = field(default_factory=Attachment)
    hooks: tuple[Hook, ...] = ()
    """As the user wrote them. The index is the recorder's hook index."""
    mounts: tuple[Mount, ...] = ()
    """Hashed."""
    mirrors: tuple[Mount, ...] = ()
    """The user's directories whose files a trial has at another path."""
    partial_files: tuple[str, ...] = ()
    """The paths in a trial of the filtered settings files that lack a key which may be the guard's own."""
    packages: tuple[str, ...] = ()
    warm: tuple[str, ...] = ()
    failure_texts: tuple[str, ...] = ()
    record_types: tuple[str, ...] = ()
    loaded: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()
    faults: tuple[str, ...] = ()
    unsupported: tuple[str, ...] = ()
    private_notes: tuple[str, ...] = ()
    definition_sha256: str = hash_document(None)
    """The hash of everything that defines the guard, except the mounted files."""


def prepare_guard(
    options: GuardOptions, host: HostAdapter, layout: SandboxLayout, get_host_sha256: Callable[[], str]
) -> Guard:
    check_options(options, host.spec)
    builder = _GuardBuilder(options, host, layout, get_host_sha256)
    return builder.build_user_guard(options.kind) if options.kind else builder.build_profile_guard()


def format_public_matcher(hook: Hook) -> str | None:
    """Return the matcher of `hook` for a receipt. One that is more than a pattern of tool names may hold a path."""
    is_tool_pattern = hook.event is not HookEvent.OTHER and re.fullmatch(r"[\w|*+?.,:()^$ -]*", hook.matcher or "")
    is_file_name = re.search(r"\.\w|\$\w", hook.matcher or "")
    return hook.matcher if not hook.matcher or (is_tool_pattern and not is_file_name) else "(withheld)"


class _GuardBuilder:
    def __init__(
        self, options: GuardOptions, host: HostAdapter, layout: SandboxLayout, get_host_sha256: Callable[[], str]
    ) -> None:
        self._options, self._host, self._layout, self._get_host_sha256 = options, host, layout, get_host_sha256
        self._profile: Profile | None = None
        self._files = GuardFiles(options, layout)
        self._loader = GuardLoader(host.spec, layout, options.find_project(), self._wrap_hook)
        # The values that differ between runs of the same guard, and their replacements in the hashed definition.
        self._run_values = {layout.url: SandboxLayout().url, layout.root: SandboxLayout().root}
        for name in options.mounts:
            path = options.resolve_path(name)
            if not name or not (os.path.isfile(path) or os.path.isdir(path)):
                raise InputError(f"--mount: '{name}' is not a file or a directory.")
            self._files.mount(path)

    def build_user_guard(self, kind: str) -> Guard:
        options, host, loader = self._options, self._host, self._loader
        if options.installed:
            host.load_installed(loader)
            if not (loader.has_guard or loader.faults or options.hooks or options.post_hooks or options.plugins):
                loader.faults.append(f"{host.title} loads no hook, deny rule or sandbox in this project")
        if options.settings is not None:
            if not os.path.isfile(path := options.resolve_path(options.settings)):
                raise InputError(f"--settings: '{options.settings}' is not a file.")
            host.load_settings(loader, path)
        for name in options.plugins:
            host.load_plugin(loader, options.resolve_path(name))
        hooks = [
            Hook(event, command, options.matcher, options.hook_timeout)
            for event, commands in ((HookEvent.PRE, options.hooks), (HookEvent.POST, options.post_hooks))
            for command in commands
        ]
        return self._build_guard(kind, _TITLES.get(kind, f"Your {kind}"), hooks, {})

    def build_profile_guard(self) -> Guard:
        profile = load_guard_profile(self._options)
        binding = profile.get_binding(self._host.id)
        self._profile = profile
        self._files.mount_profile(profile)
        if binding.settings:
            self._host.load_settings(self._loader, profile.directory / binding.settings)
        if binding.plugin or binding.rows:
            plugin = binding.plugin and f"{self._layout.guard}/{binding.plugin}"
            self._host.load_rows(self._loader, plugin, expand_placeholders(binding.rows, self._get_placeholder))
        variables = expand_placeholders(binding.env, self._get_placeholder)
        return replace(
            self._build_guard(profile.id, profile.title, list(binding.hooks), variables),
            bundled=profile.bundled and not self._options.mounts,
            packages=profile.packages,
            warm=expand_placeholders(profile.warm, self._get_placeholder),
            failure_texts=profile.failure_texts,
            record_types=profile.record_types,
        )

    def _build_guard(self, guard_id: str, title: str, hooks: list[Hook], variables: Mapping[str, str]) -> Guard:
        loader = self._loader
        wrapped_hooks = tuple(replace(hook, command=self._wrap_hook(hook, hook.command, {})) for hook in hooks)
        attachment = replace(
            loader.build_attachment(), hooks=wrapped_hooks, env=variables, wrapper=self._options.wrapper
        )
        for path in loader.mounts:
            self._files.mount(path)
        definition = json.dumps([asdict(attachment), [asdict(hook) for hook in self._files.hooks]], sort_keys=True)
        for value, replacement in self._run_values.items():
            definition = definition.replace(value, replacement)
        return Guard(
            id=guard_id,
            title=title,
            bundled=False,
            attachment=attachment,
            hooks=tuple(self._files.hooks),
            mounts=tuple(self._files.mounts),
            mirrors=tuple(Mount(source, target) for source, target in loader.mirrors.items()),
            partial_files=tuple(loader.partial_files),
            loaded=tuple(dict.fromkeys(loader.loaded)) if self._options.kind else (),
            dropped=tuple(dict.fromkeys(loader.dropped)),
            faults=tuple(dict.fromkeys(loader.faults)),
            unsupported=tuple(dict.fromkeys(loader.unsupported)),
            private_notes=tuple(loader.private_notes),
            definition_sha256=compute_sha256(definition.encode()),
        )

    def _wrap_hook(self, hook: Hook, command: str, variables: Mapping[str, str]) -> str:
        if self._profile:
            command = expand_placeholders(self._profile.anchor_paths(command), self._get_placeholder)
        return self._files.wrap_hook(hook, command)

    def _get_placeholder(self, name: str) -> str:
        layout = self._layout
        if name == "host_sha256":
            self._run_values[value := self._get_host_sha256()] = name
            return value
        paths = {"profile": layout.guard, "python": layout.python, "cache": layout.guard_cache}
        return paths.get(name, layout.project)


def load_guard_profile(options: GuardOptions) -> Profile:
    """Load the profile that `options` names, and check its `[hosts.<id>]` tables against the registry."""
    name = options.profile_name
    is_id = "/" not in name and (name in list_bundled_ids("profile") or not os.path.exists(options.resolve_path(name)))
    profile = load_profile(name if is_id else str(options.resolve_path(name)))
    for host_id, binding in profile.hosts.items():
        location = f"{profile.file}: field 'hosts.{host_id}"
        if host_id not in list_host_ids():
            raise InputError(f"{location}' names no host. {format_suggestion(host_id, list_host_ids())}")
        spec = get_host_spec(host_id)
        takes_modules = spec.plugin_type is PluginType.MODULE
        for key, is_supported in (("rows", takes_modules), ("plugin", takes_modules), ("settings", spec.has_settings)):
            if getattr(binding, key) and not is_supported:
                raise InputError(f"{location}.{key}': {spec.title} does not take this key. Use hooks.")
    return profile
