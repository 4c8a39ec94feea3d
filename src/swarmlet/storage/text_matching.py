"""A case-insensitive substring condition that gives the same result on SQLite and PostgreSQL.

SQLite's `lower`, and PostgreSQL's under the C collation, convert only ASCII. Other text is therefore matched by a
pattern with one character class for each letter: `GLOB` on SQLite, a regular expression on PostgreSQL.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import Any

from sqlalchemy import Boolean, ColumnElement
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

_CASED_CODE_POINTS = range(0x20000)
"""Only the first two Unicode planes have letters with case."""


class _PatternMatch(FunctionElement[bool]):
    """Takes a column, a GLOB pattern and the equivalent regular expression."""

    inherit_cache = True
    type = Boolean()


@compiles(_PatternMatch)
def _compile_pattern_match(match: _PatternMatch, compiler: SQLCompiler, **options: Any) -> str:
    column, glob, regex = match.clauses
    operator, pattern = ("GLOB", glob) if compiler.dialect.name == "sqlite" else ("~", regex)
    return f"({compiler.process(column, **options)} {operator} {compiler.process(pattern, **options)})"


def contains_ignoring_case(column: ColumnElement[str], text: str) -> ColumnElement[bool]:
    """Return the condition that `column` contains `text`. Two characters match if `str.casefold` makes them equal."""
    if text.isascii():
        return column.icontains(text, autoescape=True)
    glob = _build_pattern(text, lambda character: f"[{character}]" if character in "*?[" else character)
    return _PatternMatch(column, f"*{glob}*", _build_pattern(text, re.escape))


def _build_pattern(text: str, escape: Callable[[str], str]) -> str:
    classes = _get_character_classes()
    return "".join(classes.get(character.casefold()) or escape(character) for character in text)


@cache
def _get_character_classes() -> dict[str, str]:
    """Return a class such as `[Üü]` for each case-folded form."""
    variants = defaultdict[str, str](str)
    for character in map(chr, _CASED_CODE_POINTS):
        if (folded := character.casefold()) != character:
            variants[folded] += character
    return {folded: f"[{others}{folded if len(folded) == 1 else ''}]" for folded, others in variants.items()}
