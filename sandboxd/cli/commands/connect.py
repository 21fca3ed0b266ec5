"""Set up your own Claude Code, Codex or Pi to delegate to sandboxes.

It adds the MCP server, and hooks that bring notices. It shows each change first, keeps the rest of the
configuration, and writes no token into it.

Example:
  sandboxd connect claude
  sandboxd connect codex --dry-run
"""

import os
import sys
from argparse import ArgumentParser, Namespace

from sandboxd.cli.options import inputs
from sandboxd.cli.output import terminal

_NEXT = {
    "claude": "Start Claude Code in a checkout and ask it to delegate.",
    "codex": "Start Codex in a checkout, trust the three new hooks with /hooks, and ask it to delegate.",
    "pi": "Start Pi in a checkout and ask it to delegate.",
}


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("harness", choices=list(_NEXT))
    parser.add_argument("--remove", action="store_true", help="undo it")
    parser.add_argument("--dry-run", action="store_true", help="only show the changes")
    parser.add_argument("--yes", action="store_true", help="do not ask first")


def run(args: Namespace) -> None:
    import difflib

    from sandboxd.cli.local import files, harness_config

    diffs = {}
    for change in harness_config.changes(args.harness, connect=not args.remove):
        # No context lines: they could hold the person's keys.
        _, _, *lines = difflib.unified_diff(change.before.split("\n"), change.after.split("\n"), n=0, lineterm="")
        diffs[str(change.path)] = "\n".join(line for line in lines if not line.startswith("@@"))
        terminal.say(f"{change.path}\n{diffs[str(change.path)]}\n\n", sys.stderr if args.json else None)
    applied = bool(diffs) and not args.dry_run
    if applied:
        inputs.confirm("Make these changes?", yes=args.yes)
        # Planned again, since a running harness may have written its files while the person read.
        for change in harness_config.changes(args.harness, connect=not args.remove):
            if change.after or change.path.is_symlink():
                files.replace(change.path, change.content() or b"{}" * (change.path.suffix == ".json"))
            else:
                change.path.unlink()
    done = "Disconnected." if args.remove else f"Connected. {_NEXT[args.harness]}"
    outcome = done if applied else "Nothing was changed." if diffs else "There is nothing to change."
    terminal.show(args, {"changes": diffs, "applied": applied}, outcome)
    if not args.remove and (os.environ.get("SANDBOXD_URL") or os.environ.get("SANDBOXD_TOKEN")):
        terminal.note("The harness needs this shell's SANDBOXD_URL and SANDBOXD_TOKEN too, or run `sandboxd login`.")
