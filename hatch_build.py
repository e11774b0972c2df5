"""Selects the dependencies for the C library of the installing Python, which no environment marker can test."""

from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging import tags


class DependencyHook(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        is_musl = any(platform.startswith("musllinux") for platform in tags.platform_tags())
        metadata["dependencies"] = self.config["dependencies"] + (
            [] if is_musl else self.config["non-musl-dependencies"]
        )
