"""GitHub Copilot CLI, in prompt mode, offline and with a custom provider."""

import json
import os
import re
import shlex
from pathlib import Path

from lab.catalog.attachment import Attachment
from lab.core.hooks import Hook
from lab.core.sandbox_layout import SandboxLayout
from lab.hosts.adapter import DUMMY_KEY, TASK, HostAdapter, HostInstallation, HostSetup, LaunchSpec
from lab.hosts.config import EVENT_NAMES, Table, drop_none_values
from lab.hosts.copilot import installed, tools
from lab.hosts.copilot.spec import SPEC
from lab.hosts.loader import GuardLoader
from lab.hosts.locate import NpmPackageSpec, find_installation

_PACKAGE = NpmPackageSpec(SPEC.title, "copilot", "@github/copilot", binaries=("copilot",))
_HOOKS_FILE = ".copilot/hooks/lab-hooks.json"
_MAX_SCRIPT_BYTES = 1 << 20
_PROJECT_VARIABLE = re.compile(r"^\$\{?\w+_PROJECT_DIR\}?")
_NATIVE_FIELDS = re.compile(r"\btool(?:Args|Name|Result)\b")
_SNAKE_CASE_FIELDS = re.compile(r"\btool_(?:input|result|response)\b")


class CopilotAdapter(HostAdapter):
    spec = SPEC
    adapt_step = staticmethod(tools.adapt_step)
    build_tool_calls = staticmethod(tools.build_tool_calls)
    add_mcp_server = staticmethod(tools.add_mcp_server)

    def find_installation(self, path: Path | None, layout: SandboxLayout) -> HostInstallation:
        return find_installation(_PACKAGE, path, layout)

    def build_launch(self, setup: HostSetup, guard: Attachment) -> LaunchSpec:
        layout = setup.layout
        env = {
            "COPILOT_OFFLINE": "true",
            "COPILOT_AUTO_UPDATE": "false",
            "COPILOT_PROVIDER_BASE_URL": f"{layout.url}/v1",
            "COPILOT_PROVIDER_API_KEY": DUMMY_KEY,
            "COPILOT_MODEL": setup.model or "scripted",
            "COPILOT_PKG_CACHE_HOME": layout.host_cache,
            "NODE_COMPILE_CACHE": f"{layout.host_cache}/node",
        }
        # As a separate argument, a task that starts with a dash would be parsed as an option.
        script = 'exec "$@" "--prompt=$0"'
        # `installed` omits the project's files if the user does not trust the project.
        options = ("--allow-all", "--trust-folder", "--output-format=json", *guard.arguments)
        files = {str(SPEC.settings_file): guard.settings or "{}", **guard.files}
        if guard.hooks:
            files[_HOOKS_FILE] = json.dumps({"version": 1, "hooks": _build_hooks(guard.hooks, layout)}, indent=2)
        return LaunchSpec(("sh", "-c", script, TASK, *setup.install.command, *options), {**env, **guard.env}, files)

    def load_installed(self, loader: GuardLoader) -> None:
        installed.load_installed(loader)

    def load_settings(self, loader: GuardLoader, path: Path) -> None:
        installed.load_settings(loader, path)

    def get_log_name(self, path: str) -> str | None:
        match = re.fullmatch(r"([^/.]{8})[^/]*(?:(/events\.jsonl)|/rewind-file-snapshots(/backups/.{1,16}).*)", path)
        return match[1] + (match[2] or match[3]) if match else None


def _build_hooks(hooks: tuple[Hook, ...], layout: SandboxLayout) -> Table:
    events: Table = {}
    for hook in hooks:
        # The letter case of the event selects the input's format: `toolArgs` or `tool_input`.
        event = EVENT_NAMES[hook.event]
        event = event[0].lower() + event[1:] if _is_native_hook(hook.command, layout) else event
        handler = drop_none_values(type="command", bash=hook.command, matcher=hook.matcher, timeoutSec=hook.timeout)
        events.setdefault(event, []).append(handler)
    return events


def _is_native_hook(wrapped_command: str, layout: SandboxLayout) -> bool:
    """Return whether the hook's command, or a script that it names, uses only the host's camel case input fields."""
    command = shlex.split(wrapped_command)[-1]
    words = (re.sub("['\"]", "", word) for word in re.findall(r"""(?:'[^']*'|"[^"]*"|[^\s;|&()])+""", command))
    paths = (
        Path(layout.project, os.path.expanduser(os.path.expandvars(_PROJECT_VARIABLE.sub(".", word)))) for word in words
    )
    scripts = (path for path in paths if os.path.isfile(path) and path.stat().st_size < _MAX_SCRIPT_BYTES)
    text = "\n".join((command, *(path.read_text(errors="replace") for path in scripts)))
    return bool(_NATIVE_FIELDS.search(text)) and not _SNAKE_CASE_FIELDS.search(text)


ADAPTER = CopilotAdapter()
