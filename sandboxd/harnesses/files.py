"""The files that adapters write for a harness."""

import base64
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from sandboxd.errors import Invalid
from sandboxd.harnesses.base import Spec


def write(path: Path, text: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", errors="replace")
    return path


def replace(folder: Path, names: Iterable[str], texts: Mapping[str, str]) -> None:
    """Remove these files and folders from `folder`, and then write `texts` at their relative paths."""
    for path in (folder / name for name in names):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)
    for relative, text in texts.items():
        write(folder / relative, text)


def write_skills(folder: Path, spec: Spec) -> Path:
    """Make `folder` hold exactly the skills of the thread's role."""
    shutil.rmtree(folder, ignore_errors=True)
    for name, texts in spec.skills.items():
        files = {relative: text.encode(errors="replace") for relative, text in texts.items()}
        files |= {relative: base64.b64decode(data) for relative, data in spec.binary_skill_files.get(name, {}).items()}
        for relative, content in files.items():
            path = folder / name / relative
            if not path.resolve().is_relative_to(folder.resolve()):
                raise Invalid("invalid_request", f"The skill {name!r} has a file outside its folder: {relative!r}.")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            path.chmod(0o755 if content.startswith((b"#!", b"\x7fELF")) else 0o644)
    return folder


def copy_lines(source: Path, target: Path) -> Path:
    """Copy a log that its harness may be writing, without a last line that is not yet whole."""
    data = source.read_bytes()
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(data[: data.rfind(b"\n") + 1])
    return target
