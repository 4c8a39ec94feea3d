from swarmlet.durable.workflows.operations.definitions import get_workflow, list_workflows, update_workflow
from swarmlet.durable.workflows.operations.runs import list_workflow_runs
from swarmlet.durable.workflows.operations.triggers import trigger_workflow
from swarmlet.surfaces.dashboard.forms import build_form_fields, parse_form_value
from swarmlet.surfaces.dashboard.renderer import build_url
from swarmlet.surfaces.dashboard.request import DashboardRequest, Routes
from swarmlet.surfaces.dashboard.response import DashboardResponse
from swarmlet.surfaces.dashboard.widgets import build_graph_layout

routes = Routes()
routes.register_action("POST /workflows/{id}/enable", update_workflow, "The workflow is enabled.", enabled=True)
routes.register_action("POST /workflows/{id}/disable", update_workflow, "The workflow is disabled.", enabled=False)


@routes.register_view("GET /workflows")
async def show_workflows(request: DashboardRequest) -> DashboardResponse:
    workflows = (await request.call_operation(list_workflows))["workflows"]
    return await request.render_page("workflows.html", workflows=request.paginate(workflows), total=len(workflows))


@routes.register_view("GET /workflows/{id}")
async def show_workflow(request: DashboardRequest) -> DashboardResponse:
    workflow = await request.call_operation(get_workflow, id=request.path_params["id"])
    result = await request.call_operation(list_workflow_runs, workflowId=workflow["id"], **request.pagination)
    return await request.render_page(
        "workflow.html",
        workflow=workflow,
        graph_layout=build_graph_layout(workflow["definition"]["nodes"], workflow["edges"]),
        fields=build_form_fields(workflow.get("triggerSchema"), "The trigger's data"),
        runs=result["runs"],
        total=result["page"]["total"],
    )


@routes.register_view("POST /workflows/{id}/trigger")
async def submit_trigger(request: DashboardRequest) -> DashboardResponse:
    result = await request.call_operation(
        trigger_workflow, id=request.path_params["id"], triggerData=parse_form_value(request.form)
    )
    return request.redirect_to(build_url("/runs", result["runId"]))
