"""Add an entry at the end of the pool.

Example:
  sandboxd pool add pi:openrouter/deepseek/deepseek-v4-pro
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.options import settings


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("entry", metavar="ENTRY", help="PROVIDER:MODEL, or PROVIDER for its default model")
    settings.add_scope(parser)


def run(args: Namespace) -> None:
    query, body = {"scope": args.scope}, {"entry": args.entry}
    settings.show_list(args, connect().request("POST", "/settings/pool/entries", query=query, body=body))
