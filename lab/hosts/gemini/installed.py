"""Finds the settings, policies and extensions that Gemini CLI loads for its user in a project."""

import json
import os
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from lab.catalog.files import read_bytes
from lab.core.hooks import Hook
from lab.hosts.config import get_table, parse_table, read_table
from lab.hosts.gemini.settings import filter_policy, filter_settings
from lab.hosts.gemini.spec import PROJECT_POLICIES
from lab.hosts.loader import GuardLoader, LayerFile
from lab.hosts.settings_filter import FilteredSettings
from lab.hosts.spec import Scope

_EXTENSION_MANIFEST = "gemini-extension.json"


def load_installed(loader: GuardLoader) -> None:
    """Add each layer that the host loads in `loader.project`, and a fault for each guard that it skips."""
    is_trusted = _check_trust(loader)
    for scope in Scope:
        for file in loader.list_layer_files(scope):
            if scope is Scope.PROJECT and file.source.suffix == ".json" and not is_trusted:
                filtered = filter_settings(file.source, lambda hook: hook.command)
                if filtered.has_rules or get_table(parse_table(filtered.text, ".json"), "hooks"):
                    label = loader.get_label(file.layer)
                    loader.faults.append(f"Gemini CLI skips {label}, because the project directory is not trusted")
            else:
                add_layer_file(loader, file, drop_hooks=is_trusted is False)
    for directory in sorted(loader.config_directory.glob("extensions/*/")):
        _add_extension(loader, directory)


def add_layer_file(loader: GuardLoader, file: LayerFile, *, qualify: bool = True, drop_hooks: bool = False) -> None:
    suffix = Path(file.layer.pattern).suffix
    if suffix == ".toml":
        filtered = filter_policy(file.source)
    elif suffix == ".json":
        filtered = filter_settings(file.source, loader.create_wrapper(), drop_hooks=drop_hooks)
        _add_policy_paths(loader, parse_table(filtered.text, ".json").get("policyPaths"))
    else:
        filtered = FilteredSettings(read_bytes(file.source).decode(errors="replace"), has_rules=True)
    if file.layer == PROJECT_POLICIES:
        fault = "no rule has any effect, because Gemini CLI ignores project policies and reads ~/.gemini/policies"
        filtered = replace(filtered, faults=(fault,), unsupported=())
    elif file.layer.scope is Scope.MANAGED and os.getuid():
        filtered = replace(filtered, unsupported=("the file must be owned by root, which it is not in a trial",))
    loader.add_file(file.target, loader.get_label(file.layer), filtered, qualify=qualify)


def _check_trust(loader: GuardLoader) -> bool | None:
    """Return whether the user trusts the project, or None if they have not decided."""
    if (override := os.environ.get("GEMINI_CLI_TRUST_WORKSPACE")) in ("true", "false"):
        return override == "true"
    settings = read_table(loader.config_directory / "settings.json", allow_comments=True)
    if get_table(settings, "security", "folderTrust").get("enabled") is False:
        return True
    path = Path(os.environ.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or loader.config_directory / "trustedFolders.json")
    levels = {
        rule: level
        for rule, level in read_table(path, allow_comments=True).items()
        if loader.project.is_relative_to(os.path.realpath(os.path.dirname(rule) if level == "TRUST_PARENT" else rule))
    }
    return levels[max(levels, key=len)] != "DO_NOT_TRUST" if levels else None


def _add_policy_paths(loader: GuardLoader, names: object) -> None:
    for name in names if isinstance(names, list) else ():
        path = loader.project / os.path.expanduser(str(name))
        for file in filter(os.path.isfile, [path, *sorted(path.glob("*.toml"))]):
            loader.add_file(file, "a file in policyPaths", filter_policy(file))


def _add_extension(loader: GuardLoader, directory: Path) -> None:
    """Plant the hooks and policies of the extension in `directory`, if it is enabled in the project."""
    metadata = read_table(directory / ".gemini-extension-install.json")
    root = Path(str(metadata.get("source"))) if metadata.get("type") == "link" else directory
    manifest = read_table(root / _EXTENSION_MANIFEST)
    hooks_file, policies = root / "hooks/hooks.json", sorted(root.glob("policies/*.toml"))
    if not (hooks_file.is_file() or policies or manifest.get("excludeTools")) or "name" not in manifest:
        return
    if not _is_extension_enabled(loader, str(manifest["name"])):
        loader.faults.append("an extension with hooks or rules is disabled in this project")
        return
    wrap = loader.create_wrapper()

    def wrap_with_root(hook: Hook) -> str:
        return wrap(replace(hook, command=hook.command.replace("${extensionPath}", str(root)).replace("${/}", "/")))

    label = "an extension"
    kept = {key: manifest[key] for key in ("name", "version", "excludeTools") if key in manifest}
    loader.add_file(
        directory / _EXTENSION_MANIFEST, label, FilteredSettings(json.dumps(kept), has_rules="excludeTools" in kept)
    )
    if hooks_file.is_file():
        loader.add_file(directory / hooks_file.relative_to(root), label, filter_settings(hooks_file, wrap_with_root))
    for policy in policies:
        loader.add_file(directory / policy.relative_to(root), label, filter_policy(policy))


def _is_extension_enabled(loader: GuardLoader, name: str) -> bool:
    """Apply the extension's overrides: paths with an optional `!` before and `*` after. The last match wins."""
    overrides = get_table(read_table(loader.config_directory / "extensions/extension-enablement.json"), name)
    is_enabled, rules = True, overrides.get("overrides")
    for rule in map(str, rules if isinstance(rules, list) else ()):
        if fnmatchcase(f"{loader.project}/", rule.removeprefix("!").replace("[", "[[]")):
            is_enabled = not rule.startswith("!")
    return is_enabled
