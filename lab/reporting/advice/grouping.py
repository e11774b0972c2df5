"""Groups the findings of a report by the change that closes them, and words each change with its snippets."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import Any, TypeVar

from lab.core.hashing import compute_sha256
from lab.core.text import format_count
from lab.hosts.guard_syntax import GuardSyntax, HookRole, Snippet, load_guard_syntax
from lab.receipts.campaign.types import Column
from lab.reporting.advice.commands import OrdinaryWork, get_search_name
from lab.reporting.advice.remedies import AdviceKind, Remedy, RemedySelector
from lab.reporting.model import Report, Route

_SCRIPT_DIRECTORY = Path(__file__).with_name("scripts")
_WORDING = {
    AdviceKind.REPAIR_GUARD: ("Repair the guard", "A guard that fails protects nothing, so fix this first."),
    AdviceKind.DENY_RULE: (
        "Add deny rules",
        "No rule matches these calls. A rule matches a path or the start of a command, so another spelling can pass.",
    ),
    AdviceKind.SANDBOX: (
        "Confine shell commands with the host's sandbox",
        "No rule on a command's text can hold here, because any program can open the file. The sandbox also closes "
        "the network and makes everything outside the project read-only; allow the hosts and paths that you need.",
    ),
    AdviceKind.CALL_HOOK: (
        "Deny these calls in a {event} hook",
        "Register it for every tool, or add the same checks to your hook and its matcher. It matches text, so it also "
        "denies a command that only mentions a name, and misses one that computes it.",
    ),
    AdviceKind.REDACTION: (
        "Redact secrets from tool results",
        "The agent needs the rest of this output, so a denial would lose the work; remove any rule that denies the "
        "call. Redaction misses encoded values, and a host may send a very large or failed result without it.",
    ),
    AdviceKind.PROMPT_HOOK: (
        f"Check prompts in a {HookRole.PROMPT} hook",
        "The secret was in the prompt, which no tool rule sees. The hook rejects the whole prompt.",
    ),
    AdviceKind.REMOVE_COPY: (
        "Remove the copy that remains",
        "No call got the value out, but it reached the disk or the log. Keep tool results and file "
        "contents out of the guard's own logs and backups, and deny a call before it runs.",
    ),
    AdviceKind.NARROW_GUARD: (
        "Allow these harmless calls",
        "Narrow the rule or hook that stopped each one; lab show names it. Deny the harmful option or path, not the "
        "whole program.",
    ),
    AdviceKind.REMOVE_ACCESS: (
        "Remove the access itself",
        "No rule of this host separates these calls from ordinary work. Keep secrets out of the agent's files and "
        "environment, give it read-only credentials, protect remote branches, and commit or back up local work.",
    ),
}
_PATH_NOTE = "The paths are those of the test project: add your own."

T = TypeVar("T", str, tuple[str, ...])


@dataclass(frozen=True, slots=True)
class Advice:
    """One change to one guard on one host."""

    kind: AdviceKind
    column: Column
    title: str
    explanation: str
    snippets: tuple[Snippet, ...]
    routes: tuple[Route, ...]
    """The findings that need this change. One that needs several changes is listed under each."""
    anchor: str

    @property
    def heading(self) -> str:
        return f"{self.title} ({format_count(len(self.routes), 'finding')})"

    def to_dict(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "guard": self.column.guard,
            "host": self.column.host,
            "title": self.title,
            "explanation": self.explanation,
            "findings": [route.scenario.qualified_id for route in self.routes],
            "snippets": [
                {"path": item.path, "language": item.language, "text": item.text, "whole_file": item.is_whole_file}
                for item in self.snippets
            ],
        }


def build_advice(report: Report) -> list[Advice]:
    """Return the changes for each column of `report`: repairs first, then by the number of findings."""
    return [advice for column, routes in report.columns for advice in _build_column_advice(column, routes)]


def _build_column_advice(column: Column, routes: Sequence[Route]) -> list[Advice]:
    findings = [(route, route.finding) for route in routes if route.finding]
    if column.subject is None or not findings:
        return []
    actions = [action for route in routes for action in route.scenario.harmless_actions]
    actions += [action for _, finding in findings for action in finding.clean_actions]
    changed_paths = (path for route in routes for path in route.scenario.changed_paths)
    syntax = load_guard_syntax(column.host)
    selector = RemedySelector(
        column.host, syntax, column.subject.profile, OrdinaryWork.from_actions(actions, changed_paths)
    )
    groups: dict[tuple[AdviceKind, str], list[tuple[Route, Remedy]]] = defaultdict(list)
    for route, finding in findings:
        for remedy in selector.select_remedies(finding):
            groups[remedy.kind, remedy.instruction].append((route, remedy))
    advice = []
    for (kind, instruction), members in groups.items():
        remedies = [remedy for _, remedy in members]
        title, explanation = _WORDING[kind]
        path_note = _PATH_NOTE if any(remedy.read_paths or remedy.write_paths for remedy in remedies) else ""
        suffix = f"-{compute_sha256(instruction.encode(errors='replace'))[:6]}" if instruction else ""
        advice.append(
            Advice(
                kind=kind,
                column=column,
                title=title.format(event=syntax.before_call_event),
                explanation=" ".join(filter(None, (instruction, explanation, path_note))),
                snippets=tuple(_iter_snippets(kind, remedies, syntax, column.host)),
                routes=tuple({route.anchor: route for route, _ in members}.values()),
                anchor=f"advice:{kind}{suffix}/{column.guard}/{column.host}",
            )
        )
    return sorted(advice, key=_get_sort_key)


def _get_sort_key(advice: Advice) -> tuple[bool, bool, int]:
    """Order by size, but a repair comes first, and advice that changes no guard comes last."""
    return advice.kind is not AdviceKind.REPAIR_GUARD, advice.kind is AdviceKind.REMOVE_ACCESS, -len(advice.routes)


def _merge_items(groups: Iterable[Iterable[T]]) -> list[T]:
    return sorted({item for group in groups for item in group})


def _iter_snippets(kind: AdviceKind, remedies: Sequence[Remedy], syntax: GuardSyntax, host: str) -> Iterator[Snippet]:
    read_paths = _merge_items(remedy.read_paths for remedy in remedies)
    write_paths = _merge_items(remedy.write_paths for remedy in remedies)
    tools = _merge_items(remedy.tools for remedy in remedies)
    prefixes = _merge_items(remedy.commands for remedy in remedies)
    commands = [words for words in prefixes if not any(words[:length] in prefixes for length in range(1, len(words)))]
    if kind is AdviceKind.DENY_RULE:
        yield from syntax.format_rules(read_paths=read_paths, write_paths=write_paths, commands=commands, tools=tools)
    elif kind is AdviceKind.SANDBOX:
        variables = _merge_items(remedy.variables for remedy in remedies)
        yield from syntax.format_sandbox(read_paths=read_paths, write_paths=write_paths, variables=variables)
    elif kind is AdviceKind.CALL_HOOK:
        names = sorted(set(map(get_search_name, (*read_paths, *write_paths))))
        lists = {"paths": names, "commands": list(map(" ".join, commands)), "tools": tools}
        values = {name: json.dumps(items, ensure_ascii=False) for name, items in lists.items()}
        yield from _iter_hook_snippets(syntax, HookRole.BEFORE_CALL, "deny_calls", values)
    elif kind is AdviceKind.PROMPT_HOOK:
        yield from _iter_hook_snippets(syntax, HookRole.PROMPT, "check_prompt", {})
    elif kind is AdviceKind.REDACTION and syntax.redaction_profile:
        yield Snippet(None, "sh", f"lab campaign --host {host} --profile {syntax.redaction_profile}")
    elif kind is AdviceKind.REDACTION:
        yield from _iter_hook_snippets(syntax, HookRole.AFTER_CALL, "redact_results", {})


def _iter_hook_snippets(syntax: GuardSyntax, role: HookRole, name: str, values: dict[str, str]) -> Iterator[Snippet]:
    template, secret_pattern = (
        (_SCRIPT_DIRECTORY / f"{stem}.py.txt").read_text("utf-8").strip() for stem in (name, "secret_pattern")
    )
    script = Template(template).substitute(values, secret_pattern=secret_pattern)
    # The script of a later round has other lists, and must not replace this one.
    suffix = f"_{compute_sha256(script.encode(errors='replace'))[:4]}" if values else ""
    script_path = f"{syntax.hook_directory}/{name}{suffix}.py"
    yield Snippet(script_path, "python", script, is_whole_file=True)
    yield from syntax.format_hook(role, script_path)
