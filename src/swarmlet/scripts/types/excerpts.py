"""Reduces the SDK's declarations to what a model needs for the methods and topics that it requested."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache

from swarmlet.sandbox.models import Language


@dataclass(frozen=True)
class ContextTopic:
    summary: str
    declarations: tuple[str, ...] = ()
    """Declarations of `context.d.ts` or `context.pyi.in`. `ScriptContext.NAME` is one member of `ctx`."""


CONTEXT_TOPICS = {
    "ctx": ContextTopic("the members of ctx", ("ScriptContext", "ScriptSwarm", "ScriptCaller", "SwarmConfig")),
    "files": ContextTopic("ctx.fs", ("ScriptContext.fs",)),
    "shell": ContextTopic("ctx.sh", ("ScriptContext.sh",)),
    "steps": ContextTopic("ctx.step, in a durable run", ("DurableContext",)),
    "stdlib": ContextTopic("fetch, retry, grep, glob, table, and what a script may import", ("ScriptContext.stdlib",)),
    "sql": ContextTopic("ctx.db", ("ScriptContext.db",)),
    "connections": ContextTopic("ctx.api, ctx.mcp", ("ScriptContext.api", "ScriptContext.mcp")),
}
"""The topics that describe members of `ctx` other than `ctx.swarm`."""

_HEADERS = {
    "typescript": "// `SwarmSdk` is `ctx.swarm`. The topic `index` lists the rest.",
    "python": "# `ScriptSwarm` is `ctx.swarm`. A failed call raises SwarmError. The topic `index` lists the rest.",
}
_DECLARATION = re.compile(
    r"^(?:/\*\*.*\n)?(?:export (?:interface|type)|class|type) (?P<name>\w+).*(?:\n(?:[ }].*|(?=\n )))*", re.MULTILINE
)
_MEMBER = {
    "typescript": r"^(?:  /\*\*.*\n)?  {name}[:(].*(?:\n(?:   |  \)).*)*",
    "python": r"^    (?:async def )?{name}[:(].*(?:\n(?:     |    \)|    \"\"\").*)*",
}
_BOILERPLATE = re.compile(
    r"^export interface \w+ \{\s*\}\n+|^class \w+:\s+(?:\.\.\.|config: SwarmConfig)\n\n+|^    config: SwarmConfig\n",
    re.MULTILINE,
)
"""A generated declaration without members, and the member `ctx.swarm.config`, which the topic `ctx` describes."""
_DOC_COMMENT = re.compile(r'/\*\*.*?\*/|""".*?"""', re.DOTALL)


def build_excerpt(full_text: str, context_text: str, language: Language, topics: Collection[str]) -> str:
    """Return `full_text` without the declarations of its prefix `context_text` that neither it nor `topics` use."""
    generated = _BOILERPLATE.sub("", full_text.removeprefix(context_text) + "\n").strip()
    declarations = _split_declarations(context_text)
    roots = [name for topic, entry in CONTEXT_TOPICS.items() if topic in topics for name in entry.declarations]
    members = [name.partition(".")[2] for name in roots if "." in name and "ScriptContext" not in roots]
    context_excerpt = _extract_members(declarations["ScriptContext"], members, language) if members else ""
    selected, pending = set(roots), [generated, context_excerpt]
    pending += [declarations.get(name, "") for name in roots if name != "ScriptContext"]
    while pending:
        words = set(re.findall(r"\w+", _DOC_COMMENT.sub("", pending.pop())))
        referenced = (words & declarations.keys()) - selected - {"ScriptContext"}
        selected |= referenced
        pending += [declarations[name] for name in referenced]
    shared = [text for name, text in declarations.items() if name in selected]
    return "\n".join(filter(None, [_HEADERS[language], context_excerpt, generated, *shared])) + "\n"


@cache
def _split_declarations(context_text: str) -> dict[str, str]:
    return {match["name"]: match[0] for match in _DECLARATION.finditer(context_text)}


def _extract_members(declaration: str, names: Collection[str], language: Language) -> str:
    patterns = "|".join(_MEMBER[language].format(name=name) for name in names)
    members = "\n".join(re.findall(patterns, declaration, re.MULTILINE))
    if language == "python":
        return f"class ScriptContext:\n{members}"
    return f"export interface ScriptContext {{\n{members}\n}}"
