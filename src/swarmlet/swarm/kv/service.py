"""Resolves a call's namespace and checks access to it."""

from swarmlet.core.context import CallContext
from swarmlet.core.errors import ForbiddenError
from swarmlet.core.identity import EXTENSION_PREFIX, Role
from swarmlet.storage.database import Transaction
from swarmlet.swarm.kv.tables import AGENT_PREFIX, PRIVATE_PREFIXES
from swarmlet.swarm.tasks.repository import get_task

_RESERVED_PREFIXES = ("apps:", "task:page:")


def resolve_readable_namespace(tx: Transaction, call: CallContext, requested: str | None) -> str:
    namespace = requested
    if namespace is None and call.source_task_id:
        namespace = get_task(tx, call.source_task_id).context_key
    namespace = namespace or AGENT_PREFIX + call.caller.id
    for prefix, role in PRIVATE_PREFIXES.items():
        if namespace.startswith(prefix) and namespace != prefix + call.caller.id:
            call.caller.require_role(role, f"use `{namespace}`, which is another agent's private namespace")
    return namespace


def resolve_writable_namespace(tx: Transaction, call: CallContext, requested: str | None) -> str:
    namespace = resolve_readable_namespace(tx, call, requested)
    if namespace == "apps" or namespace.startswith(_RESERVED_PREFIXES):
        raise ForbiddenError(f"the namespace `{namespace}` is reserved. Use another `namespace`.")
    if namespace.startswith(AGENT_PREFIX + EXTENSION_PREFIX) and namespace != AGENT_PREFIX + call.caller.id:
        call.caller.require_role(Role.OPERATOR, f"write to `{namespace}`, which contains an extension's state")
    return namespace
