"""Show what has changed in a thread's workspace since it began, uncommitted and new files included.

It also works after archiving. Into a pipe or a file it writes an exact patch, which `git apply` takes.

Example:
  sandboxd thread diff 7f3a
  sandboxd thread diff 7f3a --stat
"""

import sys
from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect, terminal


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a thread's id, or the start of one")
    parser.add_argument("--stat", action="store_true", help="only the files, with their counts of lines")


def run(args: Namespace) -> None:
    client = connect()
    if not (args.json or args.stat or sys.stdout.isatty()):
        with client.open("GET", "/threads/{}/patch", args.id) as patch:
            while chunk := patch.read(2**18):
                sys.stdout.buffer.write(chunk)
        return
    diff = client.get("/threads/{}/diff", args.id, stat=args.stat)
    text = diff["text"].removesuffix("\n")
    if args.stat:
        counts = (
            "binary" if file["added"] is None else f"+{file['added']} -{file['deleted']}" for file in diff["files"]
        )
        text = "\n".join(f"{count:>14}  {file['path']}" for count, file in zip(counts, diff["files"], strict=True))
    terminal.show(args, diff, text or "No changes.")
    if diff["truncated"]:
        terminal.note("The diff is cut here. Write it to a file to get all of it.")
    if diff["submodules"]:
        terminal.note(f"There are also changes inside {', '.join(diff['submodules'])}; `thread pull` brings them.")
