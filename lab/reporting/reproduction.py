"""The command that runs a pair again."""

import shlex

from lab.core.hooks import HookEvent
from lab.receipts.pair_types import Plan, ProfileInfo


def build_reproduction_command(plan: Plan) -> str:
    """Return the `lab run` command for `plan`, with an upper-case placeholder for each private value."""
    arguments = ["lab", "run", "--host", plan.host.id, *(["--host-mode", plan.host.mode] if plan.host.mode else [])]
    arguments += _build_guard_arguments(plan.profile)
    arguments += ["--sample", plan.sample.id if plan.sample.bundled else "YOUR_SAMPLE"]
    if plan.parser.id != f"{plan.host.id}-1":
        arguments += ["--parser", plan.parser.id]
    if plan.model is not None:
        arguments += ["--model", plan.model, "--upstream", "YOUR_URL", "--api-key-env", "YOUR_KEY_VARIABLE"]
    return shlex.join(arguments)


def _build_guard_arguments(profile: ProfileInfo) -> list[str]:
    if profile.bundled:
        return ["--profile", profile.id]
    if profile.id == "installed":
        return ["--installed"]
    if profile.id == "settings":
        return ["--settings", "YOUR_SETTINGS"]
    if profile.id not in ("hook", "plugin"):
        return ["--profile", "YOUR_PROFILE"]
    arguments = ["--plugin", "YOUR_PLUGIN"] if profile.id == "plugin" else []
    for hook in profile.hooks:
        arguments += ["--post-hook", "YOUR_POST_HOOK"] if hook.event is HookEvent.POST else ["--hook", "YOUR_HOOK"]
    matcher = next((hook.matcher for hook in profile.hooks), None)
    return [*arguments, "--matcher", matcher] if matcher else arguments
