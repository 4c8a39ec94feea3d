"""Token-level inspection and rewriting of SQL text, without a parser."""

import re

_COMMENT_OR_BOM = r"--[^\n]*|/\*.*?(?:\*/|\Z)|\ufeff"
_NAME_CHARACTER = r"[\w$\x80-\U0010ffff]"
_TOKEN = re.compile(
    rf"""(?P<blank>{_COMMENT_OR_BOM})
    | "(?P<name>(?:[^"]|"")*)"
    | (?P<parameter>\?[0-9]*|\$[0-9]+(?!{_NAME_CHARACTER})
        | [:@$\#](?:::)*{_NAME_CHARACTER}(?:{_NAME_CHARACTER}|::)*(?:\([^\s)]*\))?)
    | '[^']*' | `[^`]*` | \[[^]]*] | {_NAME_CHARACTER}+""",
    re.DOTALL | re.VERBOSE,
)
_POSITIONAL_PARAMETER = re.compile(r"\?[0-9]*|\$[0-9]+")
_SEPARATOR = rf"(?:\s|{_COMMENT_OR_BOM})*+"
_STATEMENT_START = re.compile(
    rf"{_SEPARATOR}(?:EXPLAIN\b{_SEPARATOR}QUERY\b{_SEPARATOR}PLAN\b)?{_SEPARATOR}(?P<verb>\w*)",
    re.DOTALL | re.IGNORECASE,
)

HINT_PREFIX, HINT_SUFFIX = "/*hint*/likelihood(", "/*hint*/)"
"""These enclose the arguments of a call that `planner_hints` adds."""
_HINT = re.compile(rf"{re.escape(HINT_PREFIX)}|,[\d.]+{re.escape(HINT_SUFFIX)}")


def remove_hints(sql: str) -> str:
    return _HINT.sub("", sql)


def split_statement(sql: str) -> tuple[str, str]:
    """Return the upper-case first keyword and the SQL from that keyword on, skipping `EXPLAIN QUERY PLAN`."""
    match = _STATEMENT_START.match(sql)
    assert match, "every part of the pattern is optional"
    return match["verb"].upper(), sql[match.start("verb") :]


def is_pragma(sql: str) -> bool:
    return split_statement(sql)[0] == "PRAGMA"


def is_explain(sql: str) -> bool:
    return "EXPLAIN" in re.sub(_COMMENT_OR_BOM, "", sql.removesuffix(split_statement(sql)[1]), flags=re.DOTALL).upper()


def extract_words(sql: str) -> set[str]:
    """Return all words in lower case, including those in strings and comments."""
    return set(re.findall(r"\w+", sql.lower()))


def is_positional(parameter: str) -> bool:
    return bool(_POSITIONAL_PARAMETER.fullmatch(parameter))


def find_parameters(sql: str) -> list[tuple[int, int, int]]:
    """Return `(start, end, number)` for each parameter, numbered as SQLite numbers them, except that `$N` is `?N`."""
    parameters, max_number, numbers_by_name = [], 0, dict[str, int]()
    for token in _TOKEN.finditer(sql):
        if text := token["parameter"]:
            if is_positional(text):
                number = int(text[1:20] or max_number + 1)
            else:
                number = numbers_by_name.setdefault(text, max_number + 1)
            max_number = max(max_number, number)
            parameters.append((*token.span(), number))
    return parameters


def number_parameters(sql: str) -> str:
    """Return `sql` with each named or `$N` parameter as `?N`. sqlite3 binds a sequence to unnamed parameters only."""
    parts, position = [], 0
    for start, end, number in find_parameters(sql):
        if sql[start] != "?":
            parts += [sql[position:start], f"?{number}"]
            position = end
    return "".join(parts) + sql[position:]


def requote_identifiers(sql: str) -> str:
    """Convert double-quoted names to backticks. SQLite treats an unknown double-quoted name as a string."""

    def requote_token(token: re.Match[str]) -> str:
        if token["name"] is None:
            return token[0]
        return " `{}` ".format(token["name"].replace('""', '"').replace("`", "``"))

    return _TOKEN.sub(requote_token, sql) if '"' in sql else sql


def simplify_for_parser(sql: str) -> str:
    """Blank out the syntax that sqlglot and SQLite parse differently, preserving all offsets."""

    def simplify_token(token: re.Match[str]) -> str:
        if token["parameter"] not in (None, "?"):
            return "'" + " " * (len(token[0]) - 2) + "'"
        return " " * len(token[0]) if token["blank"] else token[0]

    return _TOKEN.sub(simplify_token, split_statement(sql)[1]).rjust(len(sql))
