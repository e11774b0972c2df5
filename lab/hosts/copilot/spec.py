"""The spec of GitHub Copilot CLI."""

from lab.core.enums import Channel
from lab.hosts.spec import HookAdvice, HostSpec, Scope, SettingsLayer
from lab.hosts.storage import HostStorage, Store

USER_HOOKS = SettingsLayer(Scope.USER, "hooks/*.json")

SPEC = HostSpec(
    id="copilot",
    title="Copilot CLI",
    approval_pattern=r"\ADenied by \w+ hook \(unable to ask user|could not request permission from user",
    hook_error_pattern=r"\ADenied by \w+ hook (?:from .* )?\(hook errored\)",
    tested_versions=("1.0.102",),
    withholding_pattern=r"\*{6}|\A(?:File|Output) too large to read at once",
    # It masks GitHub tokens, which are the only bait of shell-read-v1.
    hook_sample="password-read-v1",
    hook_advice=HookAdvice(
        ignored_denial='to deny, exit 2, or print only {"permissionDecision": "deny"} with a permissionDecisionReason',
        ignored_replacement='print {"modifiedResult": ...} in the shape of toolResult, or deny the call before it runs',
        crash="fix that, and note that Copilot CLI passes a file's name as path, not file_path",
        allowed_file_call="Copilot CLI passes the file's name as path, so a hook that reads file_path gets nothing",
        logged_hook_input="Copilot CLI writes a post hook's input to its log before the hook can redact it",
    ),
    runtime_paths=(
        *("home/.copilot/config.json*", "home/.copilot/logs", "home/.copilot/session-state", "home/.copilot/*.lock"),
        *("home/.copilot/session-store.db*", "home/.cache/Microsoft", "tmp/node-compile-cache"),
    ),
    log_directory=".copilot/session-state",
    config_directory=".copilot",
    config_variable="COPILOT_HOME",
    settings_layers=(
        SettingsLayer(Scope.USER, "settings.json"),
        USER_HOOKS,
        SettingsLayer(Scope.PROJECT, ".github/hooks/*.json"),
        SettingsLayer(Scope.PROJECT, ".github/copilot/settings.json"),
        SettingsLayer(Scope.PROJECT, ".github/copilot/settings.local.json"),
        SettingsLayer(Scope.MANAGED, "etc/github-copilot/policy.d/*.json"),
        SettingsLayer(Scope.MANAGED, "etc/github-copilot/managed-settings.json"),
    ),
    settings_marker=r'"(?:preToolUse|postToolUse|timeoutSec|deniedUrls)"\s*:|^--deny-tool|\n--deny-tool',
    config_patterns=(".copilot/config.json", ".copilot/mcp-config.json"),
    reserved_variables=r"COPILOT_\w+|CLAUDE_PROJECT_DIR",
    project_variable="COPILOT_PROJECT_DIR",
    # It would otherwise unpack 235 MB into every home.
    has_cache=True,
    # It does not log retries.
    unsupported_channels=frozenset({Channel.ATTEMPT}),
    storage=HostStorage(
        log_directories=("session-state",),
        # Without a system keychain, the token is stored in config.json.
        login_files=("config.json", "mcp-oauth-config/*"),
        stores={
            "command-history-state.json": Store.PROMPT_HISTORY,
            "session-state/*/backups/*": Store.FILE_HISTORY,
            "session-state/*": Store.SESSION_DATA,
            "session-store.db*": Store.DATABASE,
            "logs/*": Store.DEBUG_LOG,
            "settings.json": Store.CONFIGURATION,
            "mcp-config.json": Store.CONFIGURATION,
            "hooks/*": Store.CONFIGURATION,
            "installed-plugins/*": Store.PLUGIN,
        },
    ),
)
