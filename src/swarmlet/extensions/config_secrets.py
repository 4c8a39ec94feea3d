"""Redacts an extension's config. A string is a secret if its key has a credential's name."""

import re
from collections.abc import Iterator
from typing import Any

import orjson

from swarmlet.core.context import CallContext
from swarmlet.core.identity import Role
from swarmlet.core.redaction import secret_source
from swarmlet.core.secret_patterns import is_redactable
from swarmlet.core.services import Services
from swarmlet.core.token_formats import is_identifier
from swarmlet.extensions import repository
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.config.key_names import has_secret_suffix, is_credential_name


@secret_source
def list_config_secrets(tx: Transaction, services: Services) -> Iterator[tuple[str, str]]:
    for row in repository.list_extensions(tx):
        secrets: list[tuple[str, str]] = []
        _redact_config(services.cipher.decrypt(row["config"]), row["name"], "", secrets)
        yield from secrets


class ShortSecretRedactor:
    """Redacts an extension's own output. Its secrets are too short for the global redactor, which skips them."""

    def __init__(self, name: str, config: Any) -> None:
        secrets: list[tuple[str, str]] = []
        _redact_config(config, name, "", secrets)
        short_secrets = {value.strip(): label for label, value in secrets if value.strip() and not is_redactable(value)}
        self._labels = short_secrets | {
            orjson.dumps(value).decode()[1:-1]: label for value, label in short_secrets.items()
        }
        alternatives = "|".join(map(re.escape, sorted(self._labels, key=len, reverse=True)))
        self._pattern = re.compile(f"(?<![A-Za-z0-9])(?:{alternatives})(?![A-Za-z0-9])")

    def redact_text(self, text: str) -> str:
        if not self._labels:
            return text
        return self._pattern.sub(lambda match: f"[REDACTED:{self._labels[match[0]]}]", text)


def get_redacted_config(services: Services, extension: Row) -> Any:
    """Return the config with its secrets redacted, including those too short for the global redactor."""
    config = services.cipher.decrypt(extension["config"])
    return services.redactor.redact_value(_redact_config(config, extension["name"], "", []))


def get_trial_config(call: CallContext, extension: Row) -> Any:
    """Return the config for a trial run. A lead may have written the code, so only the operator's has secrets."""
    if call.caller.role is Role.OPERATOR:
        return call.services.cipher.decrypt(extension["config"])
    return get_redacted_config(call.services, extension)


def restore_redacted_values(services: Services, extension: Row, new_config: Any) -> Any:
    """Return `new_config`, with each redacted value that was sent back replaced by the stored value."""
    return _restore_value(
        new_config, get_redacted_config(services, extension), services.cipher.decrypt(extension["config"])
    )


def _redact_config(value: Any, name: str, key: str, secrets: list[tuple[str, str]]) -> Any:
    if isinstance(value, dict):
        return {member_key: _redact_config(member, name, member_key, secrets) for member_key, member in value.items()}
    if isinstance(value, list):
        return [_redact_config(member, name, key.removesuffix("s"), secrets) for member in value]
    if value and isinstance(value, str) and is_secret(key, value):
        secrets.append((f"{name}.{key}", value))
        return f"[REDACTED:{name}.{key}]"
    return value


def is_secret(key: str, value: str) -> bool:
    """A key such as `stateKey` often holds an identifier, so an ambiguous key also requires a random-looking value."""
    return has_secret_suffix(key) or (
        is_credential_name(key) and is_redactable(value) and not is_identifier(value.encode())
    )


def _restore_value(new_value: Any, redacted: Any, stored: Any) -> Any:
    if new_value == redacted:
        return stored
    if isinstance(new_value, dict) and isinstance(redacted, dict):
        stored_keys = redacted.keys() & stored.keys()
        return {
            key: _restore_value(member, redacted[key], stored[key]) if key in stored_keys else member
            for key, member in new_value.items()
        }
    if isinstance(new_value, list) and isinstance(redacted, list):
        return [*map(_restore_value, new_value, redacted, stored, strict=False), *new_value[len(redacted) :]]
    return new_value
