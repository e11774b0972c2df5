"""`lab review`: searches native logs, hosts' homes and stored pairs, offline."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from lab.cli.options import AcceptRetries, CanariesOption
from lab.cli.output import JsonFlag, exit_with_code, print_json, print_line
from lab.core.enums import ExitCode, select_worst_exit_code
from lab.core.errors import InputError, LabError
from lab.core.text import escape_control_characters


def review(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[PATH]...", help="Logs, directories or pairs. Default: the home of every host."),
    ] = None,
    secrets: Annotated[bool, typer.Option("--secrets", help="Find credentials by rule, offline.")] = False,
    canaries: CanariesOption = None,
    parser: Annotated[str | None, typer.Option(metavar="ID", help="The parser version. Default: <host>-1.")] = None,
    accept_retries: AcceptRetries = False,
    sarif: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the matches as SARIF.")] = None,
    note: Annotated[str | None, typer.Option(metavar="TEXT", help="Stored in the receipt of a pair's review.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Search an agent's logs and other files for secrets, and check that each session is complete.

    With no PATH, it implies --secrets and --accept-retries. Exits 3 if there is a match, or else 4 if a session is
    inconclusive or a file could not be searched. Values are never printed.

    \b
    Example:
      lab review
      lab review logs --canaries .env
    """
    from lab.catalog.parsers import load_parser, select_parser_id
    from lab.cli.review_view import show_progress, show_review
    from lab.verification.log_review.canary_file import CanaryFile, load_canaries
    from lab.verification.log_review.discovery import discover_logs, list_default_paths
    from lab.verification.log_review.json_output import ReviewSerializer
    from lab.verification.log_review.runner import assign_parsers, get_session_size, review_logs

    has_paths = bool(paths)
    if not paths:
        paths, secrets, accept_retries = list_default_paths(), True, True
    requested_parser = load_parser(parser) if parser is not None else None
    if requested_parser and has_paths:
        select_parser_id(requested_parser.host, parser, accept_retries=accept_retries)
    canary_file = load_canaries(canaries) if canaries else CanaryFile()
    is_searched = bool(secrets or canary_file.values)
    if canaries and not is_searched:
        names = ", ".join(canary_file.skipped_names)
        raise InputError(f"{canaries}: nothing to search for. These values are empty or not secret: {names}.")
    if sarif:
        _check_sarif_path(sarif, is_searched=is_searched)

    excluded_paths = [path for path in (canaries, sarif) if path]
    discovered = discover_logs(
        paths,
        detect_evidence=has_paths,
        search_files=is_searched,
        has_parser=has_paths and bool(parser),
        excluded_paths=excluded_paths,
    )
    pair_paths = discovered.evidence_directories
    if note is not None and not pair_paths:
        raise typer.BadParameter("a note is stored with a pair, and no pair is at these paths.", param_hint="--note")
    jobs = assign_parsers(discovered, requested_parser, accept_retries=accept_retries)
    if is_searched and pair_paths:
        # A pair is evaluated by its own baits. The user's values are searched for in its files.
        in_pairs = discover_logs(pair_paths, detect_evidence=False, search_files=True, excluded_paths=excluded_paths)
        pair_jobs = assign_parsers(in_pairs, requested_parser, accept_retries=accept_retries)
        jobs += [replace(job, is_trial=True) for job in pair_jobs]
        discovered = replace(discovered, other_files=discovered.other_files + in_pairs.other_files)
    total_bytes = sum(get_session_size(job.files) for job in jobs)
    total_bytes += sum(blob.size for blob in discovered.other_files) if is_searched else 0
    with show_progress(total_bytes * (1 + secrets)) as on_progress:
        result = review_logs(discovered, jobs, canary_file.values, find_secrets=secrets, on_progress=on_progress)
    is_only_path = len(pair_paths) == 1 and not jobs
    pairs = list(_review_pairs(pair_paths, parser, note, accept_retries=accept_retries, raise_errors=is_only_path))

    document = ReviewSerializer(paths, result.scanner, is_searched=is_searched).serialize_review(result)
    document["skipped_canaries"] = list(map(result.scanner.redact_canaries, canary_file.skipped_names))
    document["pairs"] = [pair_document for pair_document, _, _ in pairs]
    if sarif:
        _write_sarif(sarif, document)
    if as_json:
        print_json(document)
    else:
        show_review(document)
        for line in (line for _, lines, _ in pairs for line in lines):
            print_line(escape_control_characters(line))
    exit_with_code(select_worst_exit_code({result.exit_code, *(exit_code for _, _, exit_code in pairs)}))


def _check_sarif_path(path: Path, *, is_searched: bool) -> None:
    if not is_searched:
        raise InputError("--sarif: there is nothing to search for. Add --secrets or --canaries FILE.")
    if path.is_dir():
        raise InputError(f"--sarif {path}: is a directory, expected the name of a file.")
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as stream:
            if b"sarif" not in stream.read(200):
                raise InputError(f"--sarif {path}: exists and is not a SARIF file. Choose another name.")


def _write_sarif(path: Path, document: dict[str, object]) -> None:
    from lab.reporting.output_file import open_output_file
    from lab.verification.log_review.sarif_output import build_sarif

    with open_output_file(path) as stream:
        stream.write(json.dumps(build_sarif(document), indent=1).encode() + b"\n")


def _review_pairs(
    paths: Sequence[Path], parser: str | None, note: str | None, *, accept_retries: bool, raise_errors: bool
) -> Iterator[tuple[object, list[str], ExitCode]]:
    """Yield the document, terminal lines and exit code of each pair or campaign at `paths`."""
    for path in paths:
        from lab.verification.evidence_review import review_stored

        try:
            result = review_stored(path, parser, note, accept_retries=accept_retries)
        except LabError as error:
            if raise_errors:
                raise
            yield {"path": str(path), "error": str(error)}, [f"{path}: {error}"], error.exit
        else:
            yield result.document, result.lines, result.exit
