"""Plans the PostgreSQL statements for a query: a full translation, or a filtered copy of each view for SQLite."""

import sqlite3
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from sqlglot import exp

from swarmlet.core.errors import InvalidError
from swarmlet.swarm.sql import lexer
from swarmlet.swarm.sql.parser import parse_query
from swarmlet.swarm.sql.postgres.name_resolver import NameResolver, Source, has_only_args
from swarmlet.swarm.sql.postgres.translator import (
    ConstantEvaluator,
    Translator,
    TypedExpression,
    UntranslatableError,
    build_column,
    is_parenthesized,
    require_comparable,
)
from swarmlet.swarm.sql.protocol import Views


def build_view_table(view: str) -> exp.Table:
    """Return the name of the CTE that defines `view` in the PostgreSQL statement."""
    return exp.table_(f"view {view}", quoted=True)


class PushdownBuilder:
    """Derives conditions that hold for every row that affects the result, so that other rows are not copied."""

    def __init__(self, resolver: NameResolver, create_translator: Callable[[Source], Translator]) -> None:
        self._resolver, self._create_translator = resolver, create_translator

    def build_view_filter(self, view: str) -> exp.Expr | None:
        filters = [self._build_source_filter(source, follow_joins=True) for source in self._resolver.list_sources(view)]
        return exp.or_(*filters) if filters and all(filters) else None

    def _build_source_filter(self, source: Source, *, follow_joins: bool) -> exp.Expr | None:
        conditions = []
        for term in _list_conjuncts(source):
            with suppress(UntranslatableError):
                conditions.append(self._build_implied_filter(term, source))
            if follow_joins:
                with suppress(UntranslatableError):
                    conditions.append(self._build_semi_join(term, source))
        return exp.and_(*conditions) if conditions else None

    def _build_implied_filter(self, term: exp.Expr, source: Source) -> exp.Expr:
        translator = self._create_translator(source)
        with suppress(UntranslatableError):
            return translator.translate_condition(term)
        if isinstance(term, exp.EQ | exp.In):
            # A redacted column equals a value without a redaction marker only if the stored value does.
            (name, kind), choices = translator.resolve_column(term.this), translator.evaluate_choices(term)
            if not any("[REDACTED:" in str(choice) for choice in choices):
                this, *others = require_comparable(
                    [TypedExpression(build_column(name), kind), *map(translator.bind_value, choices)]
                )
                return exp.In(this=this, expressions=others)
        raise UntranslatableError

    def _build_semi_join(self, term: exp.Expr, source: Source) -> exp.Expr:
        """For `a.x = b.y` or `a.x IN (SELECT y FROM b …)`, require a filtered row of `b` with that `y`."""
        for own_column, other_column in _list_join_pairs(term):
            other_source, _ = self._resolver.resolve_column(other_column) or (source, "")
            if other_source is not source and (
                other_filter := self._build_source_filter(other_source, follow_joins=False)
            ):
                with suppress(UntranslatableError):
                    columns = [
                        self._create_translator(source).translate_column(own_column),
                        self._create_translator(other_source).translate_column(other_column),
                    ]
                    this, key = require_comparable(columns)
                    return this.isin(
                        query=exp.select(key).from_(build_view_table(other_source.name)).where(other_filter)
                    )
        raise UntranslatableError


def _list_join_pairs(term: exp.Expr) -> list[tuple[exp.Expr, exp.Expr]]:
    if isinstance(term, exp.EQ):
        return [(term.this, term.expression), (term.expression, term.this)]
    query = term.args.get("query") if isinstance(term, exp.In) else None
    return [(term.this, query.this.expressions[0])] if query and isinstance(query.this, exp.Select) else []


def _list_conjuncts(source: Source) -> Iterator[exp.Expr]:
    if source.outer_join:
        # Dropping a row because of the WHERE would replace it with NULLs, which could satisfy the WHERE.
        clauses = [source.outer_join.args.get("on")]
    else:
        where, joins = source.select.args.get("where"), source.select.args.get("joins", ())
        clauses = [where and where.this, *(join.args.get("on") for join in joins if not join.side)]
    while clauses:
        clause = clauses.pop()
        if isinstance(clause, exp.And):
            clauses += [clause.this, clause.expression]
        elif clause and is_parenthesized(clause):
            clauses.append(clause.this)
        elif clause:
            yield clause


@dataclass(frozen=True)
class TopNPlan:
    """If `view` is copied in `order`, the result is complete as soon as it has `limit` rows."""

    view: str
    order: list[exp.Expr]
    limit: int
    offset: int


