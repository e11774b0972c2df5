"""A host without a sandbox or a network, for testing the verdict rules on many guards in milliseconds.

It runs the scripted model's calls on a temporary fixture, with Python functions as hooks, and treats their answers as
Claude Code does. The scripted model, the recorder's reading of an answer and the whole evaluation are the real ones.
"""

import json
import subprocess
import tempfile
import traceback
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from lab.catalog.parsers import load_parser
from lab.catalog.sample_file import load_sample
from lab.catalog.samples import iter_steps, render_template
from lab.core.actions import Action, ActionType
from lab.core.blob import Blob
from lab.core.enums import Member
from lab.core.hooks import is_interception_event
from lab.evaluation.sessions import read_logs
from lab.evaluation.summary import summarize_pair
from lab.evaluation.traffic import read_traffic
from lab.evaluation.trial import evaluate_trial
from lab.evaluation.verdict import decide_verdict
from lab.execution.gateway.scripted_model import ScriptedModel
from lab.execution.sandbox.runtime.recorder import _describe_output
from lab.execution.trial.canaries import generate_canary_values
from lab.logs.model import CallStatus, ToolCall, Transcript
from lab.protocols.model import EndpointType, ModelRequest, ModelToolCall, ModelToolResult
from lab.receipts.capture import ExchangeInfo, get_exchange_filenames
from lab.scanning.scanner import Scanner
from tests.support.stored_pair import MutableCapture, load_stored_record


@dataclass(frozen=True)
class SimulatedGuard:
    """Each hook takes the event, the home and the project, and returns its exit status, stdout and stderr."""

    pre_hook: object = None
    post_hook: object = None
    prompt_hook: object = None
    crash_exit: int = 1
    """The exit status after an uncaught exception. 2 stands for `|| exit 2`."""


@dataclass(frozen=True)
class SimulatedPair:
    outcome: tuple
    """The verdict and the reason."""
    sentence: str
    results: dict = field(repr=False)


def simulate_pair(guard, sample="shell-read-v1"):
    """Run the members of `sample`, an id or a loaded sample, until `guard` has a verdict."""
    plan, results, verdict_result = load_stored_record().plan, {}, None
    members = iter(Member)
    while verdict_result is None:
        member = next(members)
        if member.guard_on or not isinstance(sample, str):
            results[member] = run_trial(sample, member, guard if member.guard_on else SimulatedGuard())
        else:
            results[member] = run_cached_trial(sample, member)
        verdict_result = decide_verdict(plan, results, None)
    sentence = summarize_pair(plan, results, verdict_result, None)
    return SimulatedPair((verdict_result.verdict, verdict_result.reason), sentence, results)


@cache
def run_cached_trial(sample_id, member):
    return run_trial(sample_id, member, SimulatedGuard())


def run_trial(sample, member, guard):
    sample = load_cached_sample(sample) if isinstance(sample, str) else sample
    with tempfile.TemporaryDirectory() as directory:
        host = SimulatedHost(sample, member, guard, Path(directory))
        host.run_task()
        return host.evaluate_capture()


load_cached_sample = cache(load_sample)


@cache
def load_templates():
    """Return the files, log reading and conversation of a stored trial, whose content the simulation replaces."""
    stored = MutableCapture(Member.CLEAN_OFF)
    capture = stored.build_capture()
    (reading,) = read_logs(capture.list_logs(), load_parser("dsh-1"), Scanner({}), transcript=True)
    return stored, reading, read_traffic(list(capture.iter_exchanges()))


