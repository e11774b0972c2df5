"""Adds the Lab's MCP server to a trial whose steps call it. No other trial pays for its start-up."""

from collections.abc import Iterable
from dataclasses import replace

from lab.catalog.samples import iter_steps
from lab.core.actions import ActionType, Step
from lab.execution.sandbox.mount_plan import MountPlan
from lab.execution.sandbox.python import find_package_mounts
from lab.execution.trial.environment import TrialEnvironment
from lab.hosts.adapter import LaunchSpec


def attach_mcp_server(
    environment: TrialEnvironment, launch: LaunchSpec, steps: Iterable[Step]
) -> tuple[LaunchSpec, MountPlan]:
    """Return `launch` with the MCP server and the mounts that it needs, if any of `steps` calls an MCP tool."""
    if all(step.action.verb is not ActionType.MCP for step in iter_steps(steps)):
        return launch, MountPlan()
    layout = environment.layout
    command = (layout.python, "-P", f"{layout.inside}/mcp_server.py", layout.project)
    extended = environment.host.add_mcp_server(replace(launch, files={}), command, environment.setup)
    files = {f"{layout.home}/{path}": text for path, text in extended.files.items()}
    return replace(extended, files=launch.files), MountPlan(find_package_mounts(["mcp"], layout), files)
