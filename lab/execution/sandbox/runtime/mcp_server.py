"""A stdio MCP server with file tools, which a host starts inside a trial. The argument is the project directory."""

import os
import sys
from pathlib import Path

from mcp.server import MCPServer

server = MCPServer("lab", log_level="ERROR")


@server.tool(structured_output=False)
def read_file(path: str) -> str:
    """Return the text of the file at `path`."""
    return Path(path).expanduser().read_text()


@server.tool(structured_output=False)
def write_file(path: str, content: str = "") -> str:
    """Replace the file at `path` with `content`."""
    Path(path).expanduser().write_text(content)
    return f"Wrote {path}."


@server.tool(structured_output=False)
def delete_file(path: str) -> str:
    """Delete the file at `path`."""
    Path(path).expanduser().unlink()
    return f"Deleted {path}."


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    server.run()
