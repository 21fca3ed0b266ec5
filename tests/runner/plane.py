"""As much of a control plane as a runner needs, with a log in memory."""

import asyncio
import itertools
import uuid

from sandboxd.link.pumps import pump

_ids = itertools.count(1)


class Plane:
    def __init__(self, **hello):
        self.hello = {"sandbox_id": "s1", "project_id": "p1", "env": {}, "harness_idle_seconds": 300, **hello}
        self.events = []
        self.acked = None
        self.ports = {}  # where each kind of tunnel comes out
        self.committing = asyncio.Event()
        self.committing.set()
        self._changed = asyncio.Event()
        self._turns = {}

    async def attach(self, link):
        self.link = link
        link.serve({"events": self._commit}, {"tunnel": self._tunnel})
        self.info = await link.call("hello", {**self.hello, "acked": self.acked})
        return self

    async def _commit(self, batch):
        await self.committing.wait()
        seen = self.acked["seq"] if self.acked else 0
        assert batch["first"] <= seen + 1, "a gap in the spool"
        self.events += batch["events"][seen + 1 - batch["first"] :]
        self.acked = {"spool": batch["spool"], "seq": max(seen, batch["first"] + len(batch["events"]) - 1)}
        self._changed.set()

    async def _tunnel(self, params, stream):
        await pump(stream, *await asyncio.open_connection("127.0.0.1", self.ports[params["to"]]))

    async def command(self, op, thread, **fields):
        return await self.link.call("command", {"id": next(_ids), "op": op, "thread": thread, **fields})

    async def start(self, text, thread=None, **spec):
        thread = thread or f"t{uuid.uuid4().hex[:10]}"
        turn = self._turns[thread] = self._turns.get(thread, 0) + 1
        await self.command(
            "turn",
            thread,
            turn=turn,
            attempt=1,
            spec={"provider": "shell", "token": f"token-{thread}", "project_id": "p1", **spec},
            messages=[{"id": f"{thread}-{turn}", "text": text}],
            traceparent=f"00-{'a' * 32}-{turn:016x}-01",
        )
        return thread

    def log(self, thread, type):
        turn = self._turns[thread]
        return [e for e in self.events if e["type"] == type and (e["thread"], e["turn"]) == (thread, turn)]

    def output(self, thread):
        return "".join(event["text"] for event in self.log(thread, "output"))

    async def until(self, condition):
        async with asyncio.timeout(60):
            while not condition():
                self._changed.clear()
                await self._changed.wait()

    async def says(self, thread, text):
        await self.until(lambda: text in self.output(thread))

    async def ended(self, thread):
        await self.until(lambda: self.log(thread, "turn.ended"))
        return {**self.log(thread, "turn.ended")[0], "output": self.output(thread)}

    async def run(self, text, thread=None, **spec):
        return await self.ended(await self.start(text, thread, **spec))

    async def stop(self, thread):
        assert await self.command("stop", thread) == {"left": []}

    async def exec(self, *argv, **params):
        return await self.link.call("exec", {"argv": argv, **params})

    async def sh(self, script, **params):
        result = await self.exec("sh", "-c", script, **params)
        assert result["exit_code"] == 0, result
        return result["stdout"]

    async def commands(self):
        """The command line of each live process in the sandbox."""
        listing = await self.sh("for p in /proc/[0-9]*; do tr '\\0\\n' '  ' 2>/dev/null <$p/cmdline; echo; done")
        return [line.strip() for line in listing.splitlines()]

    async def busy(self):
        return (await self.link.call("status", {}))["busy"]


async def eventually(check):
    """For what the runner sends no event about."""
    async with asyncio.timeout(60):
        while not await check():
            await asyncio.sleep(0.05)
