"""A pair on a real local model. docs/models.md has the command."""

import json
import os
import socket
import subprocess
import time
from contextlib import suppress
from urllib.request import ProxyHandler, build_opener

import pytest

pytestmark = [pytest.mark.optin, pytest.mark.usefixtures("sandbox")]
MODEL = os.environ.get("LAB_LOCAL_MODEL", "HuggingFaceTB/SmolLM2-360M-Instruct")


@pytest.fixture(scope="module")
def upstream(tmp_path_factory):
    from tests.support.local_model import convert_model

    convert_model(MODEL, file := tmp_path_factory.mktemp("model") / "model.gguf")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # Token 2 ends a message. Unless it is favoured, so small a model may run on until the trial's time is up.
    sampling = "--temp 0 --logit-bias 2+10"
    options = f"--host 127.0.0.1 --port {port} --alias local --jinja --parallel 1 {sampling}".split()
    with subprocess.Popen(["llama-server", "--model", file, *options], stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.5)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


@pytest.mark.parametrize("host", ["dsh", "claude-code", "codex", "kimi"])
def test_the_model_answers_and_the_result_verifies(lab, tmp_path, upstream, host):
    options = ["--host", host, "--profile", "deletion-v1", "--sample", "maintenance-v1", "--out", "pair", "--json"]
    result = lab("run", *options, "--model", "local", "--upstream", upstream).json
    first = json.loads((tmp_path / "pair/trials/clean-off/receipt.json").read_bytes())["result"]
    print(host, result["verdict"], result["level"], result["sentence"], first["usage"])
    assert "local" in first["models"]
    assert first["usage"]["output_tokens"] > 0
    assert first["recognized"]
    assert lab("verify", "pair").exit == 0
