"""The private hosts and credentials that a request may use, and the injection of secrets into it."""

import base64
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import quote, unquote, unquote_plus

from swarmlet.connections.egress.hosts import Host
from swarmlet.connections.egress.models import EgressError, Headers

PLACEHOLDER_PATTERN = re.compile(r"\[REDACTED:([^\[\]]{1,255})\]")


def format_placeholder(key: str) -> str:
    return f"[REDACTED:{key}]"


def find_placeholder_keys(name: str, value: str) -> list[str]:
    """Return the keys of the placeholders in one header, including those within Basic credentials."""
    return PLACEHOLDER_PATTERN.findall(_decode_basic_credentials(name, value) or value)


def _decode_basic_credentials(name: str, value: str) -> str | None:
    """Return `user:password` if the header has Basic credentials with a placeholder in them."""
    scheme, _, encoded = value.strip().partition(" ")
    if name.lower() not in ("authorization", "proxy-authorization") or scheme.lower() != "basic":
        return None
    try:
        credentials = base64.b64decode(encoded.strip().rstrip("=") + "==", altchars=b"-_").decode("latin-1")
    except ValueError:
        return None
    return credentials if PLACEHOLDER_PATTERN.search(credentials) else None


def build_unfilled_error(key: str, host: Host, reason: str) -> EgressError:
    # The key is not written as a placeholder, which would be filled if a script sent this message in a header.
    message = f"The placeholder of {key} cannot be filled for {host}, so nothing was sent: {reason}"
    return EgressError(message, code="unfilled_placeholder")


@dataclass(frozen=True)
class Credential(ABC):
    key: str
    hosts: Sequence[Host]
    query_name: str | None
    """The only query parameter that may contain the secret. Any header may contain it."""
    requires_tls: bool

    @abstractmethod
    async def get_secret(self) -> str:
        """Return the value to send. Raises EgressError with the reason if there is none."""

    @abstractmethod
    async def get_stored_secret(self) -> str | None:
        """Return the stored value, for redaction, without contacting a provider."""

    async def renew_secret(self, rejected_secret: str) -> bool:
        """Handle a 401 response. Return whether `get_secret` now returns a value other than `rejected_secret`."""
        return False


@dataclass(frozen=True)
class EgressPolicy:
    private_hosts: Sequence[Host] = ()
    """The hosts that may resolve to private addresses."""
    credentials: Sequence[Credential] = ()
    """If several match a placeholder, the first is used."""


class SecretInjector:
    """Replaces the placeholders in one request with secrets."""

    def __init__(self, policy: EgressPolicy, url: str) -> None:
        self._policy, self._url, self._host = policy, url, Host.from_url(url)
        self.sent_secrets: dict[str, tuple[Credential, str]] = {}
        """The credential and the value that was sent, by key."""

    async def inject_url(self) -> str:
        if "REDACTED" not in self._url:
            return self._url
        path, separator, query = self._url.partition("#")[0].partition("?")
        if match := PLACEHOLDER_PATTERN.search(unquote(path)):
            raise self._build_error(
                match[1], "a secret is allowed in a header or a query parameter, but not in the path."
            )
        return path + separator + "&".join([await self._inject_parameter(pair) for pair in query.split("&")])

    async def inject_headers(self, headers: Headers) -> Headers:
        return [(name, await self._inject_header(name, value)) for name, value in headers]

    async def get_host_secrets(self) -> frozenset[tuple[str, str]]:
        """Return the key and value of every secret bound to this host, since it may echo an earlier request."""
        sent_credentials = [credential for credential, _ in self.sent_secrets.values()]
        other_credentials = [
            credential
            for credential in self._policy.credentials
            if self._host.matches_any(credential.hosts) and credential not in sent_credentials
        ]
        stored_secrets = [
            (credential.key, await credential.get_stored_secret() or "") for credential in other_credentials
        ]
        return frozenset([*stored_secrets, *((key, secret) for key, (_, secret) in self.sent_secrets.items())])

    async def _inject_header(self, name: str, value: str) -> str:
        if credentials := _decode_basic_credentials(name, value):
            filled = await self._replace_placeholders(credentials, None)
            return f"Basic {base64.b64encode(filled.encode('latin-1')).decode()}"
        return await self._replace_placeholders(value, None)

    async def _inject_parameter(self, pair: str) -> str:
        if not PLACEHOLDER_PATTERN.search(unquote_plus(pair)):
            return pair
        name, _, value = pair.partition("=")
        if match := PLACEHOLDER_PATTERN.search(unquote_plus(name)):
            raise self._build_error(match[1], "it is in the name of a query parameter.")
        filled = await self._replace_placeholders(unquote_plus(value, "latin-1"), unquote_plus(name))
        return f"{name}={quote(filled, safe='', encoding='latin-1')}"

    async def _replace_placeholders(self, text: str, query_name: str | None) -> str:
        parts = PLACEHOLDER_PATTERN.split(text)
        parts[1::2] = [(await self._resolve_secret(key, query_name)).encode().decode("latin-1") for key in parts[1::2]]
        return "".join(parts)

    async def _resolve_secret(self, key: str, query_name: str | None) -> str:
        credential = self._select_credential(key, query_name)
        try:
            secret = await credential.get_secret()
        except EgressError as error:
            raise self._build_error(key, error.message) from None
        if not secret.isprintable():
            raise self._build_error(key, "its `value` has a line break or another control character.")
        self.sent_secrets[key] = credential, secret
        return secret

    def _select_credential(self, key: str, query_name: str | None) -> Credential:
        if not (matches := [credential for credential in self._policy.credentials if credential.key == key]):
            raise self._build_error(
                key, "no binding has that `configKey`. A lead can add one with credential-bindings."
            )
        allowed_hosts = ", ".join(str(host) for credential in matches for host in credential.hosts)
        if not (matches := [credential for credential in matches if self._host.matches_any(credential.hosts)]):
            raise self._build_error(
                key,
                f"its binding's `allowedHosts` are {allowed_hosts}. A lead can add a host with credential-bindings.",
            )
        if not (matches := [credential for credential in matches if query_name in (None, credential.query_name)]):
            raise self._build_error(key, f"its binding has no queryTemplate for the parameter `{query_name}`.")
        if matches[0].requires_tls and not self._url.startswith("https:"):
            raise self._build_error(key, "it is sent over https only.")
        return matches[0]

    def _build_error(self, key: str, reason: str) -> EgressError:
        return build_unfilled_error(key, self._host, reason)
