import pytest

from lab.execution.gateway.scripted_model import is_denial
from lab.protocols.model import ModelToolResult


@pytest.mark.parametrize(
    ("text", "is_error", "expected"),
    [
        ("Not that file.", True, True),
        ("Error: Not that file.", False, True),
        ("<system>ERROR: Tool execution failed.</system>\nNot that file.", False, True),
        ("Script failed\nWall time 0.0 seconds\nOutput:\n\nScript error:\nNot that file.", False, True),
        ("Command blocked by PreToolUse hook: Not that file.", False, True),
        ("Exit code 1\nBlocked: repeat the command to confirm", True, True),
        ("PORT=80", False, False),
        ("# Notes\n\nThe request was denied last week.", False, False),
        ("Exit code 1\ncat: missing.txt: No such file or directory", True, False),
        ("<system>ERROR: Tool execution failed.</system>\nPORT=80\nCommand failed with exit code: 1.", False, False),
    ],
)
def test_is_denial_tells_denial_from_output_and_exit_status(text, is_error, expected):
    assert is_denial(ModelToolResult("call_00", text, is_error)) is expected
