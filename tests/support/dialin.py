"""A listener for sandboxes that dial out, with no control plane behind it."""

import asyncio
import contextlib
import socket

import uvicorn
from fastapi import FastAPI, Request, Response, WebSocket

from sandboxd.link import bundle


def credential(id):
    return f"credential-of-{id}"


class _Server(uvicorn.Server):
    capture_signals = staticmethod(contextlib.nullcontext)


@contextlib.asynccontextmanager
async def listening(dialins, host="127.0.0.1", port=0, **tls):
    """Yields the port. `dialins()` is asked at each dial, so a test can put a new runtime in the old one's place."""
    app = FastAPI()

    def known(connection, id):
        return connection.headers.get("authorization") == f"Bearer {credential(id)}"

    @app.get("/v1/links/{id}/bundle")
    def get_bundle(id: str, python: str, request: Request):
        return Response(bundle.packed(python)) if known(request, id) else Response(status_code=401)

    @app.websocket("/v1/links/{id}")
    async def dial(id: str, websocket: WebSocket):
        if known(websocket, id):
            await dialins().accept(id, websocket)
        else:
            await websocket.send_denial_response(Response(status_code=401))

    server = _Server(uvicorn.Config(app, log_config=None, lifespan="off", **tls))
    with socket.create_server((host, port)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            await serving
