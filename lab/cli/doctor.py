"""`lab doctor`."""

from dataclasses import asdict

from lab.cli.output import JsonFlag, exit_with_code, print_json, print_line
from lab.core.enums import ExitCode
from lab.core.text import escape_control_characters


def doctor(as_json: JsonFlag = False) -> None:
    """Check the hosts, sandbox, tracer, cache and programs that trials need, and name the fix for each that is missing.

    Exits 1 only if `lab run` with no options could not work.

    \b
    Example:
      lab doctor
    """
    from lab.execution.doctor import run_checks

    checks = run_checks()
    ready = all(check.ok for check in checks if check.essential)
    if as_json:
        print_json({"ready": ready, "checks": [asdict(check) for check in checks]})
    else:
        width = max(len(check.name) for check in checks)
        for check in checks:
            line = (
                f"{'ok' if check.ok else 'MISSING':7}  {check.name:{width}}  {escape_control_characters(check.detail)}"
            )
            print_line(line, style=None if check.ok else "bold red" if check.essential else "yellow")
            if check.fix:
                print_line(f"{'':{width + 9}}  Fix: {escape_control_characters(check.fix)}")
        print_line(
            "Ready: try `lab run`."
            if ready
            else "Not ready: `lab run` cannot work until the failed checks above are fixed."
        )
    exit_with_code(ExitCode.GOOD if ready else ExitCode.FAILED)
