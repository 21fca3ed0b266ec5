import asyncio
import contextlib

from sandboxd import runtimes
from sandboxd.config import Config
from tests.runtimes.sites.base import Site


async def docker(*argv):
    process = await asyncio.create_subprocess_exec("docker", *argv, stdout=asyncio.subprocess.PIPE)
    output, _ = await process.communicate()
    assert process.returncode == 0
    return output.decode().strip()


class DockerSite(Site):
    def __init__(self, **settings):
        self.settings = {"memory": "256MiB", "pids": 200, "cpus": 64, **settings}
        super().__init__()

    def make(self, installation):
        return runtimes.load(Config(sandbox=self.settings), installation)

    async def container(self, id):
        return await docker("ps", "-aq", "--filter", f"label=sandboxd.sandbox={id}")

    async def destroy(self, id):
        await docker("rm", "-f", await self.container(id))


@contextlib.asynccontextmanager
async def site(**settings):
    made = DockerSite(**settings)
    try:
        yield made
    finally:
        await made.clean()
