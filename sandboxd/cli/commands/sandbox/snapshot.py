"""What the server runs inside a sandbox to survey, save or restore its work. People use `thread pull`.

Example:
  sandboxd sandbox snapshot pack
"""

import json
import os
import sys
from argparse import ArgumentParser, Namespace

from sandboxd.errors import Invalid


def arguments(parser: ArgumentParser) -> None:
    actions = ["describe", "standing", "pack", "commit", "carry", "restore", "unpack", "rewind", "lacking"]
    actions += ["before-setup", "after-setup"]
    parser.add_argument("action", choices=actions)


def run(args: Namespace) -> None:
    from sandboxd.checkouts import checkout, setup_files
    from sandboxd.checkouts.snapshot import Base, applying, packing

    if "SANDBOXD_GATEWAY_URL" not in os.environ:
        raise Invalid("usage", "only the server runs this, inside a sandbox; see `sandboxd thread pull --help`")
    if args.action in ("carry", "restore", "unpack"):
        applying.apply(os.getcwd(), sys.stdin.buffer, carry=args.action == "carry", offline=args.action == "unpack")
        return
    if args.action == "rewind":
        from sandboxd.checkouts.checkpoints.rewinding import rewind

        return rewind(os.getcwd(), sys.stdin.buffer)
    given = json.load(sys.stdin)
    if args.action == "lacking":
        print(json.dumps(list(map(vars, applying.lacking(os.getcwd(), [Base(**base) for base in given["bases"]])))))
        return
    here = None if args.action == "pack" and not given.pop("enclosing") else checkout.find()
    if args.action == "pack":
        packing.pack(here.root if here else os.getcwd(), sys.stdout.buffer, **given)
    elif args.action == "commit":
        packing.commit_all(os.getcwd(), **given)
    elif args.action == "describe":
        print(json.dumps(here and {"remotes": here.remotes, "branch": here.branch, "identity": here.identity}))
    elif args.action in ("before-setup", "after-setup"):
        if here:
            (setup_files.note_before if args.action == "before-setup" else setup_files.note_after)(here.git)
    else:
        print(json.dumps(here and vars(here.standing(**given))))
