"""Finds the comparisons in a query whose operands can have different timestamp formats."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto

from sqlglot import exp

from swarmlet.swarm.sql.parser import parse_query

Span = tuple[int, int]

_BINARY_COMPARISONS = (exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Is, exp.NullSafeEQ, exp.NullSafeNEQ)
_PASSTHROUGH_NODES = (exp.Paren, exp.Alias, exp.Collate, exp.Window, exp.Filter)
_PASSTHROUGH_ARGUMENTS = {
    **dict.fromkeys(("min", "max", "coalesce", "ifnull"), slice(None)),
    **dict.fromkeys(("nullif", "first_value", "last_value", "nth_value"), slice(1)),
    **dict.fromkeys(("lag", "lead"), slice(0, None, 2)),
    "iif": slice(1, None),
}
"""Functions that return one of their arguments, and the arguments that each can return."""


class TimestampFormat(Enum):
    STORED = auto()
    SQLITE = auto()
    UNKNOWN = auto()
    """Possibly not a timestamp."""


def find_operands_to_convert(sql: str, is_timestamp: Mapping[str, bool]) -> set[Span]:
    """Return the spans of the operands to normalize. The keys of `is_timestamp` are lower-case column names."""
    tree = parse_query(sql)
    resolver = _FormatResolver(tree, is_timestamp)
    spans = set()
    for operands in _find_comparisons(tree):
        operand_formats = [resolver.get_formats(operand) for operand in operands]
        if len(set().union(*operand_formats)) > 1:
            spans |= {
                operand.meta["span"]
                for operand, formats in zip(operands, operand_formats, strict=True)
                if formats - {TimestampFormat.STORED} and "span" in operand.meta
            }
    return spans


def _find_comparisons(tree: exp.Expr) -> Iterator[Sequence[exp.Expr]]:
    """Yield each group of operands that are compared with each other."""
    for node in tree.walk():
        if isinstance(node, _BINARY_COMPARISONS):
            operands = [node.this, node.expression]
        elif isinstance(node, exp.Between):
            operands = [node.this, node.args["low"], node.args["high"]]
        elif isinstance(node, exp.In) and node.expressions:
            operands = [node.this, *node.expressions]
        elif isinstance(node, exp.In) and (query := node.args.get("query")):
            operands = [node.this, *(value for row in _get_select_lists(query) for value in row)]
        elif isinstance(node, exp.Case) and node.this:
            operands = [node.this, *(branch.this for branch in node.args["ifs"])]
        else:
            continue
        if all(isinstance(operand, exp.Tuple) for operand in operands):
            yield from zip(*(operand.expressions for operand in operands), strict=False)
        elif not any(isinstance(operand, exp.Tuple) or operand.is_star for operand in operands):
            yield [operand.unalias() for operand in operands]


def _get_select_lists(query: exp.Expr) -> list[Sequence[exp.Expr]]:
    """Return the select list of each branch of `query`."""
    if isinstance(query, exp.SetOperation):
        return _get_select_lists(query.this) + _get_select_lists(query.expression)
    if isinstance(query, exp.Subquery):
        return _get_select_lists(query.this)
    if isinstance(query, exp.Values):
        return [row.expressions for row in query.expressions]
    return [query.expressions] if isinstance(query, exp.Select) else []


class _FormatResolver:
    """Resolves an operand to its possible timestamp formats.

    Scopes are ignored: a name with two definitions gets the formats of both. At worst, a stored timestamp is
    normalized, which does not change it.
    """

    def __init__(self, tree: exp.Expr, is_timestamp: Mapping[str, bool]) -> None:
        self._is_timestamp = is_timestamp
        self._definitions: dict[str, list[exp.Expr]] = defaultdict(list)
        for query in tree.find_all(exp.Select, exp.SetOperation, exp.Values):
            rows = _get_select_lists(query)
            declared_names = query.parent.alias_column_names if isinstance(query.parent, exp.CTE) else []
            names = declared_names or [value.output_name for row in rows[:1] for value in row]
            for row in rows:
                # With a star, the position of each value is unknown.
                values = [exp.Star()] * len(names) if len(row) != len(names) else row
                for name, value in zip(names, values, strict=True):
                    if not (isinstance(value, exp.Column) and value.name.lower() == name.lower()):
                        self._definitions[name.lower()].append(value)

    def get_formats(self, operand: exp.Expr) -> set[TimestampFormat]:
        formats, seen, pending = set(), set(), [operand]
        while pending:
            node = pending.pop()
            if isinstance(node, exp.Column):
                if (name := node.name.lower()) not in seen:
                    seen.add(name)
                    pending += self._definitions[name]
                    if name in self._is_timestamp or not self._definitions[name]:
                        formats.add(TimestampFormat.STORED if self._is_timestamp.get(name) else TimestampFormat.UNKNOWN)
            elif isinstance(node, exp.CurrentTimestamp) or _get_function_name(node) == "datetime":
                formats.add(TimestampFormat.SQLITE)
            elif (choices := _get_passthrough_operands(node)) is not None:
                pending += choices
            else:
                formats.add(TimestampFormat.UNKNOWN)
        return formats


def _get_function_name(node: exp.Expr) -> str:
    return node.name.lower() if isinstance(node, exp.Anonymous) else ""


def _get_passthrough_operands(node: exp.Expr) -> Sequence[exp.Expr] | None:
    """Return the operands that `node` can return unchanged, or None if it computes a new value."""
    if isinstance(node, exp.Null | exp.Boolean):
        return []
    if isinstance(node, _PASSTHROUGH_NODES):
        return [node.this]
    if isinstance(node, exp.Distinct):
        return node.expressions
    if isinstance(node, exp.Case):
        return [*(branch.args["true"] for branch in node.args["ifs"]), node.args.get("default") or exp.Null()]
    if isinstance(node, exp.Subquery) and all(len(row) == 1 for row in _get_select_lists(node)):
        return [row[0] for row in _get_select_lists(node)]
    if arguments := _PASSTHROUGH_ARGUMENTS.get(_get_function_name(node)):
        return node.expressions[arguments]
    return None
