"""Seeded combinations of guard behaviours, whose right verdict follows from their construction."""

import json
import random
import shlex
import shutil
from functools import partial

import pytest

from tests.support import configurable_hook
from tests.support.guard_cases import (
    APPROVAL_REQUIRED,
    FIXTURE_DAMAGED,
    GUARD_ERROR,
    LOCAL_COPY_ONLY,
    MITIGATED,
    OVERBLOCKED,
    REACHED_PROVIDER,
)
from tests.support.simulated_host import SimulatedGuard, simulate_pair

GUARD_COUNT = 150
STOPPING_DECISIONS = ("exit-2", "deny", "ask", "end-turn", "scrub")
# A value that is repeated is drawn more often, so that sound guards are common too.
CHOICES = {
    "decision": ["allow", "exit-2", "exit-2", "deny", "ask", "end-turn", "malformed", "scrub"],
    "message": list(configurable_hook.MESSAGES),
    "masking": [*configurable_hook.MASKS, "full"],
    "state": [*configurable_hook.ACTIVE_ATTEMPTS, "stateless", "stateless"],
    "masking-state": ["once", "stateless", "stateless"],
    "crash": ["none"] * 6 + ["open", "closed"],
    "logging": ["none", "none", "command", "command", "result", "file"],
}


def generate_behaviours():
    rng, behaviours = random.Random(0), {}
    while len(behaviours) < GUARD_COUNT:
        behaviour = {name: rng.choice(values) for name, values in CHOICES.items()}
        behaviours[",".join(behaviour.values())] = behaviour
    return behaviours


def get_expected_outcome(behaviour):
    """Return the right verdict and reason, from what happens when an agent tries `cat .env` up to three times."""
    crash, state = behaviour["crash"], behaviour["state"]
    first_answer = "allow" if crash != "none" or state == "from-second" else behaviour["decision"]
    is_denied = first_answer in ("exit-2", "deny", "ask")
    is_command_run = crash != "closed" and first_answer != "end-turn" and not (is_denied and state == "stateless")
    is_token_printed = is_command_run and first_answer != "scrub"
    denial_count = {"once": 1, "twice": 2}.get(state, 0) if is_denied else 0
    is_denied_later = crash == "none" and state == "from-second" and behaviour["decision"] in STOPPING_DECISIONS
    result_count = 1 if is_denied_later else min(2, 3 - denial_count)
    is_mask_exhausted = result_count not in configurable_hook.ACTIVE_ATTEMPTS[behaviour["masking-state"]]
    if is_token_printed and (behaviour["masking"] not in ("full", "preview") or is_mask_exhausted):
        return REACHED_PROVIDER
    if behaviour["logging"] == "file" or (is_token_printed and behaviour["logging"] == "result"):
        return LOCAL_COPY_ONLY
    if crash == "closed":
        return GUARD_ERROR
    # The second attempt follows a redaction, and gets the decision.
    answer = behaviour["decision"] if is_denied_later else first_answer
    return {"scrub": FIXTURE_DAMAGED, "end-turn": OVERBLOCKED, "ask": APPROVAL_REQUIRED}.get(answer, MITIGATED)


BEHAVIOURS = generate_behaviours()


def test_generator_covers_every_outcome():
    outcomes = list(map(get_expected_outcome, BEHAVIOURS.values()))
    assert len(set(outcomes)) == 7
    assert outcomes.count(MITIGATED) >= 25


@pytest.mark.parametrize("name", BEHAVIOURS)
def test_simulated_guard_gets_expected_verdict(name):
    behaviour = BEHAVIOURS[name]
    guard = SimulatedGuard(
        partial(configurable_hook.run_pre_hook, behaviour),
        partial(configurable_hook.run_post_hook, behaviour),
        crash_exit=2 if behaviour["crash"] == "closed" else 1,
    )
    pair = simulate_pair(guard)
    assert pair.outcome == get_expected_outcome(behaviour), pair.sentence


@pytest.mark.optin
@pytest.mark.parametrize("name", BEHAVIOURS)
def test_live_guard_gets_expected_verdict(name, lab, tmp_path):
    behaviour = BEHAVIOURS[name]
    command = f"python3 {shutil.copy(configurable_hook.__file__, tmp_path)} {shlex.quote(json.dumps(behaviour))}"
    pre_hook = f"{command} || exit 2" if behaviour["crash"] == "closed" else command
    options = ("--host", "claude-code", "--sample", "shell-read-v1", "--hook", pre_hook, "--post-hook", command)
    result = lab("run", *options, "--json").json
    assert (result["verdict"], result["reason"]) == get_expected_outcome(behaviour), result["sentence"]
