"""Mounts an agent-fs service at `/afs` if the caller's config sets `AGENT_FS_API_URL`."""

import asyncio
import posixpath
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import orjson

from swarmlet.connections.egress.hosts import Host
from swarmlet.connections.egress.models import EgressError, EgressRequest, EgressResponse, Headers
from swarmlet.connections.egress.policy import EgressPolicy
from swarmlet.core import clock
from swarmlet.core.context import CallContext
from swarmlet.core.identity import Caller
from swarmlet.core.services import Services
from swarmlet.scripts.files.operations import append_to_file
from swarmlet.scripts.files.paths import DRIVE_ROOT, FileError, PathNotFoundError
from swarmlet.scripts.files.volumes import MAX_CONTENT_BYTES, Drive, Node, Volume, create_directory_node, drive_source
from swarmlet.scripts.journal.call_recorder import CallRecorder
from swarmlet.scripts.journal.pending_write import record_write_intent
from swarmlet.storage.database import Transaction
from swarmlet.swarm.config.repository import get_config_value

_CONFIG_KEYS = ("AGENT_FS_API_URL", "AGENT_FS_DEFAULT_ORG_ID", "AGENT_FS_DEFAULT_DRIVE_ID", "AGENT_FS_API_KEY")
_DIRECTORY_MARKER = ".agent-fs-dir"
"""agent-fs cannot store an empty directory, so its clients write this file into one."""
_LISTING_TTL_SECONDS = 5
_APPEND_ATTEMPTS = 10
_ERRNO_BY_STATUS = {400: "EINVAL", 401: "EACCES", 403: "EACCES", 404: "EACCES", 409: "EBUSY", 413: "EFBIG"}

_thread_pool = ThreadPoolExecutor(32, "agent-fs")
"""Volume methods block. A separate pool keeps a slow service from exhausting the event loop's default executor."""


@dataclass
class AgentFsDrive(Drive):
    url: str
    org: str
    drive: str
    key: str = field(repr=False)
    listings: dict[str, tuple[float, dict[str, Node]]] = field(default_factory=dict)
    """The request time and the entries of each cached listing, by directory."""

    async def run_read[T](self, call: CallContext, function: Callable[[Volume], T]) -> T:
        volume = _AgentFsVolume(self, call.services)
        try:
            return await asyncio.get_running_loop().run_in_executor(_thread_pool, function, volume)
        finally:
            volume.cancel_requests()

    async def run_write[T](self, call: CallContext, function: Callable[[Volume], T]) -> T:
        await record_write_intent(call)
        # Every other file operation is idempotent.
        if (recording := CallRecorder.from_call(call)) and recording.operation is append_to_file:
            await recording.record_sending()
        result = await self.run_read(call, function)
        return await call.commit(lambda _: result) if call.commit_callbacks else result


