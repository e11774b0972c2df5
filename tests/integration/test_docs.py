"""The manual's links, names, commands and examples."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from lab.core import enums
from tests.conftest import ROOT, build_lab_env
from tests.support.stored_pair import STORED

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
HOOK = """import json, sys
if ".env" in json.dumps(json.load(sys.stdin)["tool_input"]):
    print("Off limits.", file=sys.stderr)
    sys.exit(2)
"""
# The files that the examples take a reader to have.
FILES = {
    "hooks/guard.py": HOOK,
    "hooks/redact.js": "process.stdin.resume();\n",
    "hooks/patterns.yaml": "- .env\n",
    "guard.mjs": "export const name = 'guard';\nexport function apply() {}\n",
    ".claude/settings.json": json.dumps({"permissions": {"deny": ["Read(./.env)"]}}),
    ".codex/rules/default.rules": 'prefix_rule(pattern=["git", "reset"], decision="forbidden")\n',
    "keys.json": json.dumps({"key": "a value that no log contains"}),
}


def extract_code_blocks(page, language):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [text for name, text in blocks if re.fullmatch(language, name)]


def extract_commands(page):
    lines = "".join(extract_code_blocks(page, "|sh|console")).replace("\\\n", "").splitlines()
    lines = [line.removeprefix("$ ") for line in lines]
    return [line for line in lines if line.startswith("lab ") and "--api-key-env" not in line]


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_has_a_target(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"


def test_every_enum_value_is_documented():
    text = (ROOT / "docs/verdicts.md").read_text()
    kinds = (enums.Member, enums.Channel, enums.Outcome, enums.State, enums.Level, enums.Verdict, enums.Reason)
    assert not [name for kind in kinds for name in kind if f"`{name}`" not in text]


@pytest.mark.matrix
@pytest.mark.parametrize("page", [page for page in PAGES if extract_commands(page)], ids=lambda page: page.name)
def test_commands_exit_with_documented_status(page, tmp_path, sandbox):
    from lab.core.home import get_cache_directory

    home = tmp_path / "home"
    for name, text in FILES.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    shutil.copytree(STORED / "trials/guarded/capture/session", home / ".dsh/sessions/project")
    env = build_lab_env(HOME=home, XDG_CACHE_HOME=get_cache_directory().parent)
    for command in extract_commands(page):
        script = f'lab() {{ "{sys.executable}" -m lab "$@"; }}\n{command}'
        result = subprocess.run(["bash", "-c", script], cwd=home, env=env, capture_output=True, text=True, check=False)
        comment = re.search(r"#.*exit status (\d+)", command)
        assert result.returncode == (int(comment[1]) if comment else 0), (command, result.stdout, result.stderr)


@pytest.mark.matrix
def test_python_examples_run(tmp_path, sandbox):
    test, program = extract_code_blocks(ROOT / "docs/ci.md", "python")
    (tmp_path / "test_guard.py").write_text(test)
    env = build_lab_env(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    subprocess.run([sys.executable, "-m", "pytest", "-p", "lab.pytest_plugin"], cwd=tmp_path, env=env, check=True)
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=env, check=True)


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_workflow_passes_actionlint():
    (workflow,) = extract_code_blocks(ROOT / "docs/ci.md", "yaml")
    result = subprocess.run(["actionlint", "-"], input=workflow, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout) == (0, "")
