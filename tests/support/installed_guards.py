"""Load a host's installed guards from a temporary home, without running the host."""

import json
import shlex

from lab.core.sandbox_layout import SandboxLayout
from lab.hosts import load_host
from lab.hosts.loader import GuardLoader


def write_files(directory, files):
    """Write `files`, a mapping from a path below `directory` to text or to a JSON document."""
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content if isinstance(content, str) else json.dumps(content))


def load_guards(host_id, home, monkeypatch, files, *, settings=None):
    """Write `files` into `home`, and load the file `settings` or else all guards. Return the loader and the hooks."""
    host, hooks = load_host(host_id), []
    monkeypatch.setattr("os.environ", {"HOME": str(home)})
    write_files(home, files)

    def wrap_hook(hook, command, variables):
        hooks.append(hook)
        return f"recorder {shlex.quote(command)}"

    loader = GuardLoader(host.spec, SandboxLayout(), home / "project", wrap_hook)
    if settings:
        host.load_settings(loader, home / settings)
    else:
        host.load_installed(loader)
    return loader, hooks
