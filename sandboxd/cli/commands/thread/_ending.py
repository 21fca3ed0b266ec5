"""The report that `thread stop` and `thread archive` share."""

from argparse import Namespace

from sandboxd.cli import exits
from sandboxd.cli.output import terminal, transcript
from sandboxd.client import Thread


def report(args: Namespace, thread: Thread) -> int:
    """Shows the thread, and fails if any process may have outlived the stop."""
    terminal.show(args, thread.raw, transcript.heading(thread.raw))
    for left in thread.may_still_run or ():
        terminal.note(f"Processes of {left['thread_id']} may still run: {terminal.line(left['detail'])}")
    return exits.FAILED if thread.may_still_run else exits.OK
