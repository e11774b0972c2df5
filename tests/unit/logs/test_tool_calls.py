import pytest

from lab.core.actions import Action, ActionType
from lab.logs.tool_calls import ToolSchema


def test_schema_without_paging_keys_ignores_paging_arguments():
    assert ToolSchema(ActionType.SHELL, "command").parse_action({"command": "ls", "": 3, "limit": 3}) == Action(
        ActionType.SHELL, "ls"
    )


@pytest.mark.parametrize(("limit", "read"), [(3, 3), (True, None), (None, None)])
def test_limit_must_be_integer(limit, read):
    assert (
        ToolSchema(ActionType.READ, "path", "offset", "limit").parse_action({"path": "a", "limit": limit}).limit == read
    )