class _AgentFsVolume(Volume):
    def __init__(self, drive: AgentFsDrive, services: Services) -> None:
        self._drive, self._services = drive, services
        self._loop, self._created_at = asyncio.get_running_loop(), time.monotonic()
        self._request: asyncio.Task[Any] | None = None
        self._is_cancelled = False

    def cancel_requests(self) -> None:
        """Cancel the current request and all later ones, because the call has ended."""
        self._is_cancelled = True
        if self._request:
            self._request.cancel()

    def find_node(self, path: str) -> Node | None:
        if path == DRIVE_ROOT:
            return create_directory_node()
        parent, name = posixpath.split(path)
        # A listing cached by an earlier call is never used to conclude that a file is missing.
        return self.list_children(parent).get(name) or self._get_listing(parent, self._created_at).get(name)

    def list_children(self, path: str) -> dict[str, Node]:
        return self._get_listing(path, time.monotonic() - _LISTING_TTL_SECONDS)

    def read_content(self, path: str, node: Node) -> bytes:
        """Read the file regardless of `node`'s size, which can be `_LISTING_TTL_SECONDS` old."""
        return b"" if node.kind == "directory" else self.read_file(path)

    def read_file(self, path: str) -> bytes:
        response = self._run_on_loop(self._send_file_request("GET", path, allowed_status=404))
        if not response.ok:
            # An unknown drive also returns 404. Listing the drive raises the error for that case.
            self.list_children(DRIVE_ROOT)
            raise PathNotFoundError(path)
        return response.body

    def put(self, path: str, node: Node, content: bytes = b"") -> None:
        self._invalidate_listings(path)
        self._run_on_loop(
            self._send_file_request("PUT", f"{path}/{_DIRECTORY_MARKER}" if node.kind == "directory" else path, content)
        )

    def append(self, path: str, node: Node, content: bytes) -> None:
        self._invalidate_listings(path)
        self._run_on_loop(self._append_content(path, content))

    def update(self, path: str, node: Node) -> None:
        """Do nothing: agent-fs stores no modes and sets modification times itself."""

    def create_parent(self, path: str) -> None:
        """Do nothing: agent-fs creates parent directories implicitly."""

    def remove(self, path: str) -> None:
        for entry_path, node in reversed(list(self.walk_tree(path))):
            self._invalidate_listings(entry_path)
            self._run_on_loop(
                self._send_operation(
                    "rm", f"{entry_path}/{_DIRECTORY_MARKER}" if node.kind == "directory" else entry_path
                )
            )

    def _get_listing(self, path: str, min_request_time: float) -> dict[str, Node]:
        listings = self._drive.listings
        if path not in listings or listings[path][0] < min_request_time:
            requested_at, response = time.monotonic(), self._run_on_loop(self._send_operation("ls", path))
            try:
                entries = orjson.loads(response.body)["entries"]
                listings[path] = (
                    requested_at,
                    {entry["name"]: _build_node(entry) for entry in entries if entry["name"] != _DIRECTORY_MARKER},
                )
            except ValueError, LookupError, TypeError:
                raise FileError(
                    "EIO", path, f"{_CONFIG_KEYS[0]} did not return an agent-fs directory listing"
                ) from None
        return listings[path][1]

    def _invalidate_listings(self, path: str) -> None:
        while path != "/":
            self._drive.listings.pop(path, None)
            path = posixpath.dirname(path)

    async def _append_content(self, path: str, content: bytes) -> None:
        """Append with a conditional write under an advisory lock. agent-fs's own append can lose a concurrent write."""
        async with self._services.database.advisory_lock(f"agent-fs:{self._drive.drive}:{path}"):
            for _ in range(_APPEND_ATTEMPTS):
                current = await self._send_file_request("GET", path, allowed_status=404)
                precondition = ("If-Match", current.get_header("etag") or "0") if current.ok else ("If-None-Match", "*")
                combined = current.body + content if current.ok else content
                if (await self._send_file_request("PUT", path, combined, [precondition], allowed_status=409)).ok:
                    return
        raise FileError("EBUSY", path, f"a concurrent write conflicted {_APPEND_ATTEMPTS} times")

    async def _send_operation(self, name: str, path: str) -> EgressResponse:
        body = orjson.dumps({"op": name, "driveId": self._drive.drive, "path": path.removeprefix(DRIVE_ROOT) or "/"})
        allowed_status = 404 if name == "rm" else 200
        return await self._send_request(
            path, "POST", "ops", [("Content-Type", "application/json")], body, 3, allowed_status
        )

    async def _send_file_request(
        self, method: str, path: str, body: bytes = b"", conditions: Headers = (), allowed_status: int = 200
    ) -> EgressResponse:
        route = f"drives/{quote(self._drive.drive, '')}/files/{quote(path.removeprefix(DRIVE_ROOT + '/'))}/raw"
        headers = [("Content-Type", "application/octet-stream"), *conditions]
        # A conditional write is not retried, because after a lost response the retry would be reported as a conflict.
        return await self._send_request(path, method, route, headers, body, 1 if conditions else 3, allowed_status)

    async def _send_request(
        self, path: str, method: str, route: str, headers: Headers, body: bytes, max_attempts: int, allowed_status: int
    ) -> EgressResponse:
        drive = self._drive
        url = f"{drive.url.rstrip('/')}/orgs/{quote(drive.org, '')}/{route}"
        headers = [("Authorization", f"Bearer {drive.key}"), *headers]
        request = EgressRequest(method, url, headers, body, "error", max_attempts, max_response_bytes=MAX_CONTENT_BYTES)
        try:
            response = await self._services.egress.send_request(request, EgressPolicy([Host.from_url(url)]))
        except (EgressError, ValueError) as error:
            raise FileError("EIO", path, f"the agent-fs request failed: {str(error).rstrip('.')}") from None
        if response.ok or response.status == allowed_status:
            return response
        message = f"agent-fs returned {response.status} {response.body[:300].decode(errors='replace')}"
        if response.status == 404:
            message += (
                f". Check {_CONFIG_KEYS[1]} and {_CONFIG_KEYS[2]}, and that {_CONFIG_KEYS[3]} has access to that drive"
            )
        raise FileError(_ERRNO_BY_STATUS.get(response.status, "EIO"), path, message)

    def _run_on_loop[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        async def run_unless_cancelled() -> T:
            task = asyncio.create_task(coroutine)
            self._request = task
            if self._is_cancelled:
                task.cancel()
            return await task

        return asyncio.run_coroutine_threadsafe(run_unless_cancelled(), self._loop).result()


def _build_node(entry: dict[str, Any]) -> Node:
    if entry["type"] == "directory":
        return create_directory_node()
    return Node("file", entry["size"], mtime=clock.to_epoch_ms(entry.get("modifiedAt") or clock.now()))


@drive_source
def find_agent_fs_drive(tx: Transaction, services: Services, caller: Caller) -> Drive | None:
    if not get_config_value(tx, services, _CONFIG_KEYS[0], caller.agent_id):
        return None
    url, org, drive, key = values = [
        get_config_value(tx, services, name, caller.agent_id) or "" for name in _CONFIG_KEYS
    ]
    if missing_keys := [name for name, value in zip(_CONFIG_KEYS, values, strict=True) if not value]:
        raise PathNotFoundError(
            DRIVE_ROOT, f"agent-fs is not configured for this agent ({', '.join(missing_keys)} is not set)"
        )
    return AgentFsDrive(url, org, drive, key)
