"""Sends a single request: injects secrets, connects to a checked address, and limits and redacts the response."""

import asyncio
import io
import socket
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from importlib.metadata import version

import httpcore2
import httpx2

from swarmlet.connections.egress.hosts import Address, AllowList, Host, parse_ip_address
from swarmlet.connections.egress.models import EgressError, NetworkError
from swarmlet.connections.egress.policy import EgressPolicy, SecretInjector
from swarmlet.connections.egress.redaction import ResponseRedactor, get_response_redactor
from swarmlet.core.large_requests import LARGE_PAYLOAD_BYTES, run_in_thread

Resolver = Callable[[str], Awaitable[Sequence[Address]]]

# Just under the 5 s after which many servers close an idle connection.
_KEEPALIVE_SECONDS = 4
_MAX_IDLE_CONNECTIONS = 64
_FALLBACK_TIMEOUT_SECONDS = 3


async def resolve_host_name(name: str) -> Sequence[Address]:
    try:
        results = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise httpcore2.ConnectError(f"the name was not found ({error})") from None
    return [address for *_, socket_address in results if (address := parse_ip_address(str(socket_address[0])))]


class ConnectionPools:
    """Two pools, so that a connection to an allowed private host is never reused by a request that lacks that
    permission.
    """

    def __init__(self, allow_list: AllowList, resolver: Resolver = resolve_host_name) -> None:
        self._allow_list = allow_list
        # This reads SSL_CERT_FILE and SSL_CERT_DIR. Proxy settings are ignored: a proxy would bypass the address guard.
        tls_context = httpx2.create_ssl_context()
        self._guarded_pool = _ConnectionPool(tls_context, _AddressGuard(allow_list.allows_address, resolver))
        self._unguarded_pool = _ConnectionPool(tls_context, _AddressGuard(lambda *_: True, resolver))

    def select_pool(self, host: Host, policy: EgressPolicy) -> _ConnectionPool:
        return (
            self._unguarded_pool
            if host.matches_any(policy.private_hosts) or host.matches_any(self._allow_list.hosts)
            else self._guarded_pool
        )

    async def check_host(self, host: Host, policy: EgressPolicy) -> None:
        """Raise as a connection to `host` would if its name does not resolve or the guard rejects its addresses."""
        try:
            await self.select_pool(host, policy).guard.resolve_allowed_addresses(host.name, host.port or 0)
        except httpcore2.ConnectError as error:
            raise NetworkError(f"The request to {host} failed: {error}.", code="not_connected") from None

    async def aclose(self) -> None:
        await self._guarded_pool.aclose()
        await self._unguarded_pool.aclose()


class _ConnectionPool(httpx2.AsyncHTTPTransport):
    def __init__(self, tls_context: ssl.SSLContext, guard: _AddressGuard) -> None:
        self.guard = guard
        # httpx2 has no option for the network backend, so this replaces the pool that it would create.
        self._pool = httpcore2.AsyncConnectionPool(
            ssl_context=tls_context,
            network_backend=guard,
            max_connections=None,
            max_keepalive_connections=_MAX_IDLE_CONNECTIONS,
            keepalive_expiry=_KEEPALIVE_SECONDS,
        )


