"""Redacts harness output and uploads it to `session_logs` without blocking the harness."""

import asyncio
import json
import re
from collections import deque
from collections.abc import Callable, Mapping
from uuid import uuid4

from swarmlet.swarm.config.key_names import is_credential_name
from swarmlet.worker.api_client import ApiClient

_NON_SECRET_NAME = re.compile(r"SSH_AUTH_SOCK|GIT_CONFIG_KEY_\d+|.*_(FILE|PATH|DIR|URL)")
_EMBEDDED_CREDENTIAL = re.compile(r"://[^\s/:@]*:([^\s/@]+)@|\b(?:Bearer|Basic) ([\w.~+/=-]+)", re.IGNORECASE)
_MIN_SECRET_LENGTH = 12


def find_credentials(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the secret part of each variable that has one. For exported config, the server says what is secret."""
    credentials = {}
    for name, value in environment.items():
        # `CredentialRedactor` treats each line as a secret.
        parts = [match[1] or match[2] for match in _EMBEDDED_CREDENTIAL.finditer(value)]
        if is_credential_name(name) and not _NON_SECRET_NAME.fullmatch(name):
            parts.append(value)
        if parts:
            credentials[name] = "\n".join(parts)
    return credentials


class CredentialRedactor:
    """Redacts the worker's own credentials, which the server does not know."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        names = {
            encoding: name
            for name, value in secrets.items()
            # A transcript is redacted line by line, so each line of a multi-line value is a secret too.
            # A PEM header is kept, because the server recognises other private keys by it.
            for part in (value, *(line for line in value.splitlines() if not line.startswith("-----")))
            if len(part) >= _MIN_SECRET_LENGTH
            for encoding in (part, json.dumps(part)[1:-1])
        }
        self._secrets = sorted(names.items(), key=lambda secret: -len(secret[0]))

    def __call__(self, text: str) -> str:
        for value, name in self._secrets:
            text = text.replace(value, f"[REDACTED:{name}]")
        return text


_MAX_LINE_LENGTH = 100_000
_MAX_LINES, _MAX_CHARACTERS = 200_000, 40_000_000
_BATCH_LINES, _BATCH_CHARACTERS = 1000, 1_000_000
_FLUSH_INTERVAL_SECONDS = 0.2


class TranscriptUploader:
    def __init__(self, api: ApiClient, redact: Callable[[str], str], **labels: str) -> None:
        self._api, self._redact, self._labels = api, redact, labels
        self._unsent: deque[str] = deque()
        self._line_count = self._character_count = 0
        self._is_full = False
        self._closed = asyncio.Event()

    def add_line(self, line: str) -> None:
        if self._is_full:
            return
        line = self._redact(line).replace("\0", "\ufffd")
        if len(line) > _MAX_LINE_LENGTH:
            line = f"{line[: _MAX_LINE_LENGTH - 16]}… (truncated)"
        self._line_count += 1
        self._character_count += len(line)
        self._is_full = self._line_count > _MAX_LINES or self._character_count > _MAX_CHARACTERS
        self._unsent.append("The transcript has reached its limit, and ends here." if self._is_full else line)

    def close(self) -> None:
        self._closed.set()

    async def run_upload_loop(self) -> None:
        """Upload lines until `close` has been called and every line has been sent."""
        closed = asyncio.ensure_future(self._closed.wait())
        while self._unsent or not closed.done():
            await asyncio.wait([closed], timeout=_FLUSH_INTERVAL_SECONDS)
            while self._unsent:
                # `ApiClient` retries a request whose response is lost, so each batch has an idempotency key.
                await self._api.try_call(
                    "store_transcript", lines=self._pop_batch(), idempotencyKey=str(uuid4()), **self._labels
                )

    def _pop_batch(self) -> list[str]:
        batch: list[str] = []
        character_count = 0
        while self._unsent and len(batch) < _BATCH_LINES and character_count < _BATCH_CHARACTERS:
            batch.append(self._unsent.popleft())
            character_count += len(batch[-1])
        return batch
