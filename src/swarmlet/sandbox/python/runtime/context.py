"""`ctx`. The server implements every method, and enforces every rule."""

import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property
from typing import Any

from swarmlet.core.absent_features import ABSENT_FEATURE_CODE, find_feature_of_method
from swarmlet.sandbox.python.runtime.calls import Call, call_unjournaled, start_call
from swarmlet.sandbox.python.runtime.clients import Connections
from swarmlet.sandbox.python.runtime.errors import SwarmError
from swarmlet.sandbox.python.runtime.files import Files
from swarmlet.sandbox.python.runtime.json_codec import Redacted
from swarmlet.sandbox.python.runtime.key_material import reject_as_key_material
from swarmlet.sandbox.python.runtime.stdlib import Stdlib


class Config:
    def __init__(self, values: Mapping[str, str]) -> None:
        self._cache: dict[str, Redacted | None] = {}
        for name, value in values.items():
            setattr(self, name, Redacted(value, {"type": "system", "isSecret": name == "apiKey"}))

    def get(self, key: str) -> Redacted | None:
        if key not in self._cache:
            reply = call_unjournaled("ctx.swarm.config.get", {"key": key})
            meta = {"type": "user", "isSecret": reply.get("isSecret", False)}
            self._cache[key] = Redacted(reply["value"], meta) if "value" in reply else None
            if message := reply.get("keyMaterialError"):
                reject_as_key_material(reply["value"], message)
        return self._cache[key]


class Swarm:
    def __init__(self, methods: Collection[str], config: Mapping[str, str]) -> None:
        self._methods, self.config = methods, Config(config)

    def __dir__(self) -> Iterable[str]:
        return [*self._methods, "config"]

    def __getattr__(self, name: str) -> Callable[..., Call]:
        if name.startswith("_") or name not in self._methods:
            if feature := find_feature_of_method(name):
                raise SwarmError(f"{ABSENT_FEATURE_CODE}: ctx.swarm.{name} failed: {feature.message}")
            raise AttributeError(f"'Swarm' object has no attribute '{name}'")

        def call_method(*positional: Any, **arguments: Any) -> Call:
            _reject_positional_arguments(f"ctx.swarm.{name}", positional)
            return start_call(name, arguments)

        call_method.__name__ = name
        setattr(self, name, call_method)
        return call_method


class Database:
    dialect = "sqlite"

    def query(self, sql: str | Mapping[str, str], params: Any = None) -> Call:
        if isinstance(sql, Mapping) and self.dialect not in sql:
            raise TypeError(f"ctx.db.query takes `sql` as a string, or as a dict with the key `{self.dialect}`.")
        arguments = {"sql": sql[self.dialect] if isinstance(sql, Mapping) else sql, "params": params}
        return start_call("db_query", arguments, _build_row_dicts)


def _build_row_dicts(result: dict[str, Any]) -> list[dict[str, Any]]:
    return [dict(zip(result["columns"], row, strict=True)) for row in result["rows"]]


class Steps:
    def __init__(self, names: Iterable[str]) -> None:
        vars(self).update({name: _create_step_method(name) for name in names})


class Run:
    def __init__(self, run: Mapping[str, str], args: Any) -> None:
        self.id, self.agentId, self.args = run["id"], run["agentId"], args


class Logger:
    def __init__(self) -> None:
        self.log = self.info = self.debug = print
        self.warn = self.warning = self.error = lambda *values: print(*values, file=sys.stderr)


class Context:
    run: Run
    step: Steps
    """Only a durable run has these two."""

    def __init__(self, methods: Collection[str], config: Mapping[str, str], caller: dict[str, str] | None) -> None:
        """`methods` are the names on `ctx.swarm`, and `config` the members of `ctx.swarm.config`."""
        self.caller, self.db = caller, Database()
        self.swarm, self.logger, self.fs, self.stdlib = Swarm(methods, config), Logger(), Files(), Stdlib()

    @cached_property
    def api(self) -> Connections:
        return Connections(is_mcp=False)

    @cached_property
    def mcp(self) -> Connections:
        return Connections(is_mcp=True)

    def sh(self, command: str, *, cwd: str = ".", env: dict[str, str] | None = None, stdin: str = "") -> Call:
        return start_call("ctx.sh", {"command": command, "cwd": cwd, "env": env or {}, "stdin": stdin})


def _create_step_method(name: str) -> Callable[..., Call]:
    def start_step(label: str, *positional: Any, **config: Any) -> Call:
        _reject_positional_arguments(f"After its label, ctx.step.{name}", positional)
        return start_call(f"ctx.step.{name}", {**config, "label": label})

    return start_step


def _reject_positional_arguments(method: str, positional: tuple[Any, ...]) -> None:
    if positional:
        raise TypeError(f"{method} takes keywords, as in name=value. Pass a dict of them as **arguments.")
