"""An `ssh://` engine as a private local socket, reached as the docker CLI reaches it: with the user's own `ssh`."""

import asyncio
import os
import socket
import subprocess
import tempfile
from contextlib import suppress
from urllib.parse import unquote, urlsplit


def command(host: str) -> list[str]:
    url = urlsplit(host)
    argv = ["ssh", "-T", "-o", "ConnectTimeout=10", "-o", "BatchMode=yes", "-o", "ServerAliveInterval=15"]
    argv += ["-l", unquote(url.username)] if url.username else []
    argv += ["-p", str(url.port)] if url.port else []
    remote = ["--host", f"unix://{url.path}"] if url.path.strip("/") else []
    return [*argv, "--", url.hostname or "", "docker", *remote, "system", "dial-stdio"]


class Bridge:
    """Listens on a local socket for the remote engine.

    Each connection to `path` becomes the input and output of an `ssh` of its own, so no byte passes through us.
    """

    def __init__(self, host: str) -> None:
        self._command = command(host)
        self._folder = tempfile.TemporaryDirectory(prefix="sandboxd-")
        self._children: list[subprocess.Popen[bytes]] = []
        self.path = os.path.join(self._folder.name, "docker.sock")
        self._listener = socket.create_server(self.path, family=socket.AF_UNIX)
        self._listener.setblocking(False)
        asyncio.get_running_loop().add_reader(self._listener, self._accept)

    def _accept(self) -> None:
        self._children = [child for child in self._children if child.poll() is None]
        with suppress(BlockingIOError), self._listener.accept()[0] as connection:
            connection.setblocking(True)
            child = subprocess.Popen(self._command, stdin=connection.fileno(), stdout=connection.fileno())
            self._children.append(child)

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._listener)
        self._listener.close()
        for child in self._children:
            child.kill()
            child.wait()
        self._folder.cleanup()
