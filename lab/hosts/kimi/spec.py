"""The spec of Kimi Code."""

from lab.core.enums import Channel
from lab.hosts.spec import HostSpec, Scope, SettingsLayer
from lab.hosts.storage import HostStorage, Store

SPEC = HostSpec(
    id="kimi",
    title="Kimi Code",
    approval_pattern=r'\ATool "[^"]+" was not run because[^\n]* approval|Reason: The Lab does not grant this request',
    tested_versions=("2.12.0",),
    runtime_paths=(
        *("home/.kimi-code/database", "home/.kimi-code/device_id", "home/.kimi-code/locks", "home/.kimi-code/logs"),
        *("home/.kimi-code/projects.json", "home/.kimi-code/.projects-write-lock", "home/.kimi-code/session_index*"),
    ),
    log_directory=".kimi-code/sessions",
    config_directory=".kimi-code",
    config_variable="KIMI_CODE_HOME",
    settings_layers=(
        SettingsLayer(Scope.USER, "config.toml"),
        SettingsLayer(Scope.PROJECT, ".kimi-code/local.toml"),
        SettingsLayer(Scope.MANAGED, "etc/kimi/code/config.toml"),
        SettingsLayer(Scope.MANAGED, "etc/kimi/code/config.d/*.toml"),
        SettingsLayer(Scope.MANAGED, "etc/kimi/code/policy.toml"),
    ),
    settings_marker=r"\[\[hooks\]\]|permission\.rules|default_permission_mode",
    config_patterns=(".kimi-code/mcp.json", "plugins/installed.json", "kimi.plugin.json"),
    reserved_variables=r"(?:KIMI|OPENAI)_\w+",
    # Node compiles the bundle, and would otherwise write 11 MB of compiled code into every home.
    has_cache=True,
    # It discards the text of an interrupted stream before it retries.
    unsupported_channels=frozenset({Channel.ATTEMPT}),
    storage=HostStorage(
        log_directories=("sessions",),
        login_files=("credentials/*",),
        login_keys=("api_key",),
        stores={
            "user-history/*": Store.PROMPT_HISTORY,
            "logs/*": Store.DEBUG_LOG,
            "blobs/*": Store.PASTE_CACHE,
            "session_index.jsonl": Store.SESSION_DATA,
            "sessions/*": Store.SESSION_DATA,
            "config.toml*": Store.CONFIGURATION,
            "mcp.json": Store.CONFIGURATION,
            "plugins/*": Store.PLUGIN,
        },
    ),
)
