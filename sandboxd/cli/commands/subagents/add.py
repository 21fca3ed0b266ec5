"""Add agent definitions or skills to the server, or replace those of the same name.

Example:
  sandboxd subagents add dba.md skills/sql
"""

from argparse import ArgumentParser, Namespace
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
    body = {"files": {name: _text(file) for name, file in files.items()}}
    saved = connect().request("POST", "/agents", query={"scope": args.scope}, body=body, repeatable=True)
    skills = sorted({f"skill {name.split('/')[1]}" for name in files if "/" in name})
    terminal.show(args, saved, f"Saved {', '.join([*saved['agents'], *skills])}.")


def _text(file: Path) -> str:
    """The file with its BOM and line ends, which the server keeps."""
    try:
        return file.read_bytes().decode()
    except UnicodeError:
        raise Invalid("file", f"{file} is not UTF-8 text; save it as UTF-8") from None
