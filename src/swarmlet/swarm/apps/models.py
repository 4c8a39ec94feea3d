"""App definitions, and the validation of definitions and cell values."""

import math
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import date, datetime
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from swarmlet.core import clock
from swarmlet.core.errors import InvalidError, format_suggestion
from swarmlet.core.models import Pattern

ColumnKind = Literal["string", "number", "boolean", "date", "enum"]
CellValue = str | int | float | bool

_DATE = re.compile(r"\d{4}-\d\d-\d\d(?P<time>[T ]\d\d:\d\d.*)?")
_DECIMAL = re.compile(r"-?\d{1,15}(\.\d+)?")
_EXPECTED_BY_KIND = {
    "string": "a string",
    "number": "a number",
    "boolean": "true or false",
    "date": "an ISO date, as in 2026-01-31 or 2026-01-31T09:30:00Z",
}


_MAX_ISSUES = 20


class IssueCollector:
    def __init__(self, heading: str, code: str) -> None:
        self._heading, self._code = heading, code
        self._issues: list[dict[str, str]] = []

    def add_issue(self, path: str, message: str) -> None:
        self._issues.append({"path": path[:200], "message": message if message[-1] in ".?" else f"{message}."})
        if len(self._issues) == _MAX_ISSUES:
            self.raise_if_any()

    @contextmanager
    def catch_value_error(self, path: str) -> Iterator[None]:
        """Record a ValueError as an issue at `path`, and suppress it."""
        try:
            yield
        except ValueError as error:
            self.add_issue(path, str(error))

    def raise_if_any(self, **details: Any) -> None:
        if self._issues:
            summary = " ".join("`{path}`: {message}".format_map(issue) for issue in self._issues)
            raise InvalidError(f"{self._heading} {summary}", code=self._code, issues=self._issues, **details)


def describe_unknown_name(noun: str, name: str, valid_names: Collection[str]) -> str:
    hint = format_suggestion(name, valid_names) or f" Valid names: {', '.join(valid_names) or 'none'}."
    return f"There is no {noun} `{name[:100]}`.{hint}"


