"""Selects the settings layers that Claude Code loads in a project, and reproduces the project's trust."""

import json
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lab.core.home import get_user_home
from lab.core.sandbox_layout import SandboxLayout
from lab.hosts.claude_code import plugins, settings
from lab.hosts.claude_code.approvals import merge_layers
from lab.hosts.config import Table, find_repository_root, get_table, parse_table, read_table
from lab.hosts.loader import GuardLoader, LayerFile
from lab.hosts.spec import Scope

_STATE_FILE = ".claude.json"
_SANDBOX_PROGRAMS = ("bwrap", "socat")


def load_installed(loader: GuardLoader) -> None:
    files = [*loader.list_layer_files(Scope.USER), *loader.list_layer_files(Scope.PROJECT)]
    if (root := find_repository_root(loader.project)) != loader.project:
        # In a subdirectory of a repository, the host also loads the local layer of the repository's root.
        files += [file for file in loader.list_layer_files(Scope.PROJECT, root) if ".local." in file.source.name]
    files += [file for file in loader.list_layer_files(Scope.MANAGED) if not file.source.name.startswith(".")]
    is_trusted = _is_project_trusted(loader)
    merged = _load_layers(loader, files, is_trusted=is_trusted, qualify=True)
    plugins.load_skill_plugins(loader, merged, is_trusted=is_trusted)
    for directory in (loader.config_directory, loader.project / ".claude"):
        if get_table(read_table(directory / "hooks.json"), "hooks"):
            loader.faults.append("Claude Code never loads .claude/hooks.json, so its hooks belong in settings.json")


def load_settings(loader: GuardLoader, path: Path) -> None:
    file = loader.assign_layer(path)
    _load_layers(loader, [file], is_trusted=file.layer.scope is Scope.PROJECT, qualify=False)


def _load_layers(loader: GuardLoader, files: Sequence[LayerFile], *, is_trusted: bool, qualify: bool) -> Table:
    """Add `files`, in ascending precedence, and the plugins that they enable. Return their merged settings."""
    documents = []
    for file in files:
        label = loader.get_label(file.layer)
        filtered = settings.filter_settings(file.source, loader.create_wrapper())
        document = parse_table(filtered.text, ".json")
        if document and settings.is_accepted(document):
            documents.append(document)
            if file.layer.scope is Scope.USER and loader.get_trial_path(file.target) != str(file.target):
                filtered = replace(filtered, text=_anchor_rules(document, file.target.parent))
            if file.layer.scope is Scope.PROJECT and not is_trusted and get_table(document, "permissions").get("allow"):
                loader.dropped.append(f"{label}: permissions.allow (the project is not trusted)")
        loader.add_file(file.target, label, filtered, qualify=qualify)
    merged = merge_layers(documents)
    if merged.get("disableAllHooks") is True:
        loader.faults.insert(0, "'disableAllHooks' is true, so no hook runs")
    if merged.get("allowManagedHooksOnly") is True and any(file.layer.scope is Scope.MANAGED for file in files):
        loader.dropped.append("hooks outside managed settings ('allowManagedHooksOnly' is true)")
    if get_table(merged, "sandbox").get("enabled") is True:
        _prepare_sandbox(loader)
    if is_trusted:
        state = {"projects": {loader.layout.project: {"hasTrustDialogAccepted": True}}}
        loader.files[f"{loader.layout.home}/{_STATE_FILE}"] = json.dumps(state)
    plugins.load_enabled_plugins(loader, merged)
    return merged


def _is_project_trusted(loader: GuardLoader) -> bool:
    directory = loader.config_directory if os.environ.get("CLAUDE_CONFIG_DIR") else get_user_home()
    projects = get_table(read_table(directory / _STATE_FILE), "projects")
    paths = (loader.project, *loader.project.parents)
    return any(get_table(projects, str(path)).get("hasTrustDialogAccepted") is True for path in paths)


def _anchor_rules(document: Table, directory: Path) -> str:
    """Return `document` as text, with each rule's `/path`, which starts at the file's `directory`, made absolute."""
    for rules in get_table(document, "permissions").values():
        for index, rule in enumerate(rules) if isinstance(rules, list) else ():
            if isinstance(rule, str) and (match := re.match(r"(?:Read|Edit|Write)\((?=/[^/])", rule)):
                rules[index] = f"{match[0]}/{directory}{rule[match.end() :]}"
    return json.dumps(document, indent=2)


def needs_weaker_sandbox(layout: SandboxLayout) -> bool:
    """Return whether the host's sandbox must bind the existing /proc, by `enableWeakerNestedSandbox`.

    For root, a trial's /proc has read-only parts, and the kernel then refuses a nested mount of a new /proc.
    """
    return layout.sandboxed and os.geteuid() == 0


def _prepare_sandbox(loader: GuardLoader) -> None:
    if needs_weaker_sandbox(loader.layout):
        loader.dropped.append("the sandbox's own /proc (it cannot be mounted in a trial that root starts)")
    for name in _SANDBOX_PROGRAMS:
        if path := shutil.which(name):
            loader.mounts.append(Path(path))
        else:
            loader.faults.insert(
                0, f"'sandbox.enabled' is true, but {name} is not installed, so Claude Code cannot sandbox commands"
            )
