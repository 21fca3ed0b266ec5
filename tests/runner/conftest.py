import uuid

import pytest
import pytest_asyncio

from sandboxd import runtimes
from sandboxd.config import Config
from sandboxd.link import launch
from sandboxd.runtimes.base import INSTALLATION_LABEL, SANDBOX_LABEL
from tests.runner.plane import Plane


class Box(Plane):
    """A runner in a real container."""

    async def reattach(self):
        await self.attach(await self.runtime.connect(self.id))


@pytest.fixture(scope="module")
def sandbox_options():
    return {}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def box(sandbox_options, docker_client, sandbox_image):
    limits = dict(sandbox_options)
    landlock, volume = limits.pop("landlock", "on"), limits.pop("volume", None)
    variables = {"SANDBOXD_LANDLOCK": landlock, **limits.pop("env", {})}
    installation = f"test{uuid.uuid4().hex[:8]}"
    box = Box(env={"API_SECRET": "hunter2-xyz"})
    box.id = "s1"
    box.spec = runtimes.SandboxSpec(box.id, sandbox_image, "unused")
    box.runtime = runtimes.load(Config(sandbox=limits), installation)
    if volume:  # a small file system of its own, to fill
        docker_client.volumes.create(
            f"sandboxd.{installation}.{box.id}",
            driver_opts={"type": "tmpfs", "device": "tmpfs", "o": f"{volume},uid={launch.USER},gid={launch.USER}"},
            labels={SANDBOX_LABEL: box.id, INSTALLATION_LABEL: installation},
        )
    try:
        with pytest.MonkeyPatch.context() as patch:
            environment = launch.environment() | variables
            patch.setattr(launch, "environment", lambda **_: environment)
            await box.runtime.start(box.spec)
        await box.reattach()
        yield box
    finally:
        await box.runtime.remove(box.id)
        await box.runtime.close()
