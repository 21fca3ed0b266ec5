"""Set or reset the model or reasoning of a bundled agent.

Without arguments it opens a menu on a terminal, and elsewhere lists the values in force. A change reaches new
threads, and threads that resume with no live process.

Example:
  sandboxd subagents overrides scout set model haiku
  sandboxd subagents overrides scout reset reasoning
"""

import sys
from argparse import ArgumentParser, Namespace
from typing import Any

from sandboxd.cli import connect
from sandboxd.cli.options import inputs, settings
from sandboxd.cli.output import terminal
from sandboxd.cli.output.answers import Agent
from sandboxd.client import Client
from sandboxd.errors import Invalid

_KEYS = {"model": "model", "reasoning": "thinking"}
_RESET = "(reset)"
_MENU_ROWS = 20


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="a bundled agent")
    parser.add_argument("action", nargs="?", choices=("set", "reset"))
    parser.add_argument("field", nargs="?", choices=tuple(_KEYS))
    parser.add_argument("value", nargs="?", metavar="VALUE", help="a model's name or alias, or a reasoning level")
    settings.add_scope(parser)


def run(args: Namespace) -> None:
    client = connect()
    if args.name:
        if not args.field or (args.action == "set") != (args.value is not None):
            raise Invalid("usage", "give NAME set model|reasoning VALUE, or NAME reset model|reasoning")
        _change(client, args, args.name, args.field, args.value)
    elif args.json:
        terminal.print_json({"items": list(_bundled(client).values())})
    elif sys.stdin.isatty() and sys.stdout.isatty():
        _menu(client, args)
    else:
        rows = ([name, *(_value(agent, field) for field in _KEYS)] for name, agent in _bundled(client).items())
        terminal.table(["AGENT", "MODEL", "REASONING"], rows)


def _bundled(client: Client) -> dict[str, Agent]:
    return {agent["name"]: agent for agent in client.get("/agents")["items"] if agent["kind"] != "custom"}


def _value(agent: Any, field: str) -> str:
    origin = agent["origins"].get(_KEYS[field], "bundled")
    return str(agent[_KEYS[field]] or "default") + ("" if origin == "bundled" else f" ({origin} override)")


def _change(client: Client, args: Namespace, name: str, field: str, value: str | None) -> None:
    method, body = ("DELETE", None) if value is None else ("PUT", {"value": value})
    agent = client.request(method, "/agents/{}/overrides/{}", name, field, query={"scope": args.scope}, body=body)
    terminal.show(args, agent, f"{agent['name']} {field}: {_value(agent, field)}")


def _menu(client: Client, args: Namespace) -> None:
    """Lets a person change overrides from a menu. Agent, then field, then value. Enter alone goes up a level."""
    while True:
        agents = _bundled(client)
        notes = {
            name: ", ".join(f"{field} {_value(agent, field)}" for field in _KEYS) for name, agent in agents.items()
        }
        if not (name := _choose("Agent", notes, "quit")):
            return
        while field := _choose(name, {field: _value(agents[name], field) for field in _KEYS}, "go back"):
            offered = client.get("/agents/{}/overrides", name)[field]
            if value := _choose(f"{name} {field}", dict.fromkeys([_RESET, *offered], ""), "go back"):
                _change(client, args, name, field, None if value == _RESET else value)
                agents = _bundled(client)


def _choose(title: str, options: dict[str, str], on_enter: str) -> str | None:
    """One of the options, by its number or name. Other text narrows the list."""
    matches = list(options)
    while True:
        shown = matches[:_MENU_ROWS]
        width = max(map(len, shown))
        rows = [f"{number:3}  {option:{width}}  {options[option]}".rstrip() for number, option in enumerate(shown, 1)]
        more = [f"     and {len(matches) - len(shown)} more; type part of a name"] if matches != shown else []
        terminal.note("\n".join(["", title, *rows, *more]))
        answer = inputs.ask(f"Number or name (Enter to {on_enter}):")
        if not answer or answer in options:
            return answer or None
        if answer.isdecimal() and 1 <= int(answer) <= len(shown):
            return shown[int(answer) - 1]
        matches = [option for option in options if answer.lower() in option.lower()]
        if not matches:
            terminal.note(f"Nothing matches {answer!r}.")
            matches = list(options)
