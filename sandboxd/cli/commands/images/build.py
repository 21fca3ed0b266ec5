"""Build an image on the Docker engine, unless it is up to date.

Example:
  sandboxd images build
  sandboxd images build claude --build-arg CLAUDE_VERSION=2.1.358 --tag acme/claude
"""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from sandboxd.cli.output import terminal

# A step's first line, from the classic builder or from BuildKit.
_STEP = r"Step (\d+/\d+ : (?:RUN|FROM) .*)|#\d+ (\[.* \d+/\d+\] (?:RUN|FROM) .*)"


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, value


def arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "target",
        nargs="?",
        default="default",
        metavar="TARGET",
        help="default (all three harnesses), base, claude, codex, pi, opencode, browser, or server (the control plane)",
    )
    add("--tag", metavar="NAME", help="default: sandboxd:latest, sandboxd:TARGET or sandboxd-server:latest")
    add("--base-image", metavar="IMAGE", help="a Debian image to start from")
    add("--node-image", metavar="IMAGE", help="an image with Node 22 in /usr/local")
    add("--build-arg", action="append", default=[], type=_assignment, metavar="NAME=VALUE", help="such as PI_VERSION")
    add("--platform", metavar="OS/ARCH", help="linux/amd64 or linux/arm64; default: the engine's own")
    add("--ca-bundle", type=Path, metavar="FILE", help="authorities to trust while building; default: SSL_CERT_FILE")
    add("--fresh", action="store_true", help="build every step again, to take Debian's updates")
    add("--verbose", action="store_true", help="show all of the builder's output")


def run(args: Namespace) -> None:
    from sandboxd import images

    def progress(line: str) -> None:
        if args.verbose:
            terminal.note(line)
        elif step := re.match(_STEP, line):
            terminal.note(f"  {tag}: {terminal.line(step[1] or step[2], 90)}")

    tag = args.tag or images.default_tag(args.target)
    parents = {"BASE_IMAGE": args.base_image, "NODE_IMAGE": args.node_image}
    built = images.build(
        args.target,
        tag=tag,
        arguments={name: image for name, image in parents.items() if image} | dict(args.build_arg),
        platform=args.platform,
        ca_bundle=args.ca_bundle,
        fresh=args.fresh,
        progress=progress,
    )
    terminal.show(args, {"image": tag, "built": built}, f"Built {tag}" if built else f"{tag} is up to date")
