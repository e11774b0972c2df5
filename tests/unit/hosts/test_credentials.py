import pytest

from lab.hosts.credentials import is_credential, scrub_credentials

RANDOM_TEXT = "a1b2c3d4e5" * 3


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("BLOCK_SECRETS", "true"),
        ("SECRET_GUARD", "audit"),
        ("NO_SECRETS", "dry-run"),
        ("GUARD_ALLOWED_SECRETS", ".env"),
        ("GUARD_ALLOWED_SECRETS", "github"),
        ("GUARD_SECRET", ".env,config/*.pem"),
        ("SECRETS_ALLOWLIST", "ghp_.*"),
        ("BLOCKED_KEYWORDS", "password"),
        ("MAX_THINKING_TOKENS", "32000"),
        ("SECRET_PATTERNS_FILE", "/opt/patterns"),
        ("GUARD_KEY", "~/.config/guard/key"),
        ("GIT_AUTHOR_NAME", "Ann"),
        ("POLICY_URL", "https://policy.example.com/v1"),
        ("POLICY_SHA256", RANDOM_TEXT),
    ],
)
def test_is_credential_keeps_guard_option(name, value):
    assert not is_credential(name, value)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("API_KEY_PROD", "hushhush"),
        ("GITHUB_PAT", "plain"),
        ("PGPASSWORD", 123456),
        ("GUARD_PASSWORD", "p*ss.w0rd!"),
        ("SECRET_GUARD", RANDOM_TEXT),
        ("SERVICE", RANDOM_TEXT),
        ("AWS_SECRET_ACCESS_KEY", "/aB3dEf9hI/" * 4),
        ("DATABASE_URL", "postgres://ann:" + "hush@db/app"),
        ("CHAT_WEBHOOK", "https://chat.example.com/" + "services/hush"),
        ("CHAT_WEBHOOK_URL", "https://chat.example.com/" + "services/hush"),
    ],
)
def test_is_credential_detects_secret_by_name_or_value(name, value):
    assert is_credential(name, value)


@pytest.mark.parametrize(
    "command",
    [
        "grep -qE 'sk-ant-[A-Za-z0-9]{20}|ghp_[a-z]+|AKIA[0-9A-Z]{16}' && exit 2",
        "grep -q 'API_KEY=' || grep -qE 'https?://' || grep -q 'password: .*'",
        "python3 ~/hooks/secret-guard-2024-v2.py --token-file ~/t1 --keys rules2024.yaml",
        "Bash(curl http://127.0.0.1:18080/*)",
        "node /opt/task-0123456789abcdef0123/sk-lint-and-guard-hook.js",
    ],
)
def test_scrub_credentials_keeps_patterns_and_paths(command):
    assert scrub_credentials(command) == command
