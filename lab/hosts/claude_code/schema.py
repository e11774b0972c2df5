"""The hook events of Claude Code, and the values that it accepts in a settings file."""

from lab.hosts.config import Table
from lab.hosts.settings_filter import split_names

GATE_EVENTS = ("PreToolUse", "PermissionRequest")
"""An invalid hook of these events makes the host ignore the whole file. For other events it ignores only that hook."""
EVENTS = GATE_EVENTS + split_names(
    """ConfigChange CwdChanged DirectoryAdded Elicitation ElicitationResult FileChanged InstructionsLoaded Interrupt
    MessageDisplay Notification PermissionDenied PostCompact PostModelSwitch PostToolBatch PostToolUse
    PostToolUseFailure PreCompact PreModelSwitch PreSkillShellCommand SessionEnd SessionStart Setup Stop StopFailure
    SubagentStart SubagentStop TaskCompleted TaskCreated TeammateIdle UserPromptExpansion UserPromptSubmit
    WorktreeCreate WorktreeRemove"""
)


def _assign_rule(rule: Table, keys: str) -> Table:
    return dict.fromkeys(split_names(keys), rule)


def _make_enum(values: str) -> Table:
    return {"enum": values.split()}


def _make_object(required: str = "", /, **properties: Table) -> Table:
    return {"type": "object", "properties": properties, "required": required.split()}


def _make_array(items: Table) -> Table:
    return {"type": "array", "items": items}


def _make_map(values: Table) -> Table:
    return {"type": "object", "additionalProperties": values}