class _AddressGuard(httpcore2.AsyncNetworkBackend):
    """Resolves a name once and connects to the checked address, which prevents DNS rebinding."""

    def __init__(self, allows_address: Callable[[Address, int], bool], resolver: Resolver) -> None:
        self._allows_address, self._resolver = allows_address, resolver
        self._backend = httpcore2.AnyIOBackend()

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,  # noqa: ASYNC109
        local_address: str | None = None,
        socket_options: Iterable[httpcore2.SOCKET_OPTION] | None = None,
    ) -> httpcore2.AsyncNetworkStream:
        allowed_addresses = await self.resolve_allowed_addresses(host, port)
        for address in allowed_addresses[:-1]:
            with suppress(httpcore2.ConnectError, httpcore2.ConnectTimeout):
                return await self._backend.connect_tcp(address, port, _FALLBACK_TIMEOUT_SECONDS)
        return await self._backend.connect_tcp(allowed_addresses[-1], port, timeout)

    async def resolve_allowed_addresses(self, host: str, port: int) -> list[str]:
        addresses = [literal] if (literal := parse_ip_address(host)) else await self._resolver(host)
        allowed_addresses = [str(address) for address in addresses if self._allows_address(address, port)]
        if not allowed_addresses:
            raise EgressError(
                f"{Host(host, port)} is not at a public address, so nothing was sent. A lead can allow it in a "
                "connection or a credential binding, or the operator in SWARMLET_EGRESS_ALLOW.",
                code="private_address",
            )
        return allowed_addresses


# A caller's `host` could route a secret to another site, and its `accept-encoding` could defeat redaction.
_RESERVED_HEADERS = {"host", "accept-encoding", "content-length", "transfer-encoding", "connection", "upgrade", "te"}
_UNSUPPORTED_ENCODINGS = ("br", "zstd")
_DEFAULT_HEADERS = {"user-agent": f"swarmlet/{version('swarmlet')}", "accept": "*/*"}


def parse_url_host(url: str) -> Host:
    try:
        return Host.from_url(url)
    except ValueError as error:
        raise build_url_error(error) from None


def build_url_error(error: Exception) -> EgressError:
    return EgressError(f"The URL cannot be fetched: {str(error).rstrip('.')}.", code="invalid_url")


@asynccontextmanager
async def enforce_timeout(timeout_seconds: float, host: Host) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(timeout_seconds):
            yield
    except TimeoutError:
        raise NetworkError(f"The request to {host} timed out after {timeout_seconds:g} s.", code="timeout") from None


class EgressTransport(httpx2.AsyncBaseTransport):
    """Raises EgressError instead of httpx2's errors. Closing it leaves the shared pools open."""

    def __init__(
        self,
        pools: ConnectionPools,
        policy: EgressPolicy,
        timeout_seconds: float,
        max_bytes: int,
        *,
        allow_streaming: bool,
    ) -> None:
        """With `allow_streaming`, an event stream is forwarded line by line until it ends."""
        self._pools, self._policy = pools, policy
        self._timeout_seconds, self._max_bytes, self._allow_streaming = timeout_seconds, max_bytes, allow_streaming

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        host = parse_url_host(str(request.url))
        async with enforce_timeout(self._timeout_seconds, host):
            injector = SecretInjector(self._policy, str(request.url))
            response = await self._send_request(request, host, injector)
            # A request that failed authentication had no effect, so it is safe to resend with any method.
            if response.status_code == 401 and any(
                [await credential.renew_secret(secret) for credential, secret in injector.sent_secrets.values()]
            ):
                await response.aclose()
                return await self._send_request(request, host, SecretInjector(self._policy, str(request.url)))
            return response

    async def _send_request(self, request: httpx2.Request, host: Host, injector: SecretInjector) -> httpx2.Response:
        injected_request = await _inject_secrets(request, injector)
        redactor = get_response_redactor(await injector.get_host_secrets())
        with _translate_errors(host, redactor):
            response = await self._pools.select_pool(host, self._policy).handle_async_request(injected_request)
        headers = [(redactor.redact_text(name), redactor.redact_text(value)) for name, value in response.headers.raw]
        extensions = {"reason_phrase": redactor.redact_text(response.extensions["reason_phrase"])}
        body = _ResponseBody(response, host, redactor, self._max_bytes)
        if self._allow_streaming and response.headers.get("content-type", "").startswith("text/event-stream"):
            return httpx2.Response(
                response.status_code, headers=_strip_encoding_headers(headers), stream=body, extensions=extensions
            )
        if content := await body.read_all():
            headers = _strip_encoding_headers(headers)
        return httpx2.Response(response.status_code, headers=headers, content=content, extensions=extensions)


