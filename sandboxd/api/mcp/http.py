"""One MCP request over HTTP. There are no sessions, so any replica can answer the next."""

from mcp.server.transport_security import TransportSecuritySettings
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from sandboxd.api.mcp import tools
from sandboxd.client import Client
from sandboxd.client.delegator import Delegator


def _delegator_of(context: tools.Ctx) -> Delegator:
    assert context.request_context.request
    delegator: Delegator = context.request_context.request.scope["sandboxd.delegator"]
    return delegator


_SERVER = tools.build(_delegator_of)
# A rebinding page cannot know the bearer token that the route demands, and the server has many names.
_SECURITY = TransportSecuritySettings(enable_dns_rebinding_protection=False)


class Exchange(Response):
    def __init__(self, address: tuple[str, int], token: str, own_thread: str | None, root: str, limit: int) -> None:
        super().__init__()
        host, port = address
        client = Client(f"http://{f'[{host}]' if ':' in host else host}:{port}", token, retry_seconds=0)
        self._delegator = Delegator(client, None, own_thread, key=root)
        self._limit = limit

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        _SERVER.streamable_http_app(
            stateless_http=True, transport_security=_SECURITY, max_request_body_size=self._limit
        )
        manager = _SERVER.session_manager
        with self._delegator.client:
            async with manager.run():
                await manager.handle_request({**scope, "sandboxd.delegator": self._delegator}, receive, send)
