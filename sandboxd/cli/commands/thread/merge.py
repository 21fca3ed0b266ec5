"""Merge threads' work into the files of this folder, one by one and three-way.

The result is left uncommitted. After a conflict or a failed check the folder is as it was before that thread, the
files are named, and the others are still merged; the exit status is then 1.

Example:
  sandboxd thread merge 7f3a 91bc --check "make test"
"""

import os
from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect, own_thread
from sandboxd.cli.output import terminal

_VERDICTS = {
    "merged": "merged",
    "unchanged": "nothing to merge",
    "conflict": "not merged, since these files conflict",
    "check_failed": "not merged, since the check failed with its changes to these files",
    "refused": "not merged",
}
_MOST_NAMED = 50


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("ids", metavar="ID", nargs="+", help="a thread's id, or the start of one")
    parser.add_argument(
        "--check", metavar="COMMAND", help="must exit 0 after each (default: the calling thread's check)"
    )


def run(args: Namespace) -> int:
    from sandboxd.client.merge import merge_all

    results = merge_all(connect(), args.ids, os.getcwd(), args.check, own_thread())
    lines = []
    for result in results:
        lines.append(f"{result.thread_id}: {_VERDICTS[result.status]}")
        lines += [f"  {terminal.line(path)}" for path in result.files[:_MOST_NAMED]]
        lines += [f"  and {len(result.files) - _MOST_NAMED} more"] * (len(result.files) > _MOST_NAMED)
        lines += [f"  {line}" for line in (result.detail or "").splitlines()]
    terminal.show(args, {"items": list(map(vars, results))}, "\n".join(lines))
    return int(any(result.status not in ("merged", "unchanged") for result in results))