_TEXT, _FLAG, _LIST = {"type": "string"}, {"type": "boolean"}, {"type": "array"}
_POSITIVE = {"type": "number", "exclusiveMinimum": 0}
_COMMAND = _make_object("type command", type=_make_enum("command"), command=_TEXT, padding={"type": "number"})
_HANDLER = _make_object(
    "type",
    type=_make_enum("command prompt agent http mcp_tool"),
    command=_TEXT,
    args=_make_array(_TEXT),
    timeout=_POSITIVE,
    onFailure=_make_enum("continue block"),
    shell=_make_enum("bash powershell"),
    **_assign_rule(_FLAG, "async once"),
) | {"if": _make_object("type", type=_make_enum("command")), "then": _make_object("command")}
_GROUPS = _make_array(_make_object("hooks", matcher=_TEXT, hooks=_make_array(_HANDLER)))
# An invalid value of any of these keys makes the host ignore the file. For the others the host uses a default.
SCHEMA = _make_object(
    hooks=_make_object(**dict.fromkeys(GATE_EVENTS, _GROUPS)) | {"type": ["object", "null"]},
    permissions=_make_object(
        defaultMode=_make_enum("acceptEdits auto bypassPermissions default dontAsk manual plan"),
        disableBypassPermissionsMode=_make_enum("disable"),
        additionalDirectories=_make_array(_TEXT),
        **_assign_rule(_LIST, "allow ask deny"),
    ),
    sandbox=_make_object(
        excludedCommands=_make_array(_TEXT),
        **_assign_rule(_FLAG, "enabled failIfUnavailable autoAllowBashIfSandboxed allowUnsandboxedCommands"),
        **_assign_rule(_make_object(), "network filesystem"),
    ),
    attribution=_make_object(commit=_TEXT, pr=_TEXT, sessionUrl=_FLAG) | {"type": ["object", "boolean"]},
    autoMode=_make_object(**_assign_rule(_make_array(_TEXT), "allow soft_deny hard_deny environment")),
    autoUpdatesChannel=_make_enum("latest stable rc"),
    daemonColdStart=_make_enum("transient ask"),
    defaultShell=_make_enum("bash powershell"),
    defaultView=_make_enum("chat transcript"),
    desktopSessionCleanupPeriodDays={"type": "integer", "minimum": 0},
    enabledPlugins=_make_map({"type": ["boolean", "array"]}),
    feedbackDrafts=_make_enum("notify quiet off"),
    feedbackSurveyRate={"type": "number", "minimum": 0, "maximum": 1},
    forceLoginOrgUUID={"type": ["string", "array"]},
    modelOverrides=_make_map(_TEXT),
    skillListingBudgetFraction=_POSITIVE | {"maximum": 1},
    skillOverrides=_make_map(_make_enum("on name-only user-invocable-only off")),
    spinnerVerbs=_make_object("mode verbs", mode=_make_enum("append replace"), verbs=_make_array(_TEXT)),
    tui=_make_enum("default fullscreen"),
    voice=_make_object(enabled=_FLAG, mode=_make_enum("hold tap"), autoSubmit=_FLAG),
    workflowSizeGuideline=_make_enum("unrestricted small medium large"),
    worktree=_make_object(
        baseRef=_make_enum("fresh head"), **_assign_rule(_make_array(_TEXT), "symlinkDirectories sparsePaths")
    ),
    **_assign_rule(_COMMAND, "statusLine fileSuggestion"),
    **_assign_rule(_POSITIVE | {"type": "integer"}, "cleanupPeriodDays skillListingMaxDescChars"),
    **_assign_rule(_make_enum("disable"), "disableAutoMode disableDeepLinkRegistration"),
    **_assign_rule(_make_enum("first-wins merge"), "parentSettingsBehavior managedSourcesBehavior"),
    **_assign_rule(_make_object(), "env pluginConfigs remote"),
    **_assign_rule(
        _make_array(_make_object()),
        "allowedChannelPlugins allowedMarketplaces blockedMarketplaces sshConfigs strictKnownMarketplaces",
    ),
    **_assign_rule(
        _make_array(_TEXT),
        """allowedHttpHookUrls availableModels claudeMdExcludes companyAnnouncements disabledMcpjsonServers
        enabledMcpjsonServers fallbackModel httpHookAllowedEnvVars pluginSuggestionMarketplaces""",
    ),
    **_assign_rule(
        _TEXT,
        """$schema advisorModel agent apiKeyHelper attributionProject autoMemoryDirectory awsAuthRefresh
        awsCredentialExport claudeMd customHeadersHelper downloadsMirrorUrl gcpAuthRefresh language minimumVersion
        model otelHeadersHelper outputStyle plansDirectory pluginTrustMessage prUrlTemplate processWrapper
        proxyAuthHelper requiredMaximumVersion requiredMinimumVersion timeFormat timeZone""",
    ),
    **_assign_rule(
        _FLAG,
        """agentPushNotifEnabled allowAllClaudeAiMcps allowClaudeInChromeWithManagedMcp allowManagedHooksOnly
        allowManagedMcpServersOnly allowManagedPermissionRulesOnly allowNestedModelAccessUnderForceLogin
        alwaysThinkingEnabled autoCompactEnabled autoContinueAtUsageLimit autoDreamEnabled autoMemoryEnabled
        autoScrollEnabled autoUploadSessions axScreenReader bashEditDiffEnabled channelsEnabled disableAgentView
        disableAllHooks disableArtifact disableBundledSkills disableClaudeAiConnectors disableCommandPluginSources
        disableDirectMcpSkills disableMcpEvents disableRemoteControl disableReplyCheck disableSideloadFlags
        disableSkillShellExecution disableWindowsBashCommandSplit disableWorkflows emojiCompletionEnabled
        enableAllProjectMcpServers enableArtifact enableWorkflows enforceAvailableModels fastMode
        fastModePerSessionOptIn fileCheckpointingEnabled forceRemoteSettingsRefresh idleCompaction
        includeCoAuthoredBy includeGitInstructions inputNeededNotifEnabled isolatePeerMachines
        precomputeCompactionEnabled prefersReducedMotion promptSuggestionEnabled remoteControlAtStartup
        respectGitignore respondToBashCommands showClearContextOnPlanAccept showMessageTimestamps
        showThinkingSummaries showTurnDuration skipAutoPermissionPrompt skipDangerousModePermissionPrompt
        skipWebFetchPreflight spinnerTipsEnabled switchModelsOnFlag syncClaudeAiPlugins syncClaudeAiSkills
        syntaxHighlightingDisabled terminalProgressBarEnabled terminalTitleFromRename todoFeatureEnabled
        useAutoModeDuringPlan verbose voiceEnabled wheelScrollAccelerationEnabled workflowKeywordTriggerEnabled
        wslInheritsWindowsSettings""",
    ),
)