class DefinitionPart(BaseModel):
    """The base class of the objects in a definition."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class AppColumn(DefinitionPart):
    kind: ColumnKind
    required: bool = False
    enum: Annotated[list[Annotated[str, Field(max_length=200)]], Field(min_length=1, max_length=200)] | None = None
    default: Any = None
    index: bool = False
    hidden: bool = False

    @model_validator(mode="after")
    def _validate_enum_and_default(self) -> Self:
        if (self.kind == "enum") != (self.enum is not None):
            raise ValueError("`enum` is required if `kind` is `enum`, and not allowed otherwise")
        if self.default is not None:
            try:
                self.normalize_value(self.default)
            except ValueError as error:
                raise ValueError(f"the default {error}") from None
        return self

    def normalize_value(self, value: Any) -> CellValue:
        """Return the stored form of `value`. Raise ValueError if it is invalid for this column."""
        if self.kind == "number" and type(value) in (int, float) and math.isfinite(value):
            number: float = value
            return number
        if self.kind == "boolean" and type(value) is bool:
            return value
        if type(value) is str:
            if "\0" in value:
                # PostgreSQL cannot extract any field from JSON text that contains NUL.
                raise ValueError("must not contain a NUL character")
            if self.kind == "string" or value in (self.enum or ()):
                return value
            if self.kind == "date" and (normalized := _normalize_date(value)):
                return normalized
        if self.enum:
            raise ValueError(f"must be one of: {', '.join(self.enum)}.{format_suggestion(str(value), self.enum)}")
        raise ValueError(f"must be {_EXPECTED_BY_KIND[self.kind]}")

    def normalize_filter_value(self, value: Any) -> CellValue:
        """Like `normalize_value`, but also accepts a number or boolean as a string."""
        if self.kind == "number" and type(value) is str and _DECIMAL.fullmatch(value):
            return float(value)
        if self.kind == "boolean" and value in ("true", "false"):
            return bool(value == "true")
        return self.normalize_value(value)


def _normalize_date(text: str) -> str | None:
    """Return a date unchanged and a timestamp in UTC, so that both sort as text. Return None for invalid `text`."""
    if match := _DATE.fullmatch(text):
        with suppress(ValueError, OverflowError):
            if not match["time"]:
                return date.fromisoformat(text).isoformat()
            return clock.format_timestamp(datetime.fromisoformat(text))
    return None


_REQUIRED_STRING, _REQUIRED_DATE = AppColumn(kind="string", required=True), AppColumn(kind="date", required=True)
SYSTEM_COLUMNS = {
    "id": _REQUIRED_STRING,
    "createdAt": _REQUIRED_DATE,
    "updatedAt": _REQUIRED_DATE,
    "createdBy": _REQUIRED_STRING,
    "updatedBy": _REQUIRED_STRING,
}


Name = Annotated[
    str,
    Pattern(r"^[a-z][a-zA-Z0-9_]{0,39}$", "up to 40 ASCII letters, digits and `_`, starting with a lower-case letter"),
]

_LAYOUT_KEYS = ("models", "queries")
_IGNORED_KEYS = ("pages", "defaultPage", "elements", "actions", "theme", "userConfig", "schemaVersion")


class AppModel(DefinitionPart):
    columns: dict[Name, AppColumn] = Field(min_length=1, max_length=40)

    @cached_property
    def visible_columns(self) -> dict[str, AppColumn]:
        return {name: column for name, column in self.columns.items() if not column.hidden}

    @cached_property
    def readable_columns(self) -> dict[str, AppColumn]:
        return SYSTEM_COLUMNS | self.visible_columns

    @cached_property
    def indexed_columns(self) -> dict[str, AppColumn]:
        return {name: column for name, column in self.visible_columns.items() if column.index}

    def get_column(self, name: str) -> AppColumn:
        """Raise ValueError if `name` is neither a system column nor a visible column."""
        if name not in self.readable_columns:
            raise ValueError(describe_unknown_name("column", name, self.readable_columns))
        return self.readable_columns[name]


class Sort(DefinitionPart):
    column: str
    dir: Literal["asc", "desc"] = "asc"


class AppQuery(DefinitionPart):
    model: str
    filter: dict[str, Any] = {}
    sort: Sort | None = None
    limit: int = Field(200, ge=1, le=1000)

    @cached_property
    def params_by_column(self) -> dict[str, str]:
        """The `$param` name of each column that is filtered by a parameter."""
        return {
            column: value["$param"]
            for column, value in self.filter.items()
            if type(value) is dict and value.keys() == {"$param"} and type(value["$param"]) is str
        }


class Layout(DefinitionPart):
    models: dict[Name, AppModel] = Field(max_length=50)
    queries: dict[Name, AppQuery] = Field({}, max_length=200)


def list_ignored_parts(definition: dict[str, Any]) -> list[str]:
    """Return the keys of `definition` that are stored and have no effect."""
    return [key for key in _IGNORED_KEYS if definition.get(key) not in (None, {}, [])]


def parse_definition(definition: dict[str, Any]) -> Layout:
    issues = IssueCollector("The definition is invalid.", "invalid_definition")
    for key in definition:
        if key not in (*_LAYOUT_KEYS, *_IGNORED_KEYS):
            issues.add_issue(key, describe_unknown_name("part", key, (*_LAYOUT_KEYS, *_IGNORED_KEYS)))
    try:
        layout = Layout.model_validate(
            {key: definition[key] for key in _LAYOUT_KEYS if definition.get(key) is not None}
        )
    except ValidationError as error:
        for detail in error.errors():
            path = ".".join(str(step) for step in detail["loc"] if step != "[key]")
            issues.add_issue(path, detail["msg"].removeprefix("Value error, "))
    else:
        for name, model in layout.models.items():
            for reserved in model.columns.keys() & SYSTEM_COLUMNS:
                issues.add_issue(f"models.{name}.columns.{reserved}", "is reserved for a system column")
        for name, query in layout.queries.items():
            _check_query(f"queries.{name}", query, layout, issues)
    issues.raise_if_any()
    return layout


def _check_query(path: str, query: AppQuery, layout: Layout, issues: IssueCollector) -> None:
    model = layout.models.get(query.model)
    if model is None:
        issues.add_issue(f"{path}.model", describe_unknown_name("model", query.model, layout.models))
        return
    for name, value in query.filter.items():
        with issues.catch_value_error(f"{path}.filter.{name}"):
            column = model.get_column(name)
            if name not in query.params_by_column:
                column.normalize_value(value)
    if query.sort:
        with issues.catch_value_error(f"{path}.sort.column"):
            model.get_column(query.sort.column)
