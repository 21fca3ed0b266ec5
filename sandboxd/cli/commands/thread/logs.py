"""Print a thread's log: its text, tool calls, notices and turns.

Of a tool's output it shows the last lines. With --json, each event is one line.

Example:
  sandboxd thread logs 7f3a -f
"""

import json
from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.output import transcript


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a thread's id, or the start of one")
    parser.add_argument("-f", "--follow", action="store_true", help="go on until the thread is done")
    parser.add_argument("--after", type=int, default=0, metavar="SEQ", help="start after this event")
    parser.add_argument("--tail", type=int, metavar="N", help="start with the last N events")
    parser.add_argument("--thinking", action="store_true", help="show the model's reasoning too")
    parser.add_argument("--full", action="store_true", help="show all of each tool's output")


def run(args: Namespace) -> None:
    thread = connect().thread(args.id)
    after = args.after if args.tail is None else max(args.after, thread.last_seq - args.tail)
    printer = transcript.whole(thread.id, thinking=args.thinking, full=args.full)
    until_done = args.follow and thread.provider != "external"
    for batch in thread.event_batches(after=after, follow=args.follow, until_done=until_done):
        if args.json:
            print("\n".join(json.dumps(event.raw) for event in batch), flush=True)
        else:
            printer.print(batch)
    printer.end_line()
