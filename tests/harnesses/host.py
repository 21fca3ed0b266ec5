"""A stand-in for the runner, so that an adapter can drive its real harness with no sandbox around it."""

import asyncio
import contextlib
import os
import signal
from dataclasses import replace

from sandboxd import harnesses
from sandboxd.harnesses import Spec
from tests.support.harnesses import opencode

UPSTREAMS = {"anthropic": "anthropic", "openai": "openai", "openrouter": "openrouter", "acme": "openai-chat"}
SPECS = {
    "claude": Spec("claude", "claude-sonnet-4-6", upstream="anthropic"),
    "codex": Spec("codex", "gpt-6.2-sol", upstream="openai"),
    "pi": Spec("pi", "anthropic/claude-sonnet-4-6", upstream="anthropic"),
    "opencode": Spec("opencode", "claude-sonnet-4-6", upstream="anthropic", acp=opencode()),
    "shell": Spec("shell"),
}
ROUTES = {  # Each harness on each model API that it speaks.
    "claude": ("claude", {}),
    "codex": ("codex", {}),
    "pi-messages": ("pi", {}),
    "pi-responses": ("pi", {"model": "openai/gpt-6.2-sol", "upstream": "openai"}),
    "pi-chat": ("pi", {"model": "openrouter/moonshotai/kimi-k2.7-code", "upstream": "openrouter"}),
}


class Process(asyncio.subprocess.SubprocessStreamProtocol):
    """Unlike asyncio's own, its `wait` returns at the exit, whoever still holds the pipes."""

    def __init__(self):
        super().__init__(2**16, asyncio.get_running_loop())
        self.exited = asyncio.Event()

    def connection_made(self, transport):
        super().connection_made(transport)
        self.transport, self.pid = transport, transport.get_pid()

    def process_exited(self):
        self.exited.set()

    async def wait(self):
        await self.exited.wait()
        return self.transport.get_returncode()

    def terminate(self, number=signal.SIGTERM):
        if not self.exited.is_set():
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.terminate(signal.SIGKILL)


class Thread:
    """An adapter and its host. The environment is made from nothing, so that none of this machine's logins is seen."""

    def __init__(self, root, name, programs, gateway_url, *, local=False, bypass_permissions=False):
        self.root, self.name, self.gateway_url = root, name, gateway_url
        self.local, self.bypass_permissions = local, bypass_permissions
        self.state, self.cwd, self.home = self.state_of(name), root / "workspace", root / ("me" if local else name)
        for folder in (self.state, self.cwd, self.home):
            folder.mkdir(parents=True, exist_ok=True)
        self.env = {"PATH": f"{programs}:/usr/bin:/bin", "HOME": str(self.home), "LANG": "C.UTF-8"}
        # Whatever a harness tries besides the scripted model ends at a path that the model does not serve.
        self.env |= {"HTTPS_PROXY": gateway_url, "HTTP_PROXY": gateway_url, "NO_PROXY": "127.0.0.1"}
        self.events, self.processes, self.off_limits = [], [], []
        self._changed = asyncio.Condition()

    def spec(self, provider, **changes):
        self.env["SANDBOXD_TOKEN"] = changes.setdefault("token", f"token-{self.name}")
        return replace(SPECS[provider], upstreams=UPSTREAMS, **changes)

    def use(self, provider, **changes):
        self.harness = harnesses.create(self.spec(provider, **changes), self)
        return self

    def route(self, name, **changes):
        provider, settings = ROUTES.get(name, (name, {}))
        return self.use(provider, **settings | changes)

    def state_of(self, thread_id):
        return self.root / "state" / thread_id

    async def spawn(self, argv, env):
        _, process = await asyncio.get_running_loop().subprocess_exec(
            Process, *argv, env=self.env | env, cwd=self.cwd, start_new_session=True
        )
        self.processes.append(process)
        return process

    async def emit(self, event):
        self.events.append(event)
        async with self._changed:
            self._changed.notify_all()

    async def run(self, text, id="m1"):
        return await asyncio.wait_for(self.harness.run([id], text), 90)

    def start(self, text):
        return asyncio.create_task(self.run(text))

    def of(self, type):
        return [event for event in self.events if event["type"] == type]

    def text(self, stream="assistant"):
        return "".join(event["text"] for event in self.of("output") if event["stream"] == stream)

    def consumed(self):
        return [event["message_id"] for event in self.of("message.consumed")]

    async def event(self, type, count=1):
        async with asyncio.timeout(60), self._changed:
            await self._changed.wait_for(lambda: len(self.of(type)) >= count)
        return self.of(type)[count - 1]

    async def end(self):
        await self.harness.close()
        for process in self.processes:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
            process.transport.close()
