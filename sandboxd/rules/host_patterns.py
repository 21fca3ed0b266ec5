"""Host patterns, and which addresses count as public."""

import re
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from sandboxd.errors import Invalid

Address = IPv4Address | IPv6Address

PUBLIC = "public"

_NAME = re.compile(r"(?:[a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z0-9_][a-z0-9_-]{0,62}")
_HOST_PORT = re.compile(r"(?:\[(.+)\]|([^:]+))(?::([0-9]{1,5}))?")
_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
# Not public, though `is_global` says so on some versions of Python. 168.63.129.16 is Azure's host endpoint.
_SPECIAL = [ip_network(net) for net in ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16", "2001::/23", "3fff::/20")]


def as_address(host: str) -> Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def split_host(text: str) -> tuple[str, int | None]:
    """`HOST[:PORT]` as a host in its one spelling and a port. Raises ValueError."""
    text = text.lower()
    parts = _HOST_PORT.fullmatch(text)
    host, port = (parts[1] or parts[2], int(parts[3]) if parts[3] else None) if parts else (text, None)
    if address := as_address(host):
        host, valid = str(address), "%" not in host
    else:
        host = host.removesuffix(".").encode("idna").decode()
        valid = len(host) <= 253 and bool(_NAME.fullmatch(host))
    if not valid or not (port is None or 0 < port < 65536):
        raise ValueError(text)
    return host, port


def join_host(host: str, port: int | None) -> str:
    return host if port is None else f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def normalize(pattern: str) -> str:
    """A pattern as typed, in its one spelling: `public`, `HOST`, `*.DOMAIN`, either with `:PORT`, or a CIDR."""
    text = re.sub(r"^https?://([^/]*)/?$", r"\1", pattern.strip().lower())
    try:
        if "/" in text:
            return str(ip_network(text, strict=False))
        wildcard = "*." if text.startswith("*.") else ""
        return wildcard + join_host(*split_host(text.removeprefix(wildcard)))
    except ValueError:
        forms = f"example.test, *.example.test, example.test:8443, 10.1.0.0/16 or {PUBLIC}"
        raise Invalid("invalid_host", f"{pattern!r} is not a host; write it like {forms}") from None


def matches(patterns: Iterable[str], host: str, port: int) -> bool:
    """Whether a pattern other than `public` names this host, which is spelled as `split_host` gives it."""
    address = as_address(host)
    for pattern in map(normalize, patterns):
        if "/" in pattern:
            if address and address in ip_network(pattern):
                return True
        elif pattern != PUBLIC:
            name, only = split_host(pattern.removeprefix("*."))
            named = not address and host.endswith(f".{name}") if pattern.startswith("*.") else host == name
            if named and only in (None, port):
                return True
    return False


def is_public(address: Address) -> bool:
    """Whether the address is on the internet at large, as is any IPv4 address that it carries."""
    if isinstance(address, IPv6Address):
        last = IPv4Address(address.packed[12:])
        if address.ipv4_mapped or address in _NAT64:
            return is_public(last)
        isatap = address.packed[8:12] in (b"\0\0\x5e\xfe", b"\2\0\x5e\xfe")
        carried = filter(None, [address.sixtofour, last if isatap else None])
        if address not in _GLOBAL_UNICAST or not all(map(is_public, carried)):
            return False
    return address.is_global and not address.is_multicast and not any(address in net for net in _SPECIAL)
