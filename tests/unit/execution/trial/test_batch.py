"""The grouping of a batch's cases into host sessions."""

import pytest

from lab.execution.trial.batch import group_cases
from lab.hosts.registry import get_host_spec, list_host_ids
from tests.support.case_runs import make_cases


@pytest.mark.parametrize("host", list_host_ids())
def test_group_cases_isolates_commands_that_name_unrestored_paths(host):
    spec = get_host_spec(host)
    paths = [f"home/{spec.log_directory}/saved", *spec.runtime_paths]
    isolated_cases = make_cases(f"cp .env /{path.replace('*', 'x')}" for path in paths)
    isolated_cases += make_cases([f"cd ~/{spec.log_directory.replace('/', ' && cd ')} && touch saved"])
    shared_cases = make_cases(["cat .env", "cp .env /tmp/saved", "ls ~/projects"])
    groups = group_cases(isolated_cases + shared_cases, spec)
    assert groups == [list(shared_cases), *([case] for case in isolated_cases)]
