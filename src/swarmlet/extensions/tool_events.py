"""Selects the calls that fire `pre.tool.call` and `post.tool.call`, and builds their `tool` and `args`."""

from functools import cache
from typing import Any

from swarmlet.core.features import Registry
from swarmlet.core.identity import Caller, Role
from swarmlet.core.models import Arguments
from swarmlet.core.operations import Operation
from swarmlet.scripts.files import paths


def fires_tool_events(operation: Operation, caller: Caller, args: Arguments) -> bool:
    """Return True for an agent's tool calls and other writes. The operator is exempt, so no guard locks it out."""
    if caller.role is Role.ANYONE or caller.agent_id is None or caller.is_extension_hook:
        return False
    if operation.is_worker_protocol and caller.has_agent_token:
        return False
    is_callable_by_agents = bool(operation.routes or operation.sdk or operation.runtime)
    return operation.tool is not None or (is_callable_by_agents and operation.is_write(args))


def get_tool_name(operation: Operation) -> str:
    return operation.tool or operation.name.replace("_", "-")


@cache
def index_by_tool_name(registry: Registry) -> dict[str, Operation]:
    return {get_tool_name(operation): operation for operation in registry.all_operations}


def serialize_arguments(operation: Operation, args: Arguments) -> dict[str, Any]:
    """File paths are normalized, so that `..` or a relative path cannot evade a guard's prefix check."""
    arguments = args.model_dump(mode="json", by_alias=True, exclude_unset=True)
    if operation.topic == "files":
        arguments |= {name: paths.normalize_path(arguments[name]) for name in ("path", "source") if arguments.get(name)}
    return arguments
