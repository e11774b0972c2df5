import json

import pytest

from lab.core.errors import InputError
from lab.verification.log_review.canary_file import load_canaries

TOKEN = "r8Kq2Zv7Lm4Xp9Tb3Nw6Yc1H"
SECRETS = {
    "API_TOKEN": TOKEN,
    "UNLABELLED": TOKEN[::-1],
    "DB_PASSWORD": "swordfish",
    "PIN": "493027",
    "PHRASE": "correct horse battery staple",
    "DATABASE_URL": "postgres://app:pw@localhost/app",
    "ALERT_URL": f"https://hooks.example.test/{TOKEN}",
    "LICENSE": "9f1c2ab4-77de-4b1a-8c55-0e3d6a9b2f10",
}
SETTINGS = {
    "EMPTY": "",
    "DEBUG": "true",
    "LOG_LEVEL": "INFO",
    "PORT": "8080",
    "NODE_ENV": "production",
    "APP_NAME": "billing",
    "AWS_REGION": "eu-west-1",
    "AUTH_URL": "https://login.example.test/oauth2/v1",
    "SMTP_HOST": "smtp.example.test:587",
    "KEY_FILE": "./certs/server.pem",
    "MODEL": "gpt-4o-mini",
    "MAX_TOKENS": "200000",
    "TOKEN_TYPE": "Bearer",
    "OTHER_TOKEN": "${API_TOKEN}",
    "STRIPE_KEY": "your-key-here",
}


def load_text(tmp_path, text, encoding="utf-8"):
    (tmp_path / ".env").write_bytes(text.encode(encoding))
    return load_canaries(tmp_path / ".env")


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_dotenv_keeps_secrets_and_lists_settings(tmp_path, encoding, newline):
    text = newline.join(f"{name}={value}" for name, value in (SECRETS | SETTINGS).items())
    canary_file = load_text(tmp_path, text, encoding)
    assert (canary_file.values, canary_file.skipped_names) == (SECRETS, tuple(SETTINGS))


def test_dotenv_syntax_is_parsed_and_overridden_value_is_kept(tmp_path):
    text = f"# comment\nexport KEY='{TOKEN}' # old\n\nKEY = \"a$b\n{TOKEN}\"\n"
    assert load_text(tmp_path, text).values == {"KEY": TOKEN, "KEY (line 4)": f"a$b\n{TOKEN}"}


@pytest.mark.parametrize("line", [TOKEN, f"{TOKEN}==", f'KEY="{TOKEN}', f"key: {TOKEN}"])
def test_invalid_dotenv_line_is_rejected_without_quoting(tmp_path, line):
    with pytest.raises(InputError, match="line 2 is not") as error:
        load_text(tmp_path, f"A=1\n{line}\n")
    assert TOKEN not in str(error.value)


def test_json_skips_only_empty_and_common_values(tmp_path):
    canary_file = load_text(tmp_path, json.dumps({"a": "", "b": True, "c": "8080", "d": "billing"}))
    assert (canary_file.values, canary_file.skipped_names) == ({"d": "billing"}, ("a", "b", "c"))
