"""SQL expressions that read a row's JSON identically on SQLite and PostgreSQL."""

from typing import Any

from sqlalchemy import ColumnElement, Double, func, literal_column
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from swarmlet.storage.schema import String
from swarmlet.swarm.apps.models import ColumnKind

_MAX_KEY_LENGTH = 200
"""An index stores only this many characters of a string."""

_SQLITE = "json_extract({document}, '$.{name}')"
_POSTGRES = "(CAST({document} AS json) ->> '{name}')"
_TEMPLATES = {
    "text": (_SQLITE, f'({_POSTGRES} COLLATE "C")'),
    "number": (_SQLITE, f"CAST({_POSTGRES} AS float8)"),
    "boolean": (_SQLITE, f"CAST(CAST({_POSTGRES} AS boolean) AS integer)"),
    # SQLite returns JSON, in which `true` differs from 1, only if there are several paths.
    "array": (
        "json_extract({document}, '$.{name}', '$.{name}')",
        "CAST(json_build_array(CAST({document} AS json) -> '{name}') AS text)",
    ),
}


class _JsonField(FunctionElement[Any]):
    inherit_cache = False

    def __init__(self, document: ColumnElement[str], name: str, form: str) -> None:
        super().__init__(document)
        # `name` is interpolated into the SQL. `models.Name` restricts it to letters, digits and `_`.
        self.field, self.form = name, form
        self.type = Double() if form in ("number", "boolean") else String


@compiles(_JsonField)
def _compile_json_field(field: _JsonField, compiler: SQLCompiler, **options: Any) -> str:
    template = _TEMPLATES[field.form][compiler.dialect.name == "postgresql"]
    return template.format(document=compiler.process(field.clauses, **options), name=field.field)


def extract_value(document: ColumnElement[str], name: str, kind: ColumnKind) -> ColumnElement[Any]:
    """Return the column's value, or NULL if it is unset. A boolean is 0 or 1."""
    return _JsonField(document, name, kind if kind in ("number", "boolean") else "text")


def extract_as_array(document: ColumnElement[str], name: str) -> ColumnElement[str]:
    """Return a JSON array whose first element is the column's value, with its JSON type preserved."""
    return _JsonField(document, name, "array")


def extract_index_key(
    document: ColumnElement[str], name: str, kind: ColumnKind
) -> tuple[ColumnElement[Any], ColumnElement[Any]]:
    """Return the value's `number` and `text` columns for `app_row_keys`."""
    value = extract_value(document, name, kind)
    if kind in ("number", "boolean"):
        return value, literal_column("''")
    return literal_column("0"), func.substr(value, literal_column("1"), literal_column(str(_MAX_KEY_LENGTH)))
