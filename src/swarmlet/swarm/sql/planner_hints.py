"""Tells SQLite's planner that a lower bound on a timestamp is selective, and that a final status is not.

Without statistics, SQLite assumes that a range matches a quarter of a table, and an equality ten rows. For a report on
the last hour it then reads every row through the index on `status` or on the grouped column. `ANALYZE` cannot estimate
a bound that a function computes, and would also change the plans of the server's own queries. `likelihood` returns its
first argument, so a hint never changes a result.
"""

from collections.abc import Iterator, Mapping

from sqlglot import exp

from swarmlet.swarm.sql.lexer import HINT_PREFIX, HINT_SUFFIX
from swarmlet.swarm.sql.parser import parse_query

_TIME_WINDOW_SELECTIVITY = 0.001
_STATUS_SELECTIVITY = 0.5
_FINAL_STATUSES = ("completed", "failed", "cancelled")


def add_selectivity_hints(sql: str, is_timestamp: Mapping[str, bool]) -> str:
    """Return `sql` with `likelihood` calls. The keys of `is_timestamp` are lower-case column names."""
    insertions = []
    for select in parse_query(sql).find_all(exp.Select):
        for condition, selectivity in _estimate_conditions(select, is_timestamp):
            start, end = condition.meta["condition_span"]
            insertions += [(start, HINT_PREFIX), (end, f",{selectivity}{HINT_SUFFIX}")]
    for position, text in sorted(insertions, reverse=True):
        sql = sql[:position] + text + sql[position:]
    return sql


def _estimate_conditions(select: exp.Select, is_timestamp: Mapping[str, bool]) -> list[tuple[exp.Expr, float]]:
    if select.args.get("limit") and not (select.args.get("group") or select.args.get("distinct")):
        return []  # A scan in the requested order can stop at the limit, however wide the window is.
    where = select.args.get("where")
    clauses = [where and where.this, *(join.args.get("on") for join in select.args.get("joins") or ())]
    conditions = [term for clause in clauses if clause for term in _split_conjunction(clause)]
    windows = [term for term in conditions if is_timestamp.get(_get_bounded_column(term))]
    statuses = [term for term in conditions if windows and _may_match_final_status(term)]
    return [
        *((term, _TIME_WINDOW_SELECTIVITY) for term in windows),
        *((term, _STATUS_SELECTIVITY) for term in statuses),
    ]


def _split_conjunction(clause: exp.Expr) -> Iterator[exp.Expr]:
    pending = [clause]
    while pending:
        node = pending.pop().unnest()
        if isinstance(node, exp.And):
            pending += [node.this, node.expression]
        elif "condition_span" in node.meta:
            yield node


def _get_bounded_column(condition: exp.Expr) -> str:
    """Return the name of the column to which `condition` gives a constant lower bound, or an empty string."""
    if isinstance(condition, exp.GT | exp.GTE):
        column, bound = condition.this, condition.expression
    elif isinstance(condition, exp.LT | exp.LTE):
        column, bound = condition.expression, condition.this
    elif isinstance(condition, exp.Between):
        column, bound = condition.this, condition.args["low"]
    else:
        return ""
    return "" if bound.find(exp.Column) else _get_column_name(column)


def _may_match_final_status(condition: exp.Expr) -> bool:
    if not isinstance(condition, exp.EQ | exp.In) or _get_column_name(condition.this) != "status":
        return False
    values = [condition.expression] if isinstance(condition, exp.EQ) else condition.expressions
    # The parser represents a numbered or named parameter as a blank string.
    return any(isinstance(value, exp.Placeholder) or value.name.strip() in ("", *_FINAL_STATUSES) for value in values)


def _get_column_name(operand: exp.Expr) -> str:
    return operand.name.lower() if isinstance(operand, exp.Column) else ""
