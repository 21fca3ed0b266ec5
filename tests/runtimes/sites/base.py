"""What the conformance suite needs from each runtime. A module here exports `site()`, an async context manager."""

import asyncio
import uuid

import pytest

from sandboxd.errors import Unavailable
from sandboxd.runtimes import SandboxSpec
from tests.support.dialin import credential


def new_id():
    return uuid.uuid4().hex[:12]


async def until(condition, seconds=60):
    async with asyncio.timeout(seconds):
        while not await condition():
            await asyncio.sleep(0.02)


async def up(site, id):
    await site.start(id)
    link = await site.runtime.connect(id)
    link.serve({}, {})
    await link.call("hello", {})
    return link


async def failure(attempt):
    with pytest.raises(Unavailable) as caught:
        await attempt
    return caught.value


class Site:
    isolated = True
    on_linux = True
    """Whether the sandbox's kernel is Linux itself."""
    clones = False
    """Whether it must be able to clone a frozen volume."""
    image = "sandboxd:latest"
    workspace = "/workspace"

    def __init__(self):
        self.installation = new_id()
        self.runtime = self.make(self.installation)

    def make(self, installation):
        """A runtime, as a starting control plane makes it."""
        raise NotImplementedError

    async def destroy(self, id):
        """End a sandbox behind the runtime's back."""
        raise NotImplementedError

    async def start(self, id, environment=None):
        await self.runtime.start(SandboxSpec(id, self.image, credential(id), environment))

    async def restart(self):
        await self.runtime.close()
        self.runtime = self.make(self.installation)

    async def clean(self):
        await asyncio.gather(*map(self.runtime.remove, await self.runtime.list()))
        await asyncio.gather(*map(self.runtime.remove_environment, await self.runtime.environments()))
        await self.runtime.close()
