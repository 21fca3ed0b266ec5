import asyncio
import contextlib

from sandboxd import runtimes
from sandboxd.config import Config
from tests.runtimes.sites.base import Site
from tests.support.cluster import MACHINE_IP, running
from tests.support.dialin import listening


class KubernetesSite(Site):
    def __init__(self, cluster, namespace, port, settings):
        self.cluster, self.namespace = cluster, namespace
        self.settings = {
            "kubeconfig": cluster.kubeconfig,
            "namespace": namespace,
            "control_url": f"http://{MACHINE_IP}:{port}",
            "network": "open",
            "image_pull_policy": "Never",
            **settings,
        }
        super().__init__()

    def make(self, installation):
        sandbox = {"runtime": "kubernetes", "memory": "256MiB"}
        return runtimes.load(Config(sandbox=sandbox, kubernetes=self.settings), installation)

    async def kubectl(self, *argv, **options):
        return await asyncio.to_thread(self.cluster.kubectl, "-n", self.namespace, *argv, **options)

    async def destroy(self, id):
        await self.kubectl("delete", "pod", "-l", f"sandboxd.sandbox={id}")


@contextlib.asynccontextmanager
async def site(**settings):
    cluster = running()
    with cluster.namespace(volumes=4) as namespace:
        async with listening(lambda: made.runtime.dialins, MACHINE_IP) as port:
            made = KubernetesSite(cluster, namespace, port, settings)
            try:
                yield made
            finally:
                await made.clean()
