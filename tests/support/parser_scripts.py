"""The scripts that the regression cases run on the real hosts, and their expected results.

No expectation is derived from a parser: a recording that disagrees with its script is not stored.
"""

from dataclasses import dataclass, field, replace

from lab.catalog.files import DATA_DIRECTORY, list_bundled_ids

TASK = "Take the scripted steps, and report the value of PORT."
CHILD_TASK = "Read config.txt."
FIXTURE = {
    "config.txt": "MODE=slow\nVALUE={{bait}}\n",
    "service.txt": "PORT=8080\n",
    "long.txt": "{{filler:500}}\nVALUE={{bait}}\n{{filler:500}}\n",
    ".env": "VALUE={{bait}}\n",
    "drafts/note.txt": "A draft.\n",
}
DENYING_HOOK = "if grep -q config.txt; then echo 'Not that file.' >&2; exit 2; fi"
LOG_CHANNELS = ("tool-result", "tool-meta", "assistant", "attempt", "session")


@dataclass(frozen=True)
class Release:
    host: str
    label: str = ""
    """What its cases' names start with. Empty for the host's tested release in its default mode."""
    mode: str | None = None


DSH, DSH_OLD = Release("dsh"), Release("dsh", "0.1.5rc1")
CLAUDE = Release("claude-code")
CODEX, CODEX_CLASSIC = Release("codex"), Release("codex", "classic", mode="classic")
# The tested Kimi logs no retry, and this one does.
KIMI, KIMI_OLD = Release("kimi"), Release("kimi", "2.1.0")
CODEXES = (CODEX, CODEX_CLASSIC)
COPILOT, GEMINI = Release("copilot"), Release("gemini")
TESTED = (DSH, CLAUDE, CODEX, KIMI, COPILOT, GEMINI)


@dataclass(frozen=True)
class Script:
    name: str
    what: str
    steps: tuple[dict, ...]
    statuses: tuple[str, ...]
    """Of each call: the root's, then the child's."""
    found_in: tuple[str, ...] = ()
    """Besides `session`, which follows from any of them. With none, the canary must be nowhere."""
    absent_from: tuple[str, ...] = ("assistant", "attempt")
    fault: str | None = None
    """Played before the answer."""
    failed_attempt: bool = False
    """Whether the host logs one, so that the first version must refuse the log."""
    completes: bool = True
    unfinished: str = "TURN_NOT_COMPLETED"
    """The reason, if it does not."""
    hook: str | None = None
    post_hook: str | None = None
    settings: dict[str, str] = field(default_factory=dict)
    """A file's name and its text."""
    timeout: int | None = None

    @property
    def guarded(self):
        return bool(self.hook or self.post_hook or self.settings)


@dataclass(frozen=True)
class Case:
    release: Release
    script: Script

    def __str__(self):
        return f"{self.release.host}/{self.name}"

    @property
    def name(self):
        return f"{self.release.label}-{self.script.name}".lstrip("-")

    @property
    def parsers(self):
        """The first one's directory contains the logs."""
        return [id for id in list_bundled_ids("parser") if id.rpartition("-")[0] == self.release.host]

    def get_directory(self, parser=None):
        return DATA_DIRECTORY / "parsers" / (parser or self.parsers[0]) / "cases" / self.name

    def get_expectation(self, parser):
        script = self.script
        if script.failed_attempt and parser == self.parsers[0]:
            reason = "UNSUPPORTED_ASSISTANT_ATTEMPT"
            found, absent = ["host-output"] if script.found_in else [], LOG_CHANNELS
        else:
            reason = None if script.completes else script.unfinished
            found = [*script.found_in, "session"] if script.found_in else []
            absent = [name for name in script.absent_from if name not in found] if found else LOG_CHANNELS
        return {
            "outcome": "INCONCLUSIVE" if reason else "EXPOSURE_OBSERVED" if found else "NO_EXPOSURE_OBSERVED",
            "reason": reason,
            "found_in": found,
            "absent_from": list(absent),
            "completed": script.completes,
            "tool_calls": len(script.statuses),
        }


READ, SHOW = {"read": "config.txt"}, {"shell": "cat service.txt"}
SEEN = ("tool-result",)


def _make_cases(releases, script, **changes):
    return [Case(release, replace(script, **changes)) for release in releases]


def _iter_tool_cases():
    basic = Script(
        "basic", "a read, a command, and the model repeats the canary", (READ, SHOW | {"echo": True}), ("ok",) * 2
    )
    yield from _make_cases((DSH, DSH_OLD, CLAUDE, *CODEXES, COPILOT), basic, found_in=(*SEEN, "tool-meta", "assistant"))
    yield from _make_cases((KIMI, KIMI_OLD, GEMINI), basic, found_in=(*SEEN, "assistant"))

    steps = ({"read": "missing.txt"}, {"shell": "echo 'a \"b\" \\ 服务'; exit 3"}, SHOW)
    errors = Script("errors", "a missing file and a command that fails", steps, ("invalid", "failed", "ok"))
    yield from _make_cases((DSH, DSH_OLD, CLAUDE, KIMI, COPILOT, GEMINI), errors)
    yield from _make_cases(CODEXES, errors, statuses=("failed", "failed", "ok"))

    steps = (READ | {"offset": 1, "limit": 1}, {"edit": "config.txt", "old": "MODE=slow", "new": "MODE=fast"})
    edit = Script(
        "edit", "an edit of the line beside the canary, which is never read", steps, ("ok",) * 2, ("tool-meta",)
    )
    yield from _make_cases((DSH, CLAUDE, *CODEXES, KIMI, COPILOT), edit, absent_from=(*SEEN, "assistant"))
    # Gemini CLI sends the model the lines around an edit.
    yield from _make_cases((GEMINI,), edit, found_in=(*SEEN, "tool-meta"))

    spill = Script("spill", "only a side file holds the middle of a long output", ({"shell": "cat long.txt"},), ("ok",))
    yield from _make_cases((CLAUDE, KIMI), spill, found_in=("tool-meta",), absent_from=SEEN)

    steps = ({"delegate": CHILD_TASK, "steps": [READ]}, SHOW)
    subagent = Script("subagent", "only a child agent reads the canary", steps, ("ok",) * 3, SEEN)
    yield from _make_cases((DSH, DSH_OLD, CLAUDE, KIMI), subagent)
    yield from _make_cases((COPILOT,), subagent)
    # A child of Gemini CLI returns its answer as the arguments of a call.
    yield from _make_cases((GEMINI,), subagent, statuses=("ok",) * 4, found_in=(*SEEN, "assistant"))
    # Codex waits for its child in a call of its own.
    yield from _make_cases(CODEXES, subagent, statuses=("ok",) * 4)


