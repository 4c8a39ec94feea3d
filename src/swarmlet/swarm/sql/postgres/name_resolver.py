"""Resolves column references to the columns of views. A reference that cannot be resolved with certainty is None."""

from collections.abc import Iterator
from dataclasses import dataclass

from sqlglot import exp

from swarmlet.swarm.sql.protocol import ViewDefinition, Views


@dataclass(frozen=True, eq=False)
class Source:
    """One reference to a view in a FROM clause."""

    name: str
    view: ViewDefinition
    select: exp.Select
    outer_join: exp.Join | None
    """The LEFT JOIN that has this source on its nullable side."""

    def find_column(self, name: str) -> str | None:
        return next((column for column in self.view["columns"] if column.lower() == name.lower()), None)


class NameResolver:
    def __init__(self, tree: exp.Expr, views: Views) -> None:
        cte_names = {cte.alias.lower() for cte in tree.find_all(exp.CTE)}
        self._sources: dict[int, Source] = {}
        for select in filter(_has_simple_joins, tree.find_all(exp.Select)):
            for table in _list_tables(select):
                if _is_simple_table(table) and (name := table.name.lower()) in views and name not in cte_names:
                    join = table.parent if isinstance(table.parent, exp.Join) and table.parent.side else None
                    self._sources[id(table)] = Source(name, views[name], select, join)
        self._table_references: list[exp.Expr] = [*tree.find_all(exp.Table)]
        self._table_references += [
            predicate.args["field"] for predicate in tree.find_all(exp.In) if predicate.args.get("field")
        ]

    def list_sources(self, view: str) -> list[Source]:
        """Return all references to `view`, or an empty list if any of them cannot be analyzed."""
        reference_ids = [id(table) for table in self._table_references if table.name.lower() == view]
        return (
            [self._sources[reference_id] for reference_id in reference_ids]
            if all(map(self._sources.get, reference_ids))
            else []
        )

    def get_first_source(self, select: exp.Select) -> Source | None:
        return self._sources.get(id(next(_list_tables(select), None)))

    def resolve_column(self, node: exp.Expr) -> tuple[Source, str] | None:
        if not isinstance(node, exp.Column) or node.db or not (select := node.parent_select):
            return None
        # SQLite has compiled the query, so no name is ambiguous.
        tables = [table for table in _list_tables(select) if node.table.lower() in ("", table.alias_or_name.lower())]
        if node.table and not tables and (outer := _find_enclosing_select(select)):
            tables = [table for table in _list_tables(outer) if node.table.lower() == table.alias_or_name.lower()]
        sources = filter(None, (self._sources.get(id(table)) for table in tables))
        return next(((source, column) for source in sources if (column := source.find_column(node.name))), None)


def _list_tables(select: exp.Select) -> Iterator[exp.Expr]:
    for clause in (select.args.get("from_"), *select.args.get("joins", ())):
        if clause:
            yield clause.this


def _has_simple_joins(select: exp.Select) -> bool:
    joins = select.args.get("joins", ())
    return not any(join.side not in ("", "LEFT") or join.method or join.args.get("using") for join in joins)


def _is_simple_table(table: exp.Expr) -> bool:
    return isinstance(table, exp.Table) and has_only_args(table, "this", "alias")


def has_only_args(node: exp.Expr, *arg_names: str) -> bool:
    return all(arg_name in arg_names for arg_name, value in node.args.items() if value)


def _find_enclosing_select(select: exp.Select) -> exp.Select | None:
    """Return the SELECT whose tables are in scope because `select` is in its WHERE or result columns."""
    node: exp.Expr = select
    while node.parent and not isinstance(node.parent, exp.Select):
        node = node.parent
    # A parenthesized join has no alias itself, but can contain one that shadows an outer alias.
    is_in_scope = node.arg_key in ("where", "expressions") and all(map(_is_simple_table, _list_tables(select)))
    return node.parent if is_in_scope and isinstance(node.parent, exp.Select) else None
