"""Loads an extension's module, and calls its handlers."""

import annotationlib
import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from types import ModuleType
from typing import Any

from swarmlet.sandbox.python.runtime import arguments
from swarmlet.sandbox.python.runtime.calls import Call, start_call
from swarmlet.sandbox.python.runtime.context import Swarm
from swarmlet.sandbox.python.runtime.failures import RunError
from swarmlet.sandbox.python.runtime.json_codec import encode_payload, to_json
from swarmlet.sandbox.python.runtime.script_module import compile_source, load_module
from swarmlet.sandbox.python.runtime.stdlib import Stdlib

type Handler = Callable[..., Any]
type LogFunction = Callable[[str, str], None]

_NO_CONFIG: Any = object()


def block(reason: str) -> dict[str, Any]:
    return {"action": "block", "reason": reason}


def modify(data: Mapping[str, Any] | None = None, /, **fields: Any) -> dict[str, Any]:
    return {"action": "modify", "data": {**(data or {}), **fields}}


class State:
    def get(self, key: str) -> Call:
        return self._start_call("get", key=key)

    def set(self, key: str, value: Any) -> Call:
        return self._start_call("set", key=key, value=value)

    def incr(self, key: str, by: int = 1) -> Call:
        return self._start_call("incr", key=key, by=by)

    def delete(self, key: str) -> Call:
        return self._start_call("del", key=key)

    def _start_call(self, verb: str, **fields: Any) -> Call:
        return start_call(f"ctx.state.{verb}", fields, itemgetter("value"))


class Logger:
    def __init__(self, log_line: LogFunction) -> None:
        self._log_line = log_line
        self.debug, self.info = partial(self._write_log, "debug"), partial(self._write_log, "info")
        self.warn = self.warning = partial(self._write_log, "warn")
        self.error = partial(self._write_log, "error")

    def _write_log(self, level: str, message: object, data: object = None) -> None:
        try:
            data_text = to_json(data)
        except TypeError, ValueError:
            data_text = repr(data)
        self._log_line(level, str(message) if data is None else f"{message} {data_text}")


@dataclass(frozen=True, slots=True)
class ExtensionContext:
    config: Any
    event: dict[str, Any]
    swarm: Swarm
    state: State
    log: Logger
    stdlib: Stdlib


class ExtensionApi:
    def __init__(self) -> None:
        self.handlers: list[Handler] = []
        self.registrations: list[dict[str, Any]] = []
        self.is_open = True

    def on(self, event: str, /, **options: Any) -> Callable[[Handler], Handler]:
        """Return a decorator that registers a handler. The server validates `event` and `options`."""

        def register_handler(handler: Handler) -> Handler:
            if not self.is_open:
                raise TypeError("Call api.on before register returns.")
            self.handlers.append(_adapt_to_two_parameters(handler))
            self.registrations.append({**options, "event": event})
            return handler

        return register_handler


class Extension:
    def __init__(self, setup: Mapping[str, Any], log_line: LogFunction) -> None:
        self._api, self._config = ExtensionApi(), None
        self._setup, self._logger = setup, Logger(log_line)
        _install_extension_module()

    async def load(self, source: str, config: Any = _NO_CONFIG) -> bytes:
        """Return the handlers' registrations as JSON. Without `config`, return only the JSON Schema of `Config`."""
        module = load_module(compile_source(source))
        config_class = getattr(module, "Config", None)
        if config_class is not None and not arguments.find_schema(config_class, vars(module)):
            raise RunError("TypeError", "Config must be a Pydantic model or a dataclass.")
        if config is _NO_CONFIG:
            return encode_payload(config_class and arguments.build_json_schema(config_class), "The config schema")
        if not callable(register := getattr(module, "register", None)):
            raise RunError("TypeError", "The extension must define its entry: def register(api).")
        self._config = _parse_config(config_class, config) if config_class else config
        if inspect.isawaitable(result := register(self._api)):
            await result
        self._api.is_open = False
        return encode_payload(self._api.registrations, "The list of handlers")

    async def handle(self, handler_index: int, event_metadata: dict[str, Any], event: Any) -> bytes:
        """Return a pre handler's decision as JSON, or no bytes if there is none."""
        is_pre_event = event_metadata["name"].startswith("pre.")
        swarm = Swarm(self._setup["methods"], self._setup["swarmConfig"])
        ctx = ExtensionContext(self._config, event_metadata, swarm, State(), self._logger, Stdlib())
        result = self._api.handlers[handler_index](event, ctx)
        if inspect.isawaitable(result):
            result = await result
        return encode_payload(result, "The result") if is_pre_event and result is not None else b""


def _adapt_to_two_parameters(handler: Handler) -> Handler:
    """A handler may omit `ctx`. Raises TypeError if it accepts neither `(event, ctx)` nor `(event)`."""
    signature = inspect.signature(handler, annotation_format=annotationlib.Format.STRING)
    try:
        signature.bind(None, None)
    except TypeError:
        signature.bind(None)
        return lambda event, ctx: handler(event)
    return handler


def _parse_config(config_class: Any, config: Any) -> Any:
    try:
        return arguments.parse_arguments(config_class, config)
    except RunError as error:
        _, _, problem_lines = str(error).partition("\n")
        raise RunError("ConfigError", problem_lines) from None


def _install_extension_module() -> None:
    """Add `swarm_extension`. Its other names exist only for annotations, and each is `dict` at run time."""
    module = sys.modules["swarm_extension"] = ModuleType("swarm_extension")
    vars(module).update(block=block, modify=modify, __getattr__=sys.modules["swarm_sdk"].__getattr__)
