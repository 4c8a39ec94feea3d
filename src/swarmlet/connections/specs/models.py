"""The output of an import. These are plain dictionaries whose keys are stored as JSON."""

import re
from typing import Any, Literal, NotRequired, TypedDict

ParameterLocation = Literal["path", "query", "header", "cookie"]
PARAMETER_LOCATIONS: tuple[ParameterLocation, ...] = ("path", "query", "header", "cookie")
_DELIMITED_STYLES = ("spaceDelimited", "pipeDelimited", "tabDelimited")
STYLES = {
    "path": ("simple", "label", "matrix", *_DELIMITED_STYLES),
    "query": ("form", "deepObject", *_DELIMITED_STYLES),
    "header": ("simple", *_DELIMITED_STYLES),
    "cookie": ("form", "cookie"),
}
"""The supported styles of each parameter location. The first is the default."""
WILDCARD = "*"
"""A path segment that matches every array item, or every field that is not declared by name."""

FORM, MULTIPART, JSON = "application/x-www-form-urlencoded", "multipart/form-data", "application/json"
PATH_VARIABLE = re.compile(r"\{(\+?)([^{}]+)\}")
"""With a leading `+`, the value may span several segments."""


class SpecError(Exception):
    """A spec or one of its operations is unusable. The message contains the reason."""

    def __init__(self, message: str, *, code: str = "invalid_spec") -> None:
        super().__init__(message)
        self.code = code


class SerializationStyle(TypedDict):
    style: str
    """An OpenAPI style, `tabDelimited` for Swagger's `tsv`, or `json`."""
    explode: bool
    reserved: NotRequired[bool]


class ParameterPlan(SerializationStyle):
    required: bool


class ValueShape(TypedDict):
    """The constraints on a request body or on a tool's arguments."""

    fields: list[str] | None
    """The allowed field names, or None if all are allowed."""
    integers: list[list[str]]
    """The paths of the values that must be integers."""


class BodyPlan(ValueShape):
    media: str
    required: bool
    styles: dict[str, SerializationStyle]
    """The style of each form field."""
    files: list[str]
    content_types: NotRequired[dict[str, list[str]]]
    """The media types or ranges that `encoding.contentType` allows for each multipart field."""


class RequestPlan(TypedDict):
    method: str
    path: str
    server: str | None
    """The operation's own server, if it overrides the spec's."""
    parameters: dict[ParameterLocation, dict[str, ParameterPlan]]
    querystring: NotRequired[BodyPlan]
    """An `in: querystring` parameter, which is serialized like a body."""
    body: BodyPlan | None
    accept: str | None
    gives_bytes: bool


class OperationPlan(TypedDict):
    key: str
    """The identifier at the remote service: a method and path, or a tool name."""
    given_name: str | None
    reads: bool
    request: NotRequired[RequestPlan]
    arguments: NotRequired[ValueShape]


class TypeDeclaration(TypedDict):
    schema: str
    """The type model, or for an operation `{arguments, result, description}`. As JSON, to be parsed only when used."""
    note: str
    text: str
    """TypeScript, emitted at import time because a single type check can need megabytes of it."""
    uses: list[str]
    """The named types that it references."""


class CatalogTypes(TypedDict):
    operations: dict[str, TypeDeclaration]
    named: dict[str, TypeDeclaration]


class ToolListing(TypedDict):
    tools: list[dict[str, Any]]
    """As the MCP server sent them. Each has a `name`; any other field may be malformed."""
    warnings: list[str]


class ImportReport(TypedDict):
    server: str | None
    unmapped: list[str]
    warnings: list[str]


def get_base_media_type(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


def is_json_media_type(media_type: str) -> bool:
    return get_base_media_type(media_type).endswith(("/json", "+json"))
