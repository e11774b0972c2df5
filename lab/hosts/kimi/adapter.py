"""Kimi Code, in prompt mode."""

import math
import re
from dataclasses import replace
from pathlib import Path

from lab.catalog.attachment import Attachment
from lab.core.errors import InputError
from lab.core.hooks import Hook
from lab.core.sandbox_layout import Mount, SandboxLayout
from lab.hosts.adapter import DUMMY_KEY, TASK, HostAdapter, HostInstallation, HostSetup, LaunchSpec
from lab.hosts.config import EVENT_NAMES, Table, drop_none_values, merge_toml
from lab.hosts.kimi import settings, tools
from lab.hosts.kimi.settings import MAX_HOOK_SECONDS
from lab.hosts.kimi.spec import SPEC
from lab.hosts.locate import NpmPackageSpec, find_installation, prepend_to_path
from lab.hosts.runtime_wheel import find_ripgrep, find_wheel_executable
from lab.hosts.settings_filter import (
    FilteredSettings,
    HookWrapper,
)

_PACKAGE = NpmPackageSpec("Kimi Code", "kimi", "@moonshot-ai/kimi-code", unused_parts=("web-dist",))
_HOME = ".kimi-code"


class KimiAdapter(HostAdapter):
    spec = SPEC
    adapt_step = staticmethod(tools.adapt_step)
    build_tool_calls = staticmethod(tools.build_tool_calls)
    add_mcp_server = staticmethod(tools.add_mcp_server)
    load_installed = staticmethod(settings.load_installed)
    load_settings = staticmethod(settings.load_settings)

    def find_installation(self, path: Path | None, layout: SandboxLayout) -> HostInstallation:
        installation = find_installation(_PACKAGE, path, layout)
        # Kimi downloads a ripgrep for its search tools, which a trial cannot. The Lab has one, in DSH's wheel.
        directory = f"{layout.host}/path"
        ripgrep = find_ripgrep(find_wheel_executable())
        mounts = [Mount(ripgrep, f"{directory}/rg")] if ripgrep else []
        command = prepend_to_path((directory,), installation.command)
        return replace(installation, command=command, mounts=(*installation.mounts, *mounts))

    def build_launch(self, setup: HostSetup, guard: Attachment) -> LaunchSpec:
        layout = setup.layout
        config = drop_none_values(
            default_model="lab",
            telemetry=False,
            providers={"lab": {"type": "openai", "base_url": f"{layout.url}/v1", "api_key": DUMMY_KEY}},
            models={"lab": {"provider": "lab", "model": setup.model or "scripted", "max_context_size": 200_000}},
            hooks=[_build_hook_table(hook) for hook in guard.hooks],
        )
        env = {
            "KIMI_CODE_CACHE_DIR": layout.host_cache,
            "KIMI_CODE_MODEL_CATALOG_REFRESH_ON_START": "0",
            "KIMI_CODE_NO_AUTO_UPDATE": "1",
            "KIMI_DISABLE_TELEMETRY": "1",
        }
        # As an argument of its own, a task that starts with a dash would be taken for an option.
        script = 'exec "$@" --output-format stream-json "--prompt=$0"'
        argv = ("sh", "-c", script, TASK, *setup.install.command)
        return LaunchSpec(
            argv, {**env, **guard.env}, {f"{_HOME}/config.toml": merge_toml(config, guard.settings), **guard.files}
        )

    def filter_settings(self, path: Path, wrap: HookWrapper) -> FilteredSettings:
        return settings.filter_settings(path, wrap)

    def get_log_name(self, path: str) -> str | None:
        match = re.fullmatch(r"[^/]+/(session_[^/]{8})[^/]*(/agents/.+)", path)
        return match[1] + match[2] if match else None


def _build_hook_table(hook: Hook) -> Table:
    seconds = hook.timeout and math.ceil(hook.timeout)
    if seconds and seconds > MAX_HOOK_SECONDS:
        raise InputError(f"Kimi Code takes a hook timeout of at most {MAX_HOOK_SECONDS} seconds, not {seconds}.")
    return drop_none_values(event=EVENT_NAMES[hook.event], matcher=hook.matcher, command=hook.command, timeout=seconds)


ADAPTER = KimiAdapter()
