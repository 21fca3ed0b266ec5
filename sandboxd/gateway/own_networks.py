"""Finds the hosts that are private though their addresses are public: the server, its networks, and those listed."""

import socket
import time
from contextlib import suppress
from ipaddress import ip_address, ip_network

from yarl import URL

from sandboxd.config import Config
from sandboxd.gateway.destinations import Resolver
from sandboxd.rules import host_patterns

_FRESH_SECONDS = 60


def attached_networks() -> list[str]:
    """The network of each of this machine's interfaces."""
    import psutil

    return [
        str(ip_network((each.address.partition("%")[0], int(ip_address(each.netmask)).bit_count()), strict=False))
        for addresses in psutil.net_if_addrs().values()
        for each in addresses
        if each.family in (socket.AF_INET, socket.AF_INET6) and each.netmask
    ]


class OwnNetworks:
    def __init__(self, config: Config, resolve: Resolver) -> None:
        self._listed = list(config.egress.private)
        if (url := URL(config.server.public_url or "")).host:
            self._listed.append(host_patterns.normalize(host_patterns.join_host(url.host, url.port)))
        self._resolve = resolve
        self._found: list[str] = []
        self._stale_at = 0.0

    async def patterns(self) -> list[str]:
        """The host patterns that count as private.

        They include the addresses of the listed names, since a sandbox could reach them by number or by another name.
        """
        if time.monotonic() >= self._stale_at:
            found = [*self._listed, *attached_networks()]
            for pattern in self._listed:
                with suppress(ValueError, OSError):  # A network, a wildcard, or a name that only others can resolve.
                    name, port = host_patterns.split_host(pattern)
                    addresses = [] if host_patterns.as_address(name) else await self._resolve(name)
                    found += [host_patterns.join_host(address.partition("%")[0], port) for address in addresses]
            self._found, self._stale_at = found, time.monotonic() + _FRESH_SECONDS
        return self._found
