"""Start a thread, and print its id.

In a sandbox the thread is the caller's child. In a checkout it starts from that repository and branch.
With --wait it prints the thread's text instead, and exits 0 only if the turn completed. The run's stem
goes to standard error at once: if the command is cut off, --run STEM waits again and starts nothing.

Example:
  sandboxd thread spawn --provider codex --title "billing tests" --prompt "Test src/billing"
  sandboxd thread spawn --agent reviewer --slug review --prompt-file task.md --wait
  sandboxd thread spawn --best-of claude,codex,pi --check "make test" --prompt "Fix the flaky test"
  sandboxd thread spawn --run 20270102T103000-review
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect, own_thread
from sandboxd.cli.commands.thread import _spawning
from sandboxd.cli.options import inputs
from sandboxd.cli.output import terminal
from sandboxd.errors import Conflict, Invalid, NotFound

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sandboxd.client import Client, Thread

_CONTRACT_FIELDS = {
    "job": "what is to be done",
    "scope": "what it may touch",
    "constraints": "what it must keep to",
    "expected": "what it is to hand back",
}


def arguments(parser: ArgumentParser) -> None:
    task = parser.add_argument_group("the task")
    task.add_argument("--prompt", metavar="TEXT", help="the first message; - reads standard input")
    task.add_argument("--prompt-file", metavar="FILE", help="read it from a file")
    task.add_argument("--contract", metavar="TEXT", help="the job, scope, constraints and expected result, as text")
    task.add_argument("--contract-file", metavar="FILE", help="read that text from a file")
    for name, meaning in _CONTRACT_FIELDS.items():
        task.add_argument(f"--{name}", metavar="TEXT", help=f"the contract as fields: {meaning}")
    task.add_argument("--slug", help="names the run; a live child with this slug is returned instead")
    task.add_argument(
        "--best-of",
        metavar="ENTRY,ENTRY",
        help="give it to each provider[:model], on a copy of your files; prints each id, and one notice compares them",
    )
    _spawning.add_options(parser)

    family = parser.add_argument_group("whose it is").add_mutually_exclusive_group()
    family.add_argument(
        "--parent-self",
        action="store_true",
        help="make it your child; outside a sandbox, of your conversation's or checkout's external root",
    )
    family.add_argument("--parent", metavar="ID", help="this thread's child")
    family.add_argument("--side-of", metavar="ID", help="a side chat beside this thread, with its context")

    waiting = parser.add_argument_group("waiting")
    waiting.add_argument("--wait", action="store_true", help="print its text until it is done")
    waiting.add_argument(
        "--wait-timeout", type=inputs.seconds, metavar="TIME", help="stop waiting after this (exit 124); it goes on"
    )
    waiting.add_argument("--run", metavar="STEM", help="wait again on an earlier run")


def run(args: Namespace) -> int | None:
    client = connect()
    waits = bool(args.wait or args.run or args.wait_timeout is not None)
    thread = _start(client, args, waits=waits) if args.run is None else _find_run(client, args.run)
    terminal.note(f"run {thread.run} ({thread.id})")
    if thread.best_of:
        from sandboxd.cli.output import comparing

        return comparing.report(client, thread, args.wait_timeout, waits=waits, as_json=args.json)
    if not waits:
        terminal.show(args, thread.raw, thread.id)
        return None
    from sandboxd.cli.output import results

    return results.stream(client, thread, args.wait_timeout, as_json=args.json)


def _start(client: Client, args: Namespace, *, waits: bool) -> Thread:
    if [args.prompt, args.prompt_file, args.contract, args.contract_file].count("-") > 1:
        raise Invalid("usage", "only one of the prompt and the contract can come from standard input")
    prompt = inputs.read_text(args.prompt, args.prompt_file)
    if prompt is not None and not prompt.strip():
        raise Invalid("usage", "the prompt is empty")
    text = inputs.read_text(args.contract, args.contract_file)
    fields = {name: value for name in _CONTRACT_FIELDS if (value := getattr(args, name))}
    if text and fields:
        raise Invalid("usage", "give the contract as text or as fields, not both")
    if waits and not (prompt or text or fields):
        raise Invalid("usage", "there is nothing to wait for; give --prompt or a contract")
    return _spawning.start(
        client,
        args,
        prompt,
        as_child=args.parent_self,
        contract=text or fields or None,
        slug=args.slug,
        best_of=args.best_of.replace(",", " ").split() if args.best_of is not None else None,
        parent_id=args.parent,
        side_of=args.side_of,
        wait=waits or None,
    )


def _find_run(client: Client, stem: str) -> Thread:
    found = list(client.threads(run=stem, archived=True)) if stem else []
    found = [thread for thread in found if thread.parent_id and thread.parent_id == own_thread()] or found
    if not found:
        raise NotFound("no_run", f"no run has the stem {stem!r}, and nothing was started; see `sandboxd thread list`")
    if len(found) > 1:
        ids = ", ".join(thread.id for thread in found)
        raise Conflict("ambiguous", f"several runs have this stem ({ids}); use `sandboxd thread wait ID`")
    return found[0]
