import contextlib

from tests.runtimes.sites import docker
from tests.support.engines import other_engine


@contextlib.asynccontextmanager
async def site():
    with other_engine("gvisor") as settings:
        async with docker.site(**settings) as made:
            made.on_linux = False
            yield made
