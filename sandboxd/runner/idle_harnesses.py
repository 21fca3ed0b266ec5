"""Ends idle harnesses ahead of their time when memory runs short. The next message resumes each conversation."""

import asyncio
from collections.abc import Collection

from sandboxd.runner.system import System
from sandboxd.runner.threads import Thread
from sandboxd.runner.warm_harnesses import WarmHarnesses

TICK = 1.0
AT_ONCE = 4


async def end_when_memory_is_short(system: System, threads: Collection[Thread], warm_harnesses: WarmHarnesses) -> None:
    """End idle harnesses whenever memory is short, until cancelled.

    `threads` is a live view. The longest idle go first, and only as many as must.
    """
    while True:
        await asyncio.sleep(TICK)
        idle = sorted((each for each in threads if each.host.live and not each.running), key=lambda each: each.ended_at)
        while idle and system.is_short_of_memory():
            oldest, idle = idle[:AT_ONCE], idle[AT_ONCE:]
            await asyncio.gather(*(thread.retire() for thread in oldest), return_exceptions=True)
        if warm_harnesses.marks and system.is_short_of_memory():
            await warm_harnesses.clear()
