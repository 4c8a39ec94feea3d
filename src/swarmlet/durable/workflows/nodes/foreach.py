"""The first and last steps of a `foreach` node. The executor runs its items between them."""

from collections import Counter
from typing import Annotated, Any, Literal

import orjson
from pydantic import Field

from swarmlet.core.context import CallContext
from swarmlet.core.errors import InvalidError
from swarmlet.core.models import Arguments, Id
from swarmlet.durable.workflows.models import NodeType
from swarmlet.durable.workflows.nodes.base import NodeHandler, node_operation, read_step_output
from swarmlet.scripts.journal.models import StepArguments, StepValue
from swarmlet.storage.database import Transaction
from swarmlet.storage.statements import Row
from swarmlet.swarm.tasks.repository import get_latest_task

MAX_ITEMS = 1000
DEFAULT_CONCURRENCY = 8
"""Applies unless the body only waits, so that items do not time out in the sandbox's queue."""
ITEM_VARIABLES = ("item", "index")


class ForeachBody(Arguments):
    type: NodeType
    config: dict[str, Any]


class ForeachNode(StepArguments):
    step_type = "foreach"

    over: Annotated[list[dict[str, Any]], Field(max_length=MAX_ITEMS)]
    item_key: Id
    body: ForeachBody | None = None
    """Not passed to the step, so that a retried run may correct it."""
    concurrency: int | None = Field(None, ge=1)
    failure_policy: Literal["fail-fast", "collect-outcomes"] | None = None


@node_operation("foreach_node")
def start_foreach_node(call: CallContext, args: ForeachNode, tx: Transaction) -> StepValue:
    keys = [item.get(args.item_key) for item in args.over]
    for index, key in enumerate(keys):
        if not (key and isinstance(key, str)):
            raise InvalidError(f"`over.{index}.{args.item_key}` must be a string that is not empty.")
    for key, count in Counter(keys).items():
        if count > 1:
            raise InvalidError(f"{count} items of `over` have the `{args.item_key}` `{str(key)[:100]}`.")
    return StepValue(value={"itemKeys": keys, "concurrency": args.concurrency})


class ItemOutcome(Arguments):
    item_key: str
    output_label: str
    has_failed: bool


class ForeachJoin(StepArguments):
    step_type = "foreach-join"

    items: list[ItemOutcome]


@node_operation("foreach_join")
async def join_foreach_items(call: CallContext, args: ForeachJoin) -> StepValue:
    outputs = [read_step_output(call, item.output_label) for item in args.items]

    def get_status(tx: Transaction, item: ItemOutcome, output: orjson.Fragment) -> str:
        if not item.has_failed:
            return "completed"
        task_id = orjson.loads(orjson.dumps(output)).get("taskId")
        task_status = task_id and get_latest_task(tx, task_id).status
        return task_status if task_status in ("cancelled", "skipped") else "failed"

    results: list[Row] = await call.services.database.read(
        lambda tx: [
            {"itemKey": item.item_key, "status": get_status(tx, item, output), "output": output}
            for item, output in zip(args.items, outputs, strict=True)
        ]
    )
    counts = Counter(result["status"] for result in results)
    summary = {"okCount": counts["completed"], "failedCount": len(results) - counts["completed"]}
    summary |= {"cancelledCount": counts["cancelled"]} if counts["cancelled"] else {}
    return StepValue(value={"results": results, **summary})


FOREACH = NodeHandler(start_foreach_node, typed_fields=["over"], literal_fields=["failurePolicy"])
