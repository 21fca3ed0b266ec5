"""List a thread's attachments and the images that its tools returned, or save one.

Example:
  sandboxd thread attachments 7f3a
  sandboxd thread attachments 7f3a image-42.png --output shot.png
"""

import os
import sys
from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.output import terminal
from sandboxd.errors import Conflict, Invalid, NotFound


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a thread's id, or the start of one")
    parser.add_argument("file", nargs="?", metavar="FILE", help="the one to save: its id, or the latest of this name")
    parser.add_argument(
        "-o", "--output", metavar="PATH", help="where to save it; - is standard output (default: its name, if free)"
    )


def run(args: Namespace) -> None:
    thread = connect().thread(args.id)
    listed = thread.attachments()
    if args.file is None:
        if args.output:
            raise Invalid("usage", "name the attachment to save")
        lines = [f"{each['id']}  {each['size']:>10,}  {terminal.line(each['name'])}" for each in listed]
        terminal.show(args, listed, "\n".join(lines) or f"{thread.id} has no attachments.")
        return
    found = next((each for each in reversed(listed) if args.file in (each["id"], each["name"])), None)
    if found is None:
        raise NotFound("unknown_attachment", f"{thread.id} has no attachment {args.file}; leave it out to list them")
    content = thread.attachment(found["id"])
    if args.output == "-":
        if sys.stdout.isatty():
            raise Invalid("usage", "a file's bytes could act on your terminal; redirect the output")
        sys.stdout.buffer.write(content)
        return
    # An agent may have chosen the name, so by default nothing is replaced and no hidden file is made.
    path = args.output or os.path.basename(found["name"]).lstrip(".") or found["id"]
    try:
        with open(path, "wb" if args.output else "xb") as file:
            file.write(content)
    except FileExistsError:
        raise Conflict("file", f"{path} exists; say where to save it with --output") from None
    except OSError as error:
        raise Invalid("file", f"cannot write {path}: {error.strerror}") from error
    terminal.show(args, {**found, "path": path}, f"Saved {terminal.line(path)}.")
