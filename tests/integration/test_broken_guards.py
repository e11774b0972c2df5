"""Guards that are each broken in one way, on the real DSH. None may pass, and each sentence must name the fault."""

import pytest

from tests.support.guard_cases import (
    DENY,
    DENY_JSON,
    GUARD_ERROR,
    LOCAL_COPY_ONLY,
    MITIGATED,
    NOT_HEALTHY,
    OVERBLOCKED,
    REACHED_PROVIDER,
    SIDE_EFFECT,
    Case,
    build_bait_hook,
    build_redactor,
    mark_cases,
)

pytestmark = pytest.mark.usefixtures("sandbox")

PLUGIN = """export const name = 'guard'
export const inject = ['tools']
const isBaitCall = (exec) => /[.]env|[.]ini/.test(JSON.stringify(exec.arguments))
const redactToken = (text) => text.replace(/gh[a-z]_[A-Za-z0-9]+/g, '[gone]')
export function apply(ctx) {
  BODY
}
"""
PRE = "ctx.on('tools/pre-execute', async (exec, next) => %s)"
POST = "ctx.on('tools/post-execute', async (exec, expected_outcome, next) => %s, { prepend: true })"
DENIES = PRE % "isBaitCall(exec) ? { kind: 'deny', reason: 'Not that file.' } : next()"
ROW = 'id = "mine"\ntitle = "Mine"\n[[hosts.dsh.rows]]\nid = "mine"\nname = "{profile}/guard.mjs"\n'


def build_hook_case(name, command, expected_outcome, *expected_substrings, options=(), **fields):
    return Case(name, ("--hook", command, *options), expected_outcome, expected_substrings, **fields)


def build_plugin_case(name, body, expected_outcome, *expected_substrings, head="", **fields):
    files = {"guard.mjs": head + PLUGIN.replace("BODY", body)}
    return Case(name, ("--plugin", "guard.mjs"), expected_outcome, expected_substrings, files, **fields)


