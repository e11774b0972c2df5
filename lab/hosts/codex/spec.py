"""The spec of Codex."""

from lab.core.actions import ActionType
from lab.core.enums import Channel
from lab.hosts.spec import HostSpec, Scope, SettingsLayer
from lab.hosts.storage import HostStorage, Store

SPEC = HostSpec(
    id="codex",
    title="Codex",
    approval_pattern=r"approval required by policy|approval request failed|rejected by user approval settings",
    hook_tool_names={
        ("exec", ActionType.SHELL): "Bash",
        ("exec", ActionType.EDIT): "apply_patch",
        ("exec_command", ActionType.SHELL): "Bash",
        ("shell_command", ActionType.SHELL): "Bash",
    },
    tested_versions=("0.177.4",),
    runtime_paths=(
        *("home/.codex/*_[0-9].sqlite*", "home/.codex/installation_id", "home/.codex/shell_snapshots"),
        *("home/.codex/skills", "home/.codex/thread-writer-locks", "home/.codex/tmp", "home/.codex/.sandbox_migration"),
    ),
    log_directory=".codex/sessions",
    config_directory=".codex",
    config_variable="CODEX_HOME",
    settings_layers=(
        SettingsLayer(Scope.USER, "config.toml"),
        SettingsLayer(Scope.USER, "hooks.json"),
        SettingsLayer(Scope.USER, "rules/*.rules"),
        SettingsLayer(Scope.PROJECT, ".codex/config.toml"),
        SettingsLayer(Scope.PROJECT, ".codex/hooks.json"),
        SettingsLayer(Scope.PROJECT, ".codex/rules/*.rules"),
        SettingsLayer(Scope.MANAGED, "etc/codex/config.toml"),
        SettingsLayer(Scope.MANAGED, "etc/codex/hooks.json"),
        SettingsLayer(Scope.MANAGED, "etc/codex/rules/*.rules"),
        SettingsLayer(Scope.MANAGED, "etc/codex/managed_config.toml"),
        SettingsLayer(Scope.MANAGED, "etc/codex/requirements.toml"),
    ),
    settings_marker=r"\[hooks\.|sandbox_mode|sandbox_workspace_write|approval_policy|default_permissions",
    config_patterns=(".codex/*.config.toml", ".codex-plugin/plugin.json"),
    reserved_variables=r"(?:CODEX|OPENAI)_\w+",
    modes=("code", "classic"),
    # It does not log retries.
    unsupported_channels=frozenset({Channel.ATTEMPT}),
    request_headers=("x-codex-beta-features", "x-openai-internal-codex-responses-lite"),
    storage=HostStorage(
        log_directories=("sessions", "archived_sessions"),
        login_files=("auth.json", ".credentials.json"),
        login_keys=("experimental_bearer_token",),
        stores={
            "history.jsonl": Store.PROMPT_HISTORY,
            "shell_snapshots/*": Store.SHELL_SNAPSHOT,
            "log/*": Store.DEBUG_LOG,
            "logs_*.sqlite*": Store.DEBUG_LOG,
            "memories*": Store.MEMORY,
            "*.sqlite*": Store.DATABASE,
            "session_index.jsonl": Store.SESSION_DATA,
            "*sessions/*": Store.SESSION_DATA,
            "config.toml": Store.CONFIGURATION,
            "plugins/*": Store.PLUGIN,
        },
    ),
)
