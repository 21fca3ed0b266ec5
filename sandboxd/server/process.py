"""`sandboxd serve`: listens, and drains on a signal."""

import asyncio
import gc
import logging
import resource
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import uvicorn

from sandboxd import config as configuration
from sandboxd.api import app
from sandboxd.client import discovery
from sandboxd.control.plane import Plane
from sandboxd.errors import Conflict
from sandboxd.server import connections, datadir, links
from sandboxd.server.assembly import assembled
from sandboxd.telemetry import logs

logger = logging.getLogger(__name__)

_DRAIN_SECONDS = 15
_REPLICA_DRAIN_SECONDS = 25  # The others serve meanwhile.
_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals to `run`. Uvicorn would raise one again before the control plane has been taken down."""
        yield


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except (OSError, OverflowError) as error:
        raise Conflict("port", f"cannot listen on {host}:{port} ({error}); choose another with --port") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _tune() -> None:
    # Each sandbox, stream and model call holds a descriptor, and the usual soft limit is 1,024 or less.
    with suppress(ValueError, OSError):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536) if hard > 0 else 10240), hard))
    sys.setswitchinterval(0.001)  # A long transaction in a store thread must not stall the event loop for long.
    gc.collect()
    gc.freeze()


async def run(config_path: Path | None, data_dir: Path | None, port: int | None, host: str | None) -> None:
    directory = (data_dir or Path(discovery.data_dir())).expanduser().absolute()
    default = directory / "config.toml"
    config = configuration.load(config_path or default) if config_path or default.exists() else configuration.Config()
    logs.configure(config.telemetry)
    host = host or config.server.host
    with datadir.locked(directory), _listen(host, config.server.port if port is None else port) as listener:
        own, port = _LOOPBACK.get(host, host), int(listener.getsockname()[1])
        async with assembled(config, directory, (own, port)) as plane:
            drain = _REPLICA_DRAIN_SECONDS if plane.store.shared else _DRAIN_SECONDS
            settings = uvicorn.Config(
                app.create(plane),
                lifespan="off",
                log_config=None,
                access_log=False,
                server_header=False,
                timeout_keep_alive=75,
                timeout_graceful_shutdown=drain,
                http=connections.bounded_protocol(),
                ws=links.draining_protocol(plane, drain - 2),
                ws_per_message_deflate=False,
                ws_ping_interval=None,
                ws_max_size=4 * 2**20,
            )
            server = _Server(settings)
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, _drain, plane, server)
            url = f"http://{f'[{own}]' if ':' in own else own}:{port}"
            (directory / "url").write_text(f"{url}\n")
            _tune()
            logger.info("listening on %s, with its data in %s", url, directory)
            await server.serve([listener])


def _drain(plane: Plane, server: uvicorn.Server) -> None:
    server.force_exit, server.should_exit = server.should_exit, True
    plane.store.hub.drain()
