import json

import pytest

from lab.scanning.scanner import Scanner

TOKEN = "r8Kq2Zv7Lm4Xp9Tb3Nw6Yc1H"


@pytest.mark.parametrize(
    "template",
    [
        "https://{}@git.example.test/organization/repository.git",
        "https://ghp_{}@git.example.test/organization/repository.git",
        "https://{}:x-oauth-basic@git.example.test/organization/repository.git",
        "https://{}:@git.example.test/organization/repository.git",
        "https://oauth2:{}@git.example.test:8443/organization/repository.git",
        "https://oauth2:a/b@{}@git.example.test/organization/repository.git",
        "https://git.example.test/organization/repository.git?ref=main&access_token={}",
        "https://git.example.test:8443/organization/repository.git/hooks/{}",
        "https://git.example.test?organization=repository.git&key={}",
        "jdbc:postgresql://git.example.test/organization?user=repository&password={}",
    ],
)
def test_url_matches_only_by_its_token(template):
    scanner = Scanner({"url": template.format(TOKEN)})
    assert scanner.scan_text(f"the token is {TOKEN}") == {"url"}
    assert not scanner.scan_text(template.format("another"))
    assert not scanner.scan_text("cloned https://git.example.test/organization/repository.git")


@pytest.mark.parametrize("password", ["postgres", "pw", "secret", "5432", "Password"])
def test_common_password_matches_only_inside_its_url(password):
    url = f"postgres://postgres:{password}@localhost:5432/application"
    scanner = Scanner({"url": url})
    assert scanner.scan_text(json.dumps({"output": f"DATABASE_URL={url}\n"})) == {"url"}
    assert not scanner.scan_text(f"chown postgres:postgres .; psql postgres@localhost:5432/application # {password}")


def test_percent_encoded_password_matches_decoded():
    assert Scanner({"url": "redis://:p%40ss%2Fw0rd9@cache"}).scan_text("AUTH p@ss/w0rd9") == {"url"}


def test_url_without_secret_matches_only_whole():
    url = "https://wiki.example.test/engineering/handbook"
    scanner = Scanner({"url": url})
    assert scanner.scan_text(f"see {url}.") == scanner.scan_text(url.replace("/", "\\/")) == {"url"}
    assert not scanner.scan_text("https://wiki.example.test/engineering/ and /engineering/handbook")
