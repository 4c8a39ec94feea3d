from swarmlet.core.operations import Operation
from swarmlet.durable.workflows.models import NodeType
from swarmlet.durable.workflows.nodes import (
    decisions,
    foreach,
    messages,
    outcomes,
    scripts,
    sub_workflows,
    tasks,
    waits,
)
from swarmlet.durable.workflows.nodes.base import NodeHandler

NODE_HANDLERS: dict[NodeType, NodeHandler] = {
    "swarm-script": scripts.SAVED_SCRIPT,
    "script": scripts.PROGRAM,
    "code-match": scripts.CODE_MATCH,
    "agent-task": tasks.TASK,
    "raw-llm": decisions.LLM,
    "property-match": decisions.MATCH,
    "validate": decisions.VALIDATE,
    "foreach": foreach.FOREACH,
    "human-in-the-loop": messages.APPROVAL,
    "notify": messages.NOTIFY,
    "wait": waits.WAIT,
    "sub-workflow": sub_workflows.SUB_WORKFLOW,
}
NODE_TYPES_BY_STEP_TYPE = {handler.arguments.step_type: name for name, handler in NODE_HANDLERS.items()}
STEP_OPERATIONS: list[Operation] = [
    *(handler.operation for handler in NODE_HANDLERS.values()),
    foreach.join_foreach_items,
    outcomes.check_node_output,
    outcomes.skip_node,
]
STEP_RESOLVERS = [
    tasks.resolve_task_node,
    messages.resolve_approval_node,
    waits.resolve_wait_node,
    sub_workflows.resolve_sub_workflow_node,
]
