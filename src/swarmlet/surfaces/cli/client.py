"""The commands' API client, and the options that set the server URL and the credentials."""

import inspect
import sys
from collections.abc import Callable
from functools import wraps
from http.client import HTTPException
from pathlib import Path
from typing import Annotated, Any
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import typer

from swarmlet.client.requests import (
    RESPONSE_TIMEOUT_SECONDS,
    RefusedError,
    build_headers,
    build_request,
    omit_none_values,
    parse_response,
)
from swarmlet.core.defaults import DEFAULT_DATA_DIRECTORY, DEFAULT_PORT, OPERATOR_KEY_FILE
from swarmlet.surfaces.cli.console import escape_text, read_file

_PANEL = "Server"

Url = Annotated[
    str, typer.Option(envvar=["SWARMLET_URL", "MCP_BASE_URL"], help="The server's URL.", rich_help_panel=_PANEL)
]
Token = Annotated[
    str | None,
    typer.Option(
        envvar=["AGENT_SWARM_API_KEY", "SWARMLET_OPERATOR_KEY"],
        help="An agent's token or the operator key.",
        show_default="the key in the data directory",
        rich_help_panel=_PANEL,
    ),
]
Data = Annotated[
    Path, typer.Option(envvar="SWARMLET_DATA", help="The server's data directory.", rich_help_panel=_PANEL)
]
DEFAULT_URL = f"http://127.0.0.1:{DEFAULT_PORT}"


def find_token(token: str | None, data: Path) -> str:
    if not token and not (data / OPERATOR_KEY_FILE).exists():
        sys.exit(
            f"There is no {data / OPERATOR_KEY_FILE}. Set --data, or pass a token with --token or AGENT_SWARM_API_KEY."
        )
    return (token or read_file(data / OPERATOR_KEY_FILE)).strip()


class Client:
    """Uses `urllib`, which imports faster than `httpx2`."""

    def __init__(
        self,
        url: Url = DEFAULT_URL,
        token: Token = None,
        agent: Annotated[
            str | None,
            typer.Option(help="With the operator key, the id of an agent to act as.", rich_help_panel=_PANEL),
        ] = None,
        data: Data = DEFAULT_DATA_DIRECTORY,
    ) -> None:
        self.url = url.rstrip("/")
        self._headers = build_headers(find_token(token, data), agent)

    def call_operation(self, method_name: str, /, **arguments: Any) -> Any:
        """Return the response body, omitting arguments that are None. An error exits with its message."""
        return self.send_request(method_name, omit_none_values(arguments))

    def fetch_all_pages(self, method_name: str, key: str, /, **arguments: Any) -> Any:
        """Like `call_operation`, with the rows of every page under `key`."""
        response = self.call_operation(method_name, **arguments)
        rows = page = response[key]
        while page and len(rows) < response["total"]:
            page = self.call_operation(method_name, **arguments, offset=len(rows))[key]
            rows += page
        return response | ({"count": len(rows)} if "count" in response else {})

    def send_request(self, method_name: str, arguments: dict[str, Any]) -> Any:
        """Like `call_operation`, but None in `arguments` is sent as null."""
        method, target, content = build_request(method_name, arguments)
        try:
            request = Request(self.url + target, content, method=method)
            for name, value in self._headers.items():
                request.add_unredirected_header(name, value)
            try:
                response = build_opener(ProxyHandler({})).open(request, timeout=RESPONSE_TIMEOUT_SECONDS)
            except HTTPError as error_response:
                response = error_response
            with response:
                return parse_response(self.url, response.status, response.headers["content-type"], response.read())
        except RefusedError as error:
            sys.exit(escape_text(error.message))
        except (OSError, ValueError, HTTPException) as error:
            reason = getattr(error, "reason", error)
            sys.exit(f"Cannot reach a server at {self.url}: {reason}. Start one with `swarmlet serve`, or set --url.")


def with_client(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the first parameter of `command` with the options of `Client`, and pass it the constructed client."""
    client_parameters = inspect.signature(Client).parameters
    command_parameters = list(inspect.signature(command).parameters.values())[1:]

    @wraps(command)
    def run_command(**options: Any) -> None:
        command(Client(**{name: options.pop(name) for name in client_parameters}), **options)

    parameters = [*command_parameters, *client_parameters.values()]
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command
