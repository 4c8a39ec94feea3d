"""Converts a query's `params` to the sequence that sqlite3 binds."""

from typing import Any

from swarmlet.core.errors import InvalidError
from swarmlet.swarm.sql import lexer
from swarmlet.swarm.sql.protocol import Parameters


def convert_parameters(sql: str, params: Parameters) -> list[Any]:
    values = _order_named_values(sql, params) if isinstance(params, dict) else params
    return [_convert_value(value) for value in values]


def _order_named_values(sql: str, params: dict[str, Any]) -> list[Any]:
    """Return the values in the order of the parameters' numbers. A key may include its prefix, as in `:name`."""
    values, unused_keys = [], dict.fromkeys(params)
    for parameter in dict.fromkeys(sql[start:end] for start, end, _ in lexer.find_parameters(sql)):
        if lexer.is_positional(parameter):
            raise InvalidError(f"`{parameter}` is a positional parameter, so `params` must be a list.")
        key = parameter if parameter in params else parameter[1:]
        if key not in params:
            raise InvalidError(f"`params` has no value for `{parameter}`.")
        values.append(params[key])
        unused_keys.pop(key, None)
    if unused_keys:
        raise InvalidError(f"`params` has the key `{next(iter(unused_keys))[:100]}`, which `sql` does not use.")
    return values


def _convert_value(value: Any) -> Any:
    if isinstance(value, list | dict):
        raise InvalidError(
            "Each of `params` must be a string, number, boolean or null. For a list, "
            "pass it as JSON text and write `IN (SELECT value FROM json_each(?))`."
        )
    # The storage layer replaces NUL in the same way, so the parameter matches the stored value.
    return value.replace("\0", "\ufffd") if isinstance(value, str) else value
