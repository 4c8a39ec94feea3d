"""The methods of `Client`. Their types are in `methods.pyi`, which `make docs` generates."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from swarmlet.client.requests import load_route_table
from swarmlet.core.errors import format_suggestion


class Methods(ABC):
    @abstractmethod
    def _call_operation(self, method_name: str, arguments: dict[str, Any]) -> Any: ...

    def __getattr__(self, name: str) -> Callable[..., Any]:
        route_table = load_route_table()
        if name not in route_table:
            raise AttributeError(f"There is no operation `{name}`.{format_suggestion(name, route_table)}")

        def call_operation(**arguments: Any) -> Any:
            return self._call_operation(name, arguments)

        call_operation.__name__, call_operation.__doc__ = name, route_table[name]["description"]
        return call_operation

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *load_route_table()]
