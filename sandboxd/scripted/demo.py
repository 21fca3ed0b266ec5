"""The demo's tree: a Claude Code lead has Codex write a function and Pi document it.

It runs against any server whose upstreams are a `ScriptedModel(play)`, in a project made by `make_repository`.
"""

import os
import subprocess
from pathlib import Path

from sandboxd.scripted.conversation import Request
from sandboxd.scripted.steps import Run, Say, Step, Write

PROMPT = "Make the tests pass and document the result. Give the code to Codex and the docs to Pi."
FILES = {
    "README.md": "# slugs\n",
    "AGENTS.md": "Run the tests with `python3 -m unittest`.\n",
    ".gitignore": "__pycache__/\n",
    "test_slugs.py": """import unittest

from slugs import slugify


class Slugify(unittest.TestCase):
    def test_words(self):
        self.assertEqual(slugify("Hello, World!"), "hello-world")
""",
}

_CODE_TASK = "Write slugify in slugs.py so that test_slugs.py passes."
_DOCS_TASK = "Describe slugify in USAGE.md."
_CODE_REPORT = "I added slugify to slugs.py."
_DOCS_REPORT = "I wrote USAGE.md, with an example."
_CODE = 'import re\n\n\ndef slugify(text):\n    return "-".join(re.findall(r"[a-z0-9]+", text.lower()))\n'
_DOCS = '# Usage\n\n`slugify("Hello, World!")` gives `hello-world`.\n'
_CHILDREN = {
    _CODE_TASK: (Write("slugs.py", _CODE), Say(_CODE_REPORT)),
    _DOCS_TASK: (Write("USAGE.md", _DOCS), Say(_DOCS_REPORT)),
}
_SPAWN = (
    f"sandboxd thread spawn --provider codex --title code --prompt '{_CODE_TASK}' &&\n"
    f"sandboxd thread spawn --provider pi --title docs --prompt '{_DOCS_TASK}'"
)
_CHECK = "python3 -m unittest 2>&1 && git status --short"
_CHANGES = "?? USAGE.md\n?? slugs.py"
SUMMARY = "Codex wrote slugs.py and Pi wrote USAGE.md. I ran the tests, and they pass."


def make_repository(folder: Path) -> str:
    """Commit `FILES` to a new repository, and return its URL."""
    folder.mkdir(parents=True)
    for name, text in FILES.items():
        (folder / name).write_text(text)
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    git = ["git", "-c", "user.name=sandboxd demo", "-c", "user.email=demo@example.test"]
    for arguments in (["init", "-q", "-b", "main"], ["add", "."], ["commit", "-q", "-m", "Add a failing test"]):
        subprocess.run([*git, *arguments], cwd=folder, env=env, check=True)
    return folder.as_uri()


def play(request: Request) -> Step | None:
    """The model's part in all three threads. The lead goes by what it is told, as a real one would."""
    replies = sum(message.role == "assistant" for message in request.messages)
    if PROMPT not in request.text:
        return next((steps[min(replies, 1)] for task, steps in _CHILDREN.items() if task in request.text), None)
    if not replies:
        return Run(_SPAWN)
    results = [message.text for message in request.messages if message.role == "tool"]
    if len(results) > 1:
        return Say(SUMMARY if _CHANGES in results[-1] else f"The check failed:\n{results[-1]}")
    if _CODE_REPORT in request.text and _DOCS_REPORT in request.text:
        return Run(_CHECK)
    return Say("I have started Codex and Pi." if replies == 1 else "One has finished; I will wait for the other.")
