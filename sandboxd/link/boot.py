"""Starts the runner from the loader, with its settings and its links."""

import asyncio
import os
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from sandboxd.link.session import Link

if TYPE_CHECKING:
    from sandboxd.link.launch import Options


def boot(options: "Options", first_environment: dict[str, str], bundle: str, unread: bytes) -> None:
    runner = import_module("sandboxd.runner.main")  # by name, as the runner is the layer above
    isolated = options["workspace"] is not None
    settings = runner.Settings(
        root=Path(options["root"]),
        workspace=Path(options["workspace"]) if options["workspace"] else None,
        isolated=isolated,
        bundle=Path(bundle),
        bypass_permissions=options["bypass_permissions"],
        folders=[Path(folder) for folder in options["folders"]],
    )
    credential = first_environment["SANDBOXD_CREDENTIAL"]
    if isolated:
        # Linux drops a signal to PID 1 that has no handler, but gVisor may deliver it. No agent should end the runner.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2):
            signal.signal(number, lambda *_: None)

    told_to_end: list[int] = []

    async def run(links: AsyncIterator[Link]) -> None:
        task = asyncio.create_task(runner.run(links, settings))
        for number in () if isolated else (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN:
                # Under `nohup`. A handler that does nothing, unlike ignoring, is not passed on to threads' processes.
                asyncio.get_running_loop().add_signal_handler(number, lambda: None)
            else:
                asyncio.get_running_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())
                # The loop misses a signal that comes as the runner ends for a restart, so it is also noted at once.
                signal.signal(number, lambda number, _: told_to_end.append(number))
        with suppress(asyncio.CancelledError):
            await task

    if not options["url"]:
        from sandboxd.link import stdio

        asyncio.run(run(stdio.links(credential, unread, *stdio.take_over(), relayed=options["relayed"])))
        return

    from sandboxd.link import dial

    dialler = dial.Dialler(options["url"], credential, options["ca"], options["proxy"], persist=isolated)
    with asyncio.Runner() as loop:
        loop.run(run(dialler.links()))
        loop.run(dialler.sign_off())
    if dialler.order == dial.RESTART and not told_to_end:
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], first_environment)
    if dialler.order == dial.LEAVE:
        import shutil

        shutil.rmtree(options["root"], ignore_errors=True)
        print("sandboxd: the server has removed this sandbox", file=sys.stderr)
    if dialler.order == dial.REFUSED:
        sys.exit("sandboxd: the server no longer accepts this machine; run `sandboxd host` again")
