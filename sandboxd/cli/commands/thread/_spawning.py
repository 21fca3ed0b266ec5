"""The options that `thread spawn` and `run` share."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace

from sandboxd.cli import own_thread
from sandboxd.cli.options import inputs
from sandboxd.cli.output import terminal
from sandboxd.client import conversations
from sandboxd.client.delegator import Delegator

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from sandboxd.client import Client, Thread


def add_options(parser: ArgumentParser) -> None:
    inputs.add_attach(parser)
    who = parser.add_argument_group("who works")
    who.add_argument("--provider", help="the harness, such as claude, codex, pi or shell (default: the pool)")
    who.add_argument("--model", help="a name from `sandboxd provider models`")
    who.add_argument("--thinking", metavar="LEVEL", help="off, minimal, low, medium, high, xhigh or max")
    who.add_argument("--pool", metavar="ENTRY,ENTRY", help="provider:model entries, tried in order")
    who.add_argument("--agent", metavar="NAME", help="a role from `sandboxd subagents agents`")
    who.add_argument("--title", help="a short name for lists and notices")

    place = parser.add_argument_group("where")
    place.add_argument("--project", help="its name or id (default: the parent's, or this checkout's)")
    place.add_argument("--ref", help="the branch, tag or commit to start from")
    place.add_argument("--pr", metavar="NUMBER|URL", help="start from a pull request")
    place.add_argument(
        "--trust", action="store_true", help="vouch for an outside pull request or an agent's code (a person only)"
    )
    place.add_argument(
        "--where", choices=["shared", "fresh", "local"], help="the parent's sandbox, a new one, or your own machine"
    )
    unpushed = place.add_mutually_exclusive_group()
    unpushed.add_argument("--carry", action="store_true", help="bring unpushed commits and uncommitted changes")
    unpushed.add_argument("--from-remote", action="store_true", help="go without them")

    result = parser.add_argument_group("what its result is held to")
    result.add_argument(
        "--check", metavar="COMMAND", help="must exit 0 for a turn to complete (default: the agent's or project's)"
    )
    result.add_argument("--schema", metavar="FILE", help="a JSON Schema that the answer must fit")
    result.add_argument("--repairs", type=int, metavar="N", help="how often a failure goes back to it (default: 2)")

    bounds = parser.add_argument_group("bounds")
    bounds.add_argument("--leaf", action="store_true", help="it may not delegate")
    bounds.add_argument("--budget", type=inputs.dollars, metavar="USD", help="most that it and its descendants spend")
    bounds.add_argument("--timeout", type=inputs.seconds, metavar="TIME", help="end them after 90, 15m, 2h...")


def start(client: Client, args: Namespace, prompt: str | None, **more: Any) -> Thread:
    thread = Delegator(client, os.getcwd(), own_thread(), conversation=conversations.of_shell()).spawn(
        prompt,
        bring=args.carry,
        on_note=terminal.note,
        attach=args.attach,
        provider=args.provider,
        model=args.model,
        thinking=args.thinking,
        pool=args.pool.replace(",", " ").split() if args.pool else None,
        agent=args.agent,
        title=args.title,
        project=args.project,
        ref=args.ref,
        pr=args.pr,
        trust=args.trust or None,
        where=args.where,
        from_remote=args.from_remote or None,
        leaf=args.leaf,
        budget_usd=args.budget,
        timeout=args.timeout,
        check=args.check,
        schema=inputs.read_json(args.schema) if args.schema is not None else None,
        repairs=args.repairs,
        **more,
    )
    if thread.raw.get("restricted") and not own_thread():
        terminal.note("Restricted, as it begins from an outsider's code: no secrets and no push. See --trust.")
    return thread
