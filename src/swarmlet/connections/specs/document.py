"""Access to an untrusted document, in which any value may have the wrong type and any `$ref` may be unresolvable."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from swarmlet.connections.specs.models import WILDCARD, ValueShape

Node = dict[str, Any]

_MAX_INTEGER_DEPTH = 10
_MAX_VISITED_PATHS = 2000


def get_dict(value: Any) -> Node:
    return value if isinstance(value, dict) else {}


def get_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def get_string(value: Any) -> str:
    return value if isinstance(value, str) else ""


def get_schema_types(schema: Node) -> list[str]:
    return [
        type_name for type_name in get_list(schema.get("type")) or [schema.get("type")] if isinstance(type_name, str)
    ]


def allows_extra_fields(schema: Node) -> bool:
    """Return whether `schema` explicitly allows undeclared fields. Most specs that omit this mean that it does not."""
    return schema.get("additionalProperties", False) is not False or "patternProperties" in schema


class SpecDocument:
    def __init__(self, root: Node) -> None:
        self.root = root
        self.unresolved_references: dict[str, None] = {}

    def find_reference_target(self, reference: str) -> Any:
        """Return the value at `reference`, or None if it is unresolvable. Other files are never fetched."""
        file, _, pointer = reference.partition("#")
        is_local = file in ("", self.root.get("$self")) and pointer[:1] in ("", "/")
        node: Any = self.root if is_local else None
        for segment in unquote(pointer).split("/")[1:]:
            members = (
                {str(index): item for index, item in enumerate(node)} if isinstance(node, list) else get_dict(node)
            )
            node = members.get(segment.replace("~1", "/").replace("~0", "~"))
        if node is None:
            self.unresolved_references[reference] = None
        return node

    def resolve_references(self, value: Any) -> Node:
        """Return `value` with its `$ref` chain merged in. Empty if the chain is unresolvable or circular."""
        node, seen = get_dict(value), set()
        while reference := get_string(node.get("$ref")):
            if reference in seen:
                self.unresolved_references[reference] = None
                return {}
            seen.add(reference)
            node = get_dict(self.find_reference_target(reference)) | {
                key: member for key, member in node.items() if key != "$ref"
            }
        return node

    def iterate_subschemas(self, *schemas: Any) -> Iterator[Node]:
        """Yield `schemas` and everything that they reference or combine. An unresolvable `$ref` allows any value."""
        queue, seen = list(schemas), set()
        for schema in queue:
            if isinstance(schema, dict) and id(schema) not in seen:
                seen.add(id(schema))
                yield schema
                if reference := get_string(schema.get("$ref")):
                    queue.append(self.find_reference_target(reference) or {"additionalProperties": True})
                for keyword in ("allOf", "anyOf", "oneOf"):
                    queue += get_list(schema.get(keyword))

    def collect_fields(self, *schemas: Any) -> dict[str, list[Any]]:
        """Return the schemas of each declared field, by name."""
        fields: dict[str, list[Any]] = {}
        for part in self.iterate_subschemas(*schemas):
            for name, field in get_dict(part.get("properties")).items():
                fields.setdefault(name, []).append(field)
        return fields

    def build_shape(self, schema: Any) -> ValueShape:
        parts = list(self.iterate_subschemas(schema))
        names = [
            *self.collect_fields(schema),
            *(get_string(name) for part in parts for name in get_list(part.get("required"))),
        ]
        forbids_extra_fields = any(part.get("additionalProperties") is False for part in parts)
        is_closed = (names or forbids_extra_fields) and not any(map(allows_extra_fields, parts))
        return {
            "fields": list(dict.fromkeys(names)) if is_closed else None,
            "integers": self._find_integer_paths(schema),
        }

    def _find_integer_paths(self, schema: Any) -> list[list[str]]:
        """Search breadth-first with a limit, because a recursive schema has infinitely many paths."""
        integer_paths = []
        queue: list[tuple[list[str], list[Any]]] = [([], [schema])]
        for path, schemas in queue:
            parts = list(self.iterate_subschemas(*schemas))
            type_names = {type_name for part in parts for type_name in get_schema_types(part)}
            if "integer" in type_names and "string" not in type_names:
                integer_paths.append(path)
            if len(path) < _MAX_INTEGER_DEPTH and len(queue) < _MAX_VISITED_PATHS:
                members = [part[key] for part in parts for key in ("items", "additionalProperties") if part.get(key)]
                children = self.collect_fields(*schemas) | ({WILDCARD: members} if members else {})
                queue += [([*path, segment], child_schemas) for segment, child_schemas in children.items()]
        return integer_paths
