"""Add agent definitions or skills to the server, or replace those of the same name.

Example:
  sandboxd subagents add dba.md skills/sql
"""

from argparse import ArgumentParser, Namespace
from base64 import b64encode
from contextlib import suppress
from pathlib import Path

from sandboxd.cli import connect
from sandboxd.cli.options import settings
from sandboxd.cli.output import terminal
from sandboxd.errors import Invalid


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="an agent's Markdown file, or a skill's folder")
    settings.add_scope(parser)


def run(args: Namespace) -> None:
    files: dict[str, Path] = {}
    for path in map(Path, args.paths):
        if not path.is_dir():
            files[path.name] = path
        elif (path / "SKILL.md").is_file():
            inside = {file.relative_to(path).as_posix(): file for file in path.rglob("*") if file.is_file()}
            kept = (name for name in inside if "/." not in f"/{name}" and "__pycache__" not in name)
            files |= {f"skills/{path.resolve().name}/{name}": inside[name] for name in kept}
        else:
            raise Invalid("file", f"{path} has no SKILL.md; name an agent's file or one skill's folder")
    contents = {name: _content(file) for name, file in files.items()}
    body = {
        "files": {name: text for name, text in contents.items() if isinstance(text, str)},
        "binary_files": {name: b64encode(data).decode() for name, data in contents.items() if isinstance(data, bytes)},
    }
    saved = connect().request("POST", "/agents", query={"scope": args.scope}, body=body, repeatable=True)
    skills = sorted({f"skill {name.split('/')[1]}" for name in files if "/" in name})
    notes = [f"Note: {terminal.line(note)}" for note in saved["notes"]]
    terminal.show(args, saved, "\n".join([f"Saved {', '.join([*saved['agents'], *skills])}.", *notes]))


def _content(file: Path) -> str | bytes:
    """The file's text with its BOM and line ends, which the server keeps; or its bytes, for a skill's font or PDF."""
    data = file.read_bytes()
    with suppress(UnicodeError):
        if b"\0" not in data:
            return data.decode()
    if file.suffix.lower() == ".md":
        raise Invalid("file", f"{file} is not UTF-8 text; save it as UTF-8")
    return data