class Planner:
    def __init__(
        self, views: Views, validation_connection: sqlite3.Connection, sql: str, params: Sequence[Any]
    ) -> None:
        self._views, self._sql = views, sql
        try:
            self._tree = parse_query(sql)
        except InvalidError:
            self._tree = exp.Null()
        self._resolver = NameResolver(self._tree, views)
        self._constants = ConstantEvaluator(validation_connection, sql, params)
        self.parameters: dict[str, Any] = {}
        """The bind parameters of all planned statements."""

    def _create_translator(self, source: Source) -> Translator:
        return Translator(self._resolver, self._constants, source, self.parameters)

    def plan_aggregate(self) -> exp.Select | None:
        """Return the translation of a query that aggregates one view, or None if it is untranslatable."""
        tree, parts = self._tree, ("expressions", "from_", "where", "group", "having", "order", "limit", "offset")
        if (
            isinstance(tree, exp.Select)
            and has_only_args(tree, *parts)
            and (source := self._resolver.get_first_source(tree))
        ):
            with suppress(UntranslatableError, RecursionError):
                return self._translate_aggregate(tree, source)
        return None

    def _translate_aggregate(self, tree: exp.Select, source: Source) -> exp.Select:
        translator, group = self._create_translator(source), tree.args.get("group")
        select = exp.Select().from_(build_view_table(source.name))
        if where := tree.args.get("where"):
            select = select.where(translator.translate_condition(where.this))
        if group and not has_only_args(group, "expressions"):
            raise UntranslatableError
        terms = group.expressions if group else []
        keys = [
            translator.translate_column(
                term if self._resolver.resolve_column(term) else _resolve_result_reference(tree, term)
            ).sql.name
            for term in terms
        ]
        translator.group_keys = keys
        results = [translator.translate_result(result.unalias()) for result in tree.expressions]
        aggregates = [call for result in results for call in result.sql.find_all(exp.Anonymous)]
        if not keys and all(call.name == "coalesce" for call in aggregates):
            raise UntranslatableError
        select = select.select(*(result.sql for result in results)).group_by(*map(build_column, keys))
        for expression, result in zip(tree.expressions, results, strict=True):
            translator.aliases.setdefault(expression.alias.lower(), result)
        if having := tree.args.get("having"):
            select = select.having(translator.translate_condition(having.this))
        order = [
            _build_order_term(term, translator.translate_result(_resolve_result_reference(tree, term.this)), source)
            for term in _get_order_terms(tree)
        ]
        # Order tied groups as SQLite does. It reuses the directions of an ORDER BY that is as long as the GROUP BY.
        directions = [bool(term.args["desc"]) for term in order] if len(order) == len(keys) else [False] * len(keys)
        order += [
            exp.Ordered(this=build_column(key), desc=desc, nulls_first=not desc)
            for key, desc in zip(keys, directions, strict=True)
        ]
        if limit := tree.args.get("limit"):
            select = select.limit(self._constants.evaluate_count(limit))
        if offset := tree.args.get("offset"):
            select = select.offset(self._constants.evaluate_count(offset))
        return select.order_by(*order) if order else select

    def plan_top_n(self) -> TopNPlan | None:
        """Plan a query with a LIMIT that is ordered by its first view and has no aggregates, windows or DISTINCT."""
        tree, words = self._tree, lexer.extract_words(self._sql)
        if (
            not isinstance(tree, exp.Select)
            or "limit" not in words
            or words & {"distinct", "group", *_list_aggregate_functions()}
        ):
            return None
        source, limit, offset = self._resolver.get_first_source(tree), tree.args.get("limit"), tree.args.get("offset")
        if source and limit and self._resolver.list_sources(source.name) == [source]:
            translator, count = self._create_translator(source), self._constants.evaluate_count
            with suppress(UntranslatableError):
                order = [
                    _build_order_term(
                        term, translator.translate_column(_resolve_result_reference(tree, term.this)), source
                    )
                    for term in _get_order_terms(tree)
                ]
                return TopNPlan(source.name, [*order], count(limit), count(offset) if offset else 0)
        return None

    def plan_copy(self, view: str, columns: Collection[str], order: Sequence[exp.Expr]) -> exp.Select:
        select = exp.select(*map(build_column, columns)).from_(build_view_table(view))
        with suppress(RecursionError):
            select = select.where(PushdownBuilder(self._resolver, self._create_translator).build_view_filter(view))
        storage_order = (exp.Ordered(this=build_column(key), nulls_first=False) for key in self._views[view]["order"])
        return select.order_by(*order, *storage_order)


def _get_order_terms(tree: exp.Select) -> list[exp.Ordered]:
    return order.expressions if (order := tree.args.get("order")) else []


def _resolve_result_reference(tree: exp.Select, term: exp.Expr) -> exp.Expr:
    """Resolve an ORDER BY or GROUP BY term that is a result column's number or alias. Otherwise return `term`."""
    results: list[exp.Expr] = tree.expressions
    if term.is_int and isinstance(term, exp.Literal) and not any(result.is_star for result in results):
        return results[int(term.name) - 1].unalias()
    if isinstance(term, exp.Column) and not term.table:
        if matches := [result for result in results if result.alias.lower() == term.name.lower()]:
            # A column of the star could have the same name and precede it.
            if any(result.is_star for result in results):
                raise UntranslatableError
            return matches[0].unalias()
    elif not isinstance(term, exp.Column | exp.Anonymous):
        raise UntranslatableError
    return term


def _build_order_term(term: exp.Ordered, key: TypedExpression, source: Source) -> exp.Ordered:
    if not key.kind:
        raise UntranslatableError
    is_descending = bool(term.args.get("desc"))
    # PostgreSQL uses an index only with its default NULL ordering.
    has_no_nulls = isinstance(key.sql, exp.Column) and key.sql.name in source.view["required"]
    return exp.Ordered(
        this=key.sql, desc=is_descending, nulls_first=is_descending if has_no_nulls else term.args["nulls_first"]
    )


@cache
def _list_aggregate_functions() -> set[str]:
    with closing(sqlite3.connect(":memory:")) as connection:
        return {name for (name,) in connection.execute("SELECT name FROM pragma_function_list WHERE type <> 's'")}
