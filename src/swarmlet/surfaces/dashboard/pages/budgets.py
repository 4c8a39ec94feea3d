"""Daily budgets, their refusals and the operator's model prices."""

from swarmlet.surfaces.dashboard.request import DashboardRequest, Routes
from swarmlet.surfaces.dashboard.response import DashboardResponse
from swarmlet.swarm.budgets import operations

routes = Routes()
routes.register_action(
    "POST /settings/budgets/{scope}/{scopeId}/delete", operations.delete_budget, "The budget is deleted."
)
routes.register_action("POST /settings/budgets/prices", operations.set_price, "The price is saved.")
routes.register_action("POST /settings/model-prices/{model}/delete", operations.delete_price, "The price is deleted.")


@routes.register_view("GET /settings/budgets")
async def show_budgets(request: DashboardRequest) -> DashboardResponse:
    return await request.render_page(
        "budgets.html",
        **await request.call_operation(operations.list_budgets),
        **await request.call_operation(operations.list_refusals, limit=20),
        **await request.call_operation(operations.list_prices),
    )


@routes.register_view("POST /settings/budgets")
async def set_budget(request: DashboardRequest) -> DashboardResponse:
    agent_id = request.form.get("agentId")
    await request.call_operation(
        operations.set_budget,
        scope="agent" if agent_id else "global",
        scopeId=agent_id or operations.GLOBAL_SCOPE_ID,
        **request.get_form_fields("dailyBudgetUsd"),
    )
    return request.render_toast("The budget is saved.")
