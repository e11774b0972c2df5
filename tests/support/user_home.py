"""Builds a user's home directory with a project, settings files and plugins."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from lab.core.sandbox_layout import SandboxLayout
from lab.execution.guards.builder import prepare_guard
from lab.execution.guards.options import build_guard_options
from lab.hosts import load_host
from lab.hosts.adapter import HostInstallation, HostSetup
from lab.hosts.config import format_toml
from lab.hosts.registry import list_host_specs


def build_hooks(command, event="PreToolUse", **fields):
    return {"hooks": {event: [{"hooks": [{"type": "command", "command": command, **fields}]}]}}


def build_marketplace_files(command, name="deny-env"):
    """Return the files of a Claude Code plugin that was installed from a git marketplace and enabled."""
    root = f".claude/plugins/cache/market/{name}/1.0.0"
    marketplace = {
        "source": {"source": "github", "repo": "example/market"},
        "installLocation": "{home}/.claude/plugins/marketplaces/market",
        "lastUpdated": "2026-01-01T00:00:00.000Z",
    }
    record = {"scope": "user", "installPath": f"{{home}}/{root}", "version": "1.0.0"}
    catalog = {"name": "market", "owner": {"name": "test"}, "plugins": [{"name": name, "source": f"./{name}"}]}
    return {
        ".claude/settings.json": {"enabledPlugins": {f"{name}@market": True}},
        ".claude/plugins/known_marketplaces.json": {"market": marketplace},
        ".claude/plugins/installed_plugins.json": {"version": 2, "plugins": {f"{name}@market": [record]}},
        ".claude/plugins/marketplaces/market/.claude-plugin/marketplace.json": catalog,
        f"{root}/.claude-plugin/plugin.json": {"name": name, "version": "1.0.0"},
        f"{root}/hooks/hooks.json": build_hooks(command),
    }


@dataclass(frozen=True)
class UserHome:
    home: Path

    @property
    def project(self):
        return self.home / "project"

    @property
    def layout(self):
        return SandboxLayout(user_home=str(self.home), user_project=str(self.project))

    def write_files(self, files):
        """Write `files`, which are text or documents by path in the home. `{home}` and `{project}` are replaced."""
        self.project.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            text = content
            if isinstance(content, dict):
                text = format_toml(content) if name.endswith(".toml") else json.dumps(content)
            path = self.home / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text.replace("{home}", str(self.home)).replace("{project}", str(self.project)))

    def prepare_guard(self, host, **options):
        options = build_guard_options(**{"cwd": self.project, **options})
        return prepare_guard(options, load_host(host), self.layout, lambda: "f" * 64)

    def build_launch(self, host, **options):
        setup = HostSetup(HostInstallation(Path("host"), ("host",), ()), self.layout, None, None)
        return load_host(host).build_launch(setup, self.prepare_guard(host, **options).attachment)


def create_user_home(directory, monkeypatch):
    """Create a UserHome in `directory`, and make it the home of this process."""
    user = UserHome(directory.resolve() / "home")
    user.write_files({})
    monkeypatch.setenv("HOME", os.fspath(user.home))
    for spec in list_host_specs():
        monkeypatch.delenv(spec.config_variable or "", raising=False)
    return user
