"""The type source for connections. A large API has megabytes of types, so each check or query gets an excerpt."""

import json
import math
import re
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from swarmlet.connections.clients import repository
from swarmlet.connections.specs.client_stub import emit_client_class
from swarmlet.connections.specs.models import CatalogTypes, TypeDeclaration
from swarmlet.connections.specs.names import capitalize_first, get_tool_aliases
from swarmlet.core.errors import InvalidError, format_suggestion
from swarmlet.core.identity import Caller
from swarmlet.core.services import Services
from swarmlet.core.type_sources import ExcerptWriters, Stub, StubWriters, TypeFragment, TypeSource
from swarmlet.scripts.types.python_emitter import is_valid_name
from swarmlet.storage.database import Transaction

_DEFAULT_EXCERPT_LENGTH = 4000
_REQUESTED_EXCERPT_LENGTH = 40_000
_TYPE_CHECK_STUB_LENGTH = 60_000
_MAX_TYPOS = 3
_QUOTED_TEXT = re.compile(r"""["'`]([^"'`]*)(?=["'`])""")
_GRAPHQL_METHOD: TypeDeclaration = {"schema": "{}", "note": "", "text": "ScriptGraphqlMethod", "uses": []}
_GRAPHQL_TYPES: CatalogTypes = {"operations": {"graphql": _GRAPHQL_METHOD}, "named": {}}


class _Excerpt(NamedTuple):
    operations: list[str]
    named: list[str]
    max_length: int
    notes: Sequence[str] = ()


def _list_fragments(tx: Transaction, caller: Caller) -> list[TypeFragment]:
    usable = repository.list_usable_connections(tx, caller.agent_id).values()
    return [
        TypeFragment(connection.slug, connection.id, f"{connection.kind} {connection.catalog_id}")
        for connection in usable
    ]


async def _get_types(services: Services, fragment: TypeFragment) -> CatalogTypes:
    kind, catalog_id = str(fragment.version).split()
    return (
        _GRAPHQL_TYPES if kind == "graphql" else await services.connection_catalogs.get_types(fragment.id, catalog_id)
    )


async def _get_types_with_aliases(services: Services, fragment: TypeFragment) -> CatalogTypes:
    """Return the connection's types, with each MCP tool also declared under its exact name."""
    types, (kind, catalog_id) = await _get_types(services, fragment), str(fragment.version).split()
    if kind != "mcp":
        return types
    aliases = get_tool_aliases(await services.connection_catalogs.get_plans(fragment.id, catalog_id))
    operations = types["operations"]
    aliased = {alias: operations[name] for alias, name in aliases.items() if name in operations}
    return {"operations": operations | aliased, "named": types["named"]}


async def _emit_typescript_for_script(services: Services, fragment: TypeFragment, script: str) -> str:
    types = await _get_types_with_aliases(services, fragment)
    words = {*re.findall(r"\w+", script), *_QUOTED_TEXT.findall(script)}
    # Declare the closest operation name, so that TypeScript suggests it.
    typos = sorted(set(re.findall(rf"\b{fragment.name}\??\.(\w{{1,100}})", script)) - types["operations"].keys())
    words.update(*(get_close_matches(typo, types["operations"], n=1) for typo in typos[:_MAX_TYPOS]))
    operations = sorted(words & types["operations"].keys())
    return _emit_namespace(
        fragment, types, operations, re.findall(rf"\b{_get_namespace(fragment)}\.(\w+)", script), math.inf
    )


async def _emit_typescript_for_reader(services: Services, fragment: TypeFragment, parts: Sequence[str] | None) -> str:
    types = await _get_types(services, fragment)
    excerpt = _select_excerpt(fragment, types, parts)
    notes = "".join(f"// {line}\n" for line in excerpt.notes)
    return notes + _emit_namespace(fragment, types, excerpt.operations, excerpt.named, excerpt.max_length)


async def _emit_stub_for_script(services: Services, fragment: TypeFragment, script: str) -> Stub:
    types = await _get_types_with_aliases(services, fragment)
    operations = sorted(types["operations"].keys() & re.findall(r"\w+", script))
    return _emit_stub(fragment, types, _Excerpt(operations, [], _TYPE_CHECK_STUB_LENGTH), is_complete=True)


async def _emit_stub_for_reader(services: Services, fragment: TypeFragment, parts: Sequence[str] | None) -> Stub:
    types = await _get_types(services, fragment)
    excerpt = _select_excerpt(fragment, types, parts)
    return _emit_stub(fragment, types, excerpt, is_complete=len(excerpt.operations) == len(types["operations"]))


