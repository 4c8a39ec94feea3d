"""Determines which agent a worker runs as, and registers it if the worker has the operator key."""

import logging
import re
import socket
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path

from swarmlet.client.requests import RefusedError
from swarmlet.core.defaults import DEFAULT_WORK_DIRECTORY
from swarmlet.sandbox.confinement.self_test import get_program_unavailable_reason
from swarmlet.worker.api_client import ApiClient, Json
from swarmlet.worker.confinement import require_disjoint_paths
from swarmlet.worker.models import NAME_PATTERN, Assignment, Profile, WorkerError
from swarmlet.worker.workspace import Workspace

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class WorkerOptions:
    """The identity and confinement options of `swarmlet worker`."""

    name: str | None
    is_lead: bool
    capabilities: Sequence[str]
    directory: Path | None
    is_confined: bool
    data_directory: Path


async def resolve_assignment(
    options: WorkerOptions, profile: Profile, url: str, token: str
) -> tuple[Assignment, Workspace]:
    """`token` is an agent's token or the operator key. The returned assignment always has an agent's token."""
    if not re.match(r"https?://[^/]", url):
        raise WorkerError(f"`{url}` is not a URL. It must start with http:// or https://.")
    if options.is_confined and (reason := get_program_unavailable_reason()):
        raise WorkerError(
            f"This host cannot confine the harness. {reason}\n"
            "To run it with all the permissions of this user, pass `--unconfined`."
        )
    private_paths = [options.data_directory.absolute()]
    async with aclosing(ApiClient(url, token)) as api:
        agent = await _fetch_own_agent(api)
        agent_id = _validate_options(options, agent) if agent else _choose_name(options, profile)
        directory = options.directory or DEFAULT_WORK_DIRECTORY / agent_id
        if options.is_confined:
            require_disjoint_paths(profile, directory, private_paths)
        # Lock the workspace first, so that a second start of the same worker does not revoke the first one's token.
        workspace = Workspace(directory)
        if not agent:
            token = await register_agent(api, agent_id, is_lead=options.is_lead, capabilities=options.capabilities)
        if not (agent or options.is_confined):
            logger.warning(
                "This agent runs as a user that has the operator key. Use an agent's token to limit its access."
            )
    assignment = Assignment(
        profile=profile,
        url=url,
        agent_id=agent_id,
        token=token,
        directory=workspace.path,
        is_confined=options.is_confined,
        private_paths=private_paths,
    )
    return assignment, workspace


async def register_agent(operator_api: ApiClient, name: str, *, is_lead: bool, capabilities: Sequence[str]) -> str:
    """Create or update the agent whose id is `name`, and return a new token for it."""
    try:
        agent = await operator_api.call("register_agent", id=name, name=name, isLead=is_lead, capabilities=capabilities)
        token: str = agent.get("token") or (await operator_api.call("rotate_agent_token", id=name))["token"]
    except RefusedError as error:
        raise WorkerError(f"Cannot add the agent `{name}`: {error.message}") from None
    return token


async def _fetch_own_agent(api: ApiClient) -> Json | None:
    """Return the authenticated agent, or None for the operator key."""
    try:
        return await api.call("my_agent_info")
    except RefusedError as error:
        if error.code == "invalid_request":
            return None
        raise WorkerError(f"Cannot identify the agent at {api.url}: {error.message}") from None


def _validate_options(options: WorkerOptions, agent: Json) -> str:
    if options.is_lead and not agent["isLead"]:
        raise WorkerError(
            f"This token belongs to {agent['name']}, which is not a lead. `swarmlet agent add --lead` creates one."
        )
    if options.name or options.capabilities:
        raise WorkerError(
            f"This token belongs to {agent['name']}. Setting a name or capabilities requires the operator key."
        )
    return str(agent["id"])


def _choose_name(options: WorkerOptions, profile: Profile) -> str:
    host = re.sub(r"[^A-Za-z0-9-]", "", socket.gethostname().partition(".")[0])
    name = options.name or f"{'lead' if options.is_lead else profile.harness}-{host}"
    if not re.fullmatch(NAME_PATTERN.regex, name):
        raise WorkerError(f"`{name}` is not a valid name. It must be {NAME_PATTERN.description}.")
    return name
