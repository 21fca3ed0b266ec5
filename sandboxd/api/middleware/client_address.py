"""Finds the address or the sandbox that a request really comes from."""

from collections.abc import Callable
from dataclasses import dataclass

from starlette.types import Scope

STATE_KEY = "peer"


@dataclass(frozen=True)
class Peer:
    """The other end of a connection. The server puts one in each request's `state`."""

    socket_address: tuple[str, int] | None
    """No header changes this, as `X-Forwarded-For` changes the scope's `client`."""
    authenticated: Callable[[], object]
    """Call it once a valid credential has come, so that the connection no longer counts as a stranger's."""


def of(scope: Scope) -> Peer:
    peer: Peer = scope["state"][STATE_KEY]
    return peer


def sandbox_of(scope: Scope) -> str | None:
    """The sandbox over whose link the request came, if any."""
    sandbox_id: str | None = scope["app"].state.plane.tunnels.sandbox_by_address.get(of(scope).socket_address)
    return sandbox_id


def address_of(scope: Scope) -> str:
    """The caller's IP address, or the id of its sandbox."""
    return sandbox_of(scope) or (scope["client"][0][:100] if scope.get("client") else "")
