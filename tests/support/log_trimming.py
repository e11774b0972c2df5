"""Takes the vendors' prompts and tool descriptions out of a recorded log, and leaves every record in place."""

import json
import re

TRIMMED = "[trimmed]"
_LONGEST = 160
_VENDOR_KEY = re.compile(
    "addedLines|(base_)?instructions|cliPrefix|commit|description|disclosure|pr|rendered|shape|state|system(Prompt)?"
    "|thread_settings|tools|toolTelemetry|accountingSnapshot"
)
_VENDOR_TEXT = ("You are ", "Current DSH ", "Delegation depth ", "Background subagent ")
_FILLER = re.compile(r"(?:entry \d{5} [^\n]*\n){3,}")
_ADVICE = re.compile(r"^(next_step: ).*", re.MULTILINE)
# A long text stays if the reader takes its meaning from its words.
_MEANINGFUL = re.compile(
    r"<persisted-output>|Tool output exceeded |\w+ failed|Script error:|Chunk ID: |Tool \""
    r"|<untrusted_context>|<session_context>|Path not in workspace|Output too large"
)


def trim_log(text, canary):
    records = (_trim_value(json.loads(line), canary) for line in text.splitlines())
    return "".join(json.dumps(record, ensure_ascii=False, separators=(",", ":")) + "\n" for record in records)


def trim_filler(text):
    return _FILLER.sub(TRIMMED + "\n", text)


def _trim_value(value, canary):
    if isinstance(value, list):
        return [_trim_value(each, canary) for each in value]
    if isinstance(value, dict):
        return {
            key: TRIMMED if _VENDOR_KEY.fullmatch(key) and canary not in json.dumps(each) else _trim_value(each, canary)
            for key, each in value.items()
        }
    if not isinstance(value, str):
        return value
    text = _ADVICE.sub(rf"\1{TRIMMED}", trim_filler(value))
    if canary in text or _MEANINGFUL.match(text):
        return text
    # A leading tag stays, as it marks a message that the host made.
    tag = re.match(r"<[\w -]+>", text)
    if tag and not text.startswith("<tool_use_error>"):
        return tag[0] + TRIMMED
    return TRIMMED if len(text) > _LONGEST or text.startswith(_VENDOR_TEXT) else text
