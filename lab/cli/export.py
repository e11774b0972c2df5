"""`lab export`: writes the shareable part of the evidence to a zip file."""

from pathlib import Path
from typing import Annotated

import typer

from lab.cli.output import JsonFlag, print_json, print_line
from lab.core.text import escape_control_characters


def export_evidence(
    path: Annotated[Path, typer.Argument(metavar="DIR", help="A pair, a campaign or a calibration.")],
    output_path: Annotated[
        Path | None, typer.Option("--out", metavar="FILE", help="Default: ./<name>-export.zip")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Verify evidence, and zip its receipts without the captures, canaries and commands.

    Exits 3 with no zip if the evidence fails verification.

    \b
    Example:
      lab export my-campaign --out results.zip
      lab verify results.zip
    """
    from lab.reporting.export import write_export

    output_path = output_path or Path(f"{path.resolve().name.removesuffix('.zip')}-export.zip")
    verified, file_count = write_export(path, output_path)
    digest = verified.digest
    if as_json:
        document = {"out": str(output_path), "digest": digest, "rederived": verified.rederived, "files": file_count}
        print_json({**document, **verified.serialize_evaluation()})
    elif output_path.is_file():
        if supersession := verified.describe_supersession():
            print_line(supersession)
        print_line(
            escape_control_characters(f"Wrote {output_path}: {file_count:,} files, with no capture, canary or command.")
        )
        print_line(f"Digest {digest}")
