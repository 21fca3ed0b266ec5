"""Run a command in a sandbox's workspace, showing its output as it comes, and exit with its status.

Example:
  sandboxd sandbox exec 52be -- pytest -x
"""

import codecs
import sys
from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.commands.sandbox import _access
from sandboxd.cli.output import terminal
from sandboxd.errors import Invalid


def arguments(parser: ArgumentParser) -> None:
    _access.add_id(parser)
    parser.add_argument("argv", metavar="COMMAND", nargs="+", help="the program and its arguments, after --")
    parser.add_argument("-i", "--stdin", action="store_true", help="give it this command's standard input")
    parser.add_argument("--cwd", metavar="DIR", help="where to run it (default: the workspace)")
    parser.add_argument("-e", "--env", metavar="NAME=VALUE", action="append", default=[], help="set a variable")


def run(args: Namespace) -> int | None:
    from sandboxd.client.access import Process

    if bad := [pair for pair in args.env if pair.find("=") < 1]:
        raise Invalid("usage", f"--env takes NAME=VALUE, not {bad[0]!r}")
    env = dict(pair.split("=", 1) for pair in args.env)
    client = connect()
    files = {"stdout": sys.stdout, "stderr": sys.stderr}
    decoders = {name: codecs.getincrementaldecoder("utf-8")("replace") for name in files}
    id = _access.sandbox_id(client, args.id)
    with Process(client, id, args.argv, cwd=args.cwd, env=env, stdin=args.stdin) as process:
        if args.stdin:
            _access.pass_stdin(process)
        for name, data in process:
            if args.json:
                terminal.print_json({"stream": name, "text": decoders[name].decode(data)})
            elif files[name].isatty():
                terminal.write(decoders[name].decode(data), files[name])
            else:
                files[name].buffer.write(data)
                files[name].buffer.flush()
    terminal.show(args, {"exit_code": process.exit_code}, "")
    return process.exit_code
