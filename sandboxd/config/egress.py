"""The `[egress]` section."""

import urllib.request
from pathlib import Path

from pydantic import HttpUrl, IPvAnyAddress, field_validator

from sandboxd.config.base import Section
from sandboxd.errors import Invalid
from sandboxd.rules import host_patterns


class EgressConfig(Section):
    allow_private: list[str] = []
    """Hosts (`mirror.example.test`, `*.example.test:8443`) and networks (`10.1.0.0/16`) that count as public, though
    their addresses are private."""
    private: list[str] = []
    """Hosts and networks that count as private, though their addresses are public. The server's `public_url` and the
    networks that its machine is on always do."""
    hosts: dict[str, IPvAnyAddress] = {}
    """Fixed addresses for names that sandboxes ask for. They are checked like any answer from DNS."""
    proxy: HttpUrl | None = None
    """The company's HTTP proxy, for model calls, git hosts and sandboxes' connections. The default is the
    server's `HTTPS_PROXY` or `HTTP_PROXY`."""
    no_proxy: list[str] | None = None
    """Domains and networks reached without the proxy. The default is the server's `NO_PROXY`."""
    proxy_resolves: bool = False
    """Give the proxy the names that sandboxes ask for instead of the checked addresses, even names that the server
    cannot resolve. The proxy must then refuse private addresses itself."""
    ca_file: Path | None = None
    """Certificates (PEM) to trust for model calls and git hosts, beside the system's."""

    @field_validator("allow_private", "private")
    @classmethod
    def _patterns(cls, patterns: list[str]) -> list[str]:
        try:
            return [host_patterns.normalize(pattern) for pattern in patterns]
        except Invalid as error:
            raise ValueError(error.message) from None

    @field_validator("hosts")
    @classmethod
    def _lower(cls, names: dict[str, IPvAnyAddress]) -> dict[str, IPvAnyAddress]:
        return {name.lower(): address for name, address in names.items()}

    def proxy_for(self, scheme: str, host: str, port: int) -> str | None:
        """The URL of the proxy through which to reach this host, if any."""
        environment = urllib.request.getproxies_environment()
        proxy = str(self.proxy or environment.get(scheme, ""))
        address = host_patterns.as_address(host)
        if not proxy or host == "localhost" or (address and address.is_loopback):
            return None
        for entry in environment.get("no", "").split(",") if self.no_proxy is None else self.no_proxy:
            if _exempts(entry.strip(), host, port):
                return None
        return proxy if "://" in proxy else f"http://{proxy}"


def _exempts(entry: str, host: str, port: int) -> bool:
    """As in NO_PROXY: a domain covers its subdomains, and an entry that makes no sense is passed over."""
    name = entry.lstrip("*.")
    try:
        return entry == "*" or host_patterns.matches([name] if "/" in name else [name, f"*.{name}"], host, port)
    except Invalid:
        return False
