import contextlib

from tests.runtimes.sites import docker
from tests.support.engines import other_engine


@contextlib.asynccontextmanager
async def site():
    with other_engine("podman") as settings:
        async with docker.site(**settings) as made:
            yield made
