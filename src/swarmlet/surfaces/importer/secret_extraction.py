"""Separates secrets from the documents of an import."""

import re
from collections.abc import Callable
from typing import Any

from swarmlet.core.redaction import Redactor
from swarmlet.core.secret_patterns import SecretMatcher, is_redactable
from swarmlet.swarm.config import key_names
from swarmlet.swarm.config.service import is_credential_value

_MASK = re.compile(r"\[REDACTED:([^\]]+)\]")
_REFERENCE = re.compile(r"secret\..+|.*(\{\{|\$\{).*|.*\[REDACTED:.*", re.DOTALL)
_URL_PASSWORD = re.compile(r"(://[^\s/:@]*:)(?!\$|\{\{|<|\[REDACTED:)[^\s/@]+@")
_TOKEN_REDACTOR = Redactor(SecretMatcher({}))


def is_secret_entry(key: str, value: str) -> bool:
    """Classify a config entry as Swarmlet would, whatever its `isSecret` says."""
    return key_names.is_credential_name(key) or is_credential_value(key, value, _TOKEN_REDACTOR)


def map_strings(value: Any, convert_string: Callable[[str, str], Any], key: str = "") -> Any:
    """Return a copy of `value` in which each string is replaced by `convert_string(its key, the string)`."""
    if isinstance(value, dict):
        return {name: map_strings(item, convert_string, name) for name, item in value.items()}
    if isinstance(value, list):
        return [map_strings(item, convert_string, key) for item in value]
    return convert_string(key, value) if isinstance(value, str) else value


class SecretCollector:
    def __init__(self, global_secrets: dict[str, str], source_key: str) -> None:
        self._global_secrets = global_secrets
        self._names_by_value = {source_key: "AGENT_SWARM_API_KEY"}

    def add_masked_value(self, key: str, value: str) -> None:
        self._names_by_value.setdefault(value, key)

    def add_global_secret(self, key: str, value: str) -> str:
        """Return the key under which `value` is kept, which is `key` unless that has another value."""
        while self._global_secrets.setdefault(key, value) != value:
            key += "_2"
        self.add_masked_value(key, value)
        return key

    def extract_config_secrets(self, extension_name: str, config: Any) -> Any:
        """Replace each credential in an extension's `config` with a reference to a secret."""

        def convert_string(key: str, text: str) -> Any:
            if mask := _MASK.fullmatch(text):
                return {"$secret": mask[1]}
            if text and is_secret_entry(key, text):
                return {"$secret": self.add_global_secret(key_names.to_constant_case(f"{extension_name}_{key}"), text)}
            return text

        return map_strings(config, convert_string)

    def collect_literal_credentials(self, arguments: Any) -> None:
        """Mask the values that have a credential's name, such as `apiKey`, in a schedule's or workflow's arguments."""

        def collect_string(key: str, text: str) -> None:
            if key_names.has_secret_suffix(key) and not _REFERENCE.fullmatch(text):
                self.add_masked_value(key_names.to_constant_case(key), text)

        map_strings(arguments, collect_string)

    def build_masker(self) -> Callable[[Any], Any]:
        """Return a function that masks the collected secrets, tokens of known formats, and passwords in URLs."""
        names = {value: name for value, name in self._names_by_value.items() if is_redactable(value)}
        redactor = Redactor(SecretMatcher(names))

        def mask_text(key: str, text: str) -> str:
            # A secret that is too short to search for is masked only as the whole value of a credential's key.
            if text and text in self._names_by_value and key_names.has_secret_suffix(key):
                return f"[REDACTED:{self._names_by_value[text]}]"
            return _URL_PASSWORD.sub(r"\1[REDACTED:password]@", text)

        return lambda value: map_strings(redactor.redact_value(value), mask_text)
