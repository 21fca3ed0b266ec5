"""Whether the engine can run sandboxes under `sandbox.docker_runtime`."""

from sandboxd.errors import Unavailable
from sandboxd.runtimes.docker.engine import Engine


async def require(engine: Engine, name: str | None) -> None:
    """Refuse a runtime that the engine lacks or would ignore, since a sandbox would then have the weaker wall."""
    if name is None:
        return
    if await engine.is_podman():
        fix = "remove the setting, and set `runtime` in containers.conf"
        raise Unavailable("missing_runtime", f"Podman ignores sandbox.docker_runtime; {fix}")
    known = (await engine.run(lambda api: api.info())).get("Runtimes") or {}
    if name not in known:
        fix = f"add it under `runtimes` in the engine's daemon.json, or choose one of: {', '.join(sorted(known))}"
        raise Unavailable("missing_runtime", f"the Docker engine has no sandbox.docker_runtime {name!r}; {fix}")
