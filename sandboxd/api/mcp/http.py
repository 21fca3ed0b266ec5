"""One MCP request over HTTP. A session is only a name for its root, so any replica can answer the next."""

import os
from collections.abc import Callable

from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, Response
from starlette.types import Message, Receive, Scope, Send

from sandboxd.api.mcp import in_process, tools
from sandboxd.client.delegator import Delegator

_SESSION = "mcp-session-id"
_NO_ROOT = "Begin with `initialize` and send its Mcp-Session-Id, or add ?root=NAME to the address."


def _delegator_of(context: tools.Ctx) -> Delegator:
    assert context.request_context.request
    find: Callable[[str | None], Delegator] = context.request_context.request.scope["sandboxd.delegator"]
    return find(tools.conversation_of(context))


_SERVER = tools.build(_delegator_of)
# A rebinding page cannot know the bearer token that the route demands, and the server has many names.
_SECURITY = TransportSecuritySettings(enable_dns_rebinding_protection=False)


class Exchange(Response):
    def __init__(self, token: str, own_thread: str | None, root: str | None, limit: int) -> None:
        super().__init__()
        self._token = token
        self._own_thread, self._root, self._limit = own_thread, root, limit

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        session = headers.get(_SESSION, "")[:200]
        needs_session = not (session or self._root or self._own_thread)
        if needs_session and headers.get("mcp-method") == "server/discover":
            # The protocol versions that begin so have no sessions. A client that is refused falls back to `initialize`.
            await PlainTextResponse(_NO_ROOT, 400)(scope, receive, send)
            return

        def delegator(conversation: str | None) -> Delegator:
            if needs_session and not conversation:
                raise ToolError(f"no_root: this request belongs to no conversation. {_NO_ROOT}")
            return Delegator(client, None, self._own_thread, key=self._root, conversation=conversation or session)

        async def offer_session(message: Message) -> None:
            if needs_session and message["type"] == "http.response.start":
                MutableHeaders(scope=message)[_SESSION] = os.urandom(16).hex()
            await send(message)

        _SERVER.streamable_http_app(
            stateless_http=True, transport_security=_SECURITY, max_request_body_size=self._limit
        )
        manager = _SERVER.session_manager
        async with in_process.client_for(scope, self._token) as client, manager.run():
            await manager.handle_request({**scope, "sandboxd.delegator": delegator}, receive, offer_session)
