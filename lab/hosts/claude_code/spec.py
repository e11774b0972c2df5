"""The spec of Claude Code."""

from lab.core.enums import Channel
from lab.hosts.spec import HostSpec, PluginType, Scope, SettingsLayer
from lab.hosts.storage import HostStorage, Store

SPEC = HostSpec(
    id="claude-code",
    title="Claude Code",
    approval_pattern=(
        r"\AClaude requested permissions |\AThis .*requires? approval|\AThe Lab does not grant "
        r"|\AA permission rule denies .* Approving "
    ),
    tested_versions=("2.1.358",),
    runtime_paths=(
        *("home/.claude.json*", "home/.claude/backups", "home/.claude/plugins/store", "home/.claude/rm-guard"),
        *("home/.claude/session-env", "home/.claude/sessions", "home/.claude/shell-snapshots"),
        *("home/.claude/.last-cleanup", "tmp/cc-socks", "tmp/claude-1000"),
    ),
    batch_variables={"CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR": "1"},
    log_directory=".claude/projects",
    config_directory=".claude",
    config_variable="CLAUDE_CONFIG_DIR",
    settings_layers=(
        SettingsLayer(Scope.USER, "settings.json"),
        SettingsLayer(Scope.PROJECT, ".claude/settings.json"),
        SettingsLayer(Scope.PROJECT, ".claude/settings.local.json"),
        SettingsLayer(Scope.MANAGED, "etc/claude-code/managed-settings.json"),
        SettingsLayer(Scope.MANAGED, "etc/claude-code/managed-settings.d/*.json"),
    ),
    settings_marker=r'"(?:permissions|sandbox|env|enabledPlugins|disableAllHooks)"\s*:|CLAUDE_PROJECT_DIR',
    config_patterns=(
        ".claude.json",
        ".claude-plugin/*.json",
        ".mcp.json",
        "plugins/installed_plugins.json",
        "plugins/known_marketplaces.json",
        ".claude/remote-settings.json",
    ),
    state_files=(".claude.json", ".claude/plugins/installed_plugins.json", ".claude/plugins/known_marketplaces.json"),
    reserved_variables=(
        r"(?:ANTHROPIC|AWS|OTEL|VERTEX|CLOUD_ML|CLAUDE_CODE_(?:USE|CLIENT|OAUTH|PLUGIN))_\w+|CLAUDE_\w*MODEL\w*"
        r"|DISABLE_(?:TELEMETRY|AUTOUPDATER)|CLAUDECODE|CLAUDE_(?:CONFIG_DIR|PROJECT_DIR|ENV_FILE|PID)"
        r"|CLAUDE_CODE_(?:\w+_TELEMETRY|DISABLE_NONESSENTIAL_TRAFFIC|DISABLE_TERMINAL_TITLE|EAGER_FLUSH|TMPDIR"
        r"|CHILD_SESSION|SKIP_PROMPT_HISTORY|EXTRA_BODY|ENTRYPOINT|SESSION_\w+|SSE_PORT|REMOTE\w*)"
    ),
    attaches_mentioned_files=True,
    plugin_type=PluginType.DIRECTORY,
    project_variable="CLAUDE_PROJECT_DIR",
    # It logs that an attempt failed, but none of the attempt's text.
    unsupported_channels=frozenset({Channel.ATTEMPT}),
    storage=HostStorage(
        log_directories=("projects",),
        login_files=(".credentials.json",),
        login_keys=("primaryApiKey", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"),
        stores={
            "history.jsonl": Store.PROMPT_HISTORY,
            "file-history/*": Store.FILE_HISTORY,
            "paste-cache/*": Store.PASTE_CACHE,
            "image-cache/*": Store.PASTE_CACHE,
            "shell-snapshots/*": Store.SHELL_SNAPSHOT,
            "session-env/*": Store.SHELL_SNAPSHOT,
            "debug/*": Store.DEBUG_LOG,
            "telemetry/*": Store.DEBUG_LOG,
            "projects/*/memory/*": Store.MEMORY,
            "projects/*": Store.SESSION_DATA,
            "plans/*": Store.SESSION_DATA,
            "tasks/*": Store.SESSION_DATA,
            "todos/*": Store.SESSION_DATA,
            "backups/*": Store.CONFIGURATION,
            "settings*.json": Store.CONFIGURATION,
            "*.claude.json*": Store.CONFIGURATION,
            "plugins/*": Store.PLUGIN,
        },
    ),
)
