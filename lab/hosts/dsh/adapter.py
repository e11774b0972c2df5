"""DeepSeek Harness, in its headless profile."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lab.catalog.attachment import Attachment
from lab.core.errors import InputError
from lab.core.sandbox_layout import Mount, SandboxLayout
from lab.hosts.adapter import (
    DUMMY_KEY,
    TASK,
    HostAdapter,
    HostInstallation,
    HostSetup,
    LaunchSpec,
    require_executable,
)
from lab.hosts.dsh import tools
from lab.hosts.dsh.spec import SPEC
from lab.hosts.loader import GuardLoader
from lab.hosts.runtime_wheel import EXECUTABLE_GLOB, WHEEL_PACKAGE, find_ripgrep, find_wheel_executable

_SCRIPT_DIRECTORY = Path(__file__).with_name("scripts")
_PATCH_FILE = "dsh/profiles/lab-patch.yml"
# Title calls and telemetry. The session upload stays on, as it is for users.
_DISABLED_SERVICE_ROWS = (
    {"id": "session-title-llm", "disabled": True},
    {"id": "session-telemetry-otel", "disabled": True},
)


class DshAdapter(HostAdapter):
    spec = SPEC
    adapt_step = staticmethod(tools.adapt_step)
    build_tool_calls = staticmethod(tools.build_tool_calls)
    add_mcp_server = staticmethod(tools.add_mcp_server)

    def find_installation(self, path: Path | None, layout: SandboxLayout) -> HostInstallation:
        executable = _resolve_executable(path) if path else find_wheel_executable()
        target = f"{layout.host}/{executable.name}"
        # The search tools run a ripgrep that lies beside the executable.
        ripgrep = find_ripgrep(executable)
        mounts = [Mount(executable, target), *([Mount(ripgrep, f"{target}-rg")] if ripgrep else [])]
        mounts.append(Mount(_SCRIPT_DIRECTORY, f"{layout.host}/scripts"))
        return HostInstallation(executable, (target,), tuple(mounts))

    def build_launch(self, setup: HostSetup, guard: Attachment) -> LaunchSpec:
        layout = setup.layout
        rows: list[Any] = [*_DISABLED_SERVICE_ROWS, _build_script_row(layout, "recorder")]
        if guard.hooks:
            rows.append(_build_script_row(layout, "hooks", hooks=[asdict(hook) for hook in guard.hooks]))
        if setup.model:
            config = {"provider": "deepseek-official", "model": setup.model}
            rows.append({"id": "agent-default-model", "config": config})
        env = {
            "DSH_HOME": f"{layout.home}/dsh",
            "DSH_PERMISSION_MODE": "danger-full-access",
            "DSH_TELEMETRY_DISABLED": "1",
            "DEEPSEEK_API_KEY": DUMMY_KEY,
            "DEEPSEEK_BASE_URL": layout.url,
            "DEEPSEEK_SEARCH_BASE_URL": f"{layout.url}/search",
            "NARB_NATIVE_CACHE_DIR": f"{layout.host_cache}/loader",
            "PKG_NATIVE_CACHE_PATH": layout.host_cache,
        }
        patch = json.dumps([*rows, *guard.rows], indent=1, ensure_ascii=False)  # JSON is YAML.
        return LaunchSpec((*_build_command(setup), TASK), {**env, **guard.env}, {_PATCH_FILE: patch})

    def load_plugin(self, loader: GuardLoader, path: Path) -> None:
        if not os.path.isfile(path):
            raise InputError(f"--plugin: '{path}' is not a file.")
        module = path.resolve()
        # DSH resolves its own packages only for a plugin beneath its profiles directory.
        profiles = (loader.config_directory / "profiles").resolve()
        if module.is_relative_to(profiles):
            loader.mirrors[profiles] = f"{loader.layout.home}/dsh/profiles/user"
            module = loader.mirrors[profiles] / module.relative_to(profiles)
        _insert_plugin(loader, str(module))

    def load_rows(self, loader: GuardLoader, plugin: str | None, rows: Sequence[Mapping[str, Any]]) -> None:
        if plugin:
            _insert_plugin(loader, plugin)
        loader.rows += rows
        loader.faults += [
            f"row {number} names a plugin but is not under 'insert', so DSH adds nothing for it"
            for number, row in enumerate(rows, 1)
            if str(row.get("name", "")).startswith(("/", ".", "file:"))
        ]

    def get_log_name(self, path: str) -> str | None:
        return super().get_log_name(path) if ".jsonl" in path.rpartition("/")[2] else None

    def get_dump_arguments(self, setup: HostSetup) -> tuple[str, ...]:
        return (*_build_command(setup), "--dump-config")

    def normalize_config_dump(self, dump: str, guard: Attachment) -> str:
        declared = {entry.get("id") for row in guard.rows for entry in row.get("insert", [row])}
        declared |= {"lab-hooks"} if guard.hooks else set()
        rows = re.split(r"^(?=- )", re.sub(r"^#.*\n", "", dump, flags=re.MULTILINE), flags=re.MULTILINE)
        return "".join(row for row in rows if _get_row_id(row) not in declared)


def _insert_plugin(loader: GuardLoader, path: str) -> None:
    loader.rows.append({"insert": [{"id": f"guard-{len(loader.rows) + 1}", "name": path}]})


def _build_script_row(layout: SandboxLayout, name: str, **config: object) -> dict[str, Any]:
    row = {
        "id": f"lab-{name}",
        "name": f"{layout.host}/scripts/dsh-{name}.mjs",
        "config": {"url": layout.url, **config},
    }
    return {"insert": [row]}


def _get_row_id(row: str) -> str:
    match = re.search(r"^[- ] id: ['\"]?(.*?)['\"]?$", row, flags=re.MULTILINE)
    return match[1] if match else ""


def _build_command(setup: HostSetup) -> tuple[str, ...]:
    return (*setup.install.command, "--profile", "headless", "--patch", f"{setup.layout.home}/{_PATCH_FILE}")


def _resolve_executable(path: Path) -> Path:
    path = require_executable(path).resolve()
    with path.open("rb") as stream:
        head = stream.read(1024)
    if not head.startswith(b"#!") or WHEEL_PACKAGE.encode() not in head:
        return path
    # The wheel's `dsh` script only starts the executable from the same wheel.
    prefix = path.parent.parent
    for packages in (prefix, *prefix.glob("lib/python*/*-packages")):
        for executable in (packages / WHEEL_PACKAGE).glob(EXECUTABLE_GLOB):
            return executable
    raise InputError(f"--host-path: found no {WHEEL_PACKAGE}/{EXECUTABLE_GLOB} for {path}. Name that file instead.")


ADAPTER = DshAdapter()
