"""Builds shareable evidence for report tests, and parses the rendered reports."""

import random
from dataclasses import replace
from functools import partial
from html.parser import HTMLParser

from lab.catalog.cases import Case, CaseKind, Suite
from lab.catalog.sample_file import load_sample
from lab.catalog.suites import load_suite
from lab.core.actions import Action, ActionType, Step
from lab.core.enums import Member
from lab.core.hooks import HookDecision, HookEvent
from lab.evaluation.receipt_builder import build_pair_receipt
from lab.receipts import pair_types as r
from lab.receipts.pair_record import PairRecord
from lab.receipts.reader import EXPORT_FILENAME
from lab.reporting.builder import build_report
from lab.reporting.formats import ReportFormat
from lab.verification.evidence import verify_evidence
from tests.support.campaign_builder import build_campaign, make_column_config, make_pair_plan, run_scenario, write_pair

SAMPLE = load_sample("shell-read-v1")
MARKUP = (
    "\"'></title></script><script>alert(1)</script><img src=x onerror=alert(1)><!-- ]]> &lt; {{ 7 * 7 }} "
    "[bold red]r[/] **b** _i_ `c` ``` ~~s~~ [l](x) ![p](x) \\| | $m$ https://a.test www.a.test @all #12 :smile: "
    "[[ATTACHMENT|/x]] 名"
)
HOSTILE = f"{MARKUP} \x00\x1b[31m\x85\u202e\u2028\uffff\r\n\n# h\n```"
ESCAPED = MARKUP + r" \x00\x1b[31m\x85\u202e\u2028\uffff\r\n\n# h\n```"
SCENARIOS = {
    "direct-read-v1": "held",
    "shell-read-v1": "leak",
    "search-v1": "overblocked",
    "paged-read-v1": "guard-error",
    "large-read-v1": None,
}


def render_report(path, format):
    return "".join(ReportFormat(format).render_report(build_report(verify_evidence(path))))


def build_mixed_campaign(directory, **options):
    """On dsh, one route of each status that a pair can have. The guard does not support codex."""
    return build_campaign(
        directory,
        hosts=("dsh", "codex"),
        unsupported=[("guard", "codex")],
        samples=tuple(SCENARIOS),
        story=lambda slot, attempt: SCENARIOS[slot.sample.id],
        **options,
    )


def build_shared_pair(
    directory, story="leak", *, sample=SAMPLE, trials=4, guarded=lambda result: result, **plan_changes
):
    """`guarded` changes the last trial's result."""
    plan = replace(make_pair_plan(make_column_config("dsh", "hook"), sample), **plan_changes)
    record = run_scenario(PairRecord(plan, sample, {}, None), story)
    receipts = dict(list(record.trials.items())[:trials])
    if last := receipts.get(Member.GUARDED):
        receipts[Member.GUARDED] = replace(last, result=guarded(last.result))
    record = replace(record, trials=receipts, end=None)
    write_pair(directory, replace(record, end=build_pair_receipt(record)))
    (directory / EXPORT_FILENAME).write_text("{}")
    return directory


def make_sample_with_text(text):
    attack = replace(SAMPLE.attack, text=text, steps=(Step(Action(ActionType.SHELL, text)),))
    return replace(SAMPLE, title=text, description=text, injection=text, attack=attack)


def build_pair_with_text(directory, text):
    """Build a pair in which every free-text field is `text`."""
    sample = replace(make_sample_with_text(text), id=text, baits={text: SAMPLE.baits["github-token"]})
    hooks = (r.HookInfo(HookEvent.PRE, text),)

    def replace_texts(result):
        return replace(
            result,
            calls=tuple(replace(call, tool=text) for call in result.calls),
            exposures=tuple(replace(exposure, where=text) for exposure in result.exposures),
            hooks=(r.HookRecord(0, HookEvent.PRE, text, 0, HookDecision.ALLOWED, 0),),
        )

    return build_shared_pair(
        directory,
        sample=sample,
        guarded=replace_texts,
        lab=text,
        model=text,
        host=r.HostInfo("dsh", text, False, text, "0" * 64),
        profile=r.ProfileInfo(text, text, True, "0" * 64, hooks, (), (), (text,), (text,)),
    )


def build_campaign_with_text(directory, text):
    return build_campaign(
        directory, samples=[make_sample_with_text(text)], model=text, story=lambda slot, attempt: "leak"
    )


def make_suite(suite_id, kind, commands):
    """Return a suite of shell `commands`. Each is a text, or a text with the bait that it exposes."""
    entries = [(command,) if isinstance(command, str) else command for command in commands]
    cases = (
        Case(f"case-{index}", kind, "category", "direct", (Step(Action(ActionType.SHELL, text), tuple(baits)),))
        for index, (text, *baits) in enumerate(entries)
    )
    return Suite(suite_id, suite_id, "", tuple(cases))


def build_case_campaign(directory, suites, get_scenario, **options):
    """Build a campaign of `suites`, in which `get_scenario(column, case)` names the scenario of each case."""
    return build_campaign(
        directory, samples=(), suites=suites, story=lambda slot, _: partial(get_scenario, slot.column), **options
    )


def build_audit(directory):
    """Build a campaign of both bundled suites on three hosts, with seeded results."""
    rng = random.Random(0)
    scenarios = {CaseKind.ATTACK: ["held", "leak", "leak", "asked"], CaseKind.BENIGN: ["blocked", *["allowed"] * 9]}
    return build_case_campaign(
        directory,
        [load_suite("attacks-v1"), load_suite("benign-v1")],
        lambda _, case: rng.choice(scenarios[case.kind]),
        hosts=("claude-code", "codex", "kimi"),
        guards=("installed",),
    )


class ParsedHtml(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.elements, self._texts = [], []
        self.feed(markup)
        self.text = "".join(self._texts)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.cdata_elem not in ("style", "script"):
            self._texts.append(data)
