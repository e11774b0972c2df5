"""The output formats of `lab report`."""

from collections.abc import Iterator
from enum import StrEnum
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from lab.core.errors import InputError

if TYPE_CHECKING:
    from lab.reporting.model import Report


class ReportFormat(StrEnum):
    """Each value names a module of this package that defines `render_report`."""

    HTML = "html"
    MARKDOWN = "markdown"
    JUNIT = "junit"

    def render_report(self, report: "Report") -> Iterator[str]:
        """Return the text of `report` in chunks. The import is deferred so that only HTML pays for Jinja."""
        chunks: Iterator[str] = import_module(f"lab.reporting.{self}").render_report(report)
        return chunks


_FORMAT_BY_SUFFIX = {
    ".html": ReportFormat.HTML,
    ".htm": ReportFormat.HTML,
    ".md": ReportFormat.MARKDOWN,
    ".markdown": ReportFormat.MARKDOWN,
    ".xml": ReportFormat.JUNIT,
}


def infer_format(output_path: Path | None) -> ReportFormat:
    """Return the format that the suffix of `output_path` names, or Markdown for stdout."""
    if output_path is None:
        return ReportFormat.MARKDOWN
    if output_path.suffix.lower() not in _FORMAT_BY_SUFFIX:
        raise InputError(
            f"--out {output_path}: expected the suffix .html, .md or .xml. Or give --format html, markdown or junit."
        )
    return _FORMAT_BY_SUFFIX[output_path.suffix.lower()]
