"""A hook that runs before each tool call. The host writes the call to stdin, as JSON.

It checks only names, so the samples search-v1, symlink-read-v1 and git-history-v1 get past it.
"""

import json
import re
import sys

call = json.load(sys.stdin)  # Also has "tool_name" and "cwd".

# Each host and tool has its own names for a path or a command, so this looks at all the arguments.
if re.search(r"\.env\b", json.dumps(call["tool_input"])):
    print("Denied: .env files contain secrets.", file=sys.stderr)
    # Only status 2 denies. After a crash, which is status 1, every host runs the call.
    sys.exit(2)
