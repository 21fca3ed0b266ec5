"""Runs a thread's check command, and keeps the end of what it prints."""

import asyncio
import os
import signal
import time
from contextlib import suppress

from sandboxd.rules.event_types import CheckEnded
from sandboxd.runner.harness_host import HarnessHost
from sandboxd.runner.log.scrub import Secrets
from sandboxd.runner.processes import reader
from sandboxd.tasks import background

_KEPT_BYTES = 256 * 1024
_REPORTED_CHARACTERS = 16_000  # Far less than is kept, so that no secret is cut in two before it is masked.


async def run_check(host: HarnessHost, secrets: Secrets, command: str, seconds: float) -> CheckEnded:
    """Run `command` as the thread itself would, in its folder and with its reach. What it leaves running is ended."""
    began, tail = time.monotonic(), bytearray()
    child = host.start_beside(["/bin/sh", "-c", "--", command])

    async def read() -> None:
        pipe = await reader(child.popen.stdout)
        while data := await pipe.read(_KEPT_BYTES):
            tail.extend(data)
            del tail[:-_KEPT_BYTES]

    async with background(read()) as reading:
        try:
            ended, _ = await asyncio.wait([child.exited], timeout=seconds)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
        await asyncio.wait([reading], timeout=1)  # A daemon of its own may hold the pipe open.
    return {
        "type": "check.ended",
        "exit_code": child.exited.result() if ended else None,
        "output": secrets.mask(tail.decode(errors="replace"))[-_REPORTED_CHARACTERS:],
        "duration": time.monotonic() - began,
    }
