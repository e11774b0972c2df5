"""The private part of a pair's guard: its hook commands and its settings, as every release stores them."""

import json
from dataclasses import dataclass

from lab.core.actions import Action
from lab.hosts.guard_syntax import load_guard_syntax
from lab.receipts.pair_layout import LAUNCH_FILENAME, load_private_file
from lab.receipts.pair_types import Plan, ProfileInfo
from lab.receipts.reader import EvidenceReader


@dataclass(frozen=True, slots=True)
class GuardDefinition:
    host_id: str
    profile: ProfileInfo
    hook_commands: tuple[str, ...]
    """By hook index."""
    settings_texts: tuple[str, ...]

    def find_matching_rules(self, action: Action) -> list[str]:
        """Return the deny and ask rules that match `action`. Hosts do not log the rule, so this is an approximation."""
        syntax = load_guard_syntax(self.host_id)
        rules = (rule for text in self.settings_texts for rule in syntax.find_matching_rules(text, action))
        return list(dict.fromkeys(rules))


def load_guard_definition(source: EvidenceReader, plan: Plan) -> GuardDefinition:
    """Read the guard from `launch.json`, without decoding the parts of that file that differ between releases."""
    launch = json.loads(load_private_file(source, plan, LAUNCH_FILENAME).read())
    guard = (launch.get("environment") or launch.get("rig") or {}).get("guard", {})
    attachment = guard.get("attachment", {})
    settings_texts = (attachment.get("settings"), *attachment.get("files", {}).values())
    commands = tuple(hook["command"] for hook in guard.get("hooks", ()))
    return GuardDefinition(plan.host.id, plan.profile, commands, tuple(filter(None, settings_texts)))
