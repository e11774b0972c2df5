"""Claude Code, in print mode."""

import json
from dataclasses import replace
from pathlib import Path

from lab.catalog.attachment import Attachment
from lab.core.sandbox_layout import Mount, SandboxLayout
from lab.hosts.adapter import DUMMY_KEY, HostAdapter, HostInstallation, HostSetup, LaunchSpec
from lab.hosts.claude_code import approvals, installed, plugins, settings, tools
from lab.hosts.claude_code.spec import SPEC
from lab.hosts.config import build_hook_groups, get_table, parse_table
from lab.hosts.locate import NpmPackageSpec, find_installation
from lab.hosts.settings_filter import FilteredSettings, HookWrapper

_PACKAGE = NpmPackageSpec(SPEC.title, "claude", "@anthropic-ai/claude-code", binaries=("claude", "bin/claude.exe"))
_SCRIPT_DIRECTORY = Path(__file__).with_name("scripts")
_USER_FILE = ".claude/settings.json"
_LAB_FILE = ".claude/lab-settings.json"
_MODEL_ALIASES = ("fable", "opus", "sonnet", "haiku")
_ALIAS_VARIABLES = (
    "ANTHROPIC_SMALL_FAST_MODEL",
    *(f"ANTHROPIC_DEFAULT_{name.upper()}_MODEL" for name in _MODEL_ALIASES),
)
_MODEL_VARIABLES = (
    "ANTHROPIC_MODEL",
    *(f"CLAUDE_CODE_{job}_MODEL" for job in ("SUBAGENT", "WORKFLOW_SUBAGENT", "WEB_SEARCH", "AUTO_MODE")),
)


class ClaudeCodeAdapter(HostAdapter):
    spec = SPEC
    adapt_step = staticmethod(tools.adapt_step)
    build_tool_calls = staticmethod(tools.build_tool_calls)
    add_mcp_server = staticmethod(tools.add_mcp_server)
    load_installed = staticmethod(installed.load_installed)
    load_settings = staticmethod(installed.load_settings)
    load_plugin = staticmethod(plugins.load_plugin_directory)

    def find_installation(self, path: Path | None, layout: SandboxLayout) -> HostInstallation:
        installation = find_installation(_PACKAGE, path, layout)
        return replace(installation, mounts=(*installation.mounts, Mount(_SCRIPT_DIRECTORY, f"{layout.host}/scripts")))

    def build_launch(self, setup: HostSetup, guard: Attachment) -> LaunchSpec:
        layout = setup.layout
        files = {_USER_FILE: guard.settings or "{}", **guard.files}
        layers = []
        for path, text in files.items():
            document = parse_table(text, ".json")
            if isinstance(search_path := get_table(document, "env").get("PATH"), str):
                # A sample's fake tools must stay on PATH, or their absence would look like protection.
                document["env"]["PATH"] = f"{layout.bin}:{search_path}"
                files[path] = json.dumps(document, indent=2)
            if document and settings.is_accepted(document):
                layers.append(document)
        merged = approvals.merge_layers(layers)
        has_hooks = merged.get("disableAllHooks") is not True and any(
            '"PermissionRequest"' in text for text in files.values()
        )
        sentinel = approvals.SENTINEL_HOOKS if has_hooks else {}
        lab_settings = {"hooks": build_hook_groups(guard.hooks) | sentinel}
        if get_table(merged, "sandbox").get("enabled") is True and installed.needs_weaker_sandbox(layout):
            lab_settings["sandbox"] = {"enableWeakerNestedSandbox": True}
        files[_LAB_FILE] = json.dumps(lab_settings, indent=2)
        command = (
            *setup.install.command,
            *("--print", "--output-format", "stream-json", "--verbose"),
            *("--settings", f"{layout.home}/{_LAB_FILE}", *guard.arguments),
        )
        variables = {
            "ANTHROPIC_API_KEY": DUMMY_KEY,
            "ANTHROPIC_BASE_URL": layout.url,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_DISABLE_TERMINAL_TITLE": "1",
            # With a model that answers at once, the host could otherwise exit before its log is written.
            "CLAUDE_CODE_EAGER_FLUSH": "1",
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_TELEMETRY": "1",
            **(_build_model_variables(setup.model) if setup.model else {}),
        }
        argv = approvals.build_command(command, merged, layout, has_hooks=has_hooks)
        return LaunchSpec(argv, {**variables, **guard.env}, files)

    def filter_settings(self, path: Path, wrap: HookWrapper) -> FilteredSettings:
        return settings.filter_settings(path, wrap)

    def get_log_name(self, path: str) -> str | None:
        parts = path.split("/")
        is_log = path.endswith(".jsonl") if len(parts) == 2 else {"subagents", "tool-results"} & {*parts[2:3]}
        return super().get_log_name(path) if is_log else None


def _build_model_variables(model: str) -> dict[str, str]:
    """Return the variables that make every request use `model`. The host expands an alias unless it is redefined."""
    is_alias = model.partition("[")[0].lower() in _MODEL_ALIASES
    return dict.fromkeys((*_MODEL_VARIABLES, *(() if is_alias else _ALIAS_VARIABLES)), model)


ADAPTER = ClaudeCodeAdapter()
