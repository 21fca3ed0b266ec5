"""Decides where a sandbox's connection may go."""

import asyncio
import shlex
import socket
from collections.abc import Awaitable, Callable, Sequence
from ipaddress import IPv6Address, ip_address

from sandboxd.config.egress import EgressConfig
from sandboxd.errors import Forbidden, Unavailable
from sandboxd.gateway.base import EgressGrant
from sandboxd.rules import host_patterns

Resolver = Callable[[str], Awaitable[list[str]]]


async def system_resolver(host: str) -> list[str]:
    answers = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return [str(answer[4][0]) for answer in answers]


def allows(grant: EgressGrant, host: str, port: int) -> bool:
    return host_patterns.PUBLIC in grant.allow or host_patterns.matches(grant.allow, host, port)


async def check(
    config: EgressConfig, private: Sequence[str], resolve: Resolver, grant: EgressGrant, host: str, port: int
) -> list[str]:
    """The addresses to connect to. The grant is checked first, since even a DNS query can carry data out.

    `private` has the patterns of hosts that are not public, whatever their addresses.
    """
    if not allows(grant, host, port):
        command = f"sandboxd project set {shlex.quote(grant.project or 'NAME')} --allow {host}"
        how = "To allow it" if grant.project else "Only a sandbox of a project can reach hosts; for a project"
        raise Forbidden("egress", f"{host} is not allowed from this sandbox. {how}, a person runs: {command}")
    if fixed := host_patterns.as_address(host) or config.hosts.get(host):
        addresses = [ip_address(str(fixed))]
    else:
        try:
            addresses = [ip_address(address) for address in await resolve(host)]
        except OSError:
            addresses = []
    named = host_patterns.matches(private, host, port)
    if not host_patterns.matches(config.allow_private, host, port):
        closed = [
            address
            for address in map(_plain, addresses)
            if (named or not host_patterns.is_public(address) or host_patterns.matches(private, str(address), port))
            and not host_patterns.matches(config.allow_private, str(address), port)
        ]
        if closed or (named and not addresses):  # A company's proxy may resolve what the server cannot.
            raise Forbidden(
                "egress",
                f"{host} is not a public address. To allow it, an administrator adds "
                f'"{host_patterns.join_host(host, port)}" to allow_private '
                "under [egress] in the server's configuration",
            )
    if not addresses:
        raise Unavailable("unknown_host", f"the server cannot resolve {host}")
    # IPv4 first: a machine with no IPv6 route may take long to find that out.
    return [str(address) for address in sorted(dict.fromkeys(addresses), key=lambda address: address.version)]


def _plain(address: host_patterns.Address) -> host_patterns.Address:
    return (address.ipv4_mapped if isinstance(address, IPv6Address) else None) or address
