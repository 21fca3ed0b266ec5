"""Check the server, the engine, the image, keys, repositories and the collector, and say how to fix each.

It spends nothing. With --live it also runs one small real task on each harness that has a key.

Example:
  sandboxd doctor
  sandboxd doctor --live
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from sandboxd.cli import connect, exits
from sandboxd.cli.output import terminal, views
from sandboxd.client import Client, Thread, Unreachable, discovery
from sandboxd.errors import Problem, Unauthorized

KEYS_OR_LOGINS = "Sandboxes need API keys. Subscription logins work only in local threads (`sandboxd host`)."
LIVE_TASK = "Run `echo $((6 * 7))-sandboxd` in your shell, and reply with only what it printed."
LIVE_SECONDS = 300
LIVE_BUDGET_USD = 1

Check = dict[str, str]
_STYLES = {"ok": "green", "off": "dim", "failed": "red"}


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--live", action="store_true", help="prove the keys, with a budget of $1 for each harness")


def run(args: Namespace) -> int:
    checks = []
    for check in _checks(connect(), live=args.live):
        checks.append(check)
        if not args.json:
            status = terminal.paint(f"{check['status']:<8}", _STYLES[check["status"]])
            print(f"{status}{terminal.line(check['name']):<20} {terminal.line(check['detail'])}", flush=True)
    terminal.show(args, checks, f"\n{KEYS_OR_LOGINS}")
    return exits.FAILED if any(check["status"] == "failed" for check in checks) else exits.OK


def _checks(client: Client, *, live: bool) -> Iterator[Check]:
    try:
        version = client.get("/info")["version"]
    except (Unreachable, Unauthorized) as problem:
        yield _check("server", "failed", problem.message)
        if isinstance(problem, Unreachable) and client.url == discovery.local()[0]:
            yield from _without_server()
        return
    yield _check("server", "ok", f"version {version} at {client.url}")
    yield from client.get("/doctor")["items"]
    if live:
        ready = [one["name"] for one in client.pages("/providers") if one["available"] and one["upstream"]]
        yield from (_try_live(client, provider) for provider in ready)


def _without_server() -> list[Check]:
    """What a server would find if it were started from this shell."""
    import asyncio
    from pathlib import Path

    from sandboxd.config import Config, load
    from sandboxd.control.observe import doctor

    path = Path(discovery.data_dir(), "config.toml")
    try:
        return [vars(one) for one in asyncio.run(doctor.before_start(load(path) if path.exists() else Config()))]
    except Problem as problem:
        return [_check("configuration", "failed", problem.message)]


def _try_live(client: Client, provider: str) -> Check:
    name = f"live {provider}"
    thread: Thread | None = None
    try:
        thread = client.spawn(
            LIVE_TASK, provider=provider, title="doctor", leaf=True, timeout=LIVE_SECONDS, budget_usd=LIVE_BUDGET_USD
        )
        thread.result(LIVE_SECONDS)
        ran = (event for event in thread.events(follow=False) if event.type == "tool.finished")
        if not any("42-sandboxd" in str(event.raw.get("output")) for event in ran):
            return _check(
                name, "failed", f"it answered without running the command; see `sandboxd thread logs {thread.id}`"
            )
        return _check(name, "ok", f"{thread.model} ran a command and answered, for {views.spent(thread.raw)}")
    except Problem as problem:
        return _check(name, "failed", f"{problem.code}: {problem.message}")
    finally:
        if thread:
            thread.archive()


def _check(name: str, status: str, detail: str) -> Check:
    return {"name": name, "status": status, "detail": detail}
