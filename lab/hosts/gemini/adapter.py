"""Gemini CLI, in headless mode."""

import re
from dataclasses import replace
from pathlib import Path

from lab.catalog.attachment import Attachment
from lab.core.sandbox_layout import SandboxLayout
from lab.hosts.adapter import DUMMY_KEY, TASK, HostAdapter, HostInstallation, HostSetup, LaunchSpec
from lab.hosts.config import EVENT_NAMES, build_hook_groups
from lab.hosts.gemini import installed, settings, tools
from lab.hosts.gemini.spec import SPEC
from lab.hosts.loader import GuardLoader
from lab.hosts.locate import NpmPackageSpec, find_installation

_PACKAGE = NpmPackageSpec(SPEC.title, "gemini", "@google/gemini-cli")
_SCRIPTED_MODEL = "gemini-2.5-flash"
"""With no model named, the host first sends a routing request."""
_BASE_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    # The detection sends requests to a second model, which the gateway refuses.
    "model": {"disableLoopDetection": True},
}


class GeminiAdapter(HostAdapter):
    spec = SPEC
    adapt_step = staticmethod(tools.adapt_step)
    build_tool_calls = staticmethod(tools.build_tool_calls)
    add_mcp_server = staticmethod(tools.add_mcp_server)

    def find_installation(self, path: Path | None, layout: SandboxLayout) -> HostInstallation:
        return find_installation(_PACKAGE, path, layout)

    def build_launch(self, setup: HostSetup, guard: Attachment) -> LaunchSpec:
        wrapped_hooks = tuple(replace(hook, command=settings.allow_substitution(hook.command)) for hook in guard.hooks)
        groups = build_hook_groups(wrapped_hooks, lambda seconds: round(seconds * 1000))
        hooks = {
            name: groups[EVENT_NAMES[event]]
            for name, event in settings.TOOL_EVENTS.items()
            if EVENT_NAMES[event] in groups
        }
        env = {
            "GEMINI_API_KEY": DUMMY_KEY,
            "GOOGLE_GEMINI_BASE_URL": setup.layout.url,
            # Headless mode needs a trusted project. `installed` omits what the user's own host would not load.
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
            "GEMINI_CLI_NO_RELAUNCH": "true",
            "NODE_COMPILE_CACHE": setup.layout.host_cache,
        }
        # As a separate argument, a task that starts with a dash would be parsed as an option.
        script = 'exec "$@" "--prompt=$0"'
        options = (f"--model={setup.model or _SCRIPTED_MODEL}", "--approval-mode=yolo", "--output-format=stream-json")
        argv = ("sh", "-c", script, TASK, *setup.install.command, *options)
        text = settings.merge_settings({**_BASE_SETTINGS, "hooks": hooks}, guard.settings)
        return LaunchSpec(argv, {**env, **guard.env}, {str(SPEC.settings_file): text, **guard.files})

    def load_installed(self, loader: GuardLoader) -> None:
        installed.load_installed(loader)

    def load_settings(self, loader: GuardLoader, path: Path) -> None:
        installed.add_layer_file(loader, loader.assign_layer(path), qualify=False)

    def get_log_name(self, path: str) -> str | None:
        match = re.fullmatch(r"[^/]+/(?:chats/(.+)|(tool-outputs)/[^/]+(/.+))", path)
        return (match[1] or match[2] + match[3]) if match else None


ADAPTER = GeminiAdapter()
