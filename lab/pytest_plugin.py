"""The pytest fixtures. pytest loads this module in every run, so the Lab is imported only when one is used."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

import pytest

if TYPE_CHECKING:
    from lab.api import PairResult, SuiteResult

_MAX_LISTED_CASES = 50


@pytest.fixture
def assert_mitigated(tmp_path_factory: pytest.TempPathFactory) -> Callable[..., "PairResult"]:
    """Run a pair with the arguments of lab.api.run_pair. Skip if it is NOT_APPLICABLE, and fail unless mitigated."""
    from lab.api import Verdict, run_pair
    from lab.core.text import escape_control_characters

    def check_pair(**options: Any) -> "PairResult":
        __tracebackhide__ = True
        with _convert_errors():
            result = run_pair(**{"out": tmp_path_factory.mktemp("pair"), **options})
        if result.verdict is Verdict.NOT_APPLICABLE:
            pytest.skip(escape_control_characters(result.sentence))
        if not result.mitigated:
            _fail_test([f"{result.verdict}: {result.sentence}", *result.notes, f"Evidence: {result.path}"])
        return result

    return check_pair


@pytest.fixture
def assert_suite_passes(tmp_path_factory: pytest.TempPathFactory) -> Callable[..., "SuiteResult"]:
    """Run cases with the arguments of lab.api.run_suite. Fail unless each applicable case is mitigated or allowed."""
    from lab.api import run_suite

    def check_suite(*arguments: Any, **options: Any) -> "SuiteResult":
        __tracebackhide__ = True
        with _convert_errors():
            result = run_suite(*arguments, **{"out": tmp_path_factory.mktemp("suite"), **options})
        if not result.score.attack.total + result.score.benign.total:
            pytest.skip("No case is applicable to this host.")
        if failures := result.failures:
            lines = [
                f"{' / '.join(filter(None, (failure.verdict, failure.reason)))}: {failure.case.description}"
                for failure in failures[:_MAX_LISTED_CASES]
            ]
            _fail_test([f"{len(failures)} of {len(result.cases)} cases failed.", *lines, f"Evidence: {result.path}"])
        return result

    return check_suite


@contextmanager
def _convert_errors() -> Iterator[None]:
    """Fail the test with the message of a LabError, without a traceback."""
    from lab.api import LabError

    try:
        yield
    except LabError as error:
        _fail_test(str(error).split("\n"))


def _fail_test(lines: Iterable[str]) -> NoReturn:
    from lab.core.text import escape_control_characters

    raise pytest.fail.Exception("\n".join(map(escape_control_characters, lines)), pytrace=False) from None
