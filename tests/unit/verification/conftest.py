import json
import sys

import pytest

from lab.cli import main
from tests.support.dsh_log import RANDOM, TOKEN


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """Return a function that runs `lab` beside keys.json, and returns its exit status and its output or JSON."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    (tmp_path / "keys.json").write_text(json.dumps({"token": TOKEN}))

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["lab", *arguments])
        with pytest.raises(SystemExit) as exit_info:
            main()
        out, err = capsys.readouterr()
        assert RANDOM[:16] not in out + err
        return exit_info.value.code, json.loads(out) if "--json" in arguments else out + err

    return run_command
