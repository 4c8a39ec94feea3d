"""Validates values against JSON Schemas in a subprocess, because even a small schema can take unbounded time."""

from typing import Any

import orjson

from swarmlet.core import json_codec
from swarmlet.core.errors import InvalidError
from swarmlet.core.subprocess_pool import SubprocessExitedError, SubprocessPool, build_module_command

_TIMEOUT_SECONDS = 5


class SchemaValidator:
    def __init__(self) -> None:
        self._subprocess_pool = SubprocessPool(
            build_module_command("swarmlet.swarm.tasks.schema_validator_main"), size=2, data_limit=1 << 30
        )

    async def validate_schema(self, schema: dict[str, Any], name: str = "outputSchema") -> None:
        await self._run_validation(f"`{name}` is not a usable JSON Schema", {"schema": schema})

    async def validate_output(self, output: str | None, schema: dict[str, Any]) -> None:
        error_prefix = "The output must be JSON that matches the task's outputSchema"
        try:
            value = json_codec.parse_json((output or "").encode())
        except InvalidError as error:
            raise InvalidError(f"{error_prefix}. {error.message}", code="output_schema") from None
        await self.validate_value(value, schema, error_prefix)

    async def validate_value(self, value: Any, schema: dict[str, Any], error_prefix: str) -> None:
        await self._run_validation(error_prefix, {"schema": schema, "value": value})

    async def _run_validation(self, error_prefix: str, request: dict[str, Any]) -> None:
        try:
            violations = orjson.loads(
                await self._subprocess_pool.send_request(
                    orjson.dumps(request), timeout_seconds=_TIMEOUT_SECONDS, use_cpu_time=True
                )
            )
        except TimeoutError:
            violations = [f"validation exceeded {_TIMEOUT_SECONDS} s"]
        except SubprocessExitedError as error:
            violations = [f"the validation process {error}"]
        if violations:
            raise InvalidError(f"{error_prefix}: {'; '.join(violations)}.", code="output_schema")

    async def aclose(self) -> None:
        await self._subprocess_pool.aclose()
