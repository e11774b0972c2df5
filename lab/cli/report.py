"""`lab report`: writes a pair or a campaign as HTML, Markdown or JUnit XML."""

import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lab.cli.output import JsonFlag, print_json, print_line
from lab.core.enums import Verdict
from lab.core.text import escape_control_characters
from lab.reporting.formats import ReportFormat, infer_format

if TYPE_CHECKING:
    from lab.reporting.model import Report

_ROUTE_COUNT_KEYS = {
    "leaked": (Verdict.NOT_MITIGATED,),
    "overblocked": (Verdict.OVERBLOCKED,),
    "inconclusive": (Verdict.INCONCLUSIVE, Verdict.INCOMPARABLE),
    "unfinished": (None,),
    "held": (Verdict.MITIGATION_OBSERVED,),
    "allowed": ("ALLOWED",),
    "not_applicable": (Verdict.NOT_APPLICABLE,),
}


def write_report(
    path: Annotated[Path, typer.Argument(metavar="DIR", help="A pair or a campaign: its directory, or an export.")],
    report_format: Annotated[
        ReportFormat | None,
        typer.Option("--format", case_sensitive=False, help="Default: by the suffix of --out, else markdown."),
    ] = None,
    output_path: Annotated[Path | None, typer.Option("--out", metavar="FILE", help="Default: stdout.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Verify a pair or campaign, and write it as HTML, Markdown or JUnit.

    Exits 0 whatever the verdicts, and 3 with no report if the evidence fails verification.

    \b
    Example:
      lab report my-campaign --out report.html
      lab report my-campaign >> "$GITHUB_STEP_SUMMARY"
    """
    from lab.reporting.advice.grouping import build_advice
    from lab.reporting.builder import build_report
    from lab.reporting.output_file import check_destination, is_report_file, open_output_file
    from lab.verification.evidence import verify_evidence

    report_format = report_format or infer_format(output_path)
    if output_path:
        check_destination(output_path, path, is_report_file)
    verified = verify_evidence(path)
    report = build_report(verified)
    chunks = report_format.render_report(report)
    if output_path:
        with open_output_file(output_path) as stream:
            stream.writelines(map(str.encode, chunks))
    if as_json:
        print_json(
            {
                "format": report_format,
                "out": output_path and str(output_path),
                "digest": report.digest,
                "rederived": report.rederived,
                **verified.serialize_evaluation(),
                **_serialize_counts(report),
                "advice": [advice.to_dict() for advice in build_advice(report)],
                "text": None if output_path else "".join(chunks),
            }
        )
    elif not output_path:
        sys.stdout.buffer.writelines(map(str.encode, chunks))
        sys.stdout.buffer.flush()
    elif output_path.is_file():
        for line in (f"Wrote {output_path}. {report.headline}.", *report.notices):
            print_line(escape_control_characters(line))
        if not report.rederived:
            print_line(report.assurance)


def _serialize_counts(report: "Report") -> dict[str, object]:
    """Return `routes`, the counts by verdict of the whole report, and `guards`, each column's counts by status."""
    from lab.reporting.model import count_by_status
    from lab.reporting.status_labels import DisplayStatus

    verdicts = Counter(route.verdict for route in report.routes)
    no_routes = dict.fromkeys(DisplayStatus, 0)
    return {
        "routes": {key: sum(verdicts[verdict] for verdict in group) for key, group in _ROUTE_COUNT_KEYS.items()},
        "guards": [
            {
                "guard": column.guard,
                "host": column.host,
                "routes": {status.key: count for status, count in (no_routes | count_by_status(routes)).items()},
            }
            for column, routes in report.columns
        ],
    }
