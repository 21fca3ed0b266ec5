"""Reads a well-formed tool call and writes its result, with the MCP SDK's types alone.

Before the protocol of 2026, the SDK sets up a transport, a dispatcher and their tasks for each request that has no
session. That takes longer than all else that the gateway does for a call. Any other request is left to the SDK.
"""

from dataclasses import dataclass

from mcp_types import CallToolRequestParams, CallToolResult, JSONRPCRequest, JSONRPCResponse, RequestId, methods
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS

_METHOD = "tools/call"


@dataclass(frozen=True)
class PlainCall:
    id: RequestId
    version: str
    params: CallToolRequestParams

    def answer(self, result: CallToolResult) -> bytes:
        """The response, with only the fields that the caller's version of the protocol has."""
        fields = result.model_dump(by_alias=True, mode="json", exclude_none=True)
        shaped = methods.serialize_server_result(_METHOD, self.version, fields)
        return JSONRPCResponse(jsonrpc="2.0", id=self.id, result=shaped).model_dump_json().encode()


def read(version: str, body: bytes) -> PlainCall | None:
    if version not in HANDSHAKE_PROTOCOL_VERSIONS:
        return None
    try:
        request = JSONRPCRequest.model_validate_json(body)
        if request.method != _METHOD:
            return None
        methods.validate_client_request(_METHOD, version, request.params)
        return PlainCall(request.id, version, CallToolRequestParams.model_validate(request.params, by_name=False))
    except ValueError:
        return None
