"""Resolves a webhook's `hmacSecret`: a literal key or a reference to a config secret."""

import re

from swarmlet.core.errors import ConflictError
from swarmlet.core.services import Services
from swarmlet.storage.database import Transaction
from swarmlet.swarm.config import repository as config_repository

_REFERENCE = re.compile(r"secret\.(\S+)|\{\{\s*secrets?\.([^\s{}]+)\s*\}\}")
_REFERENCE_LOOKALIKE = re.compile(
    r".*(\{\{.*\}\}|\$\{.+\}|\$\(.+\)|REDACTED).*|\$([A-Z_][A-Z0-9_]*|[a-z]+(_[a-z0-9]+)+|[A-Za-z_]+)"
    r"|%[A-Z_][A-Z0-9_]*%|[${]?(?i:secrets?|config|env|process\.env)[.:]\w\S*|<[\w -]+>|\*{8}",
    re.DOTALL,
)


def parse_reference(hmac_secret: str) -> str | None:
    """Return the config key that `hmac_secret` refers to, or None if it is a literal key."""
    match = _REFERENCE.fullmatch(hmac_secret.strip())
    return (match[1] or match[2]) if match else None


def is_literal_key(hmac_secret: str) -> bool:
    return not (parse_reference(hmac_secret) or _REFERENCE_LOOKALIKE.fullmatch(hmac_secret.strip()))


def validate_hmac_secret(hmac_secret: str) -> str:
    if "REDACTED" in hmac_secret:
        raise ValueError("is a redacted value; omit it to keep the stored secret")
    if not (is_literal_key(hmac_secret) or parse_reference(hmac_secret)):
        raise ValueError("looks like a variable, which is not expanded. Write `secret.KEY` for a config secret")
    return hmac_secret


def resolve_signing_key(tx: Transaction, services: Services, owner_id: str, hmac_secret: str) -> str:
    """Return the key that senders sign with. A reference is resolved in the config of the workflow's owner."""
    if is_literal_key(hmac_secret):
        return hmac_secret
    key = parse_reference(hmac_secret)
    row = config_repository.resolve_config(tx, owner_id, key=key).get(key) if key else None
    # A pasted secret often ends with a newline.
    if row and row["is_secret"] and (value := str(services.cipher.decrypt(row["value"])).strip()):
        return value
    cause = f"`{key}` is not a secret in the config of the workflow's owner" if key else "it is an unexpanded variable"
    raise ConflictError(f"`hmacSecret` cannot be resolved: {cause}.", code="unresolved_secret")
