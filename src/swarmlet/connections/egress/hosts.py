"""Parses hosts and IP addresses, and classifies addresses as public or private. Makes no network calls."""

import re
import socket
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_network
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

_NUMERIC_HOST = re.compile(r"(0x[0-9a-f]+|[0-9]+)(\.(0x[0-9a-f]+|[0-9]+)){0,3}", re.IGNORECASE)
_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
_EXTRA_PRIVATE_NETWORKS = (
    # Older releases of Python count most of this block as global.
    IPv4Network("192.0.0.0/24"),
    # The Azure host agent (WireServer), which every Azure VM can reach.
    IPv4Network("168.63.129.16/32"),
)


def parse_ip_address(host: str) -> Address | None:
    """Return the address that `host` denotes in any notation that resolvers accept, or None for a host name."""
    try:
        if ":" in host:
            address = IPv6Address(host)
            return address.ipv4_mapped or address
        if _NUMERIC_HOST.fullmatch(host := host.removesuffix(".")):
            return IPv4Address(socket.inet_aton(host))
    except OSError, ValueError:
        pass
    return None


def is_public_address(address: Address) -> bool:
    if isinstance(address, IPv4Address):
        return (
            address.is_global
            and not address.is_multicast
            and not any(address in network for network in _EXTRA_PRIVATE_NETWORKS)
        )
    if address in _NAT64:
        return is_public_address(IPv4Address(address.packed[-4:]))
    if embedded_address := address.ipv4_mapped or address.sixtofour:
        return is_public_address(embedded_address)
    return address in _GLOBAL_UNICAST and address.is_global


_HOST_AND_PORT = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([\w-]+(?:\.[\w-]+)*\.?))(?::([0-9]{1,5}))?")
_DEFAULT_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True, slots=True)
class Host:
    name: str
    """Normalized: lower-case ASCII, or an IP address in canonical form."""
    port: int | None
    """None matches every port."""

    @staticmethod
    @lru_cache(maxsize=1024)
    def parse(text: str) -> Host:
        """Parse `host` or `host:port`. Raises ValueError."""
        text = text.strip()
        if parse_ip_address(text):
            return Host(_normalize_host_name(text), None)
        match = _HOST_AND_PORT.fullmatch(text)
        if not match or (match[1] and not parse_ip_address(match[1])) or int(match[3] or 1) not in range(1, 65536):
            raise ValueError(f"`{text[:100]}` is not `host` or `host:port`. Omit any scheme, path or wildcard")
        return Host(_normalize_host_name(match[1] or match[2]), int(match[3]) if match[3] else None)

    @staticmethod
    def from_url(url: str) -> Host:
        """Return the host and port of `url`. Raises ValueError."""
        parts = urlsplit(url)
        if parts.scheme not in _DEFAULT_PORTS or not parts.hostname or parts.port == 0:
            raise ValueError("it must start with http:// or https:// and name a host")
        if "@" in parts.netloc:
            raise ValueError("the URL contains credentials; send them in an Authorization header")
        return Host(_normalize_host_name(parts.hostname), parts.port or _DEFAULT_PORTS[parts.scheme])

    def matches_any(self, hosts: Iterable[Host]) -> bool:
        return any(host.name == self.name and host.port in (None, self.port) for host in hosts)

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return name if self.port is None else f"{name}:{self.port}"


def get_origin(url: str) -> tuple[str, Host]:
    return urlsplit(url).scheme, Host.from_url(url)


def _normalize_host_name(name: str) -> str:
    if address := parse_ip_address(name):
        return str(address)
    name = name.removesuffix(".").lower()
    if name.isascii():
        return name
    import idna

    return idna.encode(name, uts46=True).decode()


def _validate_url(url: str) -> str:
    Host.from_url(url)
    return url


HostName = Annotated[str, Field(max_length=300), AfterValidator(lambda text: str(Host.parse(text)))]
HttpUrl = Annotated[str, Field(max_length=4096), AfterValidator(_validate_url)]


@dataclass(frozen=True)
class AllowList:
    """The private hosts and networks that every script may reach, from `SWARMLET_EGRESS_ALLOW`."""

    hosts: tuple[Host, ...] = ()
    networks: tuple[Network, ...] = ()

    @classmethod
    def parse(cls, text: str) -> AllowList:
        """Parse comma-separated hosts and CIDR ranges such as `10.0.0.0/8`. Raises ValueError."""
        entries = text.replace(",", " ").split()
        return cls(
            tuple(Host.parse(entry) for entry in entries if "/" not in entry),
            tuple(ip_network(entry) for entry in entries if "/" in entry),
        )

    def allows_address(self, address: Address, port: int) -> bool:
        return (
            is_public_address(address)
            or any(address in network for network in self.networks)
            or Host(str(address), port).matches_any(self.hosts)
        )
