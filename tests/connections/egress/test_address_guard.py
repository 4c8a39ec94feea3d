"""The address guard. Ranges other than loopback are tested with pure functions, without any connection."""

from contextlib import aclosing
from ipaddress import IPv4Address, IPv6Address, ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarmlet.connections.egress.client import send_request
from swarmlet.connections.egress.hosts import AllowList, Host, is_public_address, parse_ip_address
from swarmlet.connections.egress.models import EgressError, EgressRequest
from swarmlet.connections.egress.policy import EgressPolicy
from swarmlet.connections.egress.transport import ConnectionPools, EgressTransport
from tests.errors import expect_error

INTERNAL = """
    0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 100.100.100.200 127.0.0.1 127.255.0.1 168.63.129.16 169.254.169.254
    172.16.0.1 172.31.255.255 192.0.0.192 192.168.1.1 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255
    :: ::1 ::7f00:1 ::ffff:0:7f00:1 64:ff9b:1::1 100::1 2001::1 2001:db8::1 fc00::1 fd00:ec2::254 fe80::1 fe80::1%eth0
    fec0::1 ff02::1
""".split()  # noqa: SIM905


@pytest.mark.parametrize("address", INTERNAL)
def test_internal_ranges_are_not_public(address):
    assert not is_public_address(parse_ip_address(address))


@pytest.mark.parametrize("address", ["1.1.1.1", "100.128.0.1", "172.32.0.1", "2606:4700::1", "64:ff9b::101:101"])
def test_global_addresses_are_public(address):
    assert is_public_address(parse_ip_address(address))


@given(st.ip_addresses(v=4))
def test_every_notation_of_an_address_is_classified_identically(address):
    number, (a, b, c, d) = int(address), address.packed
    for notation in [
        str(number),
        hex(number),
        f"0{number:o}",
        f"{a}.{number & 0xFFFFFF}",
        f"{a}.{b}.{c << 8 | d}",
        f"0{a:o}.0X{b:X}.{c}.{d}.",
        f"::ffff:{address}",
    ]:
        assert parse_ip_address(notation) == address
    for ipv6_address in (f"::ffff:{address}", f"64:ff9b::{address}", f"2002:{a:x}{b:02x}:{c:x}{d:02x}::1"):
        assert is_public_address(IPv6Address(ipv6_address)) == is_public_address(address)


@pytest.mark.parametrize(
    ("entry", "url", "matches"),
    [
        ("API.Example.test", "https://api.example.test.:8443/a", True),
        ("api.example.test:443", "https://api.example.test", True),
        ("api.example.test:443", "http://api.example.test", False),
        ("example.test", "https://api.example.test", False),
        ("example.test", "https://example.test.other.test", False),
        ("bücher.test", "https://xn--bcher-kva.test", True),
        ("[::1]:80", "http://[0:0::1]", True),
        ("::1", "http://[::1]:81", True),
    ],
)
def test_a_host_matches_by_name_and_port(entry, url, matches):
    assert Host.from_url(url).matches_any([Host.parse(entry)]) is matches


@given(st.text("ab.:[]019x/*@ é", max_size=12))
def test_parsed_host_round_trips_through_str(text):
    try:
        host = Host.parse(text)
    except ValueError:
        return
    assert Host.parse(str(host)) == host


def test_the_allow_list_takes_hosts_ports_and_ranges():
    allowed = AllowList.parse("10.1.0.0/16, 192.168.0.5:8080,fd00::/8")
    endpoints = [("10.1.2.3", 1), ("10.2.0.1", 1), ("192.168.0.5", 8080), ("192.168.0.5", 22), ("fd00::1", 1)]
    assert [allowed.allows_address(ip_address(address), port) for address, port in endpoints] == [
        True,
        False,
        True,
        False,
        True,
    ]


class MockResolver:
    """Resolves every name to the mock server's address."""

    def __init__(self):
        self.resolved_names = []

    async def __call__(self, name):
        self.resolved_names.append(name)
        return [IPv4Address("127.0.0.1")]


def send_get(pools, url, *private_hosts):
    return send_request(
        EgressTransport(pools, EgressPolicy([*map(Host.parse, private_hosts)]), 10, 1 << 20, allow_streaming=False),
        EgressRequest("GET", url),
    )


@pytest.mark.anyio
async def test_a_name_is_resolved_once_and_that_address_is_used(remote):
    resolver, url = MockResolver(), remote.url.replace("127.0.0.1", "service.test")
    async with aclosing(ConnectionPools(AllowList.parse(remote.host), resolver)) as pools:
        assert (await send_get(pools, url)).ok
    assert (resolver.resolved_names, f"http://{remote.requests[0].headers['host']}") == (["service.test"], url)


@pytest.mark.anyio
async def test_connection_to_an_allowed_private_host_is_not_reused_without_permission(remote):
    url = remote.url.replace("127.0.0.1", "service.test")
    async with aclosing(ConnectionPools(AllowList(), MockResolver())) as pools:
        assert (await send_get(pools, url, "service.test")).ok
        with expect_error(EgressError, "private_address", "service.test"):
            await send_get(pools, url, "other.test", "service.test:1")
    assert len(remote.requests) == 1
