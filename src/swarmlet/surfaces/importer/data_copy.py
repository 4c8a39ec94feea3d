"""Copies agents, secrets, KV entries and memories from agent-swarm to a Swarmlet server, without a file in between."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from http import HTTPStatus
from itertools import pairwise
from operator import itemgetter
from typing import Any

from rich.progress import Progress

from swarmlet.client.client import Client
from swarmlet.client.requests import RefusedError
from swarmlet.core import clock
from swarmlet.surfaces.importer.models import Inventory
from swarmlet.surfaces.importer.source import SourceClient
from swarmlet.swarm.memory.repository import MAX_NAME_LENGTH

_CONCURRENCY = 8
_CHUNK_OVERLAP = 100
_RESERVED_NAMESPACE = re.compile(
    r"(durable|apps|comb|design-system|heartbeat-checklist|worker|worker-credential|extension-upgrade-task"
    r"|slack-(external-alert|left-thread|feedback|thread-buffer)|session-labels|inbox-ask|tool-call-idempotency"
    r"|integration:(user-enrichment|linear)|integrations:(kapso|chat:channels))(:.*)?"
)

type _Write = tuple[str, Callable[[], object]]
"""An item's name, and the function that copies it."""


class _SkippedError(Exception):
    pass


def group_chunks(chunks: Iterable[Any]) -> list[list[Any]]:
    """Return the chunks of each unexpired memory, in order.

    If its author gave no key, each chunk has a key made from its own id. Such chunks are related only by their other
    fields, and by being created consecutively.
    """
    groups: defaultdict[tuple[Any, ...], dict[str, Any]] = defaultdict(dict)
    for chunk in chunks:
        if not chunk["expiresAt"] or clock.to_epoch_ms(chunk["expiresAt"]) > clock.now_ms():
            has_given_key = chunk["key"] and not chunk["key"].endswith(chunk["id"])
            identity = chunk["key"] if has_given_key else (chunk["name"], chunk["totalChunks"])
            groups[chunk["agentId"], chunk["scope"], identity][chunk["id"]] = chunk
    memories: list[list[Any]] = []
    for (_, _, identity), group in groups.items():
        order = itemgetter("chunkIndex") if isinstance(identity, str) else itemgetter("createdAt", "chunkIndex")
        previous_index = math.inf
        for chunk in sorted(group.values(), key=order):
            if chunk["chunkIndex"] <= previous_index:
                memories.append([])
            memories[-1].append(chunk)
            previous_index = chunk["chunkIndex"]
    return memories


def join_chunks(chunks: list[str]) -> str:
    """Join a memory's chunks. Within a section, each repeats the heading and the end of the previous chunk.

    agent-swarm drops the separator at which it splits, so a line break takes its place.
    """
    parts = chunks[:1]
    for previous, chunk in pairwise(chunks):
        heading, overlap = previous.partition("\n\n")[0] + "\n\n", previous[-_CHUNK_OVERLAP:]
        prefix = next((prefix for prefix in (overlap, heading + overlap) if chunk.startswith(prefix)), None)
        parts.append(f"\n\n{chunk}" if prefix is None else f"\n{chunk.removeprefix(prefix)}")
    return "".join(parts)


class DataCopier:
    def __init__(
        self,
        source: SourceClient,
        connect: Callable[..., Client],
        inventory: Inventory,
        mask_secrets: Callable[[Any], Any],
        progress: Progress,
    ) -> None:
        """`connect(agent_id=…)` returns a new client of the Swarmlet server, with the operator key."""
        self._source, self._connect, self._inventory = source, connect, inventory
        self._mask_secrets, self._progress = mask_secrets, progress

    def copy_agents(self) -> None:
        """Keep each id, which its private namespace and memories refer to. An existing agent is not changed."""
        with self._connect() as target:
            existing_ids = {agent["id"] for agent in target.get_swarm()["agents"]}
            agents = [self._mask_secrets(agent) for agent in self._inventory.agents if agent["id"] not in existing_ids]
            writes = [(agent["name"], partial(target.register_agent, **agent)) for agent in agents]
            self._run_writes("agents", writes, len(writes))

    def copy_secrets(self) -> None:
        with self._connect() as target:
            writes = [
                (key, partial(target.set_config, scope="global", key=key, value=value, isSecret=True))
                for key, value in self._inventory.secrets.items()
            ]
            self._run_writes("secrets", writes, len(writes))

    def copy_kv_entries(self) -> None:
        counts = dict(self._source.query_rows("SELECT namespace, count(*) FROM kv_entries GROUP BY 1 ORDER BY 1"))
        for namespace in list(filter(_RESERVED_NAMESPACE.fullmatch, counts)):
            self._inventory.skipped["Internal to agent-swarm"].append(f"kv/{namespace}")
            del counts[namespace]
        with self._connect() as target:
            writes = (
                (f"{namespace}/{entry['key']}", partial(self._write_entry, target, entry))
                for namespace in counts
                for entry in self._source.iter_kv_entries(namespace)
            )
            self._run_writes("KV entries", writes, sum(map(int, counts.values())))

    def _write_entry(self, target: Client, entry: Any) -> None:
        fields = {name: entry[name] for name in ("namespace", "key", "value", "valueType")}
        if self._mask_secrets(fields) != fields:
            raise _SkippedError("It contains a secret")
        if entry["expiresAt"] is not None:
            fields["expiresInSec"] = max(entry["expiresAt"] - clock.now_ms(), 1) / 1000
        target.kv_set(**fields)

    def copy_memories(self) -> None:
        memories = group_chunks(self._progress.track(self._source.iter_memory_chunks(), description="Reading chunks"))
        agent_ids = {agent["id"] for agent in self._inventory.agents}
        with ExitStack() as stack:
            clients = {agent_id: stack.enter_context(self._connect(agent_id=agent_id)) for agent_id in agent_ids}
            operator = stack.enter_context(self._connect())
            writes = (
                (chunks[0]["name"], partial(self._write_memory, clients.get(chunks[0]["agentId"], operator), chunks))
                for chunks in memories
            )
            self._run_writes("memories", writes, len(memories))

    def _write_memory(self, target: Client, chunks: list[Any]) -> None:
        first, content = chunks[0], join_chunks([chunk["content"] for chunk in chunks])
        key = first["key"] or first["id"]  # The server rejects a used key, so a second import adds no duplicate.
        fields = self._mask_secrets({"content": content, "name": first["name"], "tags": first["tags"], "key": key})
        try:
            target.memory_store(**fields | {"name": fields["name"][:MAX_NAME_LENGTH]}, scope=first["scope"])
        except RefusedError as error:
            if error.status == HTTPStatus.CONFLICT:
                raise _SkippedError("The server already has a memory with this key") from None
            raise

    def _run_writes(self, noun: str, writes: Iterable[_Write], total: int) -> None:
        def run_write(write: _Write) -> tuple[str, str | None]:
            name, send = write
            try:
                send()
            except _SkippedError as reason:
                return name, str(reason)
            except RefusedError as error:
                if error.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
                    raise
                return name, f"Rejected: {error.message.rstrip('.')}"
            return name, None

        self._inventory.copied_counts[noun] = 0
        with ThreadPoolExecutor(_CONCURRENCY) as pool:
            outcomes = pool.map(run_write, writes, buffersize=4 * _CONCURRENCY)
            for name, reason in self._progress.track(outcomes, total, description=f"Copying {noun}"):
                if reason:
                    self._inventory.skipped[reason].append(f"{noun}/{name}")
                else:
                    self._inventory.copied_counts[noun] += 1
