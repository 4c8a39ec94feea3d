"""Translates the expressions that have identical semantics on SQLite and PostgreSQL, given their operand types.

A translation contains only the views' own names and bind parameters, never text from the caller's SQL.
"""

import sqlite3
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlglot import exp

from swarmlet.core.json_codec import MAX_EXACT_INTEGER
from swarmlet.swarm.sql import lexer, timestamp_rewriter
from swarmlet.swarm.sql.postgres.name_resolver import NameResolver, Source, has_only_args

_CONSTANT_NODES = (
    *(exp.Literal, exp.Null, exp.Placeholder, exp.Identifier, exp.CurrentTimestamp, exp.CurrentDate),
    *(exp.Paren, exp.Neg, exp.Add, exp.Sub, exp.Mul, exp.Div, exp.DPipe),
)
_CONSTANT_FUNCTIONS = {
    *(timestamp_rewriter.FUNCTION_NAME, "date", "time", "datetime", "strftime", "julianday", "unixepoch"),
    *("cast", "coalesce", "ifnull", "abs", "round", "lower", "upper", "printf", "replace", "substr", "trim"),
}
COMPARISONS = (exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE)
_CONDITIONS = (*COMPARISONS, exp.And, exp.Or, exp.Not, exp.Is, exp.In, exp.Between, exp.Like)
_KINDS_BY_COLUMN_TYPE = {"TEXT": "text", "VARCHAR": "text", "FLOAT": "double"} | dict.fromkeys(
    ("INTEGER", "BIGINT", "BOOLEAN"), "bigint"
)
_KINDS_BY_VALUE_TYPE = {str: "text", int: "bigint", float: "double"}
_MAX_LIST_LENGTH = 1000


class UntranslatableError(Exception):
    """The result on PostgreSQL could differ from the result on SQLite."""


def is_constant(node: exp.Expr) -> bool:
    return "span" in node.meta and all(
        part.name.lower() in _CONSTANT_FUNCTIONS
        if isinstance(part, exp.Anonymous)
        else isinstance(part, _CONSTANT_NODES)
        for part in node.walk()
    )


class ConstantEvaluator:
    """Evaluates constant expressions in SQLite, so that PostgreSQL receives only their values."""

    def __init__(self, connection: sqlite3.Connection, sql: str, params: Sequence[Any]) -> None:
        self._connection, self._sql, self._params = connection, sql, params
        self._parameters = lexer.find_parameters(sql)

    def evaluate_expression(self, node: exp.Expr) -> Any:
        return self._execute_template("SELECT ({})", node)[0]

    def evaluate_count(self, clause: exp.Expr) -> int:
        """Evaluate a LIMIT or OFFSET clause."""
        if (
            not has_only_args(clause, "expression")
            or type(count := self.evaluate_expression(clause.expression)) is not int
            or count < 0
        ):
            raise UntranslatableError
        return count

    def evaluate_list(self, query: exp.Expr) -> list[Any]:
        """Evaluate `SELECT value FROM json_each(constant)`."""
        if isinstance(query, exp.Select) and has_only_args(query, "expressions", "from_") and "from_" in query.args:
            call, columns = query.args["from_"].this.this, [column.sql().lower() for column in query.expressions]
            is_json_each = isinstance(call, exp.Anonymous) and call.name.lower() == "json_each"
            if is_json_each and len(call.expressions) == 1 and columns == ["value"]:
                return self._execute_template("SELECT value FROM json_each({})", call.expressions[0])
        raise UntranslatableError

    def _execute_template(self, template: str, node: exp.Expr) -> list[Any]:
        if not is_constant(node):
            raise UntranslatableError
        position, end = node.meta["span"]
        text, values = "", []
        for first, last, number in self._parameters:
            if position <= first < end:
                text, position = f"{text}{self._sql[position:first]}?", last
                values.append(self._params[number - 1])
        try:
            rows = self._connection.execute(template.format(text + self._sql[position:end]), values)
            return [value for (value,) in rows]
        except sqlite3.Error:
            raise UntranslatableError from None


