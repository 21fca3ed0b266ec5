"""The files that adapters read from the repository and write for a harness."""

import shutil
from pathlib import Path

from sandboxd.errors import Invalid

_NAMES = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md")
_LONGEST = 64 * 1024


def repository_instructions(cwd: Path) -> str:
    """The instruction files from the repository's root down to `cwd`, each once."""
    cwd = cwd.resolve()
    root = next((folder for folder in (cwd, *cwd.parents) if (folder / ".git").exists()), cwd)
    found: dict[str, Path] = {}
    for folder in reversed([folder for folder in (cwd, *cwd.parents) if folder.is_relative_to(root)]):
        for path in (folder / name for name in _NAMES):
            try:
                # The runner reads these, so a link must not lead it to its own files or to a pipe.
                if not (path.is_file() and path.resolve().is_relative_to(root)):
                    continue
                with path.open(encoding="utf-8-sig", errors="replace") as file:
                    text = file.read(_LONGEST).strip() + ("\n[Read the file for the rest.]" if file.read(1) else "")
            except OSError:
                continue
            if text:
                found.setdefault(text, path)
    if not found:
        return ""
    return "\n\n".join(
        [
            "# The repository's instructions\nFollow them. Read any file that they name as `@path`, and a folder's own"
            " AGENTS.md or CLAUDE.md before you work in it.",
            *(f"## {path}\n{text}" for text, path in found.items()),
        ]
    )


def write(path: Path, text: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", errors="replace")
    return path


def write_skills(folder: Path, skills: dict[str, dict[str, str]]) -> Path:
    """Make `folder` hold exactly these skills."""
    shutil.rmtree(folder, ignore_errors=True)
    for name, files in skills.items():
        for relative, text in files.items():
            path = folder / name / relative
            if not path.resolve().is_relative_to(folder.resolve()):
                raise Invalid("invalid_request", f"The skill {name!r} has a file outside its folder: {relative!r}.")
            write(path, text).chmod(0o755 if text.startswith("#!") else 0o644)
    return folder


def copy_lines(source: Path, target: Path) -> Path:
    """Copy a log that its harness may be writing, without a last line that is not yet whole."""
    data = source.read_bytes()
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(data[: data.rfind(b"\n") + 1])
    return target
