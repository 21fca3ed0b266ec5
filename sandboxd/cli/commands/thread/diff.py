"""Show what has changed in a thread's workspace since it began, uncommitted and new files included.

It also works after archiving. Into a pipe or a file it writes an exact patch, which `git apply` takes.
Whatever else a pull request would publish is listed on standard error.

Example:
  sandboxd thread diff 7f3a
  sandboxd thread diff 7f3a --stat
  sandboxd thread diff 7f3a --turn 3
"""

import sys
from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.output import terminal
from sandboxd.cli.output.answers import ChangedFile


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a thread's id, or the start of one")
    parser.add_argument("--stat", action="store_true", help="only the files, with their counts of lines")
    part = parser.add_mutually_exclusive_group()
    part.add_argument("--turn", type=int, metavar="N", help="show only what this turn changed")
    for name, text in (
        ("carried", "the work that it began with"),
        ("commits", "each commit that a push would publish"),
    ):
        part.add_argument(f"--{name}", dest="part", action="store_const", const=name, help=f"show {text}")


def run(args: Namespace) -> None:
    client, piped = connect(), not (args.json or args.stat or sys.stdout.isatty())
    diff = client.get("/threads/{}/diff", args.id, stat=args.stat or piped, part=args.part, turn=args.turn)
    carried = diff.get("carried") or {"commits": [], "files": [], "uncommitted": []}
    if piped:
        with client.open("GET", "/threads/{}/patch", args.id, query={"part": args.part, "turn": args.turn}) as patch:
            while chunk := patch.read(2**18):
                sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()
    else:
        files = carried["files"] if args.part == "carried" else diff["files"]
        text = "\n".join(map(_counted, files)) if args.stat else diff["text"].removesuffix("\n")
        terminal.show(args, diff, text or "No changes.")
    if diff["truncated"]:
        terminal.note("The diff is cut here. Write it to a file to get all of it.")
    if diff.get("beside"):
        terminal.note(f"{', '.join(diff['beside'])} worked in the folder meanwhile, so some edits may be theirs.")
    if diff["submodules"]:
        terminal.note(f"There are also changes inside {', '.join(diff['submodules'])}; `thread pull` brings them.")
    if not args.json:
        commits = [f"commit {commit['id'][:12]}  {commit['subject']}" for commit in carried["commits"]]
        files = [*commits, *map(_counted, carried["files"])]
        _list("A pull request would also publish this carried work; --carried shows it:", files)
        _list("These were uncommitted when carried, so `thread pr` needs a yes:", carried["uncommitted"])
        _list("Its commits also hold earlier versions of these; --commits shows them:", diff.get("superseded", []))


def _counted(file: ChangedFile) -> str:
    count = "binary" if file["added"] is None else f"+{file['added']} -{file['deleted']}"
    return f"{count:>14}  {terminal.line(file['path'])}"


def _list(heading: str, items: list[str]) -> None:
    if items:
        terminal.note("\n".join([heading, *(f"  {terminal.line(item)}" for item in items)]))