class TypedExpression(NamedTuple):
    sql: exp.Expr
    kind: str | None
    """None for NULL, which is compatible with every kind."""


def build_column(name: str) -> exp.Column:
    return exp.column(name, quoted=True)


def is_parenthesized(node: exp.Expr) -> bool:
    return isinstance(node, exp.Paren) and "cast" not in node.meta


class Translator:
    """Translates expressions over the rows of one source, or over its groups if `group_keys` is set."""

    def __init__(
        self, resolver: NameResolver, constants: ConstantEvaluator, source: Source, parameters: dict[str, Any]
    ) -> None:
        self._resolver, self._constants, self._source, self._parameters = resolver, constants, source, parameters
        self.group_keys: Collection[str] | None = None
        self.aliases: dict[str, TypedExpression] = {}

    def resolve_column(self, node: exp.Expr) -> tuple[str, str]:
        """Return the name and kind of the source's column that `node` references."""
        source, name = self._resolver.resolve_column(node) or (None, "")
        if source is not self._source or not (kind := _KINDS_BY_COLUMN_TYPE.get(self._source.view["columns"][name])):
            raise UntranslatableError
        return name, kind

    def translate_column(self, node: exp.Expr) -> TypedExpression:
        name, kind = self.resolve_column(node)
        if name in self._source.view["redacted"] or (self.group_keys is not None and name not in self.group_keys):
            raise UntranslatableError
        return TypedExpression(build_column(name), kind)

    def bind_value(self, value: Any) -> TypedExpression:
        if value is None:
            return TypedExpression(exp.Null(), None)
        kind = _KINDS_BY_VALUE_TYPE.get(type(value))
        if not kind or (kind == "text" and "\0" in value) or (kind == "bigint" and abs(value) > MAX_EXACT_INTEGER):
            raise UntranslatableError
        self._parameters[name := f"p{len(self._parameters)}"] = value
        parameter = exp.cast(exp.Placeholder(this=name), kind)
        return TypedExpression(
            exp.Collate(this=parameter, expression=build_column("C")) if kind == "text" else parameter, kind
        )

    def translate_value(self, node: exp.Expr) -> TypedExpression:
        if is_constant(node):
            return self.bind_value(self._constants.evaluate_expression(node))
        if isinstance(node, exp.Column):
            is_alias = not node.table and not self._source.find_column(node.name) and node.name.lower() in self.aliases
            return self.aliases[node.name.lower()] if is_alias else self.translate_column(node)
        if is_parenthesized(node):
            return self.translate_result(node.this)
        if isinstance(node, exp.Case) and not node.this:
            branches = node.args["ifs"]
            default = self.translate_result(node.args["default"]) if node.args.get("default") else self.bind_value(None)
            results = [self.translate_result(branch.args["true"]) for branch in branches]
            ifs = [
                exp.If(this=self.translate_condition(branch.this), true=result.sql)
                for branch, result in zip(branches, results, strict=True)
            ]
            return TypedExpression(exp.Case(ifs=ifs, default=default.sql), _get_common_kind([*results, default]))
        if isinstance(node, exp.Anonymous):
            return self._translate_call(node.name.lower(), node.expressions)
        raise UntranslatableError

    def translate_result(self, node: exp.Expr) -> TypedExpression:
        """Like `translate_value`, but also accepts an unparenthesized condition, which evaluates to 0 or 1."""
        if isinstance(node, _CONDITIONS):
            return TypedExpression(exp.cast(self.translate_condition(node), "int"), "bigint")
        return self.translate_value(node)

    def _translate_call(self, function: str, arguments: Sequence[exp.Expr]) -> TypedExpression:
        if function in ("coalesce", "ifnull"):
            values = [self.translate_result(argument) for argument in arguments]
            return TypedExpression(
                exp.Anonymous(this="coalesce", expressions=[value.sql for value in values]), _get_common_kind(values)
            )
        if self.group_keys is None or function not in ("count", "sum", "min", "max") or len(arguments) != 1:
            raise UntranslatableError
        row_translator = Translator(self._resolver, self._constants, self._source, self._parameters)
        argument = arguments[0]
        sql: exp.Expr
        if isinstance(argument, exp.Star):
            sql, kind = exp.Star(), None
        elif isinstance(argument, exp.Distinct) and len(argument.expressions) == 1:
            column, kind = row_translator.translate_column(argument.expressions[0])
            sql = exp.Distinct(expressions=[column])
        else:
            sql, kind = row_translator.translate_result(argument)
        call = exp.Anonymous(this=function, expressions=[sql])
        if function in ("min", "max") and kind:
            return TypedExpression(call, kind)
        # A floating-point sum depends on the order of its terms.
        if function == "count" or kind == "bigint":
            return TypedExpression(exp.cast(call, "bigint"), "bigint")
        raise UntranslatableError

    def translate_condition(self, node: exp.Expr) -> exp.Expr:
        if is_parenthesized(node):
            return self.translate_condition(node.this)
        condition = self._translate_predicate(node)
        return exp.Paren(this=exp.Not(this=exp.Paren(this=condition)) if node.args.get("negate") else condition)

    def _translate_predicate(self, node: exp.Expr) -> exp.Expr:
        # Operands must not be bare conditions: sqlglot and SQLite associate chained comparisons differently.
        if isinstance(node, exp.And | exp.Or):
            return type(node)(
                this=self.translate_condition(node.this), expression=self.translate_condition(node.expression)
            )
        if isinstance(node, exp.Not):
            return exp.Not(this=self.translate_condition(node.this))
        if isinstance(node, COMPARISONS):
            left, right = require_comparable([self.translate_value(node.this), self.translate_value(node.expression)])
            return type(node)(this=left, expression=right)
        if isinstance(node, exp.Between) and has_only_args(node, "this", "low", "high"):
            this, low, high = require_comparable(
                [self.translate_value(node.args[part]) for part in ("this", "low", "high")]
            )
            return exp.Between(this=this, low=low, high=high)
        if isinstance(node, exp.In):
            this, *choices = require_comparable(
                [self.translate_value(node.this), *map(self.bind_value, self.evaluate_choices(node))]
            )
            return exp.In(this=this, expressions=choices)
        if isinstance(node, exp.Is) and isinstance(node.expression, exp.Null):
            # Redaction does not affect NULL, so a redacted column is allowed here.
            is_stored = self.group_keys is None and isinstance(node.this, exp.Column)
            this = build_column(self.resolve_column(node.this)[0]) if is_stored else self.translate_value(node.this).sql
            return exp.Is(this=exp.Paren(this=this), expression=exp.Null())
        if isinstance(node, exp.Like):
            text = self.translate_column(node.this)
            pattern = self.bind_value(self._constants.evaluate_expression(node.expression))
            if text.kind == pattern.kind == "text":
                # In the collation "C", ILIKE folds ASCII alone, as SQLite's LIKE does.
                like = exp.ILike(this=text.sql, expression=exp.Paren(this=pattern.sql))
                return exp.Escape(this=like, expression=exp.Literal.string(""))
        raise UntranslatableError

    def evaluate_choices(self, node: exp.Expr) -> list[Any]:
        """Return the constants on the right side of `=` or `IN`."""
        if query := node.args.get("query"):
            values = self._constants.evaluate_list(query.this)
        else:
            values = [
                self._constants.evaluate_expression(choice)
                for choice in (node.expressions or [node.expression])
                if choice
            ]
        if not 0 < len(values) <= _MAX_LIST_LENGTH:
            raise UntranslatableError
        return values


def require_comparable(operands: Sequence[TypedExpression]) -> list[exp.Expr]:
    """Reject a mix of text and numbers, for which SQLite has its own conversion rules."""
    if len({operand.kind == "text" for operand in operands if operand.kind}) != 1:
        raise UntranslatableError
    return [exp.Paren(this=operand.sql) for operand in operands]


def _get_common_kind(values: Sequence[TypedExpression]) -> str:
    kinds = {value.kind for value in values if value.kind}
    if len(kinds) != 1:
        raise UntranslatableError
    return kinds.pop()
