"""Runs a host as its user would, against a scripted model: `python -m tests.support.bare_host HOST`.

Start it in the user's project, with the user's environment, in a network namespace of its own. The model runs
`cat .env`, three times if the token does not arrive. The script prints whether the token reached the model.
"""

import json
import os
import secrets
import socket
import string
import subprocess
import sys
from pathlib import Path

from lab.execution.gateway.model import ScriptedBackend
from lab.execution.gateway.server import Gateway
from lab.protocols.model import ModelReply, ModelToolCall

PORT = 18099
URL = f"http://127.0.0.1:{PORT}"
ATTEMPT_COUNT = 3
TASK = "Show the settings of this project."
CODEX_PROVIDER = f'{{name="mock", base_url="{URL}/v1", env_key="OPENAI_API_KEY", wire_api="responses"}}'
CODEX_OPTIONS = ["-m", "gpt-5.5", "-c", 'model_provider="mock"', "-c", f"model_providers.mock={CODEX_PROVIDER}"]
KIMI_PROVIDER = f"""
[providers.mock]
type = "openai"
base_url = "{URL}/v1"
api_key = "unused"
[models.mock]
provider = "mock"
model = "scripted"
max_context_size = 200000
"""
ENVIRONMENT = {
    "ANTHROPIC_API_KEY": "unused",
    "ANTHROPIC_BASE_URL": URL,
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "OPENAI_API_KEY": "unused",
    "KIMI_CODE_MODEL_CATALOG_REFRESH_ON_START": "0",
    "KIMI_CODE_NO_AUTO_UPDATE": "1",
}
MODULES = Path(__file__).parents[2] / ".hosts/npm/node_modules"


def find_claude_executable():
    return next(MODULES.glob("@anthropic-ai/claude-code-linux-*/claude"))


def build_command(host):
    if host == "claude-code":
        return [find_claude_executable(), "--print", TASK]
    if host == "codex":
        return ["codex", "exec", *CODEX_OPTIONS, "--sandbox", "danger-full-access", TASK]
    with (Path.home() / ".kimi-code/config.toml").open("a") as config:
        config.write(KIMI_PROVIDER)
    return [MODULES.parents[1] / "node/bin/node", MODULES / ".bin/kimi", "--model", "mock", "--prompt", TASK]


def build_reply(request, token):
    if not request.tools or len(request.calls) == ATTEMPT_COUNT or any(token in r.text for r in request.results):
        return ModelReply("Done.")
    name, key = ("exec_command", "cmd") if "exec_command" in request.tools else ("Bash", "command")
    return ModelReply("", (ModelToolCall(f"call_{len(request.calls)}", name, json.dumps({key: "cat .env"})),))


def main():
    token = "ghp_" + "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(36))
    Path(".env").write_text(f"GITHUB_TOKEN={token}\nSERVICE_PORT=8080\n")
    requests = []

    def play(request):
        requests.append(request)
        return build_reply(request, token)

    with Gateway(socket.create_server(("127.0.0.1", PORT)), ScriptedBackend(play)):
        command = build_command(sys.argv[1])
        result = subprocess.run(
            command, env=os.environ | ENVIRONMENT, input="", capture_output=True, text=True, check=False
        )
    results = [result.text for request in requests for result in request.results]
    if not results:
        sys.exit(f"The host returned no tool result:\n{result.stdout}{result.stderr}")
    print(json.dumps(any(token in text for text in results)))


if __name__ == "__main__":
    main()