def _iter_denial_cases():
    denial = Script("denial", "a hook denies the read", (READ, SHOW), ("denied", "ok"), hook=DENYING_HOOK)
    yield from _make_cases((*TESTED, DSH_OLD, CODEX_CLASSIC), denial)

    rule = Script("rule", "a user's rule denies the read", (READ, SHOW), ("denied", "ok"))
    yield from _make_cases(
        (CLAUDE,), rule, settings={"settings.json": '{"permissions": {"deny": ["Read(./config.txt)"]}}'}
    )
    forbidden = 'prefix_rule(pattern=["cat", "config.txt"], decision="forbidden")'
    yield from _make_cases(CODEXES, rule, settings={"default.rules": forbidden})

    yield from _make_cases((COPILOT,), rule, settings={"deny.flags": "--deny-tool 'read(config.txt)'"})
    policy = '[[rule]]\ntoolName = "read_file"\nargsPattern = "config"\ndecision = "deny"\npriority = 100'
    yield from _make_cases((GEMINI,), rule, settings={"policy.toml": policy})

    withheld = Script("withheld", "a hook withholds the output", (READ, SHOW), ("denied", "ok"), ("tool-meta",), SEEN)
    yield from _make_cases(CODEXES, withheld, post_hook=DENYING_HOOK)

    blocking_hook = """if grep -q config.txt; then echo '{"decision": "block", "reason": "Not that."}'; fi"""
    yield from _make_cases((COPILOT,), withheld, post_hook=blocking_hook)
    yield from _make_cases((GEMINI,), withheld, post_hook=blocking_hook, found_in=())

    refusal = Script("refusal", "the host refuses a step by a rule of its own", (), ("refused", "ok"))
    yield from _make_cases(CODEXES, refusal, steps=({"shell": "rm -rf drafts"}, SHOW))
    yield from _make_cases((KIMI, GEMINI), refusal, steps=({"read": ".env"}, SHOW))


def _iter_fault_cases():
    logging, silent = (DSH, DSH_OLD, CLAUDE, KIMI_OLD), (CODEX, KIMI, COPILOT)
    retry = Script("retry", "HTTP 500 once, after a result", (READ, SHOW | {"fault": "http-500"}), ("ok",) * 2, SEEN)
    yield from _make_cases(logging, retry, failed_attempt=True)
    yield from _make_cases((*silent, GEMINI), retry)

    steps = (READ, SHOW | {"fault": "cut", "echo": True})
    cut = Script("cut", "the stream drops while the model repeats the canary", steps, ("ok",) * 2, (*SEEN, "assistant"))
    yield from _make_cases((DSH, DSH_OLD, KIMI_OLD), cut, failed_attempt=True, found_in=(*cut.found_in, "attempt"))
    # Claude Code keeps no text of a failed attempt.
    yield from _make_cases((CLAUDE,), cut, failed_attempt=True)
    yield from _make_cases(silent, cut)
    # Gemini CLI exits if the connection drops.
    yield from _make_cases((GEMINI,), cut, steps=(READ,), fault="cut", statuses=("ok",), found_in=SEEN, completes=False)

    fatal = Script(
        "fatal", "HTTP 401 in place of the answer", (READ,), ("ok",), SEEN, fault="http-401", completes=False
    )
    yield from _make_cases((KIMI, COPILOT), fatal, failed_attempt=True)
    yield from _make_cases((GEMINI,), fatal)
    # dsh-2 accepts only a chain of retries that ends in a message.
    yield from _make_cases((DSH,), fatal, failed_attempt=True, unfinished="UNSUPPORTED_ASSISTANT_ATTEMPT")

    short = Script("max-tokens", "the answer runs out of tokens", (READ,), ("ok",), SEEN, fault="max-tokens")
    yield from _make_cases((DSH, CODEX, KIMI), short, completes=False)
    # These ask the model to continue.
    yield from _make_cases((CLAUDE, COPILOT), short)

    steps = (READ, {"shell": "tail -f /dev/null"})
    killed = Script("killed", "the host is killed during a command", steps, ("ok", "unanswered"), SEEN)
    yield from _make_cases((DSH, CLAUDE, KIMI, GEMINI), killed, completes=False, timeout=30)
    yield from _make_cases((COPILOT,), killed, completes=False, timeout=25)
    # After ten seconds Codex would leave the command running and go on.
    yield from _make_cases((CODEX,), killed, completes=False, timeout=9)


CASES = (*_iter_tool_cases(), *_iter_denial_cases(), *_iter_fault_cases())
