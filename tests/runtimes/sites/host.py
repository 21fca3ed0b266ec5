import asyncio
import contextlib
import os
import sys
import tempfile
from pathlib import Path

from sandboxd.link import launch
from sandboxd.runtimes.host import HostRuntime
from tests.runtimes.sites.base import Site
from tests.support.dialin import credential, listening


class HostSite(Site):
    """Also plays the user, who starts the machine's end."""

    isolated = False

    def __init__(self, folder):
        super().__init__()
        self.folder, self.machines, self.url, self.options = folder, {}, None, {}
        self.workspace = str(folder / "it's my work")
        os.mkdir(self.workspace)

    def make(self, installation):
        return HostRuntime(patience=60)

    def root(self, id):
        return self.folder / f"it's {id}"

    async def start(self, id):
        if id not in self.machines or self.machines[id].returncode is not None:
            self.root(id).mkdir(exist_ok=True)
            url = launch.dial_url(self.url, id)
            env = launch.environment(url=url, root=str(self.root(id)), folders=[self.workspace], **self.options)
            env |= {launch.CREDENTIAL: credential(id), "PATH": os.defpath, "HOME": str(self.folder)}
            self.machines[id] = await asyncio.create_subprocess_exec(
                sys.executable, *launch.COMMAND[1:], env=env, stderr=asyncio.subprocess.PIPE
            )
        await super().start(id)

    async def destroy(self, id):
        if self.machines[id].returncode is None:
            self.machines[id].terminate()
        await self.machines[id].wait()


@contextlib.asynccontextmanager
async def site(**tls):
    with tempfile.TemporaryDirectory() as folder:
        made = HostSite(Path(folder).resolve())
        async with listening(lambda: made.runtime.dialins, **tls) as port:
            made.url = f"{'https' if tls else 'http'}://127.0.0.1:{port}"
            try:
                yield made
            finally:
                await asyncio.gather(*map(made.destroy, made.machines))
                await made.clean()
