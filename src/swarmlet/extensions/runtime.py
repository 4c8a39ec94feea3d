"""Runs one version of an extension, with one config, in its own process."""

import asyncio
import re
from collections.abc import Callable
from typing import Any, Literal

import orjson
from pydantic import Field

from swarmlet.core import json_codec
from swarmlet.core.arguments import ArgumentParser
from swarmlet.core.errors import StartupError, SwarmError, format_suggestion
from swarmlet.core.features import Registry
from swarmlet.core.identity import EXTENSION_PREFIX
from swarmlet.core.models import Arguments
from swarmlet.core.services import Services
from swarmlet.extensions import repository
from swarmlet.extensions.config_secrets import ShortSecretRedactor
from swarmlet.extensions.context import LoadingHost
from swarmlet.sandbox.extension_process import ExtensionProcess, HandlerError, ProcessLostError
from swarmlet.sandbox.models import Language, SandboxHost
from swarmlet.sandbox.protocol import ToGuest
from swarmlet.storage.statements import Row

_LOAD_TIMEOUT_SECONDS = 10
_MAX_HANDLERS = 100
_MAX_SEND_ATTEMPTS = 5
_SOURCE_POSITION = re.compile(r"user-script\.(?:ts|py)(:\d+:\d+)")


class LoadError(Exception):
    def __init__(self, *diagnostics: str, is_config_error: bool = False) -> None:
        super().__init__("\n".join(diagnostics))
        self.diagnostics, self.is_config_error = list(diagnostics), is_config_error


class ExtensionStoppedError(Exception):
    """The extension's runtime was closed before it could handle the event."""


class Registration(Arguments):
    event: str
    priority: float | None = Field(None, ge=-1e9, le=1e9)
    on_error: Literal["continue", "block"] = "continue"


_REGISTRATION_PARSER = ArgumentParser(Registration)


def detect_language(path: str) -> Language:
    return "python" if path.lower().endswith(".py") else "typescript"


class ExtensionRuntime:
    def __init__(self, services: Services, version: Row, config: Any) -> None:
        self._services, self._manifest = services, version["manifest"]
        self._path = repository.get_hooks_path(version)
        self._source, self.language = repository.get_source(version), detect_language(self._path)
        self._load_frame = ToGuest.LOAD + orjson.dumps({"source": self._source, "config": config})
        self.redact_text = ShortSecretRedactor(self._manifest["name"], config).redact_text
        self._process: ExtensionProcess | None = None
        self._start_lock = asyncio.Lock()
        self._is_stopped = False
        self.registrations: list[Registration] = []

    async def load_module(self) -> None:
        """Set `registrations`. A version without a hooks file needs no process. Raises `LoadError`."""
        if self._path:
            await self._get_process()

    async def _get_process(self) -> ExtensionProcess:
        """Return the extension's process, and start one if none is alive. Raises `LoadError`."""
        async with self._start_lock:
            if self._is_stopped:
                raise ExtensionStoppedError
            if not (self._process and self._process.is_alive):
                self._process = await self._start_and_load()
            return self._process

    async def read_config_schema(self) -> Any:
        """Return the JSON Schema of the exported `config`, or None. Raises `LoadError`."""
        if not self._path:
            return None
        process = await self._start_process()
        try:
            return json_codec.parse_json(
                await self._evaluate_module(process, ToGuest.LOAD + orjson.dumps({"source": self._source}))
            )
        finally:
            await process.stop()

    async def send_event(self, frame: bytes, host: SandboxHost, log: Callable[[str, str], None]) -> bytes:
        """Send an event and return the result. It is resent if the process exits because of another handler."""
        timeout_seconds = self._services.settings.extension_timeout_seconds
        for _ in range(_MAX_SEND_ATTEMPTS):
            process = self._process
            if not (process and process.is_alive):
                process = await self._get_process()
            try:
                return await process.send_request(ToGuest.HANDLE + frame, host, log, timeout_seconds)
            except ProcessLostError:
                continue
        raise HandlerError(f"The extension's process ended {_MAX_SEND_ATTEMPTS} times before it responded.")

    def format_error(self, error: HandlerError) -> str:
        """Return the redacted message, prefixed by the source position if the stack has one."""
        position = error.thrown and _SOURCE_POSITION.search(error.thrown.stack)
        message = self.redact_text(str(error))
        return f"{self._path}{position[1]} - {message}" if position else message

    async def drain_requests(self) -> None:
        if self._process:
            await self._process.drain()

    async def aclose(self) -> None:
        self._is_stopped = True
        async with self._start_lock:
            if self._process:
                await self._process.stop()

    async def _start_and_load(self) -> ExtensionProcess:
        process = await self._start_process()
        try:
            response = await self._evaluate_module(process, self._load_frame)
            self.registrations = _parse_registrations(self._services.registry, response)
        except BaseException:
            await process.stop()
            raise
        return process

    async def _start_process(self) -> ExtensionProcess:
        identity = {"agentId": EXTENSION_PREFIX + self._manifest["name"], "mcpBaseUrl": self._services.own_url}
        methods, fork_server = list(self._services.registry.methods), self._services.sandbox.fork_server
        try:
            return await ExtensionProcess.start(methods, identity, self.language, fork_server)
        except StartupError as error:
            raise LoadError(str(error)) from None

    async def _evaluate_module(self, process: ExtensionProcess, frame: bytes) -> bytes:
        try:
            return await process.send_request(frame, LoadingHost(), lambda level, text: None, _LOAD_TIMEOUT_SECONDS)
        except ProcessLostError:
            raise LoadError("The extension's process ended while it was loading.") from None
        except HandlerError as error:
            if error.thrown and error.thrown.name == "ConfigError":
                lines = self.redact_text(error.thrown.message).splitlines()
                raise LoadError(*(f"config.{line}" for line in lines), is_config_error=True) from None
            timeout_message = f"The module did not finish loading in {_LOAD_TIMEOUT_SECONDS} s."
            raise LoadError(timeout_message if error.timed_out else self.format_error(error)) from None


def _parse_registrations(registry: Registry, response: bytes) -> list[Registration]:
    try:
        registrations = [_REGISTRATION_PARSER.parse(registration) for registration in json_codec.parse_json(response)]
    except SwarmError as error:
        raise LoadError(f"api.on: {error.message}") from None
    if len(registrations) > _MAX_HANDLERS:
        raise LoadError(f"An extension may have {_MAX_HANDLERS} handlers, but this one has {len(registrations)}.")
    for registration in registrations:
        if registration.event not in registry.events:
            raise LoadError(
                "api.on: there is no event "
                f"`{registration.event[:100]}`.{format_suggestion(registration.event, registry.events)}"
            )
        pre_event = registry.pre_events.get(registration.event)
        if "on_error" not in registration.model_fields_set:
            registration.on_error = pre_event.default_on_error if pre_event else "continue"
        if registration.on_error == "block" and not pre_event:
            raise LoadError(f"api.on: `{registration.event}` is a post event, so `onError` cannot block it.")
    return registrations
