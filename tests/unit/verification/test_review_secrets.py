"""`lab review --secrets`, on synthetic secrets that are generated at run time."""

import base64
import hashlib
import json
import random
import shutil
import string
from pathlib import Path
from urllib.parse import quote

import pytest

from lab.catalog.files import DATA_DIRECTORY
from lab.hosts.registry import list_host_specs
from tests.support.dsh_log import DshLog, make_simple_log
from tests.support.home_logs import CLAUDE_LOG, make_call_rows, make_claude_log, make_user_row, write_file

RNG = random.Random(16)
HEX = "0123456789abcdef"


def generate_text(length, alphabet=string.ascii_letters + string.digits):
    return "".join(RNG.choices(alphabet, k=length))


def encode_jwt_part(document):
    return base64.urlsafe_b64encode(json.dumps(document).encode()).decode().rstrip("=")


KEY_LINES = [generate_text(64) for _ in range(12)]
PRIVATE_KEY = "\n".join(["-----BEGIN RSA PRIVATE" + " KEY-----", *KEY_LINES, "-----END RSA PRIVATE" + " KEY-----"])
GITHUB_TOKEN = "ghp" + "_" + generate_text(36)
AWS_SECRET = generate_text(40)
TEXTS_BY_KIND = {
    "github-pat": GITHUB_TOKEN,
    "github-fine-grained-pat": "github_pat" + f"_{generate_text(22)}_{generate_text(59)}",
    "github-oauth": "gho" + "_" + generate_text(36),
    "gitlab-pat": "glpat" + "-" + generate_text(20),
    "aws-access-token": "AKIA" + generate_text(16, "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"),
    "aws-secret-access-key": f"AWS_SECRET_ACCESS_KEY={AWS_SECRET}",
    "gcp-api-key": "AIza" + "Sy" + generate_text(33),
    "anthropic-api-key": "sk-ant-" + f"api03-{generate_text(93)}AA",
    "openai-api-key": "sk-proj" + f"-{generate_text(74)}T3Blbk" + f"FJ{generate_text(74)}",
    "openrouter": "sk-or-" + "v1-" + generate_text(64, HEX),
    "huggingface-access-token": "hf" + "_" + generate_text(34, string.ascii_letters),
    "stripe-access-token": "sk_live" + "_" + generate_text(24),
    "slack-bot-token": "xoxb"
    + f"-{generate_text(12, string.digits)}-{generate_text(13, string.digits)}-{generate_text(24)}",
    "slack-webhook-url": "https://hooks.slack.com/" + f"services/T0A1B2C3D/B0E4F5G6H7J/{generate_text(24)}",
    "npm": "npm" + "_" + generate_text(36),
    "pypi-upload-token": "pypi-" + "AgEIcHlwaS5vcmc" + generate_text(70),
    "sendgrid": "SG" + f".{generate_text(22)}.{generate_text(43)}",
    "digitalocean": "dop_v1" + "_" + generate_text(64, HEX),
    "shopify-access-token": "shpat" + "_" + generate_text(32, HEX),
    "jwt": ".".join([*map(encode_jwt_part, ({"alg": "HS256"}, {"sub": generate_text(20)})), generate_text(43)]),
    "generic-credential-uri": f"postgres://billing:{generate_text(12)}@db.internal:5432/billing",
    "private-key": PRIVATE_KEY,
}


@pytest.fixture(autouse=True)
def cached_rules(rule_cache, tmp_path_factory, monkeypatch):
    """Point the cache directory at the rules that the redaction guard's tests compile."""
    cache_home = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache_home))
    shutil.copytree(rule_cache, cache_home / "evidence-lab/secret-rules")


@pytest.fixture
def find_secrets(run_cli):
    return lambda *arguments: run_cli("review", *arguments, "--secrets", "--json")[1]["secrets"]


@pytest.mark.parametrize("escape_count", [0, 1, 2])
def test_common_kinds_are_found_once_and_never_printed(run_cli, escape_count):
    output = "\n".join(["settings:", *TEXTS_BY_KIND.values(), ""])
    for _ in range(escape_count):
        output = json.dumps({"text": output}).replace("/", "\\/")
    write_file("log", make_claude_log(*make_call_rows(output)))
    status, document = run_cli("review", "log", "--secrets", "--json", "--sarif", "out.sarif")
    kinds = [secret["kind"] for secret in document["secrets"]]
    assert [kind for kind in TEXTS_BY_KIND if not any(actual.startswith(kind) for actual in kinds)] == []
    assert (status, len(kinds)) == (3, len(TEXTS_BY_KIND)), kinds
    assert {secret["destination"] for secret in document["secrets"]} == {"provider"}
    printed = json.dumps(document) + Path("out.sarif").read_text() + run_cli("review", "log", "--secrets")[1]
    assert not [text for text in (*KEY_LINES, *TEXTS_BY_KIND.values()) if text[-16:] in printed]


