"""Builds the commands that add this server to Claude Code, Codex or another MCP client."""

import json
from shlex import join, quote
from typing import Literal

from swarmlet.core.defaults import MCP_TOOL_TIMEOUT_SECONDS

McpClient = Literal["claude", "codex", "json"]

CORE_TOOLS_PATH = "/mcp?tools=core"
TOKEN_VARIABLE = "AGENT_SWARM_API_KEY"
_CODEX_HOME = "${CODEX_HOME:-$HOME/.codex}"
_TITLES: dict[McpClient, str] = {"claude": "Claude Code", "codex": "Codex", "json": "Other MCP clients"}


def format_setup_instructions(endpoint: str, token: str | None) -> str:
    return "\n\n".join(f"# {title}\n{line}" for title, line in build_setup_commands(endpoint, token).items())


def build_setup_commands(endpoint: str, token: str | None) -> dict[str, str]:
    return {title: build_setup_command(client, endpoint, token) for client, title in _TITLES.items()}


def build_setup_command(client: McpClient, endpoint: str, token: str | None) -> str:
    bearer = f"Bearer {token or f'${{{TOKEN_VARIABLE}}}'}"
    server = {"type": "http", "url": endpoint, "headers": {"Authorization": bearer}}
    if client == "claude":
        # `claude mcp add` has no option for the timeout.
        config = json.dumps({**server, "timeout": MCP_TOOL_TIMEOUT_SECONDS * 1000})
        return f"claude mcp add-json swarmlet {quote(config)}"
    if client == "codex":
        # Codex takes a token from the environment only.
        export = f"export {TOKEN_VARIABLE}={quote(token)}; " if token else ""
        # `codex mcp add` has no option for the timeout, so the table is appended to Codex's configuration.
        table = (
            "",
            "[mcp_servers.swarmlet]",
            f"url = {json.dumps(endpoint, ensure_ascii=False)}",
            f'bearer_token_env_var = "{TOKEN_VARIABLE}"',
            f"tool_timeout_sec = {MCP_TOOL_TIMEOUT_SECONDS}",
        )
        append = f"printf '%s\\n' {join(table)} >> \"{_CODEX_HOME}/config.toml\""
        return f'{export}mkdir -p "{_CODEX_HOME}" && codex mcp remove swarmlet > /dev/null && {append}'
    return json.dumps({"mcpServers": {"swarmlet": server}})
