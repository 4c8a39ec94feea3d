"""The response of an operation, and its conversion for REST, MCP and the script SDK."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import orjson

from swarmlet.core.errors import AbsentError, SwarmError, WriteOutcome
from swarmlet.core.identity import Caller
from swarmlet.core.large_requests import LARGE_PAYLOAD_BYTES
from swarmlet.core.models import Result
from swarmlet.core.operations import ENVELOPE, Operation, Shape
from swarmlet.core.redaction import Redactor


@dataclass(slots=True)
class OperationResponse:
    operation: Operation
    status: int
    body: dict[str, Any]
    success: bool
    message: str
    error: SwarmError | None = None
    _outcome: WriteOutcome = "done"
    is_large: bool = False
    """Set by dispatch. A surface then encodes the body off the event loop. It may hold an `orjson.Fragment`."""

    @classmethod
    def from_result(cls, operation: Operation, result: Result) -> OperationResponse:
        failure = result.get_failure_message()
        status = result.get_http_status() or operation.status
        message = failure or operation.format_message(result)
        return cls(operation, status, result.to_body(), failure is None, message, None, result.get_write_outcome())

    @classmethod
    def from_error(cls, operation: Operation, error: SwarmError) -> OperationResponse:
        return cls(operation, error.status, error.to_body(), False, error.message, error)

    @property
    def outcome(self) -> WriteOutcome:
        if self.is_absent:
            return "done"  # Deleting a missing value counts as a success.
        return self.error.get_write_outcome() if self.error else self._outcome if self.success else "failed"

    @property
    def is_absent(self) -> bool:
        return isinstance(self.error, AbsentError)

    @property
    def rest_body(self) -> Any:
        return self.body[self.operation.rest_body_key] if self.operation.rest_body_key and not self.error else self.body

    def redact_secrets(self, redactor: Redactor) -> OperationResponse:
        return self.redact_encoded(redactor, self.encode_content())

    def encode_content(self, encode: Callable[[Any], bytes] = orjson.dumps) -> bytes:
        return encode([self.body, self.message])

    def redact_encoded(self, redactor: Redactor, content: bytes) -> OperationResponse:
        """Like `redact_secrets`. `content` is the result of `encode_content`."""
        if len(content) > LARGE_PAYLOAD_BYTES:
            if not redactor.contains_secret(content):
                return replace(self, is_large=True)
            return replace(
                self,
                body=redactor.redact_large_value(self.body),
                message=redactor.redact_text(self.message),
                is_large=True,
            )
        if (redacted_content := redactor.redact_json(content)) is content:
            return self
        body, message = orjson.loads(redacted_content)
        return replace(self, body=body, message=message)

    def get_tool_fields(self) -> dict[str, Any]:
        """Return the fields of the MCP structured content that are specific to this operation."""
        result_key = self.operation.mcp_result_key
        if result_key == ENVELOPE:
            return {"status": self.status, result_key: self.body}
        if self.error:
            return {key: self.body[key] for key in self.error.details} if self.is_absent else self.body
        if result_key is None:
            return self.body
        top_level_fields = {key: self.body[key] for key in self.operation.mcp_top_level_keys}
        nested_fields = {
            key: value for key, value in self.body.items() if not isinstance(top_level_fields.get(key), list)
        }
        return {result_key: nested_fields, **top_level_fields}

    def to_structured_content(self, caller: Caller, fields: dict[str, Any] | None = None) -> dict[str, Any]:
        """`fields` replaces the result of `get_tool_fields`."""
        fields = self.get_tool_fields() if fields is None else fields
        content = {**fields, "success": self.success or self.is_absent, "message": self.message}
        if caller.agent_id:
            content["yourAgentId"] = caller.agent_id
        return content

    def to_sdk_result(self, shape: Shape, caller: Caller) -> dict[str, Any] | None:
        """Return the value that an SDK method with `shape` resolves to, if it does not throw."""
        if shape is Shape.BARE:
            return None if self.is_absent else self.body
        status, data = self.status, self.rest_body
        if self.error:
            data = {**data, "success": False, "message": self.message}
        if shape is Shape.TOOL:
            status = status if self.error else 200
            # The payload of a tool with `ENVELOPE` is available both at `data.data` and directly in `data`.
            data = (data if self.operation.mcp_result_key == ENVELOPE else {}) | self.to_structured_content(caller)
        return {"success": self.success, "status": status, "data": data}
