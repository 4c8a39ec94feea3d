"""Binds a secret that a script knows only by its placeholder to the first host that the script sends it to."""

import re
from urllib.parse import unquote
from uuid import uuid4

from swarmlet.connections.credentials import models, repository
from swarmlet.connections.credentials.models import Binding
from swarmlet.connections.credentials.service import get_egress_policy
from swarmlet.connections.egress.hosts import Host
from swarmlet.connections.egress.models import EgressError, EgressRequest
from swarmlet.connections.egress.policy import build_unfilled_error, find_placeholder_keys, format_placeholder
from swarmlet.connections.egress.redaction import MIN_TEXT_SECRET_LENGTH
from swarmlet.core import audit
from swarmlet.core.context import CallContext
from swarmlet.core.redaction import SECRETS_CHANGED
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.config import key_names
from swarmlet.swarm.config import repository as config_repository
from swarmlet.swarm.config.service import describe_withheld_secret, is_withheld

_PLACEHOLDER_IN_BODY = re.compile(rb"REDACTED(?::|%3A)((?:[\w.:/-]|%3A|%2F){1,255}+)(?:\]|%5D)")


async def bind_on_first_use(call: CallContext, request: EgressRequest) -> None:
    """Create a binding for each unbound secret in the request's headers. Raise for one in its body.

    Only the script's own headers count. A URL or a redirect may be untrusted input, which must not select the host.
    """
    header_names = {key: name for name, value in request.headers for key in find_placeholder_keys(name, value)}
    body_keys = {unquote(key) for key in _PLACEHOLDER_IN_BODY.findall(request.body)}
    if not (header_names or body_keys):
        return
    caller, database = call.caller, call.services.database
    withheld = await database.lookup_cached(
        SECRETS_CHANGED, ("withheld secrets", caller.agent_id, caller.role), lambda tx: _list_withheld_keys(tx, call)
    )
    for key in sorted(body_keys & withheld.keys()):
        message = f"Placeholders in a request body are not filled, so nothing was sent. {describe_withheld_secret(key)}"
        raise EgressError(message, code="unfilled_placeholder")
    if unbound := {key: name for key, name in header_names.items() if withheld.get(key)}:
        host = await call.services.egress.check_url(
            request.url, await get_egress_policy(call.services, caller.agent_id)
        )
        await database.write(lambda tx: _create_bindings(tx, call, unbound, host))


def _list_withheld_keys(tx: Transaction, call: CallContext) -> dict[str, bool]:
    """Return the keys that are withheld from the caller and that no lead has bound, and whether each is unbound."""
    cipher, withheld = call.services.cipher, {}
    existing = [Binding.from_row(row) for row in repository.list_binding_rows(tx)]
    lead_bound_keys = {binding.config_key for binding in existing if binding.source != "first-use"}
    bound_rows = {(binding.config_key, binding.scope_id or "") for binding in existing}
    for key, row in config_repository.resolve_config(tx, call.caller.agent_id).items():
        if key not in lead_bound_keys and _is_bindable_key(key) and is_withheld(cipher, call.caller, row):
            withheld[key] = (key, row["scope_id"]) not in bound_rows
    return withheld


def _is_bindable_key(key: str) -> bool:
    return not (key_names.is_server_only(key) or key.startswith(models.CONNECTION_KEY_PREFIX))


def _create_bindings(tx: Transaction, call: CallContext, header_names: dict[str, str], host: Host) -> None:
    """This also applies to a dry run, whose reads send the secret."""
    tx.acquire_lock("credential bindings")
    tx.notify(SECRETS_CHANGED)
    withheld, rows = _list_withheld_keys(tx, call), config_repository.resolve_config(tx, call.caller.agent_id)
    for key in filter(withheld.get, header_names):
        _require_safe_host(call, rows[key], host)
        binding = Binding(
            id=str(uuid4()),
            source="first-use",
            scope=rows[key]["scope"],
            scope_id=rows[key]["scope_id"] or None,
            config_key=key,
            header_template=f"{header_names[key]}: {format_placeholder(key)}",
            allowed_hosts=[str(host)],
        )
        repository.store_binding(tx, binding)
        subject = {"configKey": key, "host": str(host), "agentId": call.caller.id, "runId": call.caller.run_id}
        audit.record_server_action(tx, "bind_on_first_use", {"id": binding.id, **subject})


def _require_safe_host(call: CallContext, row: Row, host: Host) -> None:
    advice = "A lead can bind it with credential-bindings."
    if host in (Host.from_url(call.services.own_url), Host.from_url(call.services.public_url)):
        raise build_unfilled_error(row["key"], host, f"that host is this server. {advice}")
    if len(call.services.cipher.decrypt(row["value"]).strip()) < MIN_TEXT_SECRET_LENGTH:
        raise build_unfilled_error(row["key"], host, f"the secret is too short to be redacted in a response. {advice}")
