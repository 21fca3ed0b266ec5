"""Show the pool in order, with the scope that it comes from.

Example:
  sandboxd pool show
"""

from argparse import Namespace

from sandboxd.cli import connect
from sandboxd.cli.options import settings


def run(args: Namespace) -> None:
    settings.show_list(args, connect().get("/settings")["pool"])
