"""Converts the Markdown that agents write to Slack's mrkdwn.

Only constructs that Slack would show raw are rewritten. Everything else, including indentation, backslashes and
single `*` and `_`, is copied, so plain text and text that is mrkdwn already are unchanged.
"""

import html
import re
from collections import defaultdict
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

CODE_FENCE = "```"
_MAX_LINK_LENGTH = 1500
_MAX_COLUMN_WIDTH = 60
_LINK_SCHEMES = ("http://", "https://", "mailto:")
# Slack shows the text after an opening fence as code, so a word that is not in this list is kept.
_LANGUAGE_NAME = re.compile(
    r"bash|c|c\+\+|console|cpp|csharp|css|csv|diff|dockerfile|go|graphql|hcl|html|http|ini|java|javascript|js|json[cl]?"
    r"|jsx|kotlin|makefile|markdown|md|mermaid|php|plaintext|powershell|py|python|ruby|rust|sh|shell|sql|swift|text"
    r"|toml|tsx?|txt|typescript|xml|ya?ml|zsh",
    re.IGNORECASE,
)
_BULLET = re.compile(r"^(\s*)[-*](?= )")
_CELL_SEPARATOR = re.compile(r"(?<!\\)\|")
_LABELLED_LINK = re.compile(r"<[^<>|]*\|([^<>]*)>")
_STYLE_DELIMITERS = {"**": "*", "~~": "~"}
_BEFORE_STYLE = re.compile(r"(?:^|[\s(\[\"'_*~—])\Z")
_AFTER_STYLE = re.compile(r"[.,:;!?)\]\"'_*~]*(?:[\s—]|\Z)")


@cache
def _get_parser() -> MarkdownIt:
    from markdown_it import MarkdownIt

    rules = ["code", "fence", "hr", "list", "heading", "table", "backticks", "emphasis", "strikethrough", "link"]
    parser = MarkdownIt("zero").enable(rules)
    parser.validateLink = lambda url: url.startswith(_LINK_SCHEMES)  # type: ignore[method-assign]
    return parser


def convert_markdown(text: str) -> str:
    """Return `text` as mrkdwn. Its `&`, `<` and `>` are copied, so the caller escapes them as required."""
    source_lines = re.split(r"\r\n?|\n", text)
    converted: dict[int, str | None] = {}  # By line index. None deletes the line.
    tokens = _get_parser().parse(text)
    for index, token in enumerate(tokens):
        if not token.map:
            continue
        start, end = token.map
        if token.type == "code_block":
            converted |= {line_index: source_lines[line_index] for line_index in range(start, end)}
        elif token.type == "fence":
            converted |= dict.fromkeys(range(start, end)) | {start: _convert_fence(token, source_lines[start:end])}
        elif token.type == "table_open":
            converted |= dict.fromkeys(range(start, end)) | {start: _convert_table(source_lines[start:end])}
        elif token.type == "heading_open" and source_lines[start].startswith("#") and tokens[index + 1].content:
            converted[start] = f"*{_convert_inline(tokens[index + 1].content, remove_bold=True)}*"
        elif token.type == "list_item_open":
            source_lines[start] = _BULLET.sub(r"\1•", source_lines[start])
    lines = (
        converted[index] if index in converted else _convert_inline(line) for index, line in enumerate(source_lines)
    )
    return "\n".join(line for line in lines if line is not None)


def _convert_fence(token: Token, lines: list[str]) -> str:
    info = "" if _LANGUAGE_NAME.fullmatch(token.info.strip()) else token.info
    opening, *body = lines
    if body and body[-1].strip().startswith(token.markup) and not body[-1].strip().strip(token.markup[0]):
        body[-1] = CODE_FENCE
    return "\n".join([opening.partition(token.markup)[0] + CODE_FENCE + info, *body])


def _convert_table(lines: list[str]) -> str:
    """mrkdwn has no tables, so this returns a code block with aligned columns."""
    header, _, *body = lines
    rows = [_convert_table_row(line) for line in (header, *body)]

    def get_width(cell: str) -> int:
        return len(html.unescape(_LABELLED_LINK.sub(r"\1", cell)))

    widths: defaultdict[int, int] = defaultdict(int)  # By column index. Rows can differ in length.
    for row in rows:
        for index, cell in enumerate(row):
            widths[index] = min(_MAX_COLUMN_WIDTH, max(widths[index], get_width(cell)))
    aligned_rows = (
        " | ".join(cell + " " * (widths[index] - get_width(cell)) for index, cell in enumerate(row)).rstrip()
        for row in rows
    )
    return "\n".join([CODE_FENCE, *aligned_rows, CODE_FENCE])


def _convert_table_row(line: str) -> list[str]:
    cells = _CELL_SEPARATOR.split(line.strip().removeprefix("|").removesuffix("|"))
    return [_convert_inline(cell.strip(), remove_bold=True) for cell in cells]


def _convert_inline(line: str, *, remove_bold: bool = False) -> str:
    """`remove_bold` is for a heading, which is bold already, and for a code block, which shows delimiters raw."""
    parts: list[str] = []
    open_tokens: list[tuple[int, Token]] = []
    styled_spans: list[tuple[int, int]] = []
    for token in _get_parser().parseInline(line)[0].children or ():
        if token.nesting == 1:
            open_tokens.append((len(parts), token))
        start, opening = open_tokens.pop() if token.nesting == -1 else (0, token)
        if token.type == "link_close":
            link = _format_link(str(opening.attrs["href"]), "".join(parts[start:]), str(opening.attrs.get("title", "")))
            parts[start:] = [link]
        elif token.type == "code_inline":
            padding = " " if token.content.strip("`") != token.content else ""  # Or the backticks would form a fence.
            parts.append(f"{token.markup}{padding}{token.content}{padding}{token.markup}")
        elif token.nesting == -1 and token.markup in _STYLE_DELIMITERS:
            if any(open_token.type == "link_open" for _, open_token in open_tokens):
                parts[start] = ""
            else:
                styled_spans.append((start, len(parts)))
                parts.append(token.markup)
        else:
            parts.append(token.content or token.markup)
    for start, end in styled_spans:
        # `2**3**4` and `src/**/a, lib/**/b` are emphasis to the parser, but not to their author.
        before, after = ("".join(parts[max(0, start - 3) : start])[-1:], "".join(parts[end + 1 : end + 4]))
        if _BEFORE_STYLE.search(before) and _AFTER_STYLE.match(after):
            delimiter = _STYLE_DELIMITERS[parts[end]]
            if delimiter == "*" and remove_bold:
                delimiter = ""
            elif delimiter == before == after[:1] == "*":
                delimiter = "_"  # `***text***` is bold and italic.
            parts[start] = parts[end] = delimiter
    return "".join(parts)


def _format_link(url: str, label: str, title: str) -> str:
    url = html.escape(url, quote=False)
    suffix = f" ({html.escape(title, quote=False)})" if title else ""
    if len(url) + len(label) > _MAX_LINK_LENGTH or "<" in label or ">" in label:
        return f"{label} ({url}){suffix}"
    return f"<{url}|{label}>{suffix}" if label else f"<{url}>{suffix}"