def _emit_stub(fragment: TypeFragment, types: CatalogTypes, excerpt: _Excerpt, *, is_complete: bool) -> Stub:
    if not is_valid_name(fragment.name):
        return Stub()
    if types is _GRAPHQL_TYPES:
        return Stub(members=[("ScriptApis", f"{fragment.name}: GraphqlClient")])
    is_mcp = str(fragment.version).startswith("mcp")
    class_name, name = "ScriptMcps" if is_mcp else "ScriptApis", _get_namespace(fragment)
    notes = "".join(f"# {line}\n" for line in excerpt.notes)
    text = emit_client_class(
        name, types, excerpt.operations, excerpt.max_length, is_mcp=is_mcp, is_complete=is_complete
    )
    return Stub(members=[(class_name, f"{fragment.name}: {name}")], text=notes + text)


def _select_excerpt(fragment: TypeFragment, types: CatalogTypes, parts: Sequence[str] | None) -> _Excerpt:
    slug, names = fragment.name, list(types["operations"])
    max_length = _DEFAULT_EXCERPT_LENGTH if parts is None else _REQUESTED_EXCERPT_LENGTH
    selected = (
        list(dict.fromkeys(name for part in parts or () for name in _resolve_name(fragment, types, part))) or names
    )
    operations = [name for name in selected if name in types["operations"]]
    if len(operations) == 1 or sum(len(types["operations"][name]["text"]) for name in operations) <= max_length:
        return _Excerpt(operations, [name for name in selected if name in types["named"]], max_length)
    hint = f'Request one with methods: ["{slug}.{operations[0]}"], or several with "{slug}.*word*".'
    listing = f'List them with topics: ["{slug}"].' if parts is None else ", ".join(operations)
    listing = listing if len(listing) <= max_length else f"{listing[:max_length].rpartition(',')[0]}, and more"
    return _Excerpt([], [], 0, [f"`{slug}` has {len(operations)} matching operations. {hint}", listing])


def _resolve_name(fragment: TypeFragment, types: CatalogTypes, part: str) -> list[str]:
    if part in types["operations"] or part in types["named"]:
        return [part]
    words = part.lower().split("*") if "*" in part else None
    if words and (matches := [name for name in types["operations"] if all(word in name.lower() for word in words)]):
        return matches
    raise InvalidError(f"`{fragment.name}` has no operation `{part}`.{format_suggestion(part, types['operations'])}")


def _get_namespace(fragment: TypeFragment) -> str:
    return f"{capitalize_first(fragment.name)}Api"


def _emit_namespace(
    fragment: TypeFragment, types: CatalogTypes, operations: Collection[str], named: Collection[str], max_length: float
) -> str:
    """Named types are emitted breadth-first. Those that exceed `max_length` are declared as `any`."""
    members = {name: types["operations"][name] for name in operations}
    lines = [
        f"    {declaration['note']}{json.dumps(name)}: {declaration['text']};" for name, declaration in members.items()
    ]
    lines = ["  export interface Client {", *lines, "  }"]
    max_length -= sum(map(len, lines))
    queue = [
        *filter(types["named"].__contains__, named),
        *(reference for declaration in members.values() for reference in declaration["uses"]),
    ]
    seen, omitted = set(), []
    for name in queue:
        if name not in seen:
            seen.add(name)
            declaration: TypeDeclaration = types["named"][name]
            if len(declaration["text"]) <= max_length or name in named:
                max_length -= len(declaration["text"])
                lines.append(f"  export type {name} = {declaration['text']};")
                queue += declaration["uses"]
            else:
                omitted.append(name)
    if omitted:
        lines.append(f'  // Omitted because of their size. Request one with methods: ["{fragment.name}.{omitted[0]}"].')
        lines += [f"  export type {name} = any;" for name in omitted]
    registry = "ScriptMcpRegistry" if str(fragment.version).startswith("mcp") else "ScriptApiRegistry"
    entry = f"export interface {registry} {{ {fragment.name}: {_get_namespace(fragment)}.Client }}"
    return "\n".join([entry, f"export namespace {_get_namespace(fragment)} {{", *lines, "}", ""])


connection_types = TypeSource(
    topic="connections",
    trigger=re.compile(r"\b(?:api|mcp)\b|Script(?:Api|Mcp)Registry"),
    channel=repository.CONNECTIONS_CHANGED,
    list_fragments=_list_fragments,
    write_declarations=ExcerptWriters(_emit_typescript_for_script, _emit_typescript_for_reader),
    python=StubWriters(_emit_stub_for_script, _emit_stub_for_reader),
)
