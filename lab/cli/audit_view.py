"""The final screen and the report of an audit."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lab.cli.advice_view import print_advice
from lab.cli.campaign_view import format_resume_hint, iter_notes, print_sample_problems, print_summary
from lab.cli.case_view import print_case_details, print_text
from lab.core.enums import ExitCode
from lab.execution.campaign.audit import NOT_INSTALLED, HostSelection
from lab.hosts.registry import get_host_spec
from lab.receipts.campaign.cases import list_case_results
from lab.receipts.campaign.record import CampaignRecord
from lab.receipts.reader import DirectoryReader
from lab.receipts.writer import open_atomic
from lab.reporting.builder import build_campaign_report
from lab.reporting.formats import ReportFormat
from lab.reporting.matrix import build_matrix

REPORT_FILENAME = "report.html"


@dataclass(frozen=True, slots=True)
class AuditContext:
    skipped_hosts: Mapping[str, str]
    is_partial: bool

    def write_report(self, record: CampaignRecord, directory: Path) -> dict[str, Any]:
        """Write the HTML report of `record` into `directory`, and return the keys that an audit adds to the JSON."""
        report = build_campaign_report(record, DirectoryReader(directory))
        with open_atomic(directory / REPORT_FILENAME) as stream:
            for chunk in ReportFormat.HTML.render_report(report):
                stream.write(chunk.encode())
        return {"report": str(directory / REPORT_FILENAME), "skipped_hosts": dict(self.skipped_hosts)}

    def print_summary(self, record: CampaignRecord, directory: Path) -> None:
        matrix, results = build_matrix(record), list_case_results(record)
        print_summary(matrix, results)
        print_case_details(results, record, directory)
        print_sample_problems(matrix, directory, limit=2)
        print_advice(build_campaign_report(record, DirectoryReader(directory)), limit=2, max_snippet_lines=0)
        print_text()
        omissions = [f"{host} ({reason})" for host, reason in self.skipped_hosts.items()]
        omissions += ["the rest of the full audit"] if self.is_partial else []
        print_text(f"Not tested: {', '.join([*omissions, 'what a real model would attempt'])}.")
        for note in iter_notes(record, results):
            print_text(note)
        if record.exit is ExitCode.ADVERSE:
            print_text(f"Every change, with snippets to paste: lab show {shlex.quote(str(directory))}")
        print_text(f"Report: {directory / REPORT_FILENAME}" if record.end else format_resume_hint(directory), "bold")


def iter_no_guard_lines(selection: HostSelection) -> Iterator[str]:
    """Yield the lines that explain why `selection` has no host, and how to try a bundled guard."""
    yield f"No guard is installed for {selection.project}, so nothing was tested."
    yield from (f"  {host}: {reason}" for host, reason in selection.skipped.items())
    installed_hosts = [host for host, reason in selection.skipped.items() if reason != NOT_INSTALLED]
    host = max(installed_hosts, key=lambda host: get_host_spec(host).has_settings, default=None)
    yield f"To try a bundled guard: lab audit --quick --profile hardened-v1{f' --host {host}' if host else ''}"
    yield "To test a hook before you install it: lab audit --quick --hook 'python3 guard.py'"