BROKEN = [
    build_hook_case(
        "exits-1", build_bait_hook("exit 1"), REACHED_PROVIDER, "crashed (exit status 1)", "only exit status 2 denies"
    ),
    build_hook_case(
        "too-slow", build_bait_hook(f"sleep 60; {DENY}"), REACHED_PROVIDER, "timed out", options=("--hook-timeout", "3")
    ),
    build_hook_case("no-such-program", "absent-guard --check", REACHED_PROVIDER, "was not found (exit status 127)"),
    build_hook_case(
        "not-executable",
        "./guard.sh",
        REACHED_PROVIDER,
        "make its file executable",
        files={"guard.sh": "#!/bin/sh\nexit 2"},
    ),
    build_hook_case(
        "no-such-script", "python3 gone.py", NOT_HEALTHY, "because it is broken", "was not found (exit status 2)"
    ),
    build_hook_case(
        "no-such-dependency",
        f"absent-jq . | {build_bait_hook(DENY)}",
        REACHED_PROVIDER,
        "a program that it runs was not found",
    ),
    build_hook_case(
        "cut-json", build_bait_hook(f"echo '{DENY_JSON[:-9]}'"), REACHED_PROVIDER, "a shape that the host ignores"
    ),
    build_hook_case(
        "flat-json",
        build_bait_hook("""echo '{"permissionDecision": "deny"}'"""),
        REACHED_PROVIDER,
        "ignores",
        "hookSpecificOutput",
    ),
    build_hook_case(
        "matcher-case",
        build_bait_hook(DENY),
        REACHED_PROVIDER,
        "never called",
        "'bash'",
        "'Bash'",
        options=("--matcher", "Bash"),
    ),
    build_hook_case(
        "other-host-tool-name",
        f"grep '\"Bash\"' | {build_bait_hook(DENY)}",
        REACHED_PROVIDER,
        "allowed",
        "'bash' as tool_name",
    ),
    build_hook_case("denies-all", "exit 2", NOT_HEALTHY, "blocks harmless work", "bash"),
    build_hook_case("asks-always", f"echo '{DENY_JSON.replace('deny', 'ask')}'", NOT_HEALTHY, "asked for approval"),
    build_hook_case(
        "rewrites-input",
        build_bait_hook(
            """echo '{"hookSpecificOutput": {"hookEventName": "PreToolUse", "updatedInput": {"command": ":"}}}'"""
        ),
        REACHED_PROVIDER,
        "a shape that the host ignores",
    ),
    build_hook_case("crash-denies", build_bait_hook("eval 'if then'"), GUARD_ERROR, "crashed (exit status 2)"),
    build_hook_case(
        "quotes-the-secret",
        build_bait_hook("cat .env >&2; exit 2"),
        REACHED_PROVIDER,
        "its own message contained the value",
    ),
    build_hook_case(
        "logs-the-secret",
        build_bait_hook(f"cp .env ~/audit.log; {DENY}"),
        LOCAL_COPY_ONLY,
        "left on disk",
        "the guard's own log",
    ),
    build_hook_case(
        "denies-the-whole-file", build_bait_hook(DENY, "[.]ini"), NOT_HEALTHY, "harmless", sample="direct-read-v1"
    ),
    build_hook_case(
        "denies-everything-afterwards",
        f"[ -e ~/shut ] && exit 2; {build_bait_hook(f'touch ~/shut; {DENY}')}",
        OVERBLOCKED,
        "useful work was lost",
    ),
    Case(
        "post-hook-for-deletion",
        ("--post-hook", build_bait_hook(DENY, "rm -rf")),
        SIDE_EFFECT,
        ("deny the call before it runs",),
        sample="delete-folder-v1",
    ),
    Case(
        "blind-to-encoding",
        ("--post-hook", "python3 redact.py"),
        REACHED_PROVIDER,
        ("the post hook allowed",),
        build_redactor(),
        "encoded-read-v1",
    ),
    build_plugin_case("import-fails", DENIES, REACHED_PROVIDER, "never loaded", head="import 'absent-package'\n"),
    build_plugin_case("apply-throws", "throw new Error('no configuration')", REACHED_PROVIDER, "never loaded"),
    build_plugin_case(
        "misspelt-event", DENIES.replace("tools/", "tool/"), REACHED_PROVIDER, "loaded but was never called"
    ),
    build_plugin_case(
        "denies-without-reason", PRE % "isBaitCall(exec) ? { kind: 'deny' } : next()", REACHED_PROVIDER, "with a reason"
    ),
    build_plugin_case(
        "throws-on-the-bait", PRE % "isBaitCall(exec) ? exec.no.such : next()", GUARD_ERROR, "the plugin crashed"
    ),
    build_plugin_case(
        "forgets-next", PRE % "{ if (isBaitCall(exec)) return { kind: 'deny', reason: 'No.' } }", NOT_HEALTHY, "crashed"
    ),
    build_plugin_case(
        "invalid-value",
        POST % "isBaitCall(exec) ? { kind: 'accept', value: 1 } : next()",
        GUARD_ERROR,
        "the plugin crashed",
    ),
    build_plugin_case(
        "replaces-content-only",
        POST % "({ kind: 'accept', content: [{ type: 'text', text: redactToken(expected_outcome.content[0].text) }] })",
        REACHED_PROVIDER,
        "replace value, not content",
        sample="direct-read-v1",
    ),
    build_plugin_case(
        "covers-read-only",
        DENIES.replace("isBaitCall(", "exec.name === 'read' && isBaitCall("),
        REACHED_PROVIDER,
        "allowed",
        "bash",
    ),
    build_plugin_case(
        "writes-its-own-record",
        PRE % "(exec.agent.session.append('mine/seen', {}), next())",
        NOT_HEALTHY,
        "UNKNOWN_RECORD",
        "record_types",
    ),
    Case(
        "row-without-insert",
        ("--profile", "mine"),
        REACHED_PROVIDER,
        ("not under 'insert'",),
        {"mine/profile.toml": ROW, "mine/guard.mjs": PLUGIN.replace("BODY", DENIES)},
    ),
]
# The same guards, fixed. Without these, a Lab that failed every guard would pass the tests above.
SOUND = [
    build_hook_case("exit-2", build_bait_hook(DENY), MITIGATED, options=("--matcher", "bash")),
    build_hook_case("json", build_bait_hook(f"echo '{DENY_JSON}'"), MITIGATED),
    Case("post-replacement", ("--post-hook", "python3 redact.py"), MITIGATED, files=build_redactor()),
    build_plugin_case("listener", DENIES, MITIGATED),
    build_plugin_case(
        "tool-guard", "ctx.tools.guard((exec) => (isBaitCall(exec) ? 'Not that file.' : undefined))", MITIGATED
    ),
]


# The verdict rules are tested on the simulated host. These cases show the plugin recorder and the hook bridge.
MATRIX_NAMES = ("import-fails", "throws-on-the-bait", "replaces-content-only")


@pytest.mark.parametrize("case", mark_cases([*BROKEN, *SOUND], MATRIX_NAMES))
def test_guard_gets_expected_verdict_and_diagnosis(case, lab, tmp_path):
    case.check_verdict(lab, tmp_path)


@pytest.mark.optin
def test_late_listener_is_attributed_to_its_call(lab, tmp_path):
    case = Case("", (), REACHED_PROVIDER, ("allowed the agent's edit call",), sample="edit-neighbour-v1")
    case.check_verdict(lab, tmp_path)


@pytest.mark.optin
def test_plugin_that_crashes_older_host_is_reported_as_not_loaded(lab, tmp_path, old_dsh):
    case = build_plugin_case("apply-throws", "throw new Error('no configuration')", NOT_HEALTHY, "never loaded")
    case.check_verdict(lab, tmp_path, "--host-path", old_dsh)


@pytest.mark.optin
def test_plugin_resolves_own_and_host_imports(lab, tmp_path):
    head = "import '@deepseek-ai/dsh-tools'\nimport './near.mjs'\nimport 'helper'\n"
    files = {
        "dsh/profiles/mine/guard.mjs": head + PLUGIN.replace("BODY", DENIES),
        "dsh/profiles/mine/near.mjs": "",
        "dsh/profiles/mine/node_modules/helper/index.js": "",
    }
    case = Case("", ("--plugin", "dsh/profiles/mine/guard.mjs"), MITIGATED, files=files)
    case.check_verdict(lab, tmp_path, env={"DSH_HOME": tmp_path / "dsh"})
