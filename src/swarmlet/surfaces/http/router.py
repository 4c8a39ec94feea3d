"""Matches a method and a path to a handler."""

import re
from collections.abc import Awaitable, Callable, Mapping
from urllib.parse import unquote

from starlette.routing import compile_path

from swarmlet.core.errors import InvalidError, NotFoundError, SwarmError
from swarmlet.surfaces.http.context import HttpContext

type Handler = Callable[[HttpContext, dict[str, str]], Awaitable[None]]


class MethodNotAllowedError(SwarmError):
    status = 405
    default_code = "method_not_allowed"


class Router[H]:
    """Matches the undecoded path, so that an escaped slash stays within its parameter."""

    def __init__(self, routes: Mapping[str, H]) -> None:
        self._static_routes = {route: handler for route, handler in routes.items() if "{" not in route}
        self._patterns: list[tuple[str, re.Pattern[str], H]] = []
        # If two routes match, a literal segment takes precedence over a parameter.
        for route in sorted(routes, key=lambda route: [part.startswith("{") for part in route.split("/")]):
            method, path = route.split(" ")
            self._patterns.append((method, compile_path(path)[0], routes[route]))

    def match_route(self, method: str, raw_path: bytes) -> tuple[H, dict[str, str]]:
        path = raw_path.decode("latin-1")
        if handler := self._static_routes.get(f"{method} {path}"):
            return handler, {}
        for route_method, pattern, handler in self._patterns:
            if route_method == method and (match := pattern.match(path)):
                return handler, {name: _decode_path_parameter(value) for name, value in match.groupdict().items()}
        if allowed_methods := sorted(
            {route_method for route_method, pattern, _ in self._patterns if pattern.match(path)}
        ):
            raise MethodNotAllowedError(
                f"This path accepts {' or '.join(allowed_methods)}, not {method}.", allow=allowed_methods
            )
        raise NotFoundError(f"There is no route {method} {path[:200]}. /openapi.json lists them.")


def _decode_path_parameter(text: str) -> str:
    try:
        return unquote(text, errors="strict")
    except UnicodeDecodeError:
        raise InvalidError("The URL has a percent-escape that is not UTF-8.") from None
