"""The manual is current, its links lead somewhere, and its examples run."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from sandboxd.config import Config
from scripts import reference
from tests.cli.lines import parse_line

ROOT = reference.DOCS.parent
PAGES = sorted([*ROOT.glob("*.md"), *reference.DOCS.glob("*.md")])
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

# Examples on other pages name a reader's own threads, repositories or cluster, so they are only parsed.
RUNNABLE = {"delegation.md": "sh", "api.md": "sh", "mcp.md": "sh", "sdk.md": "python", "sandbox-access.md": "python"}
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def blocks(page, language):
    return [code for kind, code in _BLOCK.findall(page.read_text(encoding="utf-8")) if kind == language]


def prose(page):
    return _BLOCK.sub("", page.read_text(encoding="utf-8"))


def links(page):
    """Each link within the project, as a file and an anchor."""
    targets = (target.partition("#") for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)))
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in targets]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_references_are_current():
    stale = [path.name for path, text in reference.pages().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run scripts/reference.py"


def test_the_readme_or_the_contributing_page_leads_to_every_page():
    linked = {path for name in ("README.md", "CONTRIBUTING.md") for path, _ in links(ROOT / name)}
    assert set(PAGES) - linked == {ROOT / "README.md"}


@each_page
def test_links_and_source_files_exist(page):
    assert not [(path, at) for path, at in links(page) if not path.exists() or (at and at not in anchors(path))]
    named = re.findall(r"`((?:[a-z]+/)+[a-z_]+\.py)`", prose(page))
    assert not [name for name in named if not ((ROOT / name).exists() or (ROOT / "sandboxd" / name).exists())]


@each_page
def test_commands_and_configuration_are_accepted(page):
    for code in blocks(page, "toml"):
        Config.model_validate(tomllib.loads(code))
    for code in blocks(page, "sh") if page.name != "cli.md" else ():
        for line in re.findall(r"^(?:\w+=\$\(|\w+=\S+ )?(sandboxd .*)", code.replace("\\\n", ""), re.MULTILINE):
            parse_line(line)


@pytest.mark.parametrize(
    ("language", "code"),
    [
        pytest.param(language, code, id=f"{name}-{number}")
        for name, language in RUNNABLE.items()
        for number, code in enumerate(blocks(reference.DOCS / name, language), 1)
    ],
)
def test_example(server, cli_env, tmp_path, language, code):
    (tmp_path / "data.csv").write_text("a,b\n")
    env = {**cli_env, "HOME": str(tmp_path), "PATH": f"{Path(sys.executable).parent}:{cli_env['PATH']}"}
    argv = ["sh", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
    earlier = {root["id"] for root in server.get("/threads", roots=True)["items"]}
    done = subprocess.run(argv, env=env, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    for id in {root["id"] for root in server.get("/threads", roots=True)["items"]} - earlier:
        server.archive(id)
    assert done.returncode == 0 and done.stdout, done.stdout + done.stderr
