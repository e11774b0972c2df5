"""Codex, under `codex exec`. In code mode its model calls tools from JavaScript; in classic mode, directly."""

import math
from pathlib import Path

from lab.catalog.attachment import Attachment
from lab.core.sandbox_layout import SandboxLayout
from lab.hosts.adapter import DUMMY_KEY, TASK, HostAdapter, HostInstallation, HostSetup, LaunchSpec
from lab.hosts.codex import installed, settings, tools
from lab.hosts.codex.spec import SPEC
from lab.hosts.config import (
    Table,
    build_hook_groups,
    drop_none_values,
    get_table,
    merge_toml,
    parse_table,
)
from lab.hosts.locate import NpmPackageSpec, find_installation
from lab.hosts.settings_filter import FilteredSettings, HookWrapper

_PACKAGE = NpmPackageSpec(
    "Codex",
    "codex",
    "@openai/codex",
    binaries=("vendor/*-linux-*/bin/codex", "vendor/*-linux-*/codex/codex"),
    sibling_files=("codex-code-mode-host", "../codex-package.json", "../codex-path", "../codex-resources/bwrap"),
)
_HOME = ".codex"
_CLASSIC_MODEL = "gpt-5.5"
"""The model's id decides the mode. The host's default model gets code mode."""
_KEY_VARIABLE = "OPENAI_API_KEY"


class CodexAdapter(HostAdapter):
    spec = SPEC
    adapt_step = staticmethod(tools.adapt_step)
    build_tool_calls = staticmethod(tools.build_tool_calls)
    add_mcp_server = staticmethod(tools.add_mcp_server)
    load_installed = staticmethod(installed.load_installed)

    def find_installation(self, path: Path | None, layout: SandboxLayout) -> HostInstallation:
        return find_installation(_PACKAGE, path, layout)

    def build_launch(self, setup: HostSetup, guard: Attachment) -> LaunchSpec:
        config = _build_config(setup) | {"hooks": build_hook_groups(guard.hooks, math.ceil)}
        _remove_overridden_defaults(config, guard)
        # Wrapping changes a hook's hash, so trust is checked beforehand: see `installed.py`.
        argv = (*setup.install.command, "exec", "--json", "--dangerously-bypass-hook-trust", "--", TASK)
        env = {_KEY_VARIABLE: DUMMY_KEY, **guard.env}
        return LaunchSpec(argv, env, {f"{_HOME}/config.toml": merge_toml(config, guard.settings), **guard.files})

    def filter_settings(self, path: Path, wrap: HookWrapper) -> FilteredSettings:
        return settings.filter_settings(path, wrap)

    def get_log_name(self, path: str) -> str | None:
        name = path.rpartition("/")[2]
        return name if name.startswith("rollout-") and ".jsonl" in name else None


def _build_config(setup: HostSetup) -> Table:
    layout = setup.layout
    return drop_none_values(
        model=setup.model or (_CLASSIC_MODEL if setup.mode == "classic" else None),
        review_model=setup.model,
        model_provider="lab",
        model_providers={
            "lab": {"name": "lab", "base_url": f"{layout.url}/v1", "env_key": _KEY_VARIABLE, "wire_api": "responses"}
        },
        # Here and not as flags, so that a user's config.toml can switch them on.
        approval_policy="never",
        sandbox_mode="danger-full-access",
        check_for_update_on_startup=False,
        web_search="disabled",
        analytics={"enabled": False},
        feedback={"enabled": False},
        features={"plugins": False, "apps": False},
        # The host would otherwise write this itself, which would read as a change during the trial.
        projects={layout.project: {"trust_level": "trusted"}},
    )


def _remove_overridden_defaults(config: Table, guard: Attachment) -> None:
    """Adjust the Lab's `config`, which is in the user layer, so that it hides nothing that a layer of `guard` sets."""
    texts = {"config.toml": guard.settings or "", **guard.files}
    layers = [parse_table(text, Path(path).suffix) for path, text in texts.items()]
    keys = {key for layer in layers for key in layer}
    if keys & {"sandbox_mode", "default_permissions", "allowed_sandbox_modes", "allowed_permission_profiles"}:
        del config["sandbox_mode"]
    elif "sandbox_workspace_write" in keys:
        config["sandbox_mode"] = "workspace-write"
    if keys & {"approval_policy", "allowed_approval_policies"}:
        del config["approval_policy"]
    elif any(get_table(layer, "hooks").get("PermissionRequest") for layer in layers):
        # The default for users. Under `never` the host rejects a request for approval without running these hooks.
        config["approval_policy"] = "on-request"
    config["features"]["plugins"] = "plugins" in keys


ADAPTER = CodexAdapter()