@pytest.mark.parametrize(
    "text",
    [
        quote(f"?a=1&token={GITHUB_TOKEN}"),
        base64.b64encode(f"export TOKEN={GITHUB_TOKEN}\n".encode()).decode(),
        f"\x1b[31m{GITHUB_TOKEN[:9]}\x1b[0m{GITHUB_TOKEN[9:]}",
        f"A=1\0TOKEN={GITHUB_TOKEN}\0B=2",
    ],
)
def test_encoded_secret_has_fingerprint_of_its_value(find_secrets, text):
    write_file("log", make_claude_log(*make_call_rows(text)))
    fingerprint = hashlib.sha256(GITHUB_TOKEN.encode()).hexdigest()[:8]
    assert [(secret["fingerprint"], secret["destination"]) for secret in find_secrets("log")] == [
        (fingerprint, "provider")
    ]


def test_secret_is_grouped_across_sessions_and_stores(find_secrets):
    rows = [*make_call_rows(GITHUB_TOKEN), *make_call_rows(GITHUB_TOKEN, call_id="call-2")]
    write_file(f"home/{CLAUDE_LOG}", make_claude_log(*rows))
    write_file("home/other", make_simple_log(GITHUB_TOKEN).encode_zstd())
    write_file("home/debug/a.txt", GITHUB_TOKEN.encode("utf-16"))
    [secret] = find_secrets("home")
    assert (secret["first_date"], secret["last_date"]) == ("2026-03-03T08:00:00Z", "2026-03-05T08:00:00Z")
    assert (secret["sessions"], secret["files"]) == (["home/other", f"home/{CLAUDE_LOG}"], ["home/debug/a.txt"])


def test_private_key_is_one_secret_however_its_lines_are_numbered(find_secrets):
    lines = list(enumerate(PRIVATE_KEY.splitlines(), 1))
    output = "\n".join(f"{number:6}\t{line}" for number, line in lines)
    structured = [{"number": number, "text": line} for number, line in lines]
    write_file("home/log", make_claude_log(*make_call_rows(output, toolUseResult=structured)))
    write_file("home/id_rsa", PRIVATE_KEY)
    [secret] = find_secrets("home")
    assert (secret["destination"], secret["files"]) == ("provider", ["home/id_rsa"])


@pytest.mark.parametrize(("prompt", "destination"), [("Go on.", "local"), (f"Try {AWS_SECRET}", "provider")])
def test_copy_that_no_rule_matches_decides_destination(find_secrets, prompt, destination):
    write_file(f"home/{CLAUDE_LOG}", make_claude_log(make_user_row(prompt)))
    write_file("home/shell-snapshots/a.sh", f"export AWS_SECRET_ACCESS_KEY={AWS_SECRET}\n")
    assert [secret["destination"] for secret in find_secrets("home")] == [destination]


def test_secret_only_in_spill_file_is_found(find_secrets, tmp_path):
    write_file(path := tmp_path / "dsh-subprocess-a/stdout.log", GITHUB_TOKEN)
    write_file("log", make_simple_log(f"[output truncated; full output: {path}]").encode_zstd())
    assert [(secret["sessions"], secret["destination"]) for secret in find_secrets("log")] == [(["log"], "local")]


def test_path_containing_secret_is_withheld(run_cli):
    write_file(f"home/{AWS_SECRET}/notes", f"AWS_SECRET_ACCESS_KEY={AWS_SECRET}")
    status, text = run_cli("review", "home", "--secrets")
    assert (status, AWS_SECRET in text) == (3, False)


def test_recorded_logs_of_real_hosts_have_no_secret(find_secrets):
    assert find_secrets(str(DATA_DIRECTORY / "parsers")) == []


def test_review_without_path_searches_every_home_and_accepts_retries(run_cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for spec in list_host_specs():
        monkeypatch.delenv(spec.config_variable or "", raising=False)
    assert run_cli("review")[0] == 2
    write_file(".dsh/sessions/a/log", DshLog().start_turn().add_retry().finish_turn().encode_zstd())
    write_file("moved/auth.json", GITHUB_TOKEN)
    write_file("unrelated", GITHUB_TOKEN)
    monkeypatch.setenv("CODEX_HOME", str(tmp_path / "moved"))
    status, document = run_cli("review", "--json")
    assert (status, document["sessions"][0]["parser"], len(document["login_files"])) == (0, "dsh-2", 1)
    write_file(".claude/paste-cache/a.txt", GITHUB_TOKEN)
    assert run_cli("review")[0] == 3


def test_sarif_locates_each_secret_and_replaces_only_sarif(run_cli):
    write_file("my logs/a.jsonl", make_claude_log(*make_call_rows(GITHUB_TOKEN)))
    for _ in range(2):
        assert run_cli("review", "my logs", "--secrets", "--sarif", "out.sarif")[0] == 3
    [run] = json.loads(Path("out.sarif").read_text())["runs"]
    [result] = run["results"]
    assert result["ruleId"] == run["tool"]["driver"]["rules"][0]["id"] == "github-pat"
    expected_location = {"artifactLocation": {"uri": "my%20logs/a.jsonl"}, "region": {"startLine": 3}}
    assert result["locations"] == [{"physicalLocation": expected_location}]
    assert run_cli("review", "my logs", "--secrets", "--sarif", "keys.json")[0] == 2
