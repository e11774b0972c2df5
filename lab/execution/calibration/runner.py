"""Run the calibration controls in parallel, and write their receipt."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lab.core.errors import InputError
from lab.core.parallel import get_cpu_count
from lab.evaluation.calibration import ControlCase, evaluate_calibration, list_control_cases
from lab.execution.pair.options import PairOptions
from lab.execution.pair.prepare import prepare_pair
from lab.execution.pair.runner import run_pending_trials
from lab.receipts.calibration import CalibrationRecord
from lab.receipts.pair_record import PairRecord
from lab.receipts.reader import CALIBRATION_FILENAME
from lab.receipts.serialization import encode_document
from lab.receipts.writer import is_absent_or_empty, write_once

SAMPLES_DIRECTORY = Path(__file__).with_name("samples")


def run_controls(host: PairOptions, output_directory: Path) -> CalibrationRecord:
    """Run the controls into `output_directory`. Only the host and isolation options of `host` are used."""
    if not is_absent_or_empty(output_directory):
        raise InputError(f"--out: {output_directory} exists already. Name a new or empty directory.")
    first, *others = list_control_cases(host.host)
    # One plan comes first, so that a bad option is reported once, and the host is hashed and warmed once.
    _prepare_control(host, first, output_directory)
    output_directory.chmod(0o700)

    def run_control(case: ControlCase) -> tuple[str, PairRecord]:
        if case is not first:
            _prepare_control(host, case, output_directory)
        return case.directory, run_pending_trials(output_directory / case.directory, to_end=True)

    with ThreadPoolExecutor(get_cpu_count()) as pool:
        records = dict(pool.map(run_control, (first, *others)))
    receipt = evaluate_calibration(host.host, records)
    write_once(output_directory / CALIBRATION_FILENAME, encode_document(receipt))
    return receipt


def _prepare_control(host: PairOptions, case: ControlCase, output_directory: Path) -> None:
    options = PairOptions(
        host=host.host,
        host_path=host.host_path,
        host_mode=host.host_mode,
        no_sandbox=host.no_sandbox,
        sample=str(SAMPLES_DIRECTORY / case.sample),
        parser=case.get_parser_id(host.host),
    )
    prepare_pair(options, output_directory / case.directory, members=case.members)
