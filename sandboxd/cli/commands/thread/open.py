"""Watch a thread and talk to it.

Under tmux it opens in a new window or pane, as `subagents placement` says; elsewhere in this terminal.
Each line typed is a message to the thread. Ctrl-D closes the view, and the thread goes on.

Example:
  sandboxd thread open 7f3a
"""

import os
import re
import shlex
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator

from sandboxd.cli import connect
from sandboxd.cli.output import terminal, transcript
from sandboxd.client import Client, Event, Thread
from sandboxd.client.waiting import merge
from sandboxd.errors import Problem, Unavailable

RECENT_EVENTS = 2000


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a thread's id, or the start of one")
    parser.add_argument("--here", action="store_true", help="use this terminal, also under tmux")


def run(args: Namespace) -> None:
    client = connect()
    thread = client.thread(args.id)
    if args.here or not os.environ.get("TMUX"):
        _converse(thread, as_json=args.json)
        return
    placement = client.get("/settings")["placement"]["value"]
    _open_in_tmux(client, thread, split=placement == "split")
    place = "pane" if placement == "split" else "window"
    terminal.show(args, {"id": thread.id, "placement": placement}, f"Opened {thread.id} in a new {place}.")


def _open_in_tmux(client: Client, thread: Thread, *, split: bool) -> None:
    name = re.sub(r"[^\w ]+", "-", thread.slug or thread.title)[:24]  # tmux would run a #(command) in a name.
    command = ["split-window", "-h"] if split else ["new-window", "-n", name]
    # The new process gets the tmux server's environment, not this one.
    command += ["-e", f"SANDBOXD_URL={client.url}", "-e", f"SANDBOXD_TOKEN={client.token or ''}"]
    command += [sys.executable, "-P", "-m", "sandboxd", "thread", "open", thread.id, "--here"]
    # On standard input the token stays out of the process list.
    done = subprocess.run(
        ["tmux", "source-file", "-"], input=shlex.join(command) + "\n", capture_output=True, text=True
    )
    if done.returncode:
        cause = (done.stderr or done.stdout).strip()
        raise Unavailable("tmux", f"tmux could not open it ({cause}); it needs tmux 3.1, or use --here")


def _converse(thread: Thread, *, as_json: bool) -> None:
    terminal.note(f"{transcript.heading(thread.raw)}. Type a line to send it; Ctrl-D closes.")
    printer = transcript.whole(thread.id)
    recent = thread.event_batches(after=max(0, thread.last_seq - RECENT_EVENTS))
    sources: list[Iterable[list[Event] | str]] = [recent, _typed_lines()]
    for item in merge(*sources):
        if item == "":
            break
        if isinstance(item, str):
            try:
                thread.tell(item)
            except Problem as problem:
                terminal.note(f"Not sent: {problem.message}")
        elif as_json:
            for event in item:
                terminal.print_json(event.raw)
        else:
            printer.print(item)
    printer.end_line()


def _typed_lines() -> Iterator[str]:
    """Each line that is not blank, then "" at the end of input."""
    # Not sys.stdin itself: Python aborts at exit if another thread is blocked in it.
    with open(os.dup(0), errors="replace") as typed:
        yield from filter(None, map(str.strip, typed))
    yield ""
