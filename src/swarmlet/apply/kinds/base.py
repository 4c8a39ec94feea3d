"""The interface of a resource kind."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, ClassVar

from swarmlet.apply.layout import Document, KindName
from swarmlet.apply.models import OperationCall, ResourceKey, StoredResource
from swarmlet.apply.server_state import ServerState
from swarmlet.core.arguments import ArgumentParser
from swarmlet.core.models import Arguments

type NamesByKind = Mapping[str, Collection[str]]


class ResourceKind(ABC):
    """A kind never writes. It returns calls of the single operations, whose rights, hooks and checks then apply."""

    name: ClassVar[KindName]
    model: ClassVar[type[Arguments]]
    """The fields of the YAML file."""

    @cached_property
    def parser(self) -> ArgumentParser[Arguments]:
        return ArgumentParser(self.model)

    @cached_property
    def defaults(self) -> Document:
        fields = self.model.model_fields.items()
        return {field.alias or name: field.default for name, field in fields if not field.is_required()}

    def omit_defaults(self, document: Document) -> Document:
        return {name: value for name, value in document.items() if value not in (None, self.defaults.get(name))}

    @abstractmethod
    def list_stored(self, state: ServerState) -> Iterable[tuple[str, StoredResource]]:
        """Return the resources on the server, with their names."""

    def find_stored(self, state: ServerState, names: Collection[str]) -> Iterable[tuple[str, StoredResource]]:
        """Like `list_stored`. A kind that cannot be renamed may omit the resources that are not in `names`."""
        return self.list_stored(state)

    def resolve_secrets(self, state: ServerState, document: Document, stored: Document) -> Document:
        """Return `document` with a `Secret` for each reference whose value the server stores with the resource."""
        return document

    def list_references(self, document: Document, names: NamesByKind) -> Iterable[ResourceKey]:
        """Return the resources that may have to be saved first. `names` has those of the same apply."""
        return ()

    @abstractmethod
    def build_save_calls(
        self, state: ServerState, name: str, document: Document, stored: StoredResource | None
    ) -> Iterable[OperationCall]:
        """`document` has every default, and the value of each secret."""

    def list_late_references(self, document: Document) -> Iterable[ResourceKey]:
        """Return the references that may form a cycle. `build_link_calls` stores them after all other saves."""
        return ()

    def build_link_calls(self, state: ServerState, name: str, document: Document) -> Iterable[OperationCall]:
        return ()

    @abstractmethod
    def build_delete_calls(self, state: ServerState, name: str, stored: StoredResource) -> Iterable[OperationCall]: ...


def list_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from list_strings(member)


def list_mentioned(text: str, names: NamesByKind, *kinds: str) -> list[ResourceKey]:
    return [ResourceKey(kind, name) for kind in kinds for name in names.get(kind, ()) if name in text]
