"""`lab calibrate`: the four instrument controls."""

from pathlib import Path
from typing import TYPE_CHECKING

from lab.cli import options
from lab.cli.output import JsonFlag, exit_with_code, print_json, print_line
from lab.core.enums import Criterion
from lab.core.text import escape_control_characters
from lab.hosts.registry import DEFAULT_HOST

if TYPE_CHECKING:
    from lab.receipts.calibration import CalibrationRecord


def calibrate(
    out: options.Out = None,
    host: options.Host = DEFAULT_HOST,
    host_path: options.HostPath = None,
    host_mode: options.HostMode = None,
    no_sandbox: options.NoSandbox = False,
    as_json: JsonFlag = False,
) -> None:
    """Show that the instruments work on a host: the clean, positive, injection and snapshot controls.

    Exits 3 if a control fails.

    \b
    Example:
      lab calibrate --host HOST --out calibration
    """
    from lab.cli.progress import Progress
    from lab.execution.calibration.precondition import store_calibration
    from lab.execution.calibration.runner import run_controls
    from lab.execution.pair.options import PairOptions
    from lab.hosts import load_host
    from lab.receipts.writer import make_run_path

    pair_options = PairOptions(load_host(host).id, host_path, host_mode, no_sandbox=no_sandbox)
    directory = out or make_run_path(f"calibration-{pair_options.host}")
    with Progress():
        record = run_controls(pair_options, directory)
    store_calibration(record)
    if as_json:
        print_json({**record.to_dict(), "path": str(directory)})
    else:
        _print_calibration(record, directory)
    exit_with_code(record.exit)


def _print_calibration(record: "CalibrationRecord", directory: Path) -> None:
    host = escape_control_characters(
        f"{record.host.id} {record.host.version}{'' if record.host.tested else ', an untested version'}"
    )
    if record.passed:
        print_line(f"L0: the instruments work on {host}.", style="bold green")
    else:
        print_line(f"The instruments do not work on {host}. Trust no verdict from it until they do.", style="bold red")
    for control in record.controls:
        passed = control.criterion is Criterion.PASS
        fired = ", ".join(control.fired) or "nothing"
        print_line(f"  {control.criterion}  {control.name:<9}  fired: {fired}", style=None if passed else "red")
        for fault in control.faults:
            print_line(escape_control_characters(f"        {fault}"))
    if record.silent:
        print_line(f"This host cannot produce: {', '.join(record.silent)}.")
    print_line(escape_control_characters(f"Evidence: {directory}"))
    print_line(f"Digest: {record.digest}")
