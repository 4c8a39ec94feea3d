"""`swarmlet agent` and `swarmlet connect`."""

from typing import Annotated, Any

import typer

from swarmlet.surfaces.cli.client import DEFAULT_URL, Client, Url, with_client
from swarmlet.surfaces.cli.console import AsJson, escape_text, print_json, print_table
from swarmlet.surfaces.mcp_client_config import (
    CORE_TOOLS_PATH,
    TOKEN_VARIABLE,
    McpClient,
    build_setup_command,
    format_setup_instructions,
)


def print_mcp_config(
    client: Annotated[McpClient | None, typer.Argument(help="Print only the line for this client.")] = None,
    url: Url = DEFAULT_URL,
    token: Annotated[
        str | None,
        typer.Option(help="The agent's token, from `swarmlet agent add`.", show_default=f"${TOKEN_VARIABLE}"),
    ] = None,
    scripts_only: Annotated[bool, typer.Option("--scripts-only", help="List only the script tools.")] = False,
    all_tools: Annotated[bool, typer.Option("--all-tools", help="List all tools, not only the core ones.")] = False,
) -> None:
    """Print the line that adds this server to Claude Code, Codex or another MCP client."""
    if scripts_only and all_tools:
        raise typer.BadParameter("pass either --scripts-only or --all-tools.")
    endpoint = url.rstrip("/") + ("/mcp?tools=scripts" if scripts_only else "/mcp" if all_tools else CORE_TOOLS_PATH)
    if client:
        print(build_setup_command(client, endpoint, token))
        return
    if not token:
        print(f"# These take the agent's token from ${TOKEN_VARIABLE}. `swarmlet agent add NAME` makes one.\n")
    print(format_setup_instructions(endpoint, token))


app = typer.Typer(help="Add agents and manage their tokens.", no_args_is_help=True)

AgentId = Annotated[str, typer.Argument(help="As `swarmlet agent list` shows it.")]


@app.command("add")
@with_client
def add_agent(
    client: Client,
    name: str,
    lead: Annotated[bool, typer.Option("--lead", help="Give it the lead role.")] = False,
    capability: Annotated[list[str] | None, typer.Option(help="A capability of the agent. Repeat for more.")] = None,
    max_tasks: Annotated[int, typer.Option(help="How many tasks it may have in progress.")] = 1,
    as_json: AsJson = False,
) -> None:
    """Add an agent and print its token, which is shown only this once."""
    agent = client.call_operation("register_agent", name=name, isLead=lead, capabilities=capability, maxTasks=max_tasks)
    _print_token(client, agent, as_json)


@app.command("list")
@with_client
def list_agents(client: Client, as_json: AsJson = False) -> None:
    """List the agents."""
    response = client.fetch_all_pages("get_swarm", "agents")
    if as_json:
        return print_json(response)
    rows = (
        (agent["name"], "lead" if agent["isLead"] else "worker", agent["status"], agent["id"])
        for agent in response["agents"]
    )
    return print_table(
        ("Name", "Role", "Status", "Id"), rows, empty_message="No agents. Try `swarmlet agent add NAME`."
    )


@app.command("rotate")
@with_client
def rotate_token(client: Client, agent_id: AgentId, as_json: AsJson = False) -> None:
    """Replace an agent's token. The old one stops working."""
    _print_token(client, client.call_operation("rotate_agent_token", id=agent_id), as_json)


@app.command("revoke")
@with_client
def revoke_token(client: Client, agent_id: AgentId) -> None:
    """Revoke an agent's token."""
    response = client.call_operation("revoke_agent_token", id=agent_id)
    print("Revoked." if response["revoked"] else "This agent had no token.")


def _print_token(client: Client, agent: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(agent)
    else:
        print(f"Agent: {escape_text(agent['name'])}\nId:    {agent['id']}\nToken: {agent['token']}\n")
        print(format_setup_instructions(client.url + CORE_TOOLS_PATH, agent["token"]))
