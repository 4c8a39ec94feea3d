"""`swarmlet budget`."""

import sys
from typing import Annotated, Any

import typer

from swarmlet.core.money import format_dollars, format_spend
from swarmlet.surfaces.cli.client import Client, with_client
from swarmlet.surfaces.cli.console import AsJson, print_json, print_table
from swarmlet.surfaces.cli.tasks import fetch_agent_names, resolve_agent_id

app = typer.Typer(help="Set daily budgets and the prices of models.", no_args_is_help=True)

ForAgent = Annotated[
    str | None, typer.Option("--for", metavar="AGENT", help="An agent's name or id.", show_default="the whole swarm")
]


@app.command("set")
@with_client
def set_budget(
    client: Client,
    usd: Annotated[float, typer.Argument(help="US dollars for each UTC day.")],
    for_agent: ForAgent = None,
    as_json: AsJson = False,
) -> None:
    """Set the daily budget of the swarm or of one agent."""
    budget = client.call_operation("set_budget", dailyBudgetUsd=usd, **_resolve_scope(client, for_agent))
    if as_json:
        print_json(budget)
    else:
        print(f"The daily budget is {format_dollars(budget['dailyBudgetUsd'])}. Spent today: {_format_spend(budget)}.")


@app.command("list")
@with_client
def list_budgets(client: Client, as_json: AsJson = False) -> None:
    """List the budgets, with today's spend."""
    response = client.call_operation("list_budgets")
    if as_json:
        return print_json(response)
    names = fetch_agent_names(client)
    rows = (
        (names.get(budget["scopeId"], "(swarm)"), format_dollars(budget["dailyBudgetUsd"]), _format_spend(budget))
        for budget in response["budgets"]
    )
    empty_message = f"No budgets. Spent today: {_format_spend(response['today'])}. Try `swarmlet budget set USD`."
    return print_table(("For", "Daily budget", "Spent today"), rows, empty_message=empty_message)


@app.command("delete")
@with_client
def delete_budget(client: Client, for_agent: ForAgent = None) -> None:
    """Delete the daily budget of the swarm or of one agent."""
    client.call_operation("delete_budget", **_resolve_scope(client, for_agent))
    print("Deleted.")


@app.command("refusals")
@with_client
def list_refusals(client: Client, limit: int = 25, as_json: AsJson = False) -> None:
    """List the tasks that were not started because a budget was spent, newest first."""
    response = client.call_operation("list_budget_refusals", limit=limit)
    if as_json:
        return print_json(response)
    names = fetch_agent_names(client)
    rows = (
        (
            *(refusal["date"], refusal["taskId"], names[refusal["agentId"]], refusal["cause"]),
            *(format_dollars(refusal[f"{refusal['cause']}{amount}Usd"]) for amount in ("Spend", "Budget")),
        )
        for refusal in response["refusals"]
    )
    return print_table(("Date", "Task", "Agent", "Scope", "Spent", "Budget"), rows, empty_message="No refusals.")


@app.command("price")
@with_client
def set_price(
    client: Client,
    model: Annotated[str, typer.Argument(help="The name exactly as the harness reports it.")],
    input_usd: Annotated[float | None, typer.Option("--input", help="US dollars per million input tokens.")] = None,
    output_usd: Annotated[float | None, typer.Option("--output", help="Per million output tokens.")] = None,
    cache_read: Annotated[float | None, typer.Option(help="Per million tokens.", show_default="--input")] = None,
    cache_write: Annotated[float | None, typer.Option(help="Per million tokens.", show_default="--input")] = None,
    delete: Annotated[bool, typer.Option("--delete", help="Delete the price instead.")] = False,
) -> None:
    """Set a model's price, which overrides the bundled one."""
    prices = {"inputUsd": input_usd, "outputUsd": output_usd, "cacheReadUsd": cache_read, "cacheWriteUsd": cache_write}
    if delete and all(price is None for price in prices.values()):
        client.call_operation("delete_model_price", model=model)
    elif delete or input_usd is None or output_usd is None:
        sys.exit("Give --input and --output, or only --delete.")
    else:
        client.call_operation("set_model_price", model=model, **prices)
    print("Deleted." if delete else "Saved.")


@app.command("prices")
@with_client
def list_prices(client: Client, as_json: AsJson = False) -> None:
    """List the prices that you have set, in US dollars per million tokens."""
    response = client.call_operation("list_model_prices")
    if as_json:
        return print_json(response)
    rows = (
        (price["model"], *(f"{price[f'{name}Usd']:g}" for name in ("input", "output", "cacheRead", "cacheWrite")))
        for price in response["prices"]
    )
    headings = ("Model", "Input", "Output", "Cache read", "Cache write")
    return print_table(headings, rows, empty_message="No prices are set, so the bundled ones apply.")


def _resolve_scope(client: Client, agent: str | None) -> dict[str, str]:
    if agent is None:
        return {"scope": "global", "scopeId": "_global"}
    return {"scope": "agent", "scopeId": resolve_agent_id(client, agent)}


def _format_spend(spend: dict[str, Any]) -> str:
    return format_spend(spend["spendUsd"], spend["unpricedCount"])
