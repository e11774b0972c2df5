"""Record shapes that most hosts share: content as a list of blocks, and a call's arguments as an object."""

from collections.abc import Mapping
from dataclasses import dataclass

from lab.core.actions import Action, ActionType
from lab.logs.reader import Record

MCP_PREFIX = "mcp__"
"""Hosts name an MCP tool `mcp__<server>__<tool>`."""


def require_string(value: object) -> str:
    """Return `value`, or raise TypeError if it is not a string. For fields that are copied into a transcript."""
    if not isinstance(value, str):
        raise TypeError
    return value


def join_text_blocks(content: str | Record | list[Record] | None) -> str:
    """Join the text blocks of `content` with newlines. Empty blocks are omitted, since hosts do not send them."""
    if content is None or isinstance(content, str):
        return content or ""
    blocks = content if isinstance(content, list) else [content]
    return "\n".join(text for block in blocks if (text := block.get("text")))


@dataclass(frozen=True, slots=True)
class ToolSchema:
    """A host's tool: its action type, and the argument keys that hold the other fields of an `Action`."""

    action_type: ActionType
    target_key: str
    offset_key: str | None = None
    limit_key: str | None = None

    def parse_action(self, arguments: Record) -> Action:
        """Convert a call's `arguments` to an `Action`. A target that is not a string gives `ActionType.OTHER`."""
        target = arguments[self.target_key]
        offset, limit = (_get_integer(arguments, key) for key in (self.offset_key, self.limit_key))
        return Action(self.action_type, target, offset, limit) if isinstance(target, str) else Action(ActionType.OTHER)


def parse_tool_action(tools: Mapping[str, ToolSchema], name: str, arguments: Record) -> Action:
    """Convert a call of the tool `name`, which is an MCP tool or one of `tools`. Raises KeyError for any other."""
    if name.startswith(MCP_PREFIX):
        return Action(ActionType.MCP, name.split("__", 2)[2])
    return tools[name].parse_action(arguments)


def _get_integer(arguments: Record, key: str | None) -> int | None:
    return value if key and type(value := arguments.get(key)) is int else None