async def _inject_secrets(request: httpx2.Request, injector: SecretInjector) -> httpx2.Request:
    original_headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in request.headers.raw]
    headers = [
        *await injector.inject_headers(
            [(name, value) for name, value in original_headers if name.lower() not in _RESERVED_HEADERS]
        ),
        *((name, value) for name, value in _DEFAULT_HEADERS.items() if name not in request.headers),
        ("accept-encoding", "gzip, deflate"),
    ]
    encoded = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]
    return httpx2.Request(request.method, await injector.inject_url(), headers=encoded, content=await request.aread())


def _strip_encoding_headers(headers: list[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    """Remove the headers that describe the body before decoding."""
    encoding_headers = (b"content-encoding", b"content-length", b"transfer-encoding")
    return [(name, value) for name, value in headers if name.lower() not in encoding_headers]


@contextmanager
def _translate_errors(host: Host, redactor: ResponseRedactor) -> Iterator[None]:
    try:
        yield
    except httpx2.RequestError as error:
        error_class = (
            EgressError if isinstance(error, httpx2.LocalProtocolError | httpx2.DecodingError) else NetworkError
        )
        cause = redactor.redact_text(str(error).encode()).decode()[:500].rstrip(".") or "the connection was interrupted"
        code = "not_connected" if isinstance(error, httpx2.ConnectError) else None
        raise error_class(f"The request to {host} failed: {cause}.", code=code) from None


async def _redact_content(redact: Callable[[bytes], bytes], content: bytes) -> bytes:
    return await run_in_thread(lambda: redact(content)) if len(content) > LARGE_PAYLOAD_BYTES else redact(content)


class _ResponseBody(httpx2.AsyncByteStream):
    def __init__(self, response: httpx2.Response, host: Host, redactor: ResponseRedactor, max_bytes: int) -> None:
        self._response, self._host, self._redactor, self._max_bytes = response, host, redactor, max_bytes

    async def read_all(self) -> bytes:
        buffer, content_type = io.BytesIO(), self._response.headers.get("content-type", "")
        async for chunk in self._iterate_chunks():
            buffer.write(chunk)
        return await _redact_content(lambda body: self._redactor.redact_body(body, content_type), buffer.getvalue())

    async def __aiter__(self) -> AsyncIterator[bytes]:
        """Yield complete lines, so that no secret is split between two chunks."""
        partial_line, redact_text = io.BytesIO(), self._redactor.redact_text
        async with aclosing(self._iterate_chunks()) as chunks:
            async for chunk in chunks:
                if end := max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1:
                    # The first line may be large. Yielded separately, it needs no copy to split it from the others.
                    first_line_length = partial_line.write(chunk.splitlines(keepends=True)[0])
                    for lines in (partial_line.getvalue(), chunk[first_line_length:end]):
                        yield await _redact_content(redact_text, lines)
                    partial_line = io.BytesIO()
                partial_line.write(chunk[end:])
        yield await _redact_content(redact_text, partial_line.getvalue())

    async def aclose(self) -> None:
        await self._response.aclose()

    async def _iterate_chunks(self) -> AsyncGenerator[bytes]:
        size, encoding = 0, self._response.headers.get("content-encoding")
        with _translate_errors(self._host, self._redactor):
            async with aclosing(self._response), aclosing(self._response.aiter_bytes()) as chunks:
                async for chunk in chunks:
                    if encoding in _UNSUPPORTED_ENCODINGS:
                        raise EgressError(
                            f"The response from {self._host} is encoded as `{encoding}`, not as gzip or deflate."
                        )
                    size += len(chunk)
                    if size > self._max_bytes:
                        message = f"The response from {self._host} exceeds the limit of {self._max_bytes >> 20} MiB."
                        raise EgressError(message, code="reply_too_large")
                    yield chunk
