"""Classifies config rows as secrets, and decides which values scripts can read."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from sqlalchemy import bindparam, select, update

from swarmlet.core.context import CallContext
from swarmlet.core.encryption import Cipher
from swarmlet.core.features import Registry
from swarmlet.core.identity import Caller, Role
from swarmlet.core.redaction import SECRETS_CHANGED, Redactor
from swarmlet.core.secret_patterns import is_redactable
from swarmlet.core.services import Services
from swarmlet.core.token_formats import is_identifier
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.config import key_names
from swarmlet.swarm.config.tables import config_entries

logger = logging.getLogger(__name__)

_CREDENTIAL_VALUE = re.compile(
    r"\b([sr]k_(live|test)|whsec|hf|shpat|dop_v1)_[A-Za-z0-9+/]{16}|\bSG\.[\w-]{16,40}\.[\w-]{16}"
    r"|PRIVATE KEY( BLOCK)?-----|AGE-SECRET-KEY-1|^(Bearer|Basic) [\w.~+/=-]{16,}$"
    r"|hooks\.slack\.com/\w+/\w|discord(app)?\.com/api/webhooks/\d"
    r"|(?i:(^|[?&; ])(password|pwd|accountkey|sig|secret|client_secret|token|access_token|api_?key)=[^\s&;]{6})"
)
_RANDOM_VALUE = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*[0-9])[A-Za-z0-9][A-Za-z0-9+/_-]{31,}={0,2}")
_RANDOM_BUT_PUBLIC_WORDS = {
    "ID",
    "IDS",
    "HASH",
    "DIGEST",
    "CHECKSUM",
    "PUBLIC",
    "PUBLISHABLE",
    "CURSOR",
    "PAGE",
    "PATH",
}

_c = config_entries.c
_LOCK_UNCLASSIFIED = select(config_entries).where(~_c.is_classified, ~_c.is_secret).with_for_update()
_UPDATE = update(config_entries).where(_c.id == bindparam("row_id"))
_MARK_CLASSIFIED = update(config_entries).where(~_c.is_classified)


def is_credential_value(key: str, value: str, redactor: Redactor) -> bool:
    """Return whether `value` contains a secret or a credential's syntax, or is random text that is no public id."""
    value = value.strip()
    if key_names.has_password(value) or _CREDENTIAL_VALUE.search(value) or redactor.contains_secret(value):
        return True
    is_public = not _RANDOM_BUT_PUBLIC_WORDS.isdisjoint(key_names.to_constant_case(key).split("_"))
    return (
        not is_public and bool(_RANDOM_VALUE.fullmatch(value)) and not is_identifier(value.replace("/", "-").encode())
    )


async def classify_existing_rows(services: Services) -> None:
    """Encrypt the plain rows with `is_classified` unset that are credentials. A migration has no encryption key."""
    cipher, redactor = services.cipher, services.redactor

    def classify_rows(tx: Transaction) -> list[str]:
        secret_keys = []
        for row in tx.all(_LOCK_UNCLASSIFIED):
            key, value = row["key"], cipher.decrypt(row["value"])
            # Such a row was a secret by default, so it is plain only because of `isSecret: false`.
            is_explicit = (
                key_names.has_secret_suffix(key) or key_names.has_password(value) or redactor.contains_secret(value)
            )
            if not is_explicit and (key_names.is_credential_name(key) or is_credential_value(key, value, redactor)):
                is_exported = row["export_to_env"] and key_names.is_agent_credential(key)
                tx.run(
                    _UPDATE, row_id=row["id"], value=cipher.encrypt(value), is_secret=True, export_to_env=is_exported
                )
                tx.notify(SECRETS_CHANGED)
                secret_keys.append(key)
        tx.run(_MARK_CLASSIFIED, is_classified=True)
        return secret_keys

    if secret_keys := await services.database.write(classify_rows):
        await redactor.refresh(force=True)
        logger.warning(
            "These config rows are now secrets, and are not exported to agents' shells: %s. "
            "`swarmlet config set KEY --export` exports one, and `--plain` makes it a plain value.",
            ", ".join(sorted(set(secret_keys))),
        )


@dataclass(frozen=True)
class KeyOwner:
    owns_key: Callable[[Transaction, str, bool], bool]


def key_owner(owns_key: Callable[[Transaction, str, bool], bool]) -> KeyOwner:
    """Declare, in one of a feature's modules, the keys whose values it attaches to requests itself.

    `owns_key` takes a key and whether it is set. A script gets an owned key's placeholder, `[REDACTED:KEY]`.
    """
    return KeyOwner(owns_key)


@cache
def _key_owners(registry: Registry) -> list[KeyOwner]:
    return registry.list_contributions(KeyOwner)


def is_owned_key(tx: Transaction, services: Services, key: str, *, is_set: bool) -> bool:
    return any(owner.owns_key(tx, key, is_set) for owner in _key_owners(services.registry))


def format_placeholder(key: str) -> str:
    return f"[REDACTED:{key}]"


def is_withheld(cipher: Cipher, caller: Caller, row: Row) -> bool:
    """Return whether the caller's scripts get the placeholder of `row` even if no binding has its key."""
    if caller.role >= Role.LEAD or not row["is_secret"]:
        return False
    is_granted = row["scope"] == "agent" or row["export_to_env"] or row["readable_by_scripts"]
    return not (is_granted and is_redactable(cipher.decrypt_secret(row["value"])))


def describe_withheld_secret(key: str) -> str:
    return (
        f"This script has only the placeholder of {key}, which is filled in only in a request's headers. "
        f"If it needs the value, as for signing, a lead can set `readableByScripts` on {key} with set-config."
    )


def get_script_value(tx: Transaction, call: CallContext, row: Row) -> str | None:
    """Return the value of `row` or its placeholder, or None for a key that stays on the server."""
    key, cipher = row["key"], call.services.cipher
    if not row["readable_by_scripts"] and is_owned_key(tx, call.services, key, is_set=True):
        return format_placeholder(key)
    if key_names.is_server_only(key):
        return None
    return format_placeholder(key) if is_withheld(cipher, call.caller, row) else str(cipher.decrypt(row["value"]))
