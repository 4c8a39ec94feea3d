"""The test client over a plain socket, so that client overhead does not distort the results."""

import select
import socket
from urllib.parse import urlencode, urlsplit

import httptools
import orjson

from tests.harness import Client


class SocketClient(Client):
    """Uses one connection, so it is not thread-safe."""

    _socket = None

    def clone_client(self):
        return SocketClient(self.server, self.token, self.id)

    def request_json(self, method, path, body=None, *, headers=None, params=None):
        content = self.request_bytes(method, f"{path}?{urlencode(params)}" if params else path, body, headers)
        return orjson.loads(content) if content else None

    def request_bytes(self, method, target, body=None, headers=None):
        """Return the response body, and assert a successful status."""
        address, content = urlsplit(self.server.url), b"" if body is None else orjson.dumps(body)
        # An idle connection is readable only if the server has closed it.
        if self._socket is None or select.select([self._socket], [], [], 0)[0]:
            self._socket = socket.create_connection((address.hostname, address.port), timeout=120)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.server.sockets.append(self._socket)
        fields = {
            "Host": address.netloc,
            "Authorization": f"Bearer {self.token}",
            "Content-Type": "application/json",
            "Content-Length": len(content),
            **(headers or {}),
        }
        head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        self._socket.sendall(f"{method} {target} HTTP/1.1\r\n{head}\r\n".encode() + content)
        parser = httptools.HttpResponseParser(response := _ResponseCollector())
        while not response.complete:
            if not (received := self._socket.recv(1 << 16)):
                raise ConnectionError("The server closed the connection.")
            parser.feed_data(received)
        content = b"".join(response.parts)
        assert parser.get_status_code() < 300, f"{method} {target}: {content[:2000]}"
        return content


class _ResponseCollector:
    def __init__(self):
        self.parts, self.complete = [], False
        self.on_body = self.parts.append

    def on_message_complete(self):
        self.complete = True
