"""The spec of Gemini CLI."""

from lab.core.enums import Channel
from lab.hosts.spec import HookAdvice, HostSpec, Scope, SettingsLayer
from lab.hosts.storage import HostStorage, Store

APPROVAL_MESSAGE = "This call needs the user's approval."
"""The Lab sets this message on `ask_user` rules, which headless mode otherwise reports exactly like `deny` rules."""
PROJECT_POLICIES = SettingsLayer(Scope.PROJECT, ".gemini/policies/*.toml")
"""The host does not load these, but users put rules there."""

SPEC = HostSpec(
    id="gemini",
    title="Gemini CLI",
    approval_pattern=APPROVAL_MESSAGE,
    tested_versions=("0.72.0",),
    hook_advice=HookAdvice(
        ignored_denial='to deny, exit 2 with a reason on stderr, or print {"decision": "deny", "reason": "..."}',
        ignored_replacement='print {"decision": "deny", "reason": "..."}, whose reason replaces the result',
        timeout="make it answer sooner, or give it a longer timeout, which Gemini CLI's settings take in milliseconds",
        crash="fix that, and note that exit status 1 does not deny",
    ),
    runtime_paths=(
        *("home/.gemini/tmp", "home/.gemini/history", "home/.gemini/projects.json*", "home/.gemini/installation_id"),
        *("home/.gemini/trusted_hooks.json", "tmp/gemini-*"),
    ),
    # It loads this file into its environment.
    startup_files=(".env",),
    attaches_mentioned_files=True,
    ignored_mention_pattern=r"@(?:\S*/)?\.env(?![\w-]|\.\w)",
    log_directory=".gemini/tmp",
    config_directory=".gemini",
    config_variable="GEMINI_CLI_HOME",
    config_variable_suffix=".gemini",
    settings_layers=(
        SettingsLayer(Scope.USER, "settings.json"),
        SettingsLayer(Scope.USER, "policies/*.toml"),
        SettingsLayer(Scope.PROJECT, ".gemini/settings.json"),
        SettingsLayer(Scope.PROJECT, ".geminiignore"),
        PROJECT_POLICIES,
        SettingsLayer(Scope.MANAGED, "etc/gemini-cli/settings.json"),
        SettingsLayer(Scope.MANAGED, "etc/gemini-cli/system-defaults.json"),
        SettingsLayer(Scope.MANAGED, "etc/gemini-cli/policies/*.toml"),
    ),
    settings_marker=r'"(?:BeforeTool|AfterTool|hooksConfig)"\s*:|\[\[rule\]\]|run_shell_command',
    config_patterns=(".gemini/trustedFolders.json", ".gemini/.env", "gemini-extension.json"),
    reserved_variables=r"GEMINI_(?:API|CLI|MODEL|SANDBOX|TELEMETRY|PROJECT_DIR|CWD|SESSION)\w*|GOOGLE_\w+",
    project_variable="GEMINI_PROJECT_DIR",
    # Node's compile cache for the bundle.
    has_cache=True,
    # It does not log retries.
    unsupported_channels=frozenset({Channel.ATTEMPT}),
    request_headers=("x-goog-api-client",),
    storage=HostStorage(
        log_directories=("tmp",),
        login_files=("oauth_creds.json", "gemini-credentials.json", "mcp-oauth-tokens*.json", ".env"),
        stores={
            "tmp/*/logs.json": Store.PROMPT_HISTORY,
            "tmp/*/shell_history": Store.PROMPT_HISTORY,
            "tmp/*/memory/*": Store.MEMORY,
            "tmp/*": Store.SESSION_DATA,
            "history/*": Store.FILE_HISTORY,
            "GEMINI.md": Store.MEMORY,
            "settings.json": Store.CONFIGURATION,
            "policies/*": Store.CONFIGURATION,
            "extensions/*": Store.PLUGIN,
        },
    ),
)
