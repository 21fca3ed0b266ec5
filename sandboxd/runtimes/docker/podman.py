"""Links to a sandbox on Podman, after its first."""

from binascii import b2a_base64
from pathlib import Path

from sandboxd.link import exec_relay
from sandboxd.runtimes.docker.engine import Attachment, Engine

_RELAY = Path(exec_relay.__file__).read_text(encoding="utf-8")


class _Relayed(Attachment):
    async def send(self, data: bytes) -> None:
        await super().send(b2a_base64(data))


async def relay(engine: Engine, name: str, python: str) -> Attachment | None:
    """A wire to the runner of a container that has had its one attach. None if the engine will not make one.

    Podman closes a container's input for good when an attach ends, whatever `StdinOnce` says.
    """
    argv, user = [python, "-IS", "-c", _RELAY, "sandboxd-relay"], f"{exec_relay.USER}:{exec_relay.USER}"
    return await engine.execute(name, argv, user, _Relayed)
