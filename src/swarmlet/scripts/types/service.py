"""Selects the types of stored data (apps and connections) that a script or a caller needs, and emits them."""

import re
import textwrap
from collections import OrderedDict
from collections.abc import Mapping, Sequence

from swarmlet.core.identity import Caller
from swarmlet.core.schemas import Schema
from swarmlet.core.services import Services
from swarmlet.core.type_sources import ExcerptWriters, TypeFragment, TypeSource
from swarmlet.sandbox.models import Language, ModuleGraph
from swarmlet.scripts.types.declarations import read_context_declarations
from swarmlet.scripts.types.excerpts import build_excerpt
from swarmlet.scripts.types.models import TypeFile
from swarmlet.scripts.types.type_checker import Signature
from swarmlet.scripts.types.typescript_emitter import TypeScriptEmitter

_MAX_CACHED_CHARACTERS = 32_000_000
_MAX_INDEX_NAMES_LENGTH = 300
_WORD = re.compile(r"\w+")
_CLIENT_PREFIX = re.compile(r"^ctx\.(api|mcp)\.")


class GeneratedTypes:
    def __init__(self, services: Services) -> None:
        self._database, self._declarations = services.database, services.sdk_declarations
        self._services = services
        self._sources = services.registry.list_contributions(TypeSource)
        self._files: OrderedDict[tuple[TypeSource, TypeFragment], TypeFile] = OrderedDict()

    async def check_script(
        self, caller: Caller, script: str, language: Language, graph: ModuleGraph | None = None
    ) -> Signature:
        """Check `script` against the fragments that it or its modules name. Other stored data adds no cost."""
        text = "\n".join([script, *(module["source"] for module in graph["modules"])]) if graph else script
        checker, fragments = self._services.type_checker, await self._find_referenced_fragments(caller, text)
        if language == "python":
            stubs = [await source.python.for_script(self._services, fragment, text) for source, fragment in fragments]
            return await checker.check_python(script, stubs, graph=graph)
        return await checker.check_typescript(
            script, [await self._get_type_file(source, fragment, text) for source, fragment in fragments], graph=graph
        )

    async def build_typescript(self, caller: Caller, only: Sequence[str] = ()) -> str:
        """Return `swarm-sdk.d.ts` with the caller's fragments, or `only` these methods, topics and fragments."""
        sdk_names, fragments = await self._resolve_names(caller, only)
        return "\n".join(
            [
                self._declarations.build_typescript(sdk_names),
                *[await self._emit_for_reader(*selection) for selection in fragments],
            ]
        )

    async def build_python_stub(self, caller: Caller, only: Sequence[str] = ()) -> str:
        """Like `build_typescript`, for `swarm_sdk.pyi`."""
        sdk_names, fragments = await self._resolve_names(caller, only)
        stubs = [
            await source.python.for_reader(self._services, fragment, parts) for source, fragment, parts in fragments
        ]
        return self._declarations.build_python_stub(sdk_names, stubs)

    async def build_excerpt(self, caller: Caller, only: Sequence[str], language: Language) -> str:
        """Return the types of `only`, without the shared declarations that they do not use."""
        build_text = self.build_python_stub if language == "python" else self.build_typescript
        topics = {topic for name in only for topic in self._declarations.find_topics(name)}
        return build_excerpt(await build_text(caller, only), read_context_declarations(language), language, topics)

    async def build_index(self, caller: Caller) -> str:
        """Return the topics with their methods, and the names of the caller's fragments."""
        lines = ["Pass a topic in `topics`, or a method of ctx.swarm in `methods`.", self._declarations.build_index()]
        for source in self._sources:
            if names := [fragment.name for fragment in await self._list_fragments(source, caller)]:
                listed_names = textwrap.shorten(", ".join(names), _MAX_INDEX_NAMES_LENGTH, placeholder=" …")
                lines.append(f"Each of these {source.topic} is a topic too: {listed_names}")
        return "\n".join(lines) + "\n"

    async def _find_referenced_fragments(self, caller: Caller, script: str) -> list[tuple[TypeSource, TypeFragment]]:
        sources = [source for source in self._sources if source.trigger.search(script)]
        words = set(_WORD.findall(script)) if sources else set()
        return [
            (source, fragment)
            for source in sources
            for fragment in await self._list_fragments(source, caller)
            if fragment.name in words or (not fragment.name.isidentifier() and fragment.name in script)
        ]

    async def _resolve_names(
        self, caller: Caller, only: Sequence[str]
    ) -> tuple[list[str], list[tuple[TypeSource, TypeFragment, list[str] | None]]]:
        """Return the method and topic names, and each selected fragment with its requested parts."""
        fragments = [
            (source, fragment) for source in self._sources for fragment in await self._list_fragments(source, caller)
        ]
        fragment_names = {fragment.name for _, fragment in fragments}
        excerpt_names = {
            fragment.name for source, fragment in fragments if isinstance(source.write_declarations, ExcerptWriters)
        }
        parts: dict[str, list[str]] = {}
        other_names = []
        for name in only:
            fragment_name, _, part = _CLIENT_PREFIX.sub("", name).partition(".")
            if fragment_name in excerpt_names:
                parts.setdefault(fragment_name, []).extend(filter(None, [part]))
            elif name in fragment_names:
                parts[name] = []
            if not (fragment_name in excerpt_names or name in fragment_names) or self._declarations.has_name(name):
                other_names.append(name)
        topics = self._declarations.get_topics(other_names)
        selected = [
            (source, fragment)
            for source, fragment in fragments
            if not only or source.topic in topics or fragment.name in parts
        ]
        sdk_names = [*other_names, *(source.topic for source, fragment in selected if fragment.name in parts)]
        return sdk_names, [(source, fragment, parts.get(fragment.name)) for source, fragment in selected]

    async def _emit_for_reader(self, source: TypeSource, fragment: TypeFragment, parts: Sequence[str] | None) -> str:
        if isinstance(source.write_declarations, ExcerptWriters):
            return await source.write_declarations.for_reader(self._services, fragment, parts)
        return (await self._get_type_file(source, fragment)).text

    async def _list_fragments(self, source: TypeSource, caller: Caller) -> Sequence[TypeFragment]:
        key = (source, caller.id, caller.role)
        return await self._database.lookup_cached(source.channel, key, lambda tx: source.list_fragments(tx, caller))

    async def _get_type_file(self, source: TypeSource, fragment: TypeFragment, script: str = "") -> TypeFile:
        if isinstance(write := source.write_declarations, ExcerptWriters):
            return TypeFile.from_text(None, await write.for_script(self._services, fragment, script))
        files, key = self._files, (source, fragment)
        if key in files:
            files.move_to_end(key)
            return files[key]
        file = await self._database.read(lambda tx: _emit_interfaces(write(tx, fragment)))
        for outdated in [
            (cached_source, cached_fragment)
            for cached_source, cached_fragment in files
            if cached_source is source and cached_fragment.id == fragment.id
        ]:
            del files[outdated]
        files[key] = file
        while sum(len(cached_file.text) for cached_file in files.values()) > _MAX_CACHED_CHARACTERS:
            files.popitem(last=False)
        return file


def _emit_interfaces(interfaces: Mapping[str, Schema]) -> TypeFile:
    texts = [
        f"export interface {name} {TypeScriptEmitter().emit_type(members)}\n" for name, members in interfaces.items()
    ]
    return TypeFile.from_text(None, "".join(texts))
