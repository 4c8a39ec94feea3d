"""The server side of a handler's `ctx`: `state`, `swarm` and `fetch`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import orjson

from swarmlet.core import json_codec
from swarmlet.core.arguments import ArgumentParser
from swarmlet.core.context import RunScope
from swarmlet.core.errors import ConflictError, DatabaseCallError, SwarmError
from swarmlet.core.events import MAX_CAUSES
from swarmlet.core.identity import Caller
from swarmlet.core.large_requests import request_bytes
from swarmlet.core.models import Arguments
from swarmlet.core.operations import QuotaCharge
from swarmlet.core.responses import OperationResponse
from swarmlet.core.run_redactions import RunRedactions
from swarmlet.core.services import Services
from swarmlet.sandbox.models import CallReply, Language
from swarmlet.scripts.runner import SdkHost
from swarmlet.storage.errors import DatabaseUnavailableError
from swarmlet.swarm.kv import models as kv_models
from swarmlet.swarm.kv import repository as kv_repository
from swarmlet.swarm.kv.models import KvName
from swarmlet.swarm.kv.tables import AGENT_PREFIX

_STATE_PREFIX = "ctx.state."


class _StateArguments(Arguments):
    key: KvName
    value: Any = None
    by: int = 1


_STATE_PARSER = ArgumentParser(_StateArguments)


@dataclass(slots=True)
class DraftState:
    """The in-memory `ctx.state` of a dry run, a backtest or shadow mode."""

    values: dict[tuple[str, str], Any] = field(default_factory=dict)


class LoadingHost:
    async def handle_call(self, method: str, args: bytes) -> CallReply:
        return CallReply(error_message=f"{method} may be called only within a handler.")


class _OutageTrackingSdkHost(SdkHost):
    outage: DatabaseUnavailableError | None = None

    def build_reply(self, method: str, response: OperationResponse) -> CallReply:
        if isinstance(response.error, DatabaseCallError):
            self.outage = response.error.database_error
        return super().build_reply(method, response)


@dataclass(slots=True)
class HandlerHost:
    services: Services
    caller: Caller
    log: Callable[[str, str], None]
    draft: DraftState | None
    language: Language
    _sdk: _OutageTrackingSdkHost | None = None
    _outage: DatabaseUnavailableError | None = None

    @property
    def outage(self) -> DatabaseUnavailableError | None:
        """The error of a call that failed because the database was unavailable or full."""
        return self._outage or (self._sdk.outage if self._sdk else None)

    async def handle_call(self, method: str, args: bytes) -> CallReply:
        try:
            if method.startswith(_STATE_PREFIX):
                arguments = _STATE_PARSER.parse(await json_codec.parse_request(args))
                value = await self._call_state_method(method.removeprefix(_STATE_PREFIX), arguments)
                return CallReply(orjson.dumps({"value": value}))
            self._sdk = sdk = self._sdk or _OutageTrackingSdkHost(
                self.services, self.caller, RunScope(RunRedactions()), self.language
            )
            is_chain_too_long = len(self.caller.causes) > MAX_CAUSES
            if (self.draft or is_chain_too_long) and _is_write(sdk, method, args):
                if is_chain_too_long:
                    return self._reject_deep_write(sdk, method)
                self.log("info", f"{method} was not executed, because this is a dry run.")
            return await sdk.handle_call(method, args)
        except SwarmError as error:
            return CallReply(
                error_message=f"{error.code}: {error.message}" if self.language == "python" else error.message
            )
        except DatabaseUnavailableError as outage:
            self._outage = outage
            return CallReply(error_message=str(outage))

    def _reject_deep_write(self, sdk: SdkHost, method: str) -> CallReply:
        chain = " → ".join(self.caller.causes)
        error = ConflictError(f"{method} was rejected after {MAX_CAUSES} causes in one chain: {chain}", code="too_deep")
        self.log("error", error.message)
        return sdk.build_reply(method, OperationResponse.from_error(sdk.get_operation(method), error))

    async def _call_state_method(self, method: str, args: _StateArguments) -> Any:
        database, state_key = self.services.database, (AGENT_PREFIX + self.caller.id, f"{self.caller.id}:{args.key}")

        async def read_value() -> Any:
            if self.draft and state_key in self.draft.values:
                return self.draft.values[state_key]
            return await database.lookup(lambda tx: (entry := kv_repository.find_entry(tx, *state_key)) and entry.value)

        if method == "get":
            return await read_value()
        if method in ("set", "incr"):
            self.services.redactor.reject_secrets(orjson.dumps([args.key, args.value]), "The state's key or value")
        if self.draft:
            value = args.value
            if method == "incr":
                stored = await read_value()
                if type(count := self.draft.values.get(state_key, stored) or 0) is not int:
                    raise ConflictError(f"`{args.key}` does not hold an integer.")
                value = count + args.by
            self.draft.values[state_key] = value
            return value
        if method in ("set", "incr"):
            await self.services.storage_quota.reserve_bytes(self.caller.id, QuotaCharge(), request_bytes.get())
        if method == "incr":
            return (
                await database.write(lambda tx: kv_repository.increment_entry(tx, *state_key, args.by, self.caller.id))
            ).value
        if method == "set":
            value_type: kv_models.ValueType = "integer" if type(args.value) is int else "json"
            await database.write(
                lambda tx: kv_repository.put_entry(tx, *state_key, args.value, value_type, None, self.caller.id)
            )
        else:
            await database.write(lambda tx: kv_repository.delete_entry(tx, *state_key))
        return None


def _is_write(sdk: SdkHost, method: str, args: bytes) -> bool:
    operation = sdk.get_operation(method)
    try:
        return operation.is_write(operation.parser.parse(json_codec.parse_json(args) or {}))
    except SwarmError:
        return False  # Dispatch rejects the call with the same error.
