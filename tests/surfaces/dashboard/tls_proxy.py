"""A reverse proxy on loopback that terminates TLS, streams responses, and balances by round robin."""

import ssl
import threading
from collections import defaultdict
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


def write_self_signed_certificate(path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=127.0.0.1")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(days=1))
    certificate = builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)
    path.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()) + certificate)


class ForwardingHandler(BaseHTTPRequestHandler):
    def handle(self):
        # The browser aborts its first handshake, and either side may disconnect from an event stream.
        with suppress(OSError, HTTPException):
            super().handle()

    def forward_request(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = dict(self.headers) | {"X-Forwarded-Proto": "https", "X-Forwarded-For": self.client_address[0]}
        address = self.server.select_server(self.path).url.removeprefix("http://")
        with closing(HTTPConnection(address)) as upstream:
            upstream.request(self.command, self.path, body, headers)
            response = upstream.getresponse()
            self.send_response_only(response.status)
            for name, value in response.getheaders():
                if name.lower() not in ("connection", "transfer-encoding"):
                    self.send_header(name, value)
            self.end_headers()
            while chunk := response.read1():
                self.wfile.write(chunk)

    do_GET = do_POST = forward_request  # noqa: N815


class TlsProxy(ThreadingHTTPServer):
    def __init__(self, certificate_directory):
        super().__init__(("127.0.0.1", 0), ForwardingHandler)
        write_self_signed_certificate(certificate_directory / "proxy.pem")
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(certificate_directory / "proxy.pem")
        self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.url, self.servers = f"https://127.0.0.1:{self.server_port}", []
        self._request_counters = defaultdict(count)

    def select_server(self, path):
        """Successive requests for one path go to different servers."""
        return self.servers[next(self._request_counters[path]) % len(self.servers)]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
