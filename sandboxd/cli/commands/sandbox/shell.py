"""Open an interactive shell in a sandbox's workspace.

Example:
  sandboxd sandbox shell 52be
"""

import os
import sys
from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.commands.sandbox import _access
from sandboxd.cli.output import terminal
from sandboxd.errors import Invalid

BEST_SHELL = ["sh", "-c", "command -v bash >/dev/null && exec bash; exec sh"]


def arguments(parser: ArgumentParser) -> None:
    _access.add_id(parser)
    parser.add_argument("argv", metavar="COMMAND", nargs="*", help="a program to run instead of the shell, after --")


def run(args: Namespace) -> int | None:
    import signal
    import termios
    import threading
    import tty

    from sandboxd.client.access import Process

    if not sys.stdin.isatty():
        raise Invalid("usage", "a shell needs a terminal; to pipe input, use `sandboxd sandbox exec -i`")
    client = connect()
    id = _access.sandbox_id(client, args.id)
    # The sandbox may not know this terminal's own name, and nearly every terminal speaks this one.
    env = {"TERM": "dumb" if os.environ.get("TERM") == "dumb" else "xterm-256color"}
    modes = termios.tcgetattr(0)
    with Process(client, id, args.argv or BEST_SHELL, env=env, tty=termios.tcgetwinsize(0)) as process:

        def resize(*_: object) -> None:  # a handler must not wait for a lock that the code it interrupted holds
            threading.Thread(target=lambda: process.resize(*termios.tcgetwinsize(0)), daemon=True).start()

        signal.signal(signal.SIGWINCH, resize)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            tty.setraw(0, termios.TCSANOW)
            _access.pass_stdin(process)
            for _, data in process:
                sys.stdout.buffer.write(data)
                sys.stdout.buffer.flush()
        finally:
            termios.tcsetattr(0, termios.TCSADRAIN, modes)
    terminal.show(args, {"exit_code": process.exit_code}, "")
    return process.exit_code
