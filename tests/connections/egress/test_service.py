"""The egress service, called directly."""

import ssl
from contextlib import aclosing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import IPv4Address

import httpx2
import mcp
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from mcp.client.streamable_http import streamable_http_client

from swarmlet.connections.credentials import repository as credentials_repository
from swarmlet.connections.credentials.models import Auth, Binding
from swarmlet.connections.credentials.service import get_egress_policy, save_connection_binding
from swarmlet.connections.egress.client import parse_retry_after
from swarmlet.connections.egress.hosts import Host
from swarmlet.connections.egress.models import EgressError, EgressRequest
from swarmlet.connections.egress.policy import Credential, EgressPolicy, SecretInjector
from swarmlet.connections.egress.service import Egress
from swarmlet.core.context import CallContext
from swarmlet.core.identity import OPERATOR
from swarmlet.core.settings import Settings
from swarmlet.server import start_services
from tests.connections.mock_http_server import MockHttpServer, MockResponse
from tests.errors import expect_error

pytestmark = pytest.mark.anyio


@dataclass(frozen=True)
class StaticCredential(Credential):
    value: str

    async def get_secret(self):
        return self.value

    get_stored_secret = get_secret


def build_policy(url, secret):
    return EgressPolicy([Host.from_url(url)], [StaticCredential("KEY", [Host.from_url(url)], None, False, secret)])


@pytest.fixture
async def services(tmp_path):
    async with start_services(Settings(data=tmp_path, embedding_model="none"), "http://127.0.0.1") as started:
        yield started


@pytest.fixture
async def egress():
    async with aclosing(Egress(Settings(), "http://127.0.0.1")) as egress_service:
        yield egress_service


async def test_mcp_client_works_over_the_egress_transport(egress, server, worker):
    transport = egress.create_transport(build_policy(server.url, worker.token))
    headers = {"Authorization": "Bearer [REDACTED:KEY]"}
    async with (
        httpx2.AsyncClient(transport=transport, headers=headers, trust_env=False) as http,
        mcp.Client(streamable_http_client(f"{server.url}/mcp", http_client=http)) as client,
    ):
        assert (await client.call_tool("kv-list", {})).structured_content["yourAgentId"] == worker.id


async def test_event_stream_is_redacted_across_chunk_boundaries(egress, remote):
    # Long enough to arrive in many chunks, some of which end within a secret.
    mock_response = MockResponse("data: the-secret-value\n\n" * 20_000, headers={"Content-Type": "text/event-stream"})
    async with (
        httpx2.AsyncClient(
            transport=egress.create_transport(build_policy(remote.url, "the-secret-value")), trust_env=False
        ) as http,
        http.stream("GET", remote.set_responses("/events", mock_response)) as response,
    ):
        chunks = [chunk async for chunk in response.aiter_bytes()]
    assert len(chunks) > 1
    assert set(b"".join(chunks).split(b"\n\n")) == {b"data: [REDACTED:KEY]", b""}


async def test_certificate_is_rejected_unless_it_is_in_ssl_cert_file(tmp_path, monkeypatch):
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=mock"),
        datetime.now(UTC),
    )
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(IPv4Address("127.0.0.1"))]), False)
    pem, path = serialization.Encoding.PEM, tmp_path / "mock.pem"
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem) + private)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(path)

    async def send_get(remote):
        async with aclosing(Egress(Settings(), remote.url)) as egress:
            return await egress.send_request(
                EgressRequest("GET", f"https://{remote.host}", max_attempts=1), EgressPolicy()
            )

    with MockHttpServer(tls) as remote:
        with pytest.raises(EgressError, match="certificate verify failed"):
            await send_get(remote)
        monkeypatch.setenv("SSL_CERT_FILE", str(path))
        assert (await send_get(remote)).ok


async def test_connection_binding_injects_its_secret_only_for_allowed_hosts(services, remote, other_remote):
    async def save_auth(**auth):
        connection = Binding(
            id="c", source="connection", allowed_hosts=[remote.host], vouched_hosts=[remote.host, other_remote.host]
        )
        call = CallContext(OPERATOR, "rest", services)
        return await services.database.write(
            lambda tx: save_connection_binding(tx, call, connection, "crm", Auth(**auth))
        )

    async def send_get(target, binding):
        request = EgressRequest("GET", f"{target.url}/?{'&'.join(map('='.join, binding.query))}", binding.headers)
        await services.egress.send_request(request, await get_egress_policy(services, "an-agent", binding.id))
        return target.requests[-1]

    bearer = await save_auth(type="bearer", secret="first-secret")
    assert (await send_get(remote, bearer)).headers["authorization"] == "Bearer first-secret"
    with expect_error(EgressError, "unfilled_placeholder", "connection.crm.secret", other_remote.host):
        await send_get(other_remote, bearer)
    header = await save_auth(type="header", headerName="X-Key", secret="second-secret")
    assert (await send_get(remote, header)).headers["x-key"] == "second-secret"
    query = await save_auth(type="query", paramName="key", configKey="connection.crm.secret")
    assert (await send_get(remote, query)).query == {"key": "second-secret"}
    assert (await send_get(other_remote, await save_auth(type="none"))).query == {}
    assert [row["source"] for row in await services.database.read(credentials_repository.list_standalone_rows)] == [
        "default"
    ]


async def test_github_token_is_never_sent_over_plain_http(services):
    injector = SecretInjector(await get_egress_policy(services, None), "http://api.github.com/")
    with expect_error(EgressError, "unfilled_placeholder", "GITHUB_TOKEN", "https"):
        await injector.inject_headers([("authorization", "[REDACTED:GITHUB_TOKEN]")])


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("7", 7), ("Thu, 01 Jan 1970 00:01:45 GMT", 5), (None, 0), ("-1", 0), ("nan", 0), ("soon", 0)],
)
def test_retry_after_is_parsed_as_seconds_or_a_date(header, seconds):
    assert parse_retry_after(header, now=100) == seconds
