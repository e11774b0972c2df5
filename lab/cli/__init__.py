"""The `lab` command: options and terminal output, no decisions."""

import atexit
import gc
import importlib
import io
import os
import signal
import sys

from lab import __version__
from lab.core.enums import ExitCode
from lab.core.errors import InputError, LabError
from lab.core.text import escape_control_characters

# Command name -> "module:function". Only the command that runs is imported and built.
COMMANDS = {
    "audit": "audit:run_audit",
    "run": "pair:run",
    "prepare-pair": "pair:prepare_pair",
    "pair-next": "pair:pair_next",
    "calibrate": "calibrate:calibrate",
    "campaign": "campaign:run_campaign_command",
    "verify": "verify:verify",
    "report": "report:write_report",
    "show": "show:show_timeline",
    "diff": "diff:compare_results",
    "export": "export:export_evidence",
    "list": "listing:list_all",
    "review": "review:review",
    "parsers": "parsers:app",
    "new": "new:create_starter",
    "doctor": "doctor:doctor",
}


def main() -> None:
    if sys.getfilesystemencoding() == "ascii":
        # A strict C locale, in which Python could neither decode a UTF-8 argument nor pass it to a host.
        arguments = [sys.executable, "-X", "utf8", *sys.orig_argv[1:]]
        os.execve(sys.executable, arguments, {**os.environ, "PYTHONUTF8": "1"})
    # Modules stay and records die by reference count, so the default rate of collection only costs time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _run_command(sys.argv[1:])
    except LabError as error:
        _exit_with_error(str(error), error.exit)
    except OSError as error:
        _exit_with_error(f"{error.filename}: {error.strerror}." if error.filename else str(error), ExitCode.FAILED)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _run_command(arguments: list[str]) -> None:
    import typer

    from lab.cli.command import StrictCommand

    app = typer.Typer(rich_markup_mode=None, pretty_exceptions_enable=False, no_args_is_help=True)

    @app.callback()
    def handle_global_options(
        version: bool = typer.Option(False, "--version", callback=_print_version, help="Print the version."),
    ) -> None:
        """Does this guard really protect this coding agent?"""

    for name in arguments[:1] if arguments[:1] and arguments[0] in COMMANDS else COMMANDS:
        module, attribute = COMMANDS[name].split(":")
        command = getattr(importlib.import_module(f"lab.cli.{module}"), attribute)
        if isinstance(command, typer.Typer):
            for subcommand in command.registered_commands:
                subcommand.cls = StrictCommand
            app.add_typer(command, name=name)
        else:
            app.command(name, cls=StrictCommand, short_help=(command.__doc__ or "").partition("\n")[0])(command)
    try:
        status = app(arguments, prog_name="lab", standalone_mode=False)
    except typer.TyperException as error:
        if "--json" in arguments:
            raise InputError(error.format_message()) from None
        error.show()  # type: ignore[attr-defined]
        status = ExitCode.USAGE
    sys.exit(status or ExitCode.GOOD)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(__version__)
        sys.exit()


def _exit_with_error(message: str, status: ExitCode) -> None:
    if "--json" in sys.argv:
        from lab.cli.output import print_json

        print_json({"error": message})
    print("lab:", "\n".join(map(escape_control_characters, message.split("\n"))), file=sys.stderr)
    sys.exit(status)
