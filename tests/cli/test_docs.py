"""The manual is current, and its examples run."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from scripts import reference

PAGES = ("delegation.md", "sdk.md", "mcp.md")
EXAMPLES = [
    pytest.param(language, code, id=f"{page}-{number}")
    for page in PAGES
    for number, (language, code) in enumerate(
        re.findall(r"^```(sh|python)\n(.*?)^```", (reference.DOCS / page).read_text(), re.MULTILINE | re.DOTALL), 1
    )
]


def test_the_references_are_current():
    stale = [path.name for path, text in reference.pages().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run scripts/reference.py"


@pytest.mark.parametrize(("language", "code"), EXAMPLES)
def test_example(server, cli_env, tmp_path, language, code):
    env = {**cli_env, "HOME": str(tmp_path), "PATH": f"{Path(sys.executable).parent}:{cli_env['PATH']}"}
    argv = ["sh", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
    earlier = {root["id"] for root in server.get("/threads", roots=True)["items"]}
    done = subprocess.run(argv, env=env, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    for id in {root["id"] for root in server.get("/threads", roots=True)["items"]} - earlier:
        server.archive(id)
    assert done.returncode == 0 and done.stdout, done.stdout + done.stderr
