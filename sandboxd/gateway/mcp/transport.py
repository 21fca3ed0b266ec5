"""Carries the MCP SDK's requests over the server's own HTTP client, which knows the company's proxy and CA.

It also takes less time for each request than the SDK's default.
"""

from collections.abc import AsyncIterator

import aiohttp
import httpx2
from yarl import URL

from sandboxd.outbound import Outbound, explain


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while chunk := await self._response.content.readany():
                yield chunk
        except (aiohttp.ClientError, TimeoutError) as error:
            raise httpx2.ReadError(explain(error)) from None

    async def aclose(self) -> None:
        self._response.release()


class OutboundTransport(httpx2.AsyncBaseTransport):
    def __init__(self, outbound: Outbound, silence: float) -> None:
        self._outbound, self._silence = outbound, silence

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        headers = {**request.headers, "accept-encoding": "identity"}
        url, body = URL(str(request.url), encoded=True), await request.aread() or None
        try:
            response = await self._outbound.request(request.method, url, headers, body, self._silence)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise httpx2.ConnectError(explain(error)) from None
        decoded = [pair for pair in response.raw_headers if pair[0].lower() != b"content-encoding"]
        return httpx2.Response(response.status, headers=decoded, stream=_Body(response))
