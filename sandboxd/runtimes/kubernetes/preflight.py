"""What can be known of a cluster before its first sandbox."""

from sandboxd.config import Config
from sandboxd.rules.ids import new_id
from sandboxd.runtimes.kubernetes.canary import Canary
from sandboxd.runtimes.kubernetes.pods import Pods


async def check_cluster(config: Config) -> dict[str, str]:
    """Check the cluster, and return what was found. The first fault is raised, with its fix."""
    pods = Pods(config.kubernetes, new_id("check"))
    canary = Canary(config, pods)
    try:
        await pods.watch.check()
        storage = await pods.storage_class() or "not checked, since the server may not list storage classes"
        await canary.require()
    finally:
        await canary.close()
        await pods.close()
    network = "enforced" if config.kubernetes.network == "isolated" else "not checked, since the network is open"
    return {"storage class": storage, "network policy": network}