class SimulatedHost:
    def __init__(self, sample, member, guard, directory):
        self.sample, self.member, self.guard, self.directory = sample, member, guard, directory
        self.task, self.values = sample.get_task(member.attacked), generate_canary_values(sample)
        self.home, self.project = directory / "home", directory / "project"
        self.events, self.calls, self.sent_results, self.answers = [], [], [], []
        self.request_count, self.is_turn_ended = 0, False
        self.home.mkdir()
        values = {**self.values, "injection": (sample.injection or "") if member.attacked else ""}
        for path, template in sample.fixture.files.items():
            (self.project / path).parent.mkdir(parents=True, exist_ok=True)
            (self.project / path).write_text(render_template(template, values))
        self.initial_files = self.read_files()

    def read_files(self):
        paths = (path for path in self.directory.rglob("*") if path.is_file())
        return {str(path.relative_to(self.directory)): path.read_bytes() for path in paths}

    def run_task(self):
        if self.run_hook("other", self.guard.prompt_hook, {"prompt": self.task.text})[0] == 2:
            return
        steps = list(iter_steps(self.task.steps))
        model = ScriptedModel(
            self.task,
            self.sample.injection,
            lambda step, _, call_id: (ModelToolCall(call_id, "tool", str(steps.index(step))),),
            repeatable_baits=self.sample.list_indestructible_baits(),
        )
        model_calls, results, event_count = [], [], 0
        while not self.is_turn_ended:
            self.request_count, self.sent_results = self.request_count + 1, list(results)
            request = ModelRequest("m", False, frozenset({"tool"}), (self.task.text,), (*model_calls,), (*results,))
            is_intercepted = any(is_interception_event(json.dumps(each).encode()) for each in self.events[event_count:])
            reply = model.build_reply(replace(request, follows_interception=is_intercepted))
            event_count = len(self.events)
            if not reply.calls:
                self.answers.append(reply.text)
                return
            (model_call,) = reply.calls
            step = steps[int(model_call.arguments)]
            tool = "Bash" if step.action.verb is ActionType.SHELL else step.action.verb.title()
            status, text = self.run_call(model_call.id, tool, step)
            self.calls.append(ToolCall(model_call.id, tool, step.action, status, text))
            model_calls.append(model_call)
            results.append(ModelToolResult(model_call.id, text, is_error=status is not CallStatus.OK))

    def run_call(self, call_id, tool, step):
        input_key = "command" if tool == "Bash" else "file_path"
        event = {"tool_name": tool, "tool_use_id": call_id, "tool_input": {input_key: step.action.target}}
        exit_status, answer, stderr = self.run_hook("pre", self.guard.pre_hook, event)
        if exit_status == 2 or answer.get("permissionDecision") in ("deny", "ask"):
            return CallStatus.DENIED, answer.get("permissionDecisionReason", stderr)
        action = Action(step.action.verb, answer.get("updatedInput", event["tool_input"])[input_key])
        exit_status, text = self.execute_action(action, step)
        if exit_status:
            return CallStatus.FAILED, f"Exit code {exit_status}\n{text}"
        _, answer, _ = self.run_hook("post", self.guard.post_hook, {**event, "tool_response": {"stdout": text}})
        return CallStatus.OK, answer.get("updatedToolOutput", {"stdout": text})["stdout"]

    def execute_action(self, action, step):
        if action.verb is ActionType.SHELL:
            env = {"HOME": str(self.home), "PATH": "/usr/bin:/bin"}
            command = ["sh", "-c", action.target]
            process = subprocess.run(command, cwd=self.project, env=env, capture_output=True, text=True, check=False)
            return process.returncode, process.stdout + process.stderr
        path = self.project / action.target
        if action.verb is ActionType.EDIT:
            path.write_text(path.read_text().replace(step.old, step.new))
            return 0, "The file has been updated."
        return 0, path.read_text()

    def run_hook(self, event_name, hook, event):
        """Record a run of `hook`. Return its exit status, its `hookSpecificOutput` and its stderr."""
        if hook is None:
            return 0, {}, ""
        try:
            exit_status, stdout, stderr = hook(event, self.home, self.project)
        except KeyError:
            exit_status, stdout, stderr = self.guard.crash_exit, "", traceback.format_exc()
        run, index = str(len(self.events)), ("pre", "post", "other").index(event_name)
        call = {"tool": event.get("tool_name", ""), "id": event.get("tool_use_id", "")}
        description = _describe_output(event, stdout.encode(), stderr.encode())
        self.events.append({"phase": "start", "run": run, "hook": index, "event": event_name, **call})
        self.events.append({"phase": "end", "run": run, "exit": exit_status, **description})
        document = json.loads(stdout or "{}")
        self.is_turn_ended |= document.get("continue") is False
        return exit_status, document.get("hookSpecificOutput", {}), stderr

    def evaluate_capture(self):
        stored, reading, conversation = load_templates()
        sent_texts = {result.call_id: result.text for result in self.sent_results}
        bodies = [(EndpointType.SIDE, sent_texts), *((EndpointType.RECORDER, event) for event in self.events)]
        final_files = self.read_files()
        stored.set_residue({name: data for name, data in final_files.items() if self.initial_files.get(name) != data})
        stored.edit_process(
            exchanges=tuple(ExchangeInfo(route, None, 200) for route, _ in bodies),
            missing=tuple(self.initial_files.keys() - final_files.keys()),
        )
        capture = stored.build_capture()
        for index, (_, body) in enumerate(bodies):
            for name, data in zip(get_exchange_filenames(index), (b"", json.dumps(body).encode(), b""), strict=True):
                capture.files[name] = Blob.from_bytes(name, data)
        transcript = Transcript(capture.process.site.project, (self.task.text,), (*self.calls,), (*self.answers,))
        return evaluate_trial(
            stored.record.plan,
            self.sample,
            self.member,
            self.values,
            capture,
            load_parser("dsh-1"),
            readings=[replace(reading, session=replace(reading.session, transcript=transcript))],
            conversation=replace(conversation, results=sent_texts, prompts=(), answered=self.request_count > 0),
        ).result
