"""Base classes and field types of arguments and results. Fields are snake_case here and camelCase in JSON."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, GetCoreSchemaHandler, GetJsonSchemaHandler
from pydantic.alias_generators import to_camel
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import CoreSchema, core_schema

from swarmlet.core.errors import WriteOutcome

Id = Annotated[str, Field(min_length=1, max_length=200)]
Offset = Annotated[int, Field(ge=0, le=2**31 - 1, description="How many rows to skip.")]
SurfaceFlag = Annotated[bool, SkipJsonSchema(), Field(exclude=True)]
"""An argument that callers can neither see nor pass. Only an operation's `surface_defaults` set it."""


def require_non_blank(text: str) -> str:
    if not text or text.isspace():
        raise ValueError("must not be blank")
    return text


def _trim_name(name: str) -> str:
    return name and require_non_blank(name).strip()


Trimmed = AfterValidator(_trim_name)
"""For a name or a title: removes whitespace at both ends, and rejects a string of only whitespace."""


class Arguments(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False, defer_build=True
    )

    aliases: ClassVar[Mapping[str, str]] = {}
    """Maps each alternative name to the name of its argument."""
    clearable: ClassVar[Collection[str]] = ()
    """The arguments for which null clears the stored value. For other arguments, null is the same as omitted."""

    def get_fingerprint_arguments(self) -> dict[str, Any] | None:
        """With `writes_if`, return the arguments that identify this write, or None if all of them do."""
        return None


class Result(BaseModel):
    """A field that has its default value is omitted from the response."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        validate_by_alias=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    def to_body(self) -> dict[str, Any]:
        body: dict[str, Any] = self.__pydantic_serializer__.to_python(self, by_alias=True, exclude_defaults=True)
        return body

    def get_http_status(self) -> int | None:
        """Return a status that overrides `Operation.status`, or None."""
        return None

    def get_failure_message(self) -> str | None:
        """Return the error message if the operation ran but its work failed, such as a script that threw."""
        return None

    def get_write_outcome(self) -> WriteOutcome:
        """Return the outcome of an external write, for a result that contains another service's response."""
        return "done"


class Acknowledgement(Result):
    success: bool


class Document(Result):
    """A result that REST sends as HTML or text instead of JSON. By default, HTML may use styles but not scripts."""

    content: str
    media_type: Literal["text/html", "text/plain", "image/svg+xml", "application/json"]
    status: int
    headers: dict[str, str] = {}
    """By lower-case name. They override the default security headers."""

    def get_http_status(self) -> int:
        return self.status


@dataclass(frozen=True)
class Pattern:
    """A regex constraint for `Annotated[str, ...]`. Unlike `Field(pattern=...)`, its error describes the format."""

    regex: str
    description: str
    """Completes the error message "must be ..."."""

    def __get_pydantic_core_schema__(self, source_type: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        pattern_schema = core_schema.custom_error_schema(
            core_schema.str_schema(pattern=self.regex),
            custom_error_type="pattern_mismatch",
            custom_error_message=f"must be {self.description}",
        )
        return core_schema.chain_schema([handler(source_type), pattern_schema])

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return handler(schema) | {"pattern": self.regex}
