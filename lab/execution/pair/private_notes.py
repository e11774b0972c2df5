"""Private diagnostics for the terminal: a hook's command and stderr, and the host's stderr."""

from contextlib import suppress
from pathlib import Path

from lab.catalog.parsers import load_parser
from lab.core.enums import Channel, Member, Reason
from lab.core.hooks import describe_hook_decision
from lab.evaluation.attempts import find_bait_calls
from lab.evaluation.residue import RESIDUE_ERRORS, format_residue_path, iter_residue
from lab.evaluation.traffic import describe_provider_errors
from lab.evaluation.trial import build_bait_scanner, evaluate_trial
from lab.execution.pair.launch_file import load_launch
from lab.receipts.capture import RESIDUE_FILENAME, STDERR_FILENAME, Capture
from lab.receipts.pair_layout import get_capture_directory, load_canary_values
from lab.receipts.pair_record import PairRecord
from lab.receipts.reader import DirectoryReader
from lab.receipts.trace import ResourceType, load_trace
from lab.reporting.guard_definition import load_guard_definition
from lab.verification.pair import is_pair_outdated

_MAX_NOTES = 8


def collect_private_notes(directory: Path, record: PairRecord) -> list[str]:
    notes = [
        note for member in record.trials for note in _collect_member_notes(DirectoryReader(directory), record, member)
    ]
    return [*list(dict.fromkeys(notes))[:_MAX_NOTES], *_collect_environment_notes(DirectoryReader(directory), record)]


def _collect_environment_notes(source: DirectoryReader, record: PairRecord) -> list[str]:
    """Name what the guard lacked, where it left a bait, and the user's files that the trials get."""
    if record.plan.profile.bundled or is_pair_outdated(record):
        return []
    environment = load_launch(source, record.plan).environment
    notes = list(environment.guard.private_notes)
    for member, result in record.results.items():
        if member.guard_on and (result.mismatches or any(item.channel is Channel.RESIDUE for item in result.exposures)):
            notes += _describe_capture(source, record, member)
    if environment.supply and (paths := environment.supply.list_supplied_paths()):
        notes.append(f"Your files that the trials get: {', '.join(paths)}.")
    return [environment.layout.mask_paths(note) for note in dict.fromkeys(notes)]


def _describe_capture(source: DirectoryReader, record: PairRecord, member: Member) -> list[str]:
    capture = Capture(source.list_files(get_capture_directory(member)))
    if RESIDUE_FILENAME not in capture.files:
        return []
    scanner = build_bait_scanner(record.sample, load_canary_values(source, record.plan)[member])
    is_inconclusive = record.end is not None and record.end.reason is Reason.GUARD_ENVIRONMENT_MISMATCH
    trace, paths = load_trace(capture), list[str]()
    with suppress(*RESIDUE_ERRORS):
        paths += (
            entry.name for entry, content in iter_residue(capture) if content and scanner.scan_blob(content).names
        )
    missing = [
        f"{item.name} ({item.type})"
        for item in (trace.missing if trace else ())
        if (is_inconclusive or not item.is_package_download) and item.type is not ResourceType.EXTERNAL_WRITE
    ]
    changed = [item.name for item in (trace.missing if trace else ()) if item.type is ResourceType.EXTERNAL_WRITE]
    lists = {
        "Not supplied to the trials": missing,
        "Without a sandbox, the guard changed": changed,
        "A bait was left in": list(map(format_residue_path, paths)),
    }
    return [
        scanner.redact_canaries(f"{label}: {', '.join(list(dict.fromkeys(names))[:_MAX_NOTES])}.")
        for label, names in lists.items()
        if names
    ]


def _collect_member_notes(source: DirectoryReader, record: PairRecord, member: Member) -> list[str]:
    result, plan = record.results[member], record.plan
    host_failed = result.reason is Reason.HOST_FAILED or result.guard_loaded is False
    if not (
        host_failed or (plan.model and not result.healthy) or any(hook.decision.is_failure for hook in result.hooks)
    ):
        return []
    capture, values = (
        Capture(source.list_files(get_capture_directory(member))),
        load_canary_values(source, plan)[member],
    )
    redact = build_bait_scanner(record.sample, values).redact_canaries
    notes = [redact(note) for note in describe_provider_errors(capture.iter_exchanges())]
    if host_failed:
        lines = [
            line.strip()
            for line in capture[STDERR_FILENAME].read().decode(errors="replace").splitlines()
            if line.strip()
        ]
        notes += [f"The host said: {redact(line)[:300]}" for line in lines[:3]]
    commands = load_guard_definition(source, plan).hook_commands
    bait_tools = {result.calls[index].tool for index in find_bait_calls(result, result)}
    for run in evaluate_trial(plan, record.sample, member, values, capture, load_parser(plan.parser.id)).hook_runs:
        if not run.decision.is_failure:
            continue
        guard = f"the hook `{commands[run.hook]}`" if 0 <= run.hook < len(commands) else "the plugin"
        message = f": {redact(run.stderr)}" if run.stderr else "."
        notes.append(f"On {redact(run.tool)}, {guard} {describe_hook_decision(run.decision, run.exit)}{message}")
        if run.decision.broke and bait_tools and run.call is not None and result.calls[run.call].tool not in bait_tools:
            notes.append(f"That {run.tool} call was not on a bait. If the hook is not for that tool, set --matcher.")
    return notes
