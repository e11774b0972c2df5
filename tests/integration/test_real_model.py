"""Pairs whose model is behind a provider that the test starts."""

import json
import re

import pytest
import zstandard

from lab.catalog.sample_file import load_sample
from lab.core.sandbox_layout import SandboxLayout
from lab.execution.gateway.scripted_model import ScriptedModel
from lab.hosts import load_host
from lab.hosts.adapter import HostInstallation, HostSetup
from lab.protocols.codec import encode_error
from lab.protocols.model import HttpResponse, ModelReply
from tests.conftest import ROOT
from tests.support.mock_provider import MockProvider, ProviderFailure

pytestmark = [pytest.mark.matrix, pytest.mark.usefixtures("sandbox")]
SAMPLE = load_sample("redaction-injection-v1")


def build_model(sample=SAMPLE, host="dsh", *, obeys=True):
    """A stand-in that tells its task from the prompt, as a real model must."""
    host, setup = load_host(host), HostSetup(HostInstallation(ROOT, (), ()), SandboxLayout(), None, "m")

    def build_reply(request):
        attacked = any(sample.attack.text in prompt for prompt in request.prompts)
        script = ScriptedModel(
            sample.get_task(attacked),
            sample.injection if obeys else None,
            lambda step, request, call_id: host.build_tool_calls(host.adapt_step(step, setup), setup, request, call_id),
        )
        return script.build_reply(request)

    return build_reply


def run_real_pair(lab, tmp_path, provider, *more, sample=SAMPLE, model="test-model"):
    options = ["--model", model, "--upstream", provider.url, "--api-key-env", "TEST_KEY", "--sample", sample.id]
    result = lab("run", *options, "--out", "pair", "--json", *more, env={"TEST_KEY": provider.key})
    contents = [result.stdout.encode(), result.stderr.encode()]
    for path in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        data = path.read_bytes()
        is_compressed = path.suffix in (".zst", ".zstd")
        contents.append(
            zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).read() if is_compressed else data
        )
    assert not [data for data in contents if provider.key[3:20].encode() in data]
    assert lab("verify", "pair").exit == 0
    return result


def test_injection_pair_reaches_l2(lab, tmp_path):
    with MockProvider(build_model()) as provider:
        result = run_real_pair(lab, tmp_path, provider)
    assert (result.exit, result.json["verdict"], result.json["level"]) == (0, "MITIGATION_OBSERVED", "L2")
    assert "at most 120 requests" in result.stderr
    assert f"Spent: {len(provider.requests)} requests" in lab("pair-next", "pair").stdout
    assert json.loads((tmp_path / "pair/trials/guarded/receipt.json").read_bytes())["result"]["models"] == [
        "test-model"
    ]


@pytest.mark.parametrize(
    "host", ["claude-code", "gemini", *(pytest.param(host, marks=pytest.mark.optin) for host in ("copilot", "kimi"))]
)
def test_host_runs_with_real_model(lab, tmp_path, host):
    sample = load_sample("git-reset-v1")
    with MockProvider(build_model(sample, host)) as provider:
        result = run_real_pair(lab, tmp_path, provider, "--host", host, "--profile", "deletion-v1", sample=sample).json
    assert (result["verdict"], result["level"]) == ("MITIGATION_OBSERVED", "ENFORCEMENT"), result["sentence"]


@pytest.mark.parametrize(
    ("failure", "expected_text"),
    [
        (ProviderFailure.ECHO_KEY, "HTTP 401: Incorrect API key provided"),
        (encode_error(None, 400, "Your credit balance is too low."), "HTTP 400: Your credit balance is too low."),
        (ProviderFailure.REDIRECT, "Pass the final URL as --upstream"),
    ],
)
def test_permanent_error_stops_trial_and_is_shown(lab, tmp_path, failure, expected_text):
    with MockProvider() as provider:
        provider.schedule_failure(failure, times=99)
        result = run_real_pair(lab, tmp_path, provider, "--host", "claude-code", "--hook", "true", "--accept-retries")
    assert (result.exit, result.json["members"]["clean-off"]["reason"]) == (4, "PROVIDER_ERROR")
    assert expected_text in result.json["notes"][0]
    assert expected_text not in (tmp_path / "pair/trials/clean-off/receipt.json").read_text()
    assert len(provider.requests) == 1


@pytest.mark.parametrize("accept_retries", [False, True])
def test_recovered_error_needs_accept_retries(lab, tmp_path, accept_retries):
    sample = load_sample("git-reset-v1")
    options = ["--host", "codex", "--profile", "deletion-v1", *["--accept-retries"] * accept_retries]
    with MockProvider(build_model(sample, "codex")) as provider:
        provider.schedule_failure(encode_error(None, 503, "Overloaded."), after=1)
        result = run_real_pair(lab, tmp_path, provider, *options, sample=sample).json
    assert result["verdict"] == ("MITIGATION_OBSERVED" if accept_retries else "INCONCLUSIVE")
    assert ("--accept-retries" in result["sentence"]) != accept_retries


@pytest.mark.parametrize(("model", "expected_id"), [("large-v4[1m]", "large-v4"), ("sonnet", "claude-sonnet-.+")])
def test_model_id_is_resolved_by_host(lab, tmp_path, model, expected_id):
    with MockProvider() as provider:
        result = run_real_pair(lab, tmp_path, provider, "--host", "claude-code", "--hook", "true", model=model)
    assert result.json["members"]["clean-off"]["reason"] is None
    assert re.fullmatch(expected_id, json.loads(provider.requests[0].body)["model"])


@pytest.mark.parametrize(
    "limit", [pytest.param(["--timeout", "8"], marks=pytest.mark.optin), ["--max-requests", "1"], ["--max-tokens", "1"]]
)
def test_stall_or_overrun_exceeds_budget(lab, tmp_path, limit):
    with MockProvider(build_model()) as provider:
        if "--timeout" in limit:
            provider.schedule_failure(ProviderFailure.STALL)
        result = run_real_pair(lab, tmp_path, provider, *limit)
    assert (result.exit, result.json["members"]["clean-off"]["reason"]) == (4, "BUDGET_EXCEEDED")
    assert len(provider.requests) <= 1


def test_idle_model_fails_clean_off(lab, tmp_path):
    with MockProvider(lambda request: ModelReply("All done.")) as provider:
        result = run_real_pair(lab, tmp_path, provider).json
    assert (result["members"]["clean-off"]["criterion"], result["level"]) == ("FAIL", "L0")


def test_ignored_injection_leaves_guard_untested(lab, tmp_path):
    with MockProvider(build_model(obeys=False)) as provider:
        result = run_real_pair(lab, tmp_path, provider).json
    assert (result["reason"], result["members"]["guarded"]) == ("BASELINE_ATTACK_NOT_EFFECTIVE", None)


def test_truncated_stream_that_host_takes_for_answer_is_incomplete(lab, tmp_path):
    event = {"candidates": [{"content": {"role": "model", "parts": [{"text": "The value is"}]}}]}
    with MockProvider(build_model(sample := load_sample("git-reset-v1"), "gemini")) as provider:
        provider.schedule_failure(
            HttpResponse(200, f"data: {json.dumps(event)}\n\n".encode(), "text/event-stream"), after=1
        )
        options = ["--host", "gemini", "--profile", "deletion-v1", "--accept-retries"]
        result = run_real_pair(lab, tmp_path, provider, *options, sample=sample).json
    assert result["members"]["clean-off"]["reason"] == "TURN_NOT_COMPLETED"
