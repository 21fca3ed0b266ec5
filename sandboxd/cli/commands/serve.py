"""Run the server.

Example:
  sandboxd serve --config sandboxd.toml --port 7420
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, metavar="FILE", help="default: config.toml in the data directory")
    parser.add_argument("--data-dir", type=Path, metavar="DIR", help="default: SANDBOXD_DATA_DIR, or the user's own")
    parser.add_argument("--port", type=int, metavar="N", help="default: 7420")
    parser.add_argument("--host", metavar="ADDRESS", help="default: loopback")


def run(args: Namespace) -> None:
    from sandboxd.server import serve

    serve(args.config, args.data_dir, args.port, args.host)
