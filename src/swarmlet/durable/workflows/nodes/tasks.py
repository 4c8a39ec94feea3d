"""The `agent-task` node."""

from contextlib import suppress
from typing import Any

from pydantic import Field

from swarmlet.core import json_codec
from swarmlet.core.context import CallContext
from swarmlet.core.errors import InvalidError
from swarmlet.durable.step_resolvers import step_resolver
from swarmlet.durable.steps import build_step_task, resolve_agent_task_step
from swarmlet.durable.workflows.nodes.base import NodeHandler, get_workflow_owner, node_operation
from swarmlet.durable.workflows.repository import get_run_trigger
from swarmlet.scripts.journal.models import StepArguments, StepValue, WaitingStep
from swarmlet.storage.database import Transaction
from swarmlet.swarm.tasks.models import NewTask, TaskText
from swarmlet.swarm.tasks.repository import get_latest_task
from swarmlet.swarm.tasks.service import insert_task, prepare_task_row


class TaskNode(StepArguments, NewTask):
    step_type = "workflow-task"

    task: TaskText = Field(alias="template")
    agent_id: str | None = Field(None, max_length=200)
    """If it is empty, as after rendering an unset input, the task goes to the pool."""
    offer_mode: bool = False


@node_operation("task_node")
async def run_task_node(call: CallContext, args: TaskNode) -> StepValue:
    services, run_id = call.services, call.caller.run_id
    new_task = build_step_task(args, offer_mode=args.offer_mode)
    new_task.agent_id = args.agent_id or None
    new_task.source, new_task.context_key = "workflow", args.context_key or f"task:workflow:{run_id}"
    trigger = await services.database.lookup(lambda tx: get_run_trigger(tx, run_id))
    prepared = await prepare_task_row(
        services,
        new_task,
        origin="webhook" if trigger.get("rootType", trigger["type"]) == "webhook" else "workflow",
        creator_id=get_workflow_owner(call).agent_id,
        causes=call.caller.causes,
        schedule_id=trigger.get("scheduleId"),
        workflow_run_id=run_id,
        workflow_run_step_id=f"{run_id}:{args.label}",
    )
    return await call.commit(lambda tx: WaitingStep(value=None, task_id=insert_task(tx, prepared).id, due_at=None))


@step_resolver(TaskNode)
def resolve_task_node(tx: Transaction, state: Any, task_id: str | None) -> Any:
    output = resolve_agent_task_step.resolve(tx, {"failOnTaskFailure": True}, task_id)
    task = get_latest_task(tx, task_id or "")
    if task.output_schema is None and output and output.lstrip().startswith(("{", "[")):
        with suppress(InvalidError):
            output = json_codec.parse_json(output.encode(), long_integers_as_text=True)
    return {"taskId": task.id, "taskOutput": output}


TASK = NodeHandler(run_task_node, is_waiting=True)
