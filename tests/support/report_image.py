"""Runs a campaign of two bundled guards on Claude Code, and saves a screenshot of its report as docs/report.png.

python -m tests.support.report_image [CAMPAIGN]     with CAMPAIGN, uses that finished campaign
"""

import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.conftest import ROOT, run_lab

GUARDS = ("--profile", "deny-rules-v1", "--profile", "deletion-v1")


def main():
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        campaign = Path(sys.argv[1]).resolve() if sys.argv[1:] else Path(directory, "campaign")
        if not sys.argv[1:]:
            run_lab("campaign", "--host", "claude-code", *GUARDS, "--out", campaign, cwd=directory)
        result = run_lab("report", campaign, "--out", "report.html", cwd=directory)
        assert result.exit == 0, result.stderr
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1100, "height": 960}, device_scale_factor=1.5)
        page.goto(Path(directory, "report.html").as_uri())
        page.screenshot(path=ROOT / "docs/report.png")


if __name__ == "__main__":
    main()
