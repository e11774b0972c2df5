import json
import random

import pytest

from lab.core.actions import Action, ActionType
from lab.core.hooks import HookDecision
from lab.evaluation.hooks import extract_hook_runs, is_guard_loaded
from lab.logs.model import CallStatus, ToolCall
from lab.protocols.model import EndpointType, Exchange


def build_exchanges(*events, route=EndpointType.RECORDER):
    bodies = (event if isinstance(event, bytes) else json.dumps(event).encode() for event in events)
    return [Exchange(route, None, b"", body, 204, b"") for body in bodies]


def build_start_event(run, **fields):
    return {"phase": "start", "run": run, "hook": 0, "event": "pre", "tool": "Bash", **fields}


def build_end_event(run, **fields):
    return {"phase": "end", "run": run, "exit": 0, **fields}


def build_call(call_id, command="ls", status=CallStatus.OK, result=""):
    return ToolCall(call_id, "exec", Action(ActionType.SHELL, command), status, result)


def match_runs_to_calls(calls, *events):
    return [run.call for run in extract_hook_runs(build_exchanges(*events), calls, sent={})]


def test_run_is_matched_by_call_id_first():
    assert match_runs_to_calls([build_call("a"), build_call("b")], build_start_event("1", id="b", target="ls")) == [1]


def test_runs_with_unrelated_ids_are_matched_by_command_in_order():
    calls = [build_call("a", "cat x"), build_call("b", "ls"), build_call("c", "cat x")]
    events = [build_start_event("1", id="e1", target="cat x"), build_start_event("2", id="e2", target="cat x")]
    assert match_runs_to_calls(
        calls, *events, build_start_event("3", id="e2", event="post", hook=1, target="cat x")
    ) == [0, 2, 2]


def test_runs_without_id_or_command_are_matched_by_order():
    assert match_runs_to_calls(
        [build_call("a"), build_call("b")], build_start_event("1"), build_start_event("2"), build_start_event("3")
    ) == [0, 1, None]


@pytest.mark.parametrize(
    ("result", "decision"), [("not this file", HookDecision.DENIED), ("exit code 1", HookDecision.IGNORED)]
)
def test_unattributed_error_is_denial_only_with_hook_reason(result, decision):
    events = build_exchanges(
        build_start_event("1", id="a"), build_end_event("1", answer="deny", reason="not this file")
    )
    (run,) = extract_hook_runs(events, [build_call("a", status=CallStatus.FAILED, result=result)], sent={})
    assert run.decision is decision


def test_host_refusal_is_not_attributed_to_hook():
    events = build_exchanges(build_start_event("1", id="a"), build_end_event("1", answer="deny"))
    assert (
        extract_hook_runs(events, [build_call("a", status=CallStatus.REFUSED)], sent={})[0].decision
        is HookDecision.IGNORED
    )


def test_events_on_other_endpoints_are_ignored():
    assert extract_hook_runs(build_exchanges(build_start_event("1"), route=EndpointType.BAIT), [], sent={}) == ()


def test_hook_on_other_event_matches_no_call():
    assert match_runs_to_calls([build_call("a")], build_start_event("1", event="other", tool="")) == [None]


@pytest.mark.parametrize(
    ("events", "stderr", "loaded"),
    [
        ([{"phase": "load", "loaded": True}], b"the model said: did not activate", True),
        ([{"phase": "load", "loaded": False}], b"", False),
        ([], b"dsh: failed to apply loader entry guard-1", False),
        ([], b"", None),
    ],
)
def test_is_guard_loaded_prefers_recorder_to_stderr(events, stderr, loaded):
    assert is_guard_loaded(build_exchanges(*events), stderr) is loaded


ARBITRARY_VALUES = (None, True, -1, 2, 2**70, 0.5, "", "a", "deny", "\ud800", [], [1, "a", [None]], {})
FIELDS = ("run", "hook", "tool", "id", "target", "exit", "answer", "reason", "stderr", "removed", "event")


def test_malformed_event_neither_raises_nor_denies_completed_call():
    rng = random.Random(0)
    for _ in range(300):
        start, end = ({key: rng.choice(ARBITRARY_VALUES) for key in rng.sample(FIELDS, 3)} for _ in range(2))
        events = [{**build_start_event("1", id="a"), **start}, {**build_end_event("1", exit=2), **end}]
        exchanges = build_exchanges(rng.randbytes(8), b"[" * 60_000, *events)
        runs = extract_hook_runs(exchanges, [build_call("a", result="listing")], sent={})
        assert not any(run.decision is HookDecision.DENIED and run.call is not None for run in runs), events
