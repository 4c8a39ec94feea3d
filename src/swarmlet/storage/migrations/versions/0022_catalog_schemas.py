"""Each declaration in a connection's catalog gets a `schema`, which is parsed from its TypeScript."""

import json
import re
from collections import deque
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0022"
down_revision = "0021"

_TOKEN = re.compile(r'/\*\*.*?\*/|("(?:\\.|[^"\\])*"|\[key: string\]|\[\]|[\w.+-]+|\S)')
_PRIMITIVES = {name: name for name in ("string", "number", "boolean", "bigint", "null", "never")}
_PRIMITIVES |= {"Blob": "blob", "Uint8Array": "bytes"}


def upgrade() -> None:
    connection, catalogs = (
        op.get_bind(),
        sa.table("connection_catalogs", sa.column("connection_id"), sa.column("types")),
    )
    for connection_id in connection.scalars(sa.select(catalogs.c.connection_id)).all():
        condition = catalogs.c.connection_id == connection_id
        types = json.loads(connection.scalars(sa.select(catalogs.c.types).where(condition)).one())
        for declaration in types["named"].values():
            declaration["schema"] = json.dumps(_parse_type(_tokenize_type(declaration["text"])))
        for declaration in types["operations"].values():
            tokens = _tokenize_type(declaration["text"].partition("<")[2])
            signature = {"arguments": _parse_type_before(tokens, ","), "result": _parse_type(tokens)}
            declaration["schema"] = json.dumps({**signature, "description": declaration["note"][4:-4]})
        connection.execute(catalogs.update().where(condition).values(types=json.dumps(types)))


def _tokenize_type(text: str) -> deque[str]:
    return deque(filter(None, _TOKEN.findall(text)))


def _accept_token(tokens: deque[str], expected: str) -> bool:
    return bool(tokens and tokens[0] == expected and tokens.popleft())


def _parse_type_before(tokens: deque[str], terminator: str) -> dict[str, Any]:
    schema = _parse_type(tokens)
    _accept_token(tokens, terminator)
    return schema


def _parse_type(tokens: deque[str]) -> dict[str, Any]:
    members = [_parse_intersection(tokens)]
    while _accept_token(tokens, "|"):
        members.append(_parse_intersection(tokens))
    if all("enum" in member for member in members):
        return {"enum": [value for member in members for value in member["enum"]]}
    return {"anyOf": members} if members[1:] else members[0]


def _parse_intersection(tokens: deque[str]) -> dict[str, Any]:
    parts: list[dict[str, Any]] = []
    while not parts or _accept_token(tokens, "&"):
        _accept_token(tokens, "readonly")
        parts.append(_parse_operand(tokens))
        while _accept_token(tokens, "[]"):
            parts[-1] = {"type": "array", "items": parts[-1]}
    return {"allOf": parts} if parts[1:] else parts[0]


def _parse_operand(tokens: deque[str]) -> dict[str, Any]:
    match token := tokens.popleft():
        case "any":
            return {}
        case "{":
            return _parse_object(tokens)
        case "(":
            return _parse_type_before(tokens, ")")
        case "Record":
            for expected in ("<", "string", ","):
                _accept_token(tokens, expected)
            return {"type": "object", "additionalProperties": _parse_type_before(tokens, ">")}
    if token in _PRIMITIVES:
        return {"type": _PRIMITIVES[token]}
    return {"$ref": token} if token[0].isupper() else {"enum": [json.loads(token)]}


def _parse_object(tokens: deque[str]) -> dict[str, Any]:
    schema: dict[str, Any] = {"type": "object", "properties": {}, "required": []}
    while (token := tokens.popleft()) != "}":
        is_optional = _accept_token(tokens, "?")
        _accept_token(tokens, ":")
        field = _parse_type_before(tokens, ";")
        if token == "[key: string]":
            schema["open"] = True
        else:
            name = json.loads(token) if token.startswith('"') else token
            schema["properties"][name] = field
            schema["required"] += [] if is_optional else [name]
    return schema
