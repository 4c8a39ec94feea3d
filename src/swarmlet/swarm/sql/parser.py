"""Parses a query to a sqlglot tree whose operands record their source spans."""

import logging
from collections.abc import Callable
from functools import partial

from sqlglot import exp
from sqlglot.dialects.sqlite import SQLite
from sqlglot.errors import SqlglotError
from sqlglot.parsers.sqlite import SQLiteParser

from swarmlet.core.errors import InvalidError
from swarmlet.swarm.sql import lexer

_DIALECT = SQLite()
# sqlglot logs a warning for each JSON path that it cannot parse.
logging.getLogger("sqlglot").setLevel(logging.ERROR)


class _Parser(SQLiteParser):
    """Records each operand's span, and parses all function calls as `Anonymous`."""

    FUNCTIONS = {}
    FUNCTION_PARSERS = {"CAST": lambda self: self._parse_any_cast()}

    def _parse_bitwise(self) -> exp.Expr | None:
        # This grammar rule parses the operands of comparisons.
        return self._parse_with_span(super()._parse_bitwise)

    def _parse_term(self, parse_mod: bool = True) -> exp.Expr | None:
        # This grammar rule parses the count of a LIMIT.
        return self._parse_with_span(partial(super()._parse_term, parse_mod))

    def _parse_equality(self, parse_is: bool = True) -> exp.Expr | None:
        # This grammar rule parses the operands of AND.
        return self._parse_with_span(partial(super()._parse_equality, parse_is), "condition_span")

    def _parse_with_span(self, parse_operand: Callable[[], exp.Expr | None], key: str = "span") -> exp.Expr | None:
        first_token = self._curr
        operand = parse_operand()
        if operand:
            operand.meta[key] = (first_token.start, self._prev.end + 1)
        return operand

    def _parse_any_cast(self) -> exp.Expr:
        """SQLite accepts any sequence of words as a type name."""
        value, type_name, depth = self._parse_disjunction(), "", 0
        while self._curr and (depth or self._curr.text != ")"):
            type_name += self._curr.text.upper()
            depth += {"(": 1, ")": -1}.get(self._curr.text, 0)
            self._advance()
        is_text = any(word in type_name for word in ("TEXT", "CHAR", "CLOB"))
        cast = exp.Paren(this=value) if is_text else exp.Anonymous(this="cast", expressions=[value])
        cast.meta["cast"] = True
        return cast


def parse_query(sql: str) -> exp.Expr:
    sql = lexer.simplify_for_parser(sql)
    try:
        tree = _Parser(dialect=_DIALECT).parse(_DIALECT.tokenize(sql), sql)[0]
    except (SqlglotError, RecursionError) as error:
        # Without the timestamp rewrite, the query could silently return a wrong result.
        raise InvalidError(
            "Cannot analyze the query's timestamp comparisons: its syntax is unsupported or too deeply nested. "
            f"Simplify the query. ({str(error).splitlines()[0][:200]})",
            code="invalid_sql",
        ) from None
    return tree or exp.Null()
