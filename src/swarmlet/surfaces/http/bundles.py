"""Streams a repository's commits to a worker. This is not an operation, because the body is binary and unbounded."""

import asyncio
import tempfile
from typing import BinaryIO
from urllib.parse import parse_qs

from pydantic import Field

from swarmlet.core.arguments import ArgumentParser
from swarmlet.core.models import Arguments
from swarmlet.surfaces.http.context import HttpContext
from swarmlet.swarm.changes.commits import open_mirror, restore_commits
from swarmlet.swarm.changes.service import require_worker_process
from swarmlet.swarm.repos.models import CommitId

_CHUNK_BYTES = 1 << 20


class _BundleArguments(Arguments):
    commit: list[CommitId] = Field(min_length=1, max_length=10)
    have: list[CommitId] = Field([], max_length=50)
    """Commits whose history is omitted. Unknown ones are ignored."""


async def handle_bundle_request(http: HttpContext, path_params: dict[str, str]) -> None:
    require_worker_process(await http.authenticate("rest"))
    args = ArgumentParser(_BundleArguments).parse(parse_qs(http.scope["query_string"].decode("latin-1")))
    mirror = await open_mirror(http.services, path_params["id"])
    await restore_commits(http.services, mirror, *args.commit)
    prerequisites = [commit for commit in args.have if await mirror.has_commit(commit)]
    if not (commits := [commit for commit in dict.fromkeys(args.commit) if commit not in prerequisites]):
        return await http.send_json(204, None)
    with tempfile.TemporaryFile(dir=mirror.path) as file:
        await mirror.write_bundle(file, commits, prerequisites)
        return await _send_file(http, file)


async def _send_file(http: HttpContext, file: BinaryIO) -> None:
    size = file.seek(0, 2)
    file.seek(0)
    headers = [(b"content-type", b"application/x-git-bundle"), (b"content-length", b"%d" % size)]
    await http.send({"type": "http.response.start", "status": 200, "headers": headers})
    while chunk := await asyncio.to_thread(file.read, _CHUNK_BYTES):
        await http.send({"type": "http.response.body", "body": chunk, "more_body": True})
    await http.send({"type": "http.response.body", "body": b""})
