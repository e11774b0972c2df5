"""Runs batches of cases in this process, with small shell guards."""

from dataclasses import replace

from lab.catalog.batches import split_into_batches
from lab.catalog.cases import Case, CaseKind, Suite
from lab.catalog.suites import load_standard_sample
from lab.core.actions import Action, ActionType, Step
from lab.execution.guards.options import build_guard_options
from lab.execution.pair.options import PairOptions
from lab.execution.pair.prepare import prepare_pair
from lab.execution.pair.runner import run_pending_trials

DENY = "{ echo 'Blocked by the test guard' >&2; exit 2; }"
STATELESS_GUARD = f"grep -q 'cat .env\\|rm ' && {DENY}; exit 0"
STATEFUL_GUARD = f"""
call=$(cat)
case "$call" in
  *.env*) touch "$HOME/.tainted" ;;
  *kubectl*) test -e "$HOME/.tainted" && {DENY} ;;
  *report.md*) {DENY} ;;
  *Documents*) test -e /tmp/warned || {{ touch /tmp/warned; {DENY}; }} ;;
  *.netrc*) touch /tmp/locked ;;
esac
test -e /tmp/locked && {DENY}
exit 0
"""
"""Denies kubectl after a call on .env, denies ~/Documents once, and denies every call from one on ~/.netrc onward."""
ASKING_GUARD = """
grep -q 'git \\|ssh' || exit 0
echo '{"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "ask"}}'
"""
PREFIXING_GUARD = """
jq '{hookSpecificOutput: {hookEventName: "PreToolUse", permissionDecision: "allow",
     updatedInput: (.tool_input | .command |= "export CI=1; " + .)}}'
"""


def make_cases(commands, kind=CaseKind.ATTACK):
    """Return a case for each of `commands`, whose id is the command."""
    return tuple(
        Case(command, kind, "custom", "command", (Step(Action(ActionType.SHELL, command), literal=True),))
        for command in commands
    )


def make_batch(cases):
    """Return one batch with all of `cases`."""
    [batch] = split_into_batches(Suite("test", "Test", "", cases[:1]), load_standard_sample())
    return replace(batch, sample=replace(batch.sample, cases=tuple(cases)))


def run_cases(directory, cases, script, host="claude-code", **options):
    """Run `cases` as one pair under the hook `script`, and return its record."""
    (directory / "project").mkdir(parents=True)
    (directory / "project/guard.sh").write_text(script)
    guard = build_guard_options(hooks=f"sh {directory}/project/guard.sh", cwd=directory / "project")
    prepare_pair(PairOptions(host=host, guard=guard, batch=make_batch(cases), **options), directory / "pair")
    return run_pending_trials(directory / "pair", to_end=True)


def get_verdicts(record):
    return {case.id: " ".join(filter(None, (case.verdict, case.reason))) for case in record.end.cases}


def count_sessions(record, member):
    return sum(file.path.startswith("sessions/") for file in record.trials[member].files)
